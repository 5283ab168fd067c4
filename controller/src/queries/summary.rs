//! A snapshot, cut down to the few rows of each kind that matter most.

use std::cmp::Reverse;
use std::time::Duration;

use tenantry_api::v1::query::Kind;
use tenantry_api::v1::*;
use tenantry_policy::{Resource, Seconds};
use tenantry_usage::View;
use tenantry_usage::busiest::{self, Rates, culprits};
use tonic::Status;

use super::fan_out::{SHORT_TIMEOUT, query};
use super::period::{Asked, Coverage};
use super::{ListedLimits, Queries};
use crate::core::Event;

/// In each list.
pub const MAX_ROWS: usize = 20;
/// Of slowdowns and waits.
const PERIOD: Duration = Duration::from_secs(10);
/// Only the most overloaded hosts are asked for those.
const MAX_ASKED: usize = 200;
const NOTABLE_WAIT: Seconds = 0.001;

/// What the core contributes.
pub struct Snapshot {
    pub hosts: Vec<Host>,
    pub policy: Option<RunningPolicy>,
    pub limits: ListedLimits,
    pub decisions: Vec<DecisionRow>,
}

impl Queries {
    pub async fn summary(&self) -> Result<SummaryReply, Status> {
        let (scope, period) = (self.scope(&None).await?, Asked::last(PERIOD).span);
        let mut asked = scope.agents.clone();
        largest_first(&mut asked, |agent| agent.overload);
        asked.truncate(MAX_ASKED);
        let answers =
            self.fan_out(&asked, SHORT_TIMEOUT, |_| query(Kind::Resources, period, None)).await?;
        let (snapshot, data_folder) =
            (self.core.ask(Event::GetSnapshot).await?, self.data_folder.clone());
        self.compute(move || {
            let (mut rows, mut coverage) = (Vec::new(), Coverage::new(period));
            answers.visit(&scope, period, &mut coverage, |_, answer| rows.extend(answer.resources));
            SummaryReply { period: coverage.finish(), data_folder, ..snapshot.summary(&rows) }
        })
        .await
    }
}

impl Snapshot {
    fn summary(self, rows: &[ResourceRow]) -> SummaryReply {
        let Self { mut hosts, mut policy, limits, decisions } = self;
        let mut workflows = View::TOP_LEVEL.activity(limits.live.rates(), limits.live.levels());
        let mut limits = limits.measured();
        let mut slos = policy.as_mut().map(|it| std::mem::take(&mut it.slos)).unwrap_or_default();
        let (mut resources, mut waits) = (resources(rows, PERIOD.as_secs_f64()), waits(rows));

        hosts.sort_by_key(|host| Reverse(host.problems.len()));
        busiest::sort(&mut workflows, rates);
        largest_first(&mut slos, |slo| slo.latency_seconds.unwrap_or(0.0) / slo.target_seconds);
        slos.sort_by_key(|slo| matches!(&*slo.state, "met" | "idle"));
        largest_first(&mut limits, |limit| {
            if limit.enforced { limit.measured.unwrap_or(0.0) / limit.rate } else { f64::INFINITY }
        });
        SummaryReply {
            host_count: cut(&mut hosts),
            hosts,
            workflow_count: cut(&mut workflows),
            workflows,
            resource_count: cut(&mut resources),
            resources,
            wait_count: cut(&mut waits),
            waits,
            shadow: policy.as_ref().is_some_and(|policy| policy.shadow),
            policy: policy.map(|policy| policy.kind),
            slo_count: cut(&mut slos),
            slos,
            limit_count: cut(&mut limits),
            limits,
            decisions,
            ..SummaryReply::default()
        }
    }
}

fn largest_first<T>(rows: &mut [T], size: impl Fn(&T) -> f64) {
    rows.sort_by(|a, b| size(b).total_cmp(&size(a)));
}

/// Keeps the first rows, and returns how many there were.
fn cut<T>(rows: &mut Vec<T>) -> u32 {
    let count = rows.len() as u32;
    rows.truncate(MAX_ROWS);
    count
}

fn rates(row: &ActivityRow) -> Rates {
    let both =
        |one: Option<u64>, other: Option<u64>| one.unwrap_or(0) as f64 + other.unwrap_or(0) as f64;
    [
        row.cpu_cores.unwrap_or(0.0),
        both(row.disk_read_bytes_per_second, row.disk_write_bytes_per_second),
        both(row.net_sent_bytes_per_second, row.net_received_bytes_per_second),
    ]
}

/// The overloaded ones first, by how far they are above their threshold. The rows are of `seconds`.
/// The rule is that of [`Resource::is_overloaded`], which the policies act on.
pub(super) fn resources(rows: &[ResourceRow], seconds: Seconds) -> Vec<ResourceSummary> {
    let summary = |row: &ResourceRow| {
        let users = row.workflows.iter();
        let wait = users.clone().map(|user| user.wait_seconds).sum::<f64>() / seconds;
        ResourceSummary {
            name: row.name.clone(),
            host: row.host.clone(),
            slowdown: row.slowdown,
            threshold: row.threshold,
            overloaded: row.slowdown > Some(row.threshold) && wait > Resource::MIN_WAIT,
            workflows: culprits(users.map(|user| (&user.name, user.load_seconds))),
        }
    };
    let mut resources: Vec<_> = rows.iter().map(summary).collect();
    largest_first(&mut resources, |resource| resource.slowdown.unwrap_or(1.0) / resource.threshold);
    resources.sort_by_key(|resource| !resource.overloaded);
    resources
}

/// The longest behind others first. A wait at a limit is behind nobody, and is left out.
fn waits(rows: &[ResourceRow]) -> Vec<WaitSummary> {
    let users = rows.iter().flat_map(|row| row.workflows.iter().map(move |user| (row, user)));
    let summary = |(row, user): (&ResourceRow, &ResourceUser)| {
        let wait = (user.wait_seconds - user.wait_at_limit_seconds) / PERIOD.as_secs_f64();
        (wait >= NOTABLE_WAIT).then(|| WaitSummary {
            workflow: user.name.clone(),
            resource: row.name.clone(),
            host: row.host.clone(),
            wait,
            behind: user.behind.clone(),
        })
    };
    let mut waits: Vec<_> = users.filter_map(summary).collect();
    largest_first(&mut waits, |row| {
        let itself = row.behind.iter().find(|culprit| culprit.workflow == row.workflow);
        row.wait * (1.0 - itself.map_or(0.0, |culprit| culprit.share))
    });
    waits
}

#[cfg(test)]
mod tests {
    use tenantry_model::{Limit, Point, Rate, Scope, Workflow};

    use super::*;

    /// Each user has a name, a hold, a wait, and the share of that which is behind `etl`.
    fn cpu(users: &[(&str, f64, f64, f64)]) -> [ResourceRow; 1] {
        let user = |&(name, hold_seconds, wait_seconds, share): &(&str, _, _, _)| ResourceUser {
            name: name.into(),
            hold_seconds,
            wait_seconds,
            behind: vec![Culprit { workflow: "etl".into(), share }],
            ..Default::default()
        };
        let [hold, wait] = [|it: &(&str, f64, f64, f64)| it.1, |it: &(&str, f64, f64, f64)| it.2]
            .map(|of| users.iter().map(of).sum::<f64>());
        let workflows = users.iter().map(user).collect();
        [ResourceRow {
            slowdown: Some(1.0 + wait / hold),
            threshold: 1.25,
            workflows,
            ..Default::default()
        }]
    }

    #[test]
    fn a_victim_comes_before_a_hog_that_mostly_waits_behind_itself() {
        let waits = waits(&cpu(&[("etl", 9.5, 30.0, 0.93), ("web", 0.5, 6.0, 1.0)]));
        assert_eq!(Vec::from_iter(waits.iter().map(|it| &*it.workflow)), ["web", "etl"]);
    }

    #[test]
    fn a_short_burst_is_averaged_over_the_whole_period() {
        let rows = cpu(&[("etl", 0.001, 0.015, 1.0)]);
        assert_eq!((1e4 * waits(&rows)[0].wait).round(), 15.0);
        assert!(rows[0].slowdown > Some(10.0) && !resources(&rows, 10.0)[0].overloaded);
    }

    #[test]
    fn a_wait_at_a_limit_counts_towards_an_overload_and_unwatched_work_towards_the_load() {
        let mut rows = cpu(&[("etl", 1.0, 5.0, 1.0)]);
        let users = &mut rows[0].workflows;
        (users[0].load_seconds, users[0].wait_at_limit_seconds) = (1.0, 5.0);
        users.push(ResourceUser {
            name: "unwatched".into(),
            load_seconds: 3.0,
            ..Default::default()
        });
        let summary = resources(&rows, 10.0).remove(0);
        assert!(summary.overloaded);
        assert_eq!(summary.workflows[0], Culprit { workflow: "unwatched".into(), share: 0.75 });
    }

    #[test]
    fn a_limit_that_is_not_enforced_is_never_crowded_out() {
        let row = |number| LimitRow { enforced: number != 70, rate: 1.0, ..Default::default() };
        let rate = Rate::new(1.0, Point::Cpu.unit()).unwrap();
        let limit = Limit::new(Workflow::sanitized("etl"), Point::Cpu.into(), Scope::Cluster, rate);
        let limits = ListedLimits {
            limits: vec![limit; 100],
            rows: (0..100).map(row).collect(),
            live: Default::default(),
        };
        let summary = Snapshot { hosts: Vec::new(), policy: None, limits, decisions: Vec::new() }
            .summary(&[]);
        assert_eq!((summary.limits.len(), summary.limit_count), (MAX_ROWS, 100));
        assert!(!summary.limits[0].enforced);
    }
}
