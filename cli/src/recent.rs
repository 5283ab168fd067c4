//! `tenantry resources` and `tenantry latency`

use std::time::Duration;

use clap::Args;
use tenantry_api::v1::{Culprit, LatencyRow, RecentRequest, ResourceRow};
use tenantry_model::{Workflow, show_time};

use crate::cluster::{Cluster, answer};
use crate::output::Heading::{self, Number, Text};
use crate::output::{self, or_unknown};
use crate::{flags, spelling};

/// The JSON has more.
const MAX_CULPRITS: usize = 3;

#[derive(Args)]
pub struct Recent {
    /// List this workflow's children
    #[arg(short, long, value_name = "NAME")]
    workflow: Option<Workflow>,
    /// How far back to look, up to one minute [default: 10s]
    #[arg(long, value_name = "PERIOD", value_parser = flags::period)]
    since: Option<Duration>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Recent {
    pub async fn resources(self, cluster: &Cluster) -> anyhow::Result<()> {
        let mut controller = cluster.controller().await?;
        let reply = answer(controller.list_resources(self.request())).await?;
        spelling::warn(&mut controller, &self.workflow).await;
        if self.json {
            return output::print_json(&reply);
        }
        let headings = [
            Text("RESOURCE"),
            Text("HOST"),
            Number("SLOWDOWN"),
            Text("WORKFLOW"),
            Number("OPERATIONS"),
            Number("WAIT"),
            Number("HOLD"),
            Number("LOAD"),
            Text("BEHIND"),
        ];
        show(reply.seconds, &headings, reply.resources.iter().flat_map(resource_lines).collect())
    }

    pub async fn latency(self, cluster: &Cluster) -> anyhow::Result<()> {
        let mut controller = cluster.controller().await?;
        let reply = answer(controller.get_latency(self.request())).await?;
        spelling::warn(&mut controller, &self.workflow).await;
        if self.json {
            return output::print_json(&reply);
        }
        let figures = ["REQUESTS", "MEAN", "P50", "P90", "P99", "MAX"].map(Number);
        let headings = [&[Text("WORKFLOW")][..], &figures, &[Text("NOTE")]].concat();
        show(reply.seconds, &headings, reply.workflows.iter().map(latency_line).collect())
    }

    fn request(&self) -> RecentRequest {
        RecentRequest {
            workflow: self.workflow.as_ref().map(ToString::to_string),
            since_seconds: self.since.map(|period| period.as_secs_f64()),
        }
    }
}

fn show(seconds: f64, headings: &[Heading], lines: Vec<Vec<String>>) -> anyhow::Result<()> {
    if lines.is_empty() {
        say!("nothing was recorded in the last {seconds:.0} s");
        return Ok(());
    }
    say!("the last {seconds:.0} s:");
    output::print(output::table(headings, lines))
}

fn resource_lines(resource: &ResourceRow) -> impl Iterator<Item = Vec<String>> {
    resource.workflows.iter().map(|user| {
        let is_watched = user.name != Workflow::unwatched().as_str();
        vec![
            resource.name.clone(),
            resource.host.clone(),
            or_unknown(resource.slowdown, |slowdown| format!("{slowdown:.1}")),
            user.name.clone(),
            or_unknown(is_watched.then_some(user.operations), |count| count.to_string()),
            or_unknown(is_watched.then_some(user.wait_seconds), show_time),
            show_time(user.hold_seconds),
            show_time(user.load_seconds),
            show_culprits(&user.behind),
        ]
    })
}

fn latency_line(row: &LatencyRow) -> Vec<String> {
    let times =
        [row.mean_seconds, row.p50_seconds, row.p90_seconds, row.p99_seconds, row.max_seconds];
    let times = times.map(|time| or_unknown(time, show_time));
    [&[row.name.clone(), row.requests.to_string()][..], &times, &[latency_note(row)]].concat()
}

/// Why the times are missing, and the requests that they do not tell of.
pub fn latency_note(row: &LatencyRow) -> String {
    let untimed = if row.reason.is_some() { 0 } else { row.untimed };
    let counts = [(row.unanswered, "unanswered"), (row.pending, "pending"), (untimed, "not timed")];
    let counts = counts.iter().filter(|(count, _)| *count > 0);
    let counts = counts.map(|(count, what)| format!("{count} {what}"));
    row.reason.clone().into_iter().chain(counts).collect::<Vec<_>>().join("; ")
}

pub fn show_culprits(culprits: &[Culprit]) -> String {
    let shown = culprits.iter().take(MAX_CULPRITS).filter(|one| one.share >= 0.005);
    let shown = shown.map(|one| format!("{} {:.0}%", one.workflow, one.share * 100.0));
    shown.collect::<Vec<_>>().join(", ")
}
