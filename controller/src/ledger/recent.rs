//! The last minute of what metered daemons have recorded, and the summaries of it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tenantry_api::v1::{
    Culprit, LatencyReply, LatencyRow, ResourceRow, ResourceUser, ResourcesReply,
};
use tenantry_model::{Digest, Fact, Label, Workflow};

use super::UnixMs;
use super::view::View;

const KEEP_MS: u64 = 60_000;
/// Past this many counts in all, the oldest reports go sooner.
const MAX_ENTRIES: usize = 500_000;

struct Report {
    heard_at: UnixMs,
    host: Label,
    digest: Digest,
}

#[derive(Default)]
pub struct Recent {
    reports: VecDeque<Arc<Report>>,
    entries: usize,
    /// When the last report that was dropped had come.
    whole_since: UnixMs,
}

impl Recent {
    pub fn add(&mut self, host: &Label, digest: Digest, now: UnixMs) {
        if digest.iter().len() > 0 {
            self.entries += digest.iter().len();
            self.reports.push_back(Report { heard_at: now, host: host.clone(), digest }.into());
            self.prune(now);
        }
    }

    pub fn prune(&mut self, now: UnixMs) {
        while let Some(oldest) = self.reports.front()
            && (self.entries > MAX_ENTRIES || oldest.heard_at + KEEP_MS <= now)
        {
            self.entries -= oldest.digest.iter().len();
            self.whole_since = oldest.heard_at;
            self.reports.pop_front();
        }
    }

    /// As much of the last `length` as is kept.
    pub fn last(&self, length: Duration, now: UnixMs) -> Period {
        let start =
            now.saturating_sub(KEEP_MS.min(length.as_millis() as u64)).max(self.whole_since);
        let reports = self.reports.iter().filter(|report| report.heard_at > start).cloned();
        Period { seconds: now.saturating_sub(start) as f64 / 1e3, reports: reports.collect() }
    }
}

pub struct Period {
    seconds: f64,
    reports: Vec<Arc<Report>>,
}

#[derive(Default)]
struct Resource {
    /// Of all workflows, whether they are shown or not.
    wait: f64,
    hold: f64,
    users: BTreeMap<Workflow, (ResourceUser, BTreeMap<Workflow, f64>)>,
}

impl Period {
    fn entries(&self) -> impl Iterator<Item = (&Label, (&Workflow, &Fact, u64))> {
        self.reports.iter().flat_map(|one| one.digest.iter().map(|entry| (&one.host, entry)))
    }

    pub fn resources(&self, view: &View) -> ResourcesReply {
        let mut resources: BTreeMap<_, Resource> = BTreeMap::new();
        for (host, (workflow, fact, count)) in self.entries() {
            let (Fact::Operations(name)
            | Fact::Wait(name)
            | Fact::Hold(name)
            | Fact::Load(name)
            | Fact::Behind(name, _)) = fact
            else {
                continue;
            };
            resources.entry((name, host)).or_default().add(view, workflow, fact, count);
        }
        resources.retain(|_, resource| !resource.users.is_empty());
        let rows = resources.into_iter().map(|((name, host), resource)| resource.row(name, host));
        ResourcesReply { seconds: self.seconds, resources: rows.collect() }
    }

    pub fn latency(&self, view: &View) -> LatencyReply {
        let mut histograms: BTreeMap<Workflow, BTreeMap<u64, f64>> = BTreeMap::new();
        for (_, (workflow, fact, count)) in self.entries() {
            if let (Fact::Latency(microseconds), Some(row)) = (fact, view.row_of(workflow)) {
                *histograms.entry(row).or_default().entry(*microseconds).or_default() +=
                    count as f64;
            }
        }
        let rows = histograms.iter().map(|(workflow, histogram)| latency_row(workflow, histogram));
        LatencyReply { seconds: self.seconds, workflows: rows.collect() }
    }
}

impl Resource {
    fn add(&mut self, view: &View, workflow: &Workflow, fact: &Fact, count: u64) {
        let seconds = count as f64 / 1e9;
        match fact {
            Fact::Wait(_) => self.wait += seconds,
            Fact::Hold(_) => self.hold += seconds,
            _ => {}
        }
        let Some(row) = view.row_of(workflow) else { return };
        let (user, behind) = self.users.entry(row).or_default();
        match fact {
            Fact::Operations(_) => user.operations = user.operations.saturating_add(count),
            Fact::Wait(_) => user.wait_seconds += seconds,
            Fact::Hold(_) => user.hold_seconds += seconds,
            Fact::Load(_) => user.load_seconds += seconds,
            Fact::Behind(_, holder) => {
                let holder = view.row_of(holder).unwrap_or_else(|| holder.truncated(1));
                *behind.entry(holder).or_default() += seconds;
            }
            Fact::Passed(_) | Fact::Latency(_) => {}
        }
    }

    fn row(self, name: &Label, host: &Label) -> ResourceRow {
        let user = |(name, (user, behind)): (Workflow, (_, BTreeMap<Workflow, f64>))| {
            let total: f64 = behind.values().sum();
            let culprit = |(holder, seconds): (Workflow, f64)| Culprit {
                workflow: holder.to_string(),
                share: seconds / total,
            };
            let mut behind: Vec<_> = behind.into_iter().map(culprit).collect();
            behind.sort_by(|a, b| b.share.total_cmp(&a.share));
            ResourceUser { name: name.to_string(), behind, ..user }
        };
        let mut workflows: Vec<_> = self.users.into_iter().map(user).collect();
        workflows.sort_by(|a, b| b.load_seconds.total_cmp(&a.load_seconds));
        let slowdown = (self.hold > 0.0).then(|| (self.wait + self.hold) / self.hold);
        ResourceRow { name: name.to_string(), host: host.to_string(), slowdown, workflows }
    }
}

/// From counts by microseconds.
fn latency_row(workflow: &Workflow, histogram: &BTreeMap<u64, f64>) -> LatencyRow {
    let requests: f64 = histogram.values().sum();
    let total: f64 = histogram.iter().map(|(micros, count)| *micros as f64 * count).sum();
    let quantile = |part: f64| {
        let mut seen = 0.0;
        let reached = histogram.iter().find(|(_, count)| {
            seen += *count;
            seen >= part * requests
        });
        reached.map_or(0.0, |(micros, _)| *micros as f64 / 1e6)
    };
    LatencyRow {
        name: workflow.to_string(),
        requests: requests as u64,
        mean_seconds: total / requests / 1e6,
        p50_seconds: quantile(0.5),
        p90_seconds: quantile(0.9),
        p99_seconds: quantile(0.99),
        max_seconds: quantile(1.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn add(recent: &mut Recent, host: &str, now: UnixMs, entries: &[(&str, Fact, u64)]) {
        let entries = entries
            .iter()
            .map(|(name, fact, count)| (Workflow::sanitized(name), fact.clone(), *count));
        recent.add(&host.parse().unwrap(), entries.collect(), now);
    }

    #[test]
    fn percentiles_come_from_the_merged_histograms_of_hosts_and_children() {
        let mut recent = Recent::default();
        add(&mut recent, "a", 100_000, &[("web/1", Fact::Latency(1000), 980)]);
        add(&mut recent, "b", 130_000, &[("web/2", Fact::Latency(500_000), 20)]);
        let view = View::new(&None, &None).unwrap();
        let web = &recent.last(MINUTE, 130_000).latency(&view).workflows[0];
        assert_eq!((web.requests, web.p90_seconds, web.p99_seconds), (1000, 0.001, 0.5));
        assert_eq!(recent.last(10 * MINUTE, 160_000).latency(&view).workflows[0].requests, 20);
    }

    #[test]
    fn slowdown_counts_everyone_when_only_one_workflow_is_shown() {
        let (mut recent, lock) = (Recent::default(), || "lock".parse().unwrap());
        let behind = |name| Fact::Behind(lock(), Workflow::sanitized(name));
        let entries = [
            ("web", Fact::Wait(lock()), 80),
            ("etl", Fact::Hold(lock()), 20),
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
