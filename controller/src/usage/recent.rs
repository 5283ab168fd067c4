//! The last minute of waits and latencies, and the summaries of it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tenantry_api::v1::{LatencyReply, LatencyRow, ResourceRow, ResourceUser, ResourcesReply};
use tenantry_model::{Label, Latencies, Statistic, Workflow};
use tenantry_policy::{Resource, Sample, Seconds, User};

use super::UnixMs;
use super::busiest::culprits;
use super::host_sample::HostSample;
use super::view::View;

const TTL_MS: u64 = 60_000;
/// Past this many rows in all, the oldest reports go sooner.
const MAX_ROWS: usize = 500_000;

#[derive(Clone)]
pub enum Update {
    Report(Arc<HostSample>),
    /// Latencies that an application has measured itself.
    Push(Workflow, Arc<Latencies>),
}

#[derive(Default)]
pub struct Recent {
    /// With when each came, and its rows.
    updates: VecDeque<(UnixMs, usize, Update)>,
    rows: usize,
    /// When the last that was dropped had come.
    complete_since: UnixMs,
}

impl Recent {
    pub fn add(&mut self, update: Update, now: UnixMs) {
        let rows = match &update {
            Update::Report(host_sample) => host_sample.size(),
            Update::Push(_, latencies) => 1 + latencies.buckets(),
        };
        self.rows += rows;
        self.updates.push_back((now, rows, update));
        self.prune(now);
    }

    pub fn prune(&mut self, now: UnixMs) {
        while let Some(&(reported_at, rows, _)) = self.updates.front()
            && (self.rows > MAX_ROWS || reported_at + TTL_MS <= now)
        {
            self.rows -= rows;
            self.complete_since = reported_at;
            self.updates.pop_front();
        }
    }

    /// Those that have pushed latencies.
    pub fn pushers(&self) -> impl Iterator<Item = &Workflow> {
        self.updates.iter().filter_map(|(.., update)| match update {
            Update::Push(workflow, _) => Some(workflow),
            Update::Report(_) => None,
        })
    }

    /// As much of the last `length` as is kept.
    pub fn last(&self, length: Duration, now: UnixMs) -> Period {
        let start =
            now.saturating_sub(TTL_MS.min(length.as_millis() as u64)).max(self.complete_since);
        let updates = self.updates.iter().filter(|(reported_at, ..)| *reported_at > start);
        let updates = updates.map(|(.., update)| update.clone()).collect();
        Period { seconds: now.saturating_sub(start) as f64 / 1e3, updates }
    }
}

pub struct Period {
    pub seconds: Seconds,
    updates: Vec<Update>,
}

/// One resource of one host, on average over the seconds in which it was seen.
pub struct Mean<'a> {
    pub host: &'a Label,
    pub resource: Resource,
    pub seconds: Seconds,
}

impl Period {
    pub fn reports(&self) -> impl Iterator<Item = &HostSample> {
        self.updates.iter().filter_map(|update| {
            if let Update::Report(host_sample) = update { Some(&**host_sample) } else { None }
        })
    }

    pub fn resources(&self, view: &View) -> ResourcesReply {
        let rows = self.means(view).map(|mean| resource_row(mean, view));
        let resources = rows.filter(|row| !row.workflows.is_empty()).collect();
        ResourcesReply { seconds: self.seconds, resources }
    }

    /// Each resource of each host, with its users grouped as the view's rows.
    pub fn means<'a>(&'a self, view: &'a View) -> impl Iterator<Item = Mean<'a>> {
        let mut seen: BTreeMap<(&Label, &Label), Vec<(&Resource, Seconds)>> = BTreeMap::new();
        for HostSample { sample, .. } in self.reports() {
            for resource in &sample.resources {
                seen.entry((&resource.name, &sample.host))
                    .or_default()
                    .push((resource, sample.length));
            }
        }
        seen.into_iter().map(|((_, host), seen)| mean(host, &seen, view))
    }

    pub fn latency(&self, view: &View) -> LatencyReply {
        let workflows = self.latency_rows(|workflow| view.row_of(workflow));
        LatencyReply { seconds: self.seconds, workflows }
    }

    /// With each workflow's requests in the row that `row_of` names, if it names one.
    pub fn latency_rows(&self, row_of: impl Fn(&Workflow) -> Option<Workflow>) -> Vec<LatencyRow> {
        let (mut measured, mut pushed) = (BTreeMap::new(), BTreeMap::new());
        let add = |all: &mut BTreeMap<Workflow, Latencies>, workflow, latencies| {
            row_of(workflow).into_iter().for_each(|row| *all.entry(row).or_default() += latencies);
        };
        let mut last_of_host = BTreeMap::new();
        for update in &self.updates {
            match update {
                Update::Push(workflow, latencies) => add(&mut pushed, workflow, &**latencies),
                Update::Report(host_sample) => {
                    let Sample { host, latencies, .. } = &host_sample.sample;
                    latencies.iter().for_each(|(of, own)| add(&mut measured, of, own));
                    last_of_host.insert(host, latencies);
                }
            }
        }
        // A pending request is in every report until it ends.
        let mut latest = BTreeMap::new();
        last_of_host.into_values().flatten().for_each(|(of, own)| add(&mut latest, of, own));
        // They are the same requests, and the application has the better view of them.
        let row = |(workflow, latencies)| {
            let pending = latest.get(workflow).map_or(0, Latencies::pending);
            let row = latency_row(workflow, latencies, pushed.contains_key(workflow));
            (workflow, LatencyRow { pending, ..row })
        };
        let rows: BTreeMap<_, _> = measured.iter().chain(&pushed).map(row).collect();
        rows.into_values().collect()
    }
}

/// From each sample of one resource, with its length.
fn mean<'a>(host: &'a Label, seen: &[(&Resource, Seconds)], view: &View) -> Mean<'a> {
    let seconds: Seconds = seen.iter().map(|(_, length)| length).sum();
    let parts = seen
        .iter()
        .flat_map(|(one, length)| one.users.iter().map(move |user| user.scaled(length / seconds)));
    let mut unwatched = Vec::new();
    for (one, length) in seen {
        unwatched.resize(unwatched.len().max(one.unwatched.len()), 0.0);
        let loads = unwatched.iter_mut().zip(&one.unwatched);
        loads.for_each(|(mean, load)| *mean += load * length / seconds);
    }
    let mean = Resource { users: parts.collect(), unwatched, ..seen[0].0.clone() };
    let resource =
        mean.grouped(|workflow| view.row_of(workflow).unwrap_or_else(|| workflow.truncated(1)));
    Mean { host, resource, seconds }
}

fn resource_row(Mean { host, resource: mean, seconds }: Mean, view: &View) -> ResourceRow {
    let row = |user: &User| ResourceUser {
        name: user.workflow.to_string(),
        operations: (user.operations * seconds).round() as u64,
        wait_seconds: user.wait * seconds,
        hold_seconds: user.hold * seconds,
        load_seconds: user.load * seconds,
        behind: culprits(mean.blame(user)),
    };
    let shown = mean.users.iter().filter(|user| view.row_of(&user.workflow).is_some());
    let mut workflows: Vec<_> = shown.map(row).collect();
    let (unwatched, load_seconds) =
        (Workflow::unwatched(), mean.unwatched.iter().sum::<f64>() * seconds);
    if load_seconds > 0.0 && view.row_of(&unwatched).is_some() {
        let name = unwatched.to_string();
        let hold_seconds = load_seconds;
        workflows.push(ResourceUser { name, hold_seconds, load_seconds, ..Default::default() });
    }
    workflows.sort_by(|a, b| b.load_seconds.total_cmp(&a.load_seconds));
    ResourceRow {
        name: mean.name.to_string(),
        host: host.to_string(),
        slowdown: mean.slowdown(),
        threshold: mean.threshold,
        workflows,
    }
}

fn latency_row(workflow: &Workflow, latencies: &Latencies, is_pushed: bool) -> LatencyRow {
    let untrusted = latencies.why_untrusted().map(|why| why.to_string());
    let reason = untrusted.or((latencies.requests() == 0).then(|| "no request has ended".into()));
    let seconds = |statistic| reason.is_none().then(|| latencies.seconds(statistic));
    let percentile = |percent| seconds(Statistic::Percentile(percent));
    LatencyRow {
        name: workflow.to_string(),
        requests: latencies.requests(),
        mean_seconds: seconds(Statistic::Mean),
        p50_seconds: percentile(50.0),
        p90_seconds: percentile(90.0),
        p99_seconds: percentile(99.0),
        max_seconds: percentile(100.0),
        source: if is_pushed { "pushed" } else { "measured" }.into(),
        unanswered: latencies.unanswered(),
        pending: 0,
        untimed: latencies.untimed(),
        reason,
    }
}

#[cfg(test)]
mod tests {
    use tenantry_model::Stat;

    use super::*;
    use crate::usage::host_sample::examples::host_sample;

    const MINUTE: Duration = Duration::from_secs(60);

    fn add(recent: &mut Recent, host: &str, now: UnixMs, stats: &[(&str, Stat, u64)]) {
        recent.add(Update::Report(host_sample(host, &[], stats).into()), now);
    }

    #[test]
    fn percentiles_come_from_the_merged_histograms_of_hosts_and_children() {
        let mut recent = Recent::default();
        add(&mut recent, "a", 100_000, &[("web/1", Stat::Latency(1000), 980)]);
        add(&mut recent, "b", 130_000, &[("web/2", Stat::Latency(500_000), 20)]);
        let view = View::new(&None, &None).unwrap();
        let web = &recent.last(MINUTE, 130_000).latency(&view).workflows[0];
        assert_eq!(
            (web.requests, web.p90_seconds, web.p99_seconds),
            (1000, Some(0.001), Some(0.5))
        );
        assert_eq!(recent.last(10 * MINUTE, 160_000).latency(&view).workflows[0].requests, 20);
    }

    #[test]
    fn untrusted_times_are_absent_until_the_application_pushes_its_own() {
        let mut recent = Recent::default();
        let http2 = Stat::Untimed(tenantry_model::Untimed::Http2);
        add(&mut recent, "a", 100_000, &[("web", Stat::Latency(90), 1), ("web", http2, 50)]);
        let row = |recent: &Recent| {
            recent.last(MINUTE, 100_000).latency(&View::TOP_LEVEL).workflows.remove(0)
        };
        assert!(row(&recent).p50_seconds.is_none() && row(&recent).reason().contains("HTTP/2"));
        let mut pushed = Latencies::default();
        pushed.record(0.2);
        recent.add(Update::Push(Workflow::sanitized("web"), pushed.into()), 100_000);
        assert_eq!((row(&recent).p50_seconds, row(&recent).reason), (Some(0.2), None));
    }

    #[test]
    fn slowdown_counts_everyone_when_only_one_workflow_is_shown() {
        let (mut recent, lock) = (Recent::default(), || "lock".parse().unwrap());
        let behind = |name| Stat::Behind(lock(), Workflow::sanitized(name));
        let entries = [
            ("web", Stat::Wait(lock()), 80),
            ("etl", Stat::Hold(lock()), 20),
            ("web", behind("etl/1"), 60),
            ("web", behind("web"), 20),
        ];
        add(&mut recent, "a", 100_000, &entries);
        let view = View::new(&Some("web".into()), &None).unwrap();
        let row = &recent.last(MINUTE, 100_000).resources(&view).resources[0];
        let [web] = &row.workflows[..] else { panic!("{row:?}") };
        assert!((row.slowdown.unwrap() - 5.0).abs() < 1e-9);
        assert!(web.behind[0].workflow == "etl" && (web.behind[0].share - 0.75).abs() < 1e-9);
    }
}
