//! `tenantry usage`

use std::time::Duration;

use clap::{Args, ValueEnum};
use tenantry_api::v1::{UsageReply, UsageRequest, UsageRow};
use tenantry_model::Workflow;

use crate::cluster::{Cluster, answer};
use crate::flags::{self, By};
use crate::output::Heading::{Number, Text};
use crate::output::{self, Column, bytes, or_unknown};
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
    /// Show the figures of memory in the table; JSON and CSV always have them
    #[arg(long)]
    memory: bool,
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
                output::print(table(reply, self.by, self.memory, self.selection.ends_now()))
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

/// The figures of the period, and those of the present.
type Columns = [&'static [Column<UsageRow>]; 2];

const USUAL: Columns = [
    &[
        (Number("CPU"), |row| seconds(row.cpu_seconds)),
        (Number("CPU WAIT"), |row| seconds(row.cpu_wait_seconds)),
        (Number("DISK READ"), |row| or_unknown(row.disk_read_bytes, bytes)),
        (Number("DISK WRITE"), |row| or_unknown(row.disk_write_bytes, bytes)),
        (Number("NET SENT"), |row| or_unknown(row.net_sent_bytes, bytes)),
        (Number("NET RECEIVED"), |row| or_unknown(row.net_received_bytes, bytes)),
    ],
    &[(Number("MEMORY"), |row| or_unknown(row.memory_bytes, bytes))],
];

const OF_MEMORY: Columns = [
    &[
        (Number("REFAULTED"), |row| or_unknown(row.memory_refault_bytes, bytes)),
        (Number("STALLED"), |row| seconds(row.memory_stall_seconds)),
        (Number("OOM KILLS"), |row| or_unknown(row.oom_kills, |kills| kills.to_string())),
    ],
    &[
        (Number("ANON"), |row| or_unknown(row.memory_anon_bytes, bytes)),
        (Number("CACHED"), |row| or_unknown(row.memory_cached_bytes, bytes)),
        (Number("SWAP"), |row| or_unknown(row.memory_swap_bytes, bytes)),
    ],
];

fn seconds(time: Option<f64>) -> String {
    or_unknown(time, |seconds| format!("{seconds:.2} s"))
}

fn table(mut reply: UsageReply, by: Option<By>, of_memory: bool, ends_now: bool) -> String {
    let names: &[Column<UsageRow>] = &[
        (Text("WORKFLOW"), |row| row.name.clone()),
        (Text("HOST"), |row| row.host().into()),
        (Text("RESOURCE"), |row| row.resource().into()),
    ];
    let names = &names[..1 + usize::from(by.is_some()) + usize::from(by == Some(By::Resource))];
    let [totals, present] = if of_memory { OF_MEMORY } else { USUAL };
    // A present figure would pass for that of a past period.
    let columns = [names, totals, if ends_now { present } else { &[] }].concat();
    if by == Some(By::Resource) {
        // Leave out the resources whose figures are all in the other table.
        let figures = &columns[names.len()..];
        reply.workflows.retain(|row| figures.iter().any(|(_, cell)| cell(row) != output::UNKNOWN));
    }
    let rank = |row: &UsageRow| match of_memory {
        true => row.memory_bytes().max(row.memory_refault_bytes()) as f64,
        false => row.cpu_seconds(),
    };
    reply.workflows.sort_by(|a, b| rank(b).total_cmp(&rank(a)));
    output::table_of(&columns, &reply.workflows)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_by_resource_has_only_the_resources_of_its_columns() {
        let row = |resource: &str| UsageRow {
            name: "db".into(),
            resource: Some(resource.into()),
            ..UsageRow::default()
        };
        let workflows = vec![
            UsageRow { cpu_seconds: Some(1.0), ..row("cpu") },
            UsageRow { oom_kills: Some(1), ..row("memory") },
        ];
        let reply = UsageReply { workflows, ..UsageReply::default() };
        for (of_memory, shown, hidden) in [(false, "cpu", "memory"), (true, "memory", "cpu")] {
            let text = table(reply.clone(), Some(By::Resource), of_memory, true);
            assert!(text.contains(shown) && !text.contains(hidden), "{text}");
        }
    }
}
