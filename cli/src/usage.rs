//! `tenantry usage`

use std::time::Duration;

use clap::{Args, ValueEnum};
use tenantry_api::v1::{UsageReply, UsageRequest, UsageRow};
use tenantry_model::Workflow;

use crate::cluster::{Cluster, answer};
use crate::flags::{self, By};
use crate::output::Heading::{Number, Text};
use crate::output::{self, bytes, or_unknown};
use crate::period::{self, Selection};
use crate::spelling;

#[derive(Args)]
pub struct Usage {
    /// List this workflow's children
    #[arg(short, long, value_name = "NAME")]
    workflow: Option<Workflow>,
    /// How far back to look, such as 5m [default: all that is kept]
    #[arg(long, value_name = "PERIOD", value_parser = flags::period)]
    since: Option<Duration>,
    #[command(flatten)]
    selection: Selection,
    /// Break the rows down by host, or by host and resource
    #[arg(long, ignore_case = true)]
    by: Option<By>,
    /// The output format
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,
    /// Short for --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
}

impl Usage {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let [from, to, host] = self.selection.fields()?;
        let request = UsageRequest {
            workflow: self.workflow.as_ref().map(ToString::to_string),
            since_seconds: self.since.map(|period| period.as_secs_f64()),
            by: self.by.map(|by| by.to_string()),
            from,
            to,
            host,
        };
        let mut controller = cluster.controller().await?;
        let reply = answer(controller.get_usage(request)).await?;
        spelling::warn_if(reply.workflows.is_empty(), &mut controller, &self.workflow).await;
        let format = if self.json { Format::Json } else { self.format };
        if !matches!(format, Format::Json) {
            period::report(reply.period.as_ref());
        }
        match format {
            Format::Json => output::print_json(&reply),
            Format::Csv => output::print(csv(reply, self.by)?.trim_end()),
            Format::Table if !reply.workflows.is_empty() => {
                output::print(table(reply, self.by, self.selection.ends_now()))
            }
            Format::Table if self.since.is_none() && self.selection.is_latest() => {
                output::say("nothing has been used yet");
                Ok(())
            }
            Format::Table => {
                period::report_empty(reply.period.as_ref(), "nothing was used in this period");
                Ok(())
            }
        }
    }
}

fn table(mut reply: UsageReply, by: Option<By>, ends_now: bool) -> String {
    let names = 1 + usize::from(by.is_some()) + usize::from(by == Some(By::Resource));
    let figures =
        ["CPU", "CPU WAIT", "DISK READ", "DISK WRITE", "NET SENT", "NET RECEIVED", "MEMORY"]
            .map(Number);
    // Memory is the present figure, which would pass for that of a past period.
    let figures = &figures[..figures.len() - usize::from(!ends_now)];
    let headings = [&["WORKFLOW", "HOST", "RESOURCE"].map(Text)[..names], figures].concat();
    reply
        .workflows
        .sort_by(|a, b| b.cpu_seconds.unwrap_or(0.0).total_cmp(&a.cpu_seconds.unwrap_or(0.0)));
    let cells = |row: UsageRow| {
        let times = [row.cpu_seconds, row.cpu_wait_seconds]
            .map(|time| or_unknown(time, |seconds| format!("{seconds:.2} s")));
        let sizes = [
            row.disk_read_bytes,
            row.disk_write_bytes,
            row.net_sent_bytes,
            row.net_received_bytes,
            row.memory_bytes,
        ];
        let names = [Some(row.name), row.host, row.resource].into_iter().flatten();
        let sizes = sizes.map(|size| or_unknown(size, bytes));
        names.chain(times).chain(sizes).take(headings.len()).collect()
    };
    output::table(&headings, reply.workflows.into_iter().map(cells))
}

/// The same fields as the JSON. One that is not measured is empty.
fn csv(reply: UsageReply, by: Option<By>) -> anyhow::Result<String> {
    // A spreadsheet would take such a name for a formula.
    let escape = |text: String| {
        if text.starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
    };
    let is_empty = reply.workflows.is_empty();
    let mut writer = csv::Writer::from_writer(Vec::new());
    // The header comes with the first row, so there has to be one.
    let blank = UsageRow {
        host: by.map(|_| String::new()),
        resource: by.filter(|by| *by == By::Resource).map(|_| String::new()),
        ..UsageRow::default()
    };
    for row in reply.workflows.into_iter().chain(is_empty.then_some(blank)) {
        writer.serialize(UsageRow {
            name: escape(row.name.clone()),
            host: row.host.clone().map(escape),
            ..row
        })?;
    }
    let text = String::from_utf8(writer.into_inner()?)?;
    Ok(if is_empty { text.lines().take(1).collect() } else { text })
}
