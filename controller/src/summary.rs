//! A snapshot, cut down to the few rows of each kind that matter most.

use std::cmp::Reverse;
use std::time::Duration;

use tenantry_api::v1::*;
use tenantry_policy::{Seconds, User};

use crate::usage::busiest::{self, Rates};
use crate::usage::recent::{Mean, Period, culprits};
use crate::usage::view::View;

/// In each list.
pub const MAX_ROWS: usize = 20;
/// Of slowdowns and waits.
pub const PERIOD: Duration = Duration::from_secs(10);
/// Blaming everybody's wait takes the square of their number, so only the longest are looked into.
const MAX_BLAMED: usize = 5 * MAX_ROWS;
const NOTABLE_WAIT: Seconds = 0.001;

/// All of it, as the core collects it.
pub struct Snapshot {
    pub hosts: Vec<Host>,
    pub workflows: Vec<ActivityRow>,
    pub recent: Period,
    pub policy: Option<RunningPolicy>,
    pub limits: Vec<LimitRow>,
    pub decisions: Vec<DecisionRow>,
}

impl Snapshot {
    pub fn summary(self) -> SummaryReply {
        let Self { mut hosts, mut workflows, recent, mut policy, mut limits, decisions } = self;
        let mut slos = policy.as_mut().map(|it| std::mem::take(&mut it.slos)).unwrap_or_default();
        let mut means: Vec<_> = recent.means(&View::TOP_LEVEL).collect();
        let (waits, wait_count) = waits(&means, recent.seconds);

        hosts.sort_by_key(|host| Reverse(host.problems.len()));
        busiest::sort(&mut workflows, rates);
        largest_first(&mut means, |mean| mean.resource.overload());
        means.sort_by_key(|mean| !mean.resource.is_overloaded());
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
            resource_count: cut(&mut means),
            resources: means.iter().map(resource).collect(),
            wait_count,
            waits,
            shadow: policy.as_ref().is_some_and(|policy| policy.shadow),
            policy: policy.map(|policy| policy.kind),
            slo_count: cut(&mut slos),
            slos,
            limit_count: cut(&mut limits),
            limits,
            decisions,
        }
    }
}

fn largest_first<T>(rows: &mut [T], size: impl Fn(&T) -> f64) {
    rows.sort_by(|a, b| size(b).total_cmp(&size(a)));
}

/// Keeps the first rows, and returns how many there were.
pub fn cut<T>(rows: &mut Vec<T>) -> u32 {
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

fn resource(Mean { host, resource, .. }: &Mean) -> ResourceSummary {
    ResourceSummary {
        name: resource.name.to_string(),
        host: host.to_string(),
        slowdown: resource.slowdown(),
        threshold: resource.threshold,
        overloaded: resource.is_overloaded(),
        workflows: culprits(resource.users.iter().map(|user| (user.workflow.clone(), user.load))),
    }
}

/// The first rows, and how many there are. A resource that was not seen for all `seconds` was idle.
fn waits(means: &[Mean], seconds: Seconds) -> (Vec<WaitSummary>, u32) {
    let wait = |(mean, user): &(&Mean, &User)| user.wait * mean.seconds / seconds.max(mean.seconds);
    let users =
        means.iter().flat_map(|mean| mean.resource.users.iter().map(move |user| (mean, user)));
    let mut waiting: Vec<_> = users.filter(|one| wait(one) >= NOTABLE_WAIT).collect();
    largest_first(&mut waiting, wait);
    let row = |&(mean, user): &(&Mean, &User)| WaitSummary {
        workflow: user.workflow.to_string(),
        resource: mean.resource.name.to_string(),
        host: mean.host.to_string(),
        wait: wait(&(mean, user)),
        behind: culprits(mean.resource.blame(user)),
    };
    let mut rows: Vec<_> = waiting.iter().take(MAX_BLAMED).map(row).collect();
    largest_first(&mut rows, |row| {
        let itself = row.behind.iter().find(|culprit| culprit.workflow == row.workflow);
        row.wait * (1.0 - itself.map_or(0.0, |culprit| culprit.share))
    });
    cut(&mut rows);
    (rows, waiting.len() as u32)
}

#[cfg(test)]
mod tests {
    use tenantry_model::Counter::*;

    use super::*;
    use crate::usage::host_sample::examples::host_sample;
    use crate::usage::recent::{Recent, Update};

    fn snapshot(recent: &Recent, limits: Vec<LimitRow>) -> Snapshot {
        let (hosts, workflows, decisions) = Default::default();
        let recent = recent.last(PERIOD, 99_000);
        Snapshot { hosts, workflows, recent, policy: None, limits, decisions }
    }

    #[test]
    fn a_victim_comes_before_a_hog_that_mostly_waits_behind_itself() {
        let times = [
            ("etl", CpuTime, 950),
            ("etl", CpuWait, 3000),
            ("web", CpuTime, 50),
            ("web", CpuWait, 600),
        ];
        let mut recent = Recent::default();
        recent.add(Update::Report(host_sample("a1", &times, &[]).into()), 99_000);
        let summary = snapshot(&recent, Vec::new()).summary();
        let web = &summary.waits[0];
        assert_eq!(
            (&*web.workflow, &*web.behind[0].workflow, summary.wait_count),
            ("web", "etl", 2)
        );
    }

    #[test]
    fn a_short_burst_is_averaged_over_the_whole_period() {
        let times = [("etl", CpuTime, 1), ("etl", CpuWait, 15)];
        let mut recent = Recent::default();
        recent.add(Update::Report(host_sample("a1", &times, &[]).into()), 99_000);
        let summary = snapshot(&recent, Vec::new()).summary();
        assert_eq!((1e4 * summary.waits[0].wait).round(), 15.0);
        assert!(summary.resources[0].slowdown > Some(10.0) && !summary.resources[0].overloaded);
    }

    #[test]
    fn a_limit_that_is_not_enforced_is_never_crowded_out() {
        let limit = |number| LimitRow {
            enforced: number != 70,
            rate: 1.0,
            measured: Some(1.0),
            ..Default::default()
        };
        let summary = snapshot(&Recent::default(), (0..100).map(limit).collect()).summary();
        assert_eq!((summary.limits.len(), summary.limit_count), (MAX_ROWS, 100));
        assert!(!summary.limits[0].enforced);
    }
}
