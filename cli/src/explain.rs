//! `tenantry explain`

use std::time::Duration;

use clap::Args;
use tenantry_api::v1::{ExplainReply, ExplainRequest, LatencyRow, Remedy, Wait};
use tenantry_model::{Unit, Workflow, show_time};

use crate::cluster::{Cluster, answer};
use crate::flags;
use crate::output::Heading::{Figure, Text};
use crate::output::{self, or_unknown, printable};
use crate::recent::{latency_note, show_culprits};

/// The JSON has them all.
const MAX_ROWS: usize = 10;
/// Waiting for less than this part of the time in service is not worth a remedy.
const NEGLIGIBLE: f64 = 0.1;
/// Work that a neighbour holds up comes in bunches, and so waits behind itself further on. A wait
/// behind others that is this part of such a one is taken for its cause.
const UPSTREAM: f64 = 0.2;

#[derive(Args)]
pub struct Explain {
    /// The workflow, with its children
    #[arg(value_name = "NAME")]
    workflow: Workflow,
    /// How far back to look; a minute is kept [default: 30s]
    #[arg(long, value_name = "PERIOD", value_parser = flags::period)]
    since: Option<Duration>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Explain {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let since_seconds = self.since.map(|period| period.as_secs_f64());
        let request = ExplainRequest { workflow: self.workflow.to_string(), since_seconds };
        let reply = answer(cluster.controller().await?.explain(request)).await?;
        if self.json { output::print_json(&reply) } else { output::print(in_words(&reply)) }
    }
}

fn in_words(ExplainReply { workflow, seconds, waits, latency }: &ExplainReply) -> String {
    let latency = latency.as_ref().map(response_times);
    let Some(longest) = waits.first() else {
        let idle = format!(
            "{workflow} has done nothing in the last {seconds:.0} s. `tenantry top` shows what runs."
        );
        return [idle].into_iter().chain(latency).collect::<Vec<_>>().join("\n");
    };
    let waited: f64 = waits.iter().map(|wait| wait.seconds).sum();
    let served: f64 = waits.iter().filter_map(|wait| wait.service_seconds).sum();
    let mut lines = vec![format!(
        "In the last {seconds:.0} s, {workflow} was served for {} and waited for {}, summed over its threads.",
        show_time(served),
        show_time(waited)
    )];
    lines.extend(latency);
    match waited > NEGLIGIBLE * served {
        true => lines.extend(diagnosis(workflow, longest, waits)),
        false => lines.push("Nothing that Tenantry measures holds it up.".into()),
    }
    let headings =
        [Text("RESOURCE"), Text("HOST"), Figure("WAITED"), Figure("SERVED"), Text("BEHIND")];
    let cells = |wait: &Wait| {
        let point = wait.point.as_ref().map(|point| format!(" at {point}")).unwrap_or_default();
        let times = [show_time(wait.seconds), or_unknown(wait.service_seconds, show_time)];
        [
            &[wait.resource.clone() + &point, wait.host.clone()][..],
            &times,
            &[show_culprits(&wait.behind)],
        ]
        .concat()
    };
    let table = output::table(&headings, waits.iter().take(MAX_ROWS).map(cells));
    lines.iter().map(|line| printable(line) + "\n").collect::<String>() + "\n" + &table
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

/// The cause of the longest wait, and the way out.
fn diagnosis(workflow: &str, longest: &Wait, all: &[Wait]) -> Vec<String> {
    let is_own = |wait: &Wait| wait.behind.first().map(|worst| worst.workflow == workflow);
    let upstream = all
        .iter()
        .find(|wait| is_own(wait) == Some(false))
        .filter(|wait| is_own(longest) == Some(true) && wait.seconds >= UPSTREAM * longest.seconds);
    let wait @ Wait { resource, host, .. } = upstream.unwrap_or(longest);
    let which = if upstream.is_some() { " behind others" } else { "" };
    let most = format!("The longest wait{which}, {}, was", show_time(wait.seconds));
    match (&wait.point, wait.behind.first()) {
        (Some(point), _) => vec![
            format!("{most} for its own {point} limit on {host}. No neighbour is to blame."),
            "It may be on a workflow or cgroup above it. Those that Tenantry has set are listed by:".into(),
            "    tenantry limit list".into(),
        ],
        (None, None) if resource == "memory" => vec![
            format!(
                "{most} for memory reclaim on {host}. No neighbour is to blame that Tenantry could throttle."
            ),
            "Raise its memory limit, or free memory on the host.".into(),
        ],
        (None, Some(worst)) if worst.workflow != workflow => {
            let cause = format!(
                "{most} for {resource} on {host}, {:.0}% of it behind {}.",
                100.0 * worst.share,
                worst.workflow
            );
            let advice = match &wait.remedy {
                Some(remedy) => vec![
                    format!(
                        "This would halve what {} takes there; `tenantry policy` can find the right rate by itself:",
                        worst.workflow
                    ),
                    format!("    {}", command(remedy, host)),
                ],
                None if worst.workflow == Workflow::unwatched().as_str() => vec![
                    "That is work outside the agent's scope, which no limit can hold back.".into(),
                    "An agent that watches the whole host can name it.".into(),
                ],
                None => vec![format!("No limit can hold {} back there.", worst.workflow)],
            };
            [vec![cause], advice].concat()
        }
        (None, _) => vec![format!(
            "{most} for {resource} on {host}, mostly behind its own work. It needs more of that, not a limit on others."
        )],
    }
}

fn command(Remedy { workflow, point, device, rate, unit }: &Remedy, host: &str) -> String {
    let limit = match Unit::named(unit.as_deref()) {
        Unit::Cores => format!("--{point} {rate:.2}"),
        Unit::Declared => format!("--point {point}={rate:.1}"),
        unit => format!("--{point} {}", unit.show(*rate).replace(' ', "")),
    };
    let device =
        device.as_ref().map(|device| format!(" --device {}", word(device))).unwrap_or_default();
    let flags = format!("{limit} --host {}{device} --for 1h", word(host));
    match workflow.starts_with('-') {
        true => format!("sudo tenantry limit set {flags} -- {workflow}"),
        false => format!("sudo tenantry limit set {} {flags}", word(workflow)),
    }
}

/// Of the characters in names, a shell acts only on these.
fn word(name: &str) -> String {
    if name.contains(['~', '!']) { format!("'{name}'") } else { name.into() }
}
