//! `tenantry resources` and `tenantry latency`

use std::iter;
use std::time::Duration;

use clap::Args;
use tenantry_api::v1::{Culprit, LatencyRow, Period, RecentRequest, ResourceRow, ResourceUser};
use tenantry_model::{Workflow, show_time};

use crate::cluster::{Cluster, answer};
use crate::output::Heading::{Number, Text};
use crate::output::{self, Column, or_unknown};
use crate::period::{self, Selection, show_length};
use crate::{flags, spelling};

/// The JSON has more.
const MAX_CULPRITS: usize = 3;

#[derive(Args)]
pub struct Recent {
    /// List this workflow's children
    #[arg(short, long, value_name = "NAME")]
    workflow: Option<Workflow>,
    /// How far back to look [default: 10s]
    #[arg(long, value_name = "PERIOD", value_parser = flags::period)]
    since: Option<Duration>,
    #[command(flatten)]
    selection: Selection,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Recent {
    pub async fn resources(self, cluster: &Cluster) -> anyhow::Result<()> {
        let request = self.request()?;
        let mut controller = cluster.controller().await?;
        let reply = answer(controller.list_resources(request)).await?;
        spelling::warn_if(reply.resources.is_empty(), &mut controller, &self.workflow).await;
        if self.json {
            return output::print_json(&reply);
        }
        let columns: &[Column<(&ResourceRow, &ResourceUser)>] = &[
            (Text("RESOURCE"), |(at, _)| at.name.clone()),
            (Text("HOST"), |(at, _)| at.host.clone()),
            (Number("SLOWDOWN"), |(at, _)| or_unknown(at.slowdown, |it| format!("{it:.1}"))),
            (Text("WORKFLOW"), |(_, user)| user.name.clone()),
            (Number("OPERATIONS"), |(_, user)| if_watched(user, user.operations.to_string())),
            (Number("WAIT"), |(_, user)| if_watched(user, show_time(user.wait_seconds))),
            (Number("HOLD"), |(_, user)| show_time(user.hold_seconds)),
            (Number("LOAD"), |(_, user)| show_time(user.load_seconds)),
            (Text("BEHIND"), |(_, user)| show_culprits(&user.behind)),
        ];
        let rows = reply.resources.iter().flat_map(|at| iter::repeat(at).zip(&at.workflows));
        self.show(reply.seconds, reply.period.as_ref(), columns, &Vec::from_iter(rows))
    }

    pub async fn latency(self, cluster: &Cluster) -> anyhow::Result<()> {
        let request = self.request()?;
        let mut controller = cluster.controller().await?;
        let reply = answer(controller.get_latency(request)).await?;
        spelling::warn_if(reply.workflows.is_empty(), &mut controller, &self.workflow).await;
        if self.json {
            return output::print_json(&reply);
        }
        let columns: &[Column<LatencyRow>] = &[
            (Text("WORKFLOW"), |row| row.name.clone()),
            (Number("REQUESTS"), |row| row.requests.to_string()),
            (Number("MEAN"), |row| or_unknown(row.mean_seconds, show_time)),
            (Number("P50"), |row| or_unknown(row.p50_seconds, show_time)),
            (Number("P90"), |row| or_unknown(row.p90_seconds, show_time)),
            (Number("P99"), |row| or_unknown(row.p99_seconds, show_time)),
            (Number("MAX"), |row| or_unknown(row.max_seconds, show_time)),
            (Text("NOTE"), latency_note),
        ];
        self.show(reply.seconds, reply.period.as_ref(), columns, &reply.workflows)
    }

    fn request(&self) -> anyhow::Result<RecentRequest> {
        let [from, to, host] = self.selection.fields()?;
        let workflow = self.workflow.as_ref().map(ToString::to_string);
        let since_seconds = self.since.map(|period| period.as_secs_f64());
        Ok(RecentRequest { workflow, since_seconds, from, to, host })
    }

    fn show<T>(
        &self,
        seconds: f64,
        period: Option<&Period>,
        columns: &[Column<T>],
        rows: &[T],
    ) -> anyhow::Result<()> {
        period::report(period);
        let latest =
            self.selection.is_latest().then(|| format!("the last {}", show_length(seconds)));
        if rows.is_empty() {
            let nothing = latest.map(|latest| format!("nothing was recorded in {latest}"));
            period::report_empty(period, nothing.as_deref().unwrap_or("there is nothing to list"));
            return Ok(());
        }
        if let Some(latest) = latest {
            say!("{latest}:");
        }
        output::print(output::table_of(columns, rows))
    }
}

fn if_watched(user: &ResourceUser, figure: String) -> String {
    if user.name == Workflow::unwatched().as_str() { output::UNKNOWN.into() } else { figure }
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
