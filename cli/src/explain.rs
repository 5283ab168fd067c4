//! `tenantry explain`

use std::time::Duration;

use clap::Args;
use tenantry_api::v1::{Call, ExplainReply, ExplainRequest, LatencyRow, Wait};
use tenantry_model::{Workflow, show_time};

use crate::cluster::{Cluster, answer};
use crate::output::Heading::{Number, Text};
use crate::output::{self, Column, or_unknown, printable};
use crate::period::{self, Selection, show_length, show_span};
use crate::recent::{latency_note, show_culprits};
use crate::{flags, spelling};

/// The JSON has them all.
const MAX_ROWS: usize = 10;

#[derive(Args)]
pub struct Explain {
    /// The workflow, with its children
    #[arg(value_name = "NAME")]
    workflow: Workflow,
    /// How far back to look [default: 30s]
    #[arg(long, value_name = "PERIOD", value_parser = flags::period)]
    since: Option<Duration>,
    #[command(flatten)]
    selection: Selection,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Explain {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let since_seconds = self.since.map(|period| period.as_secs_f64());
        let [from, to, host] = self.selection.fields()?;
        let workflow = self.workflow.to_string();
        let request = ExplainRequest { workflow, since_seconds, from, to, host };
        let mut controller = cluster.controller().await?;
        let reply = answer(controller.explain(request)).await?;
        spelling::warn_if(reply.waits.is_empty(), &mut controller, [&self.workflow]).await;
        if self.json {
            return output::print_json(&reply);
        }
        period::report(reply.period.as_ref());
        output::print(describe(&reply, self.selection.is_latest()))
    }
}

/// `is_latest` is whether the period was given only by its length.
fn describe(reply: &ExplainReply, is_latest: bool) -> String {
    let ExplainReply { workflow, seconds, waits, latency, calls, backend_waits, period, .. } =
        reply;
    let diagnosis = reply.diagnosis.clone().unwrap_or_default();
    let (latency, length) = (latency.as_ref().map(response_times), show_length(*seconds));
    if waits.is_empty() {
        let is_whole = period.as_ref().is_none_or(|period| period.missing.is_empty());
        let lines = match is_latest && is_whole && diagnosis.cause == "idle" {
            true => vec![format!(
                "{workflow} has done nothing in the last {length}. `tenantry top` shows what runs."
            )],
            false => diagnosis.lines,
        };
        let lines = lines.iter().chain(&latency).map(|line| printable(line));
        return lines.collect::<Vec<_>>().join("\n");
    }
    let when = match period {
        Some(period) if !is_latest => format!("From {}", show_span(&period.from, &period.to)),
        _ => format!("In the last {length}"),
    };
    let [own, of_backends] = [waits, backend_waits].map(Wait::totals);
    let mut lines = vec![format!(
        "{when}, {workflow} was served for {} and waited for {}, summed over its threads.",
        show_time(own.0),
        show_time(own.1)
    )];
    lines.extend(latency);
    if !calls.is_empty() {
        lines.push(format!(
            "Its backends were served for {} and waited for {}:",
            show_time(of_backends.0),
            show_time(of_backends.1)
        ));
        lines.extend(chain(calls));
    }
    lines.extend(diagnosis.lines);
    lines.extend(diagnosis.command.map(|command| format!("    {command}")));
    let mut all: Vec<_> = waits.iter().chain(backend_waits).collect();
    all.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    let columns: &[Column<Wait>] = &[
        (Text("IN"), |wait| wait.workflow.clone()),
        (Text("RESOURCE"), |wait| match &wait.point {
            Some(point) => format!("{} at {point}", wait.resource),
            None => wait.resource.clone(),
        }),
        (Text("HOST"), |wait| wait.host.clone()),
        (Number("WAITED"), |wait| show_time(wait.seconds)),
        (Number("SERVED"), |wait| or_unknown(wait.service_seconds, show_time)),
        (Text("BEHIND"), |wait| show_culprits(&wait.behind)),
    ];
    // The first column is there only if anybody else has waited.
    let skipped = usize::from(backend_waits.is_empty());
    let table = output::table_of(&columns[skipped..], all.into_iter().take(MAX_ROWS));
    lines.iter().map(|line| printable(line) + "\n").collect::<String>() + "\n" + &table
}

fn chain(calls: &[Call]) -> impl Iterator<Item = String> {
    let line = |Call { caller, caller_host, backend, backend_host }: &Call| {
        format!("    {caller} on {caller_host} calls {backend} on {backend_host}")
    };
    let more = calls.len().saturating_sub(MAX_ROWS);
    calls.iter().take(MAX_ROWS).map(line).chain((more > 0).then(|| format!("    and {more} more")))
}

fn response_times(row: &LatencyRow) -> String {
    let note = printable(&latency_note(row));
    let Some((median, p99)) = row.p50_seconds.zip(row.p99_seconds) else {
        return format!("Its response times are n/a: {note}.");
    };
    format!(
        "Its {} requests took {} at the median and {} at p99{}.",
        row.requests,
        show_time(median),
        show_time(p99),
        if note.is_empty() { note } else { format!(" ({note})") }
    )
}
