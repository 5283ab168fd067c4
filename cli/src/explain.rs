//! `tenantry explain`

use std::time::Duration;

use clap::Args;
use tenantry_api::v1::{Call, ExplainReply, ExplainRequest, LatencyRow, Remedy, Wait};
use tenantry_model::{Unit, Workflow, show_time};

use crate::cluster::{Cluster, answer};
use crate::output::Heading::{Number, Text};
use crate::output::{self, Column, or_unknown, printable};
use crate::recent::{latency_note, show_culprits};
use crate::{flags, spelling};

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
    /// How far back to look, up to one minute [default: 30s]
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
        let mut controller = cluster.controller().await?;
        let reply = answer(controller.explain(request)).await?;
        spelling::warn(&mut controller, [&self.workflow]).await;
        if self.json { output::print_json(&reply) } else { output::print(describe(&reply)) }
    }
}

fn describe(reply: &ExplainReply) -> String {
    let ExplainReply { workflow, seconds, waits, latency, calls, backend_waits } = reply;
    let latency = latency.as_ref().map(response_times);
    let mut all: Vec<_> = waits.iter().chain(backend_waits).collect();
    all.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    if waits.is_empty() {
        let idle = format!(
            "{workflow} has done nothing in the last {seconds:.0} s. `tenantry top` shows what runs."
        );
        return [idle].into_iter().chain(latency).collect::<Vec<_>>().join("\n");
    }
    let [own, of_backends] = [waits, backend_waits].map(|waits| totals(waits));
    let mut lines = vec![format!(
        "In the last {seconds:.0} s, {workflow} was served for {} and waited for {}, summed over its threads.",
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
    match own.1 + of_backends.1 > NEGLIGIBLE * (own.0 + of_backends.0) {
        true => lines.extend(diagnosis(workflow, &all)),
        false => lines.push("No waits were measured.".into()),
    }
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

/// The time in service, and the time in line.
fn totals(waits: &[Wait]) -> (f64, f64) {
    let served = waits.iter().filter_map(|wait| wait.service_seconds).sum();
    (served, waits.iter().map(|wait| wait.seconds).sum())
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

/// The cause of the longest of these waits, which come longest first, and the way out.
fn diagnosis(workflow: &str, all: &[&Wait]) -> Vec<String> {
    let is_in_chain = |name: &str| all.iter().any(|wait| wait.workflow == name);
    let is_own = |wait: &Wait| wait.behind.first().map(|worst| is_in_chain(&worst.workflow));
    let Some(longest) = all.first() else { return Vec::new() };
    let upstream = all
        .iter()
        .find(|wait| is_own(wait) == Some(false))
        .filter(|wait| is_own(longest) == Some(true) && wait.seconds >= UPSTREAM * longest.seconds);
    let wait @ Wait { resource, host, .. } = upstream.unwrap_or(longest);
    let which = if upstream.is_some() { " behind others" } else { "" };
    let place =
        if wait.workflow == workflow { String::new() } else { format!(" in {}", wait.workflow) };
    let most = format!("The longest wait{which}, {}{place}, was", show_time(wait.seconds));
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
        (None, Some(worst)) if !is_in_chain(&worst.workflow) => {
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
