//! The last minute of waits and latencies, and the summaries of it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tenantry_api::v1::{
    Culprit, LatencyReply, LatencyRow, ResourceRow, ResourceUser, ResourcesReply,
};
use tenantry_model::{Label, Latencies, Statistic, Workflow};
use tenantry_policy::{Resource, Seconds, User};

use super::UnixMs;
use super::moment::Moment;
use super::view::View;

const KEEP_MS: u64 = 60_000;
/// Past this many rows in all, the oldest reports go sooner.
const MAX_ROWS: usize = 500_000;
const MAX_CULPRITS: usize = 10;

#[derive(Clone)]
pub enum News {
    Report(Arc<Moment>),
    /// Latencies that an application has measured itself.
    Push(Workflow, Arc<Latencies>),
}

#[derive(Default)]
pub struct Recent {
    /// With when each came, and its rows.
    news: VecDeque<(UnixMs, usize, News)>,
    rows: usize,
    /// When the last that was dropped had come.
    whole_since: UnixMs,
}

impl Recent {
    pub fn add(&mut self, news: News, now: UnixMs) {
        let rows = match &news {
            News::Report(moment) => moment.size(),
            News::Push(_, latencies) => 1 + latencies.buckets(),
        };
        self.rows += rows;
        self.news.push_back((now, rows, news));
        self.prune(now);
    }

    pub fn prune(&mut self, now: UnixMs) {
        while let Some(&(heard_at, rows, _)) = self.news.front()
            && (self.rows > MAX_ROWS || heard_at + KEEP_MS <= now)
        {
            self.rows -= rows;
            self.whole_since = heard_at;
            self.news.pop_front();
        }
    }

    /// As much of the last `length` as is kept.
    pub fn last(&self, length: Duration, now: UnixMs) -> Period {
        let start =
            now.saturating_sub(KEEP_MS.min(length.as_millis() as u64)).max(self.whole_since);
        let news = self.news.iter().filter(|(heard_at, ..)| *heard_at > start);
        let news = news.map(|(.., news)| news.clone()).collect();
        Period { seconds: now.saturating_sub(start) as f64 / 1e3, news }
    }
}

pub struct Period {
    pub seconds: Seconds,
    news: Vec<News>,
}

/// One resource of one host, on average over the seconds in which it was seen.
pub struct Mean<'a> {
    pub host: &'a Label,
    pub resource: Resource,
    pub seconds: Seconds,
}

impl Period {
    pub fn moments(&self) -> impl Iterator<Item = &Moment> {
        self.news
            .iter()
            .filter_map(|news| if let News::Report(moment) = news { Some(&**moment) } else { None })
    }

    pub fn resources(&self, view: &View) -> ResourcesReply {
        let rows = self.means(view).map(|mean| resource_row(mean, view));
        let resources = rows.filter(|row| !row.workflows.is_empty()).collect();
        ResourcesReply { seconds: self.seconds, resources }
    }

    /// Each resource of each host, with its users grouped as the view's rows.
    pub fn means<'a>(&'a self, view: &'a View) -> impl Iterator<Item = Mean<'a>> {
        let mut seen: BTreeMap<(&Label, &Label), Vec<(&Resource, Seconds)>> = BTreeMap::new();
        for Moment { sample, .. } in self.moments() {
            for resource in &sample.resources {
                seen.entry((&resource.name, &sample.host))
                    .or_default()
                    .push((resource, sample.length));
            }
        }
        seen.into_iter().map(|((_, host), seen)| mean(host, &seen, view))
    }

    pub fn latency(&self, view: &View) -> LatencyReply {
        let (mut measured, mut pushed) = (BTreeMap::new(), BTreeMap::new());
        let add = |all: &mut BTreeMap<Workflow, Latencies>, workflow, latencies| {
            view.row_of(workflow)
                .into_iter()
                .for_each(|row| *all.entry(row).or_default() += latencies);
        };
        for news in &self.news {
            match news {
                News::Push(workflow, latencies) => add(&mut pushed, workflow, &**latencies),
                News::Report(moment) => {
                    moment
                        .sample
                        .latencies
                        .iter()
                        .for_each(|(of, own)| add(&mut measured, of, own));
                }
            }
        }
        // They are the same requests, and the application has the better view of them.
        let row = |(workflow, latencies)| {
            (workflow, latency_row(workflow, latencies, pushed.contains_key(workflow)))
        };
        let rows: BTreeMap<_, _> = measured.iter().chain(&pushed).map(row).collect();
        LatencyReply { seconds: self.seconds, workflows: rows.into_values().collect() }
    }
}

/// Largest share first.
pub fn culprits(blame: impl IntoIterator<Item = (Workflow, f64)>) -> Vec<Culprit> {
    let mut blame: Vec<_> = blame.into_iter().filter(|(_, wait)| *wait > 0.0).collect();
    let total: f64 = blame.iter().map(|(_, wait)| wait).sum();
    blame.sort_by(|a, b| b.1.total_cmp(&a.1));
    let culprit = |(holder, wait): &(Workflow, f64)| Culprit {
        workflow: holder.to_string(),
        share: wait / total,
    };
    blame.iter().take(MAX_CULPRITS).map(culprit).collect()
}

/// From each sight of one resource, with its length.
fn mean<'a>(host: &'a Label, seen: &[(&Resource, Seconds)], view: &View) -> Mean<'a> {
    let seconds: Seconds = seen.iter().map(|(_, length)| length).sum();
    let parts = seen
        .iter()
        .flat_map(|(one, length)| one.users.iter().map(move |user| user.scaled(length / seconds)));
    let mean = Resource { users: parts.collect(), ..seen[0].0.clone() };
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
    let percentile = |percent| latencies.seconds(Statistic::Percentile(percent));
    LatencyRow {
        name: workflow.to_string(),
        requests: latencies.requests(),
        mean_seconds: latencies.seconds(Statistic::Mean),
        p50_seconds: percentile(50.0),
        p90_seconds: percentile(90.0),
        p99_seconds: percentile(99.0),
        max_seconds: percentile(100.0),
        source: if is_pushed { "pushed" } else { "measured" }.into(),
    }
}

#[cfg(test)]
mod tests {
    use tenantry_model::Fact;

    use super::*;
    use crate::ledger::moment::examples::moment;

    const MINUTE: Duration = Duration::from_secs(60);

    fn add(recent: &mut Recent, host: &str, now: UnixMs, facts: &[(&str, Fact, u64)]) {
        recent.add(News::Report(moment(host, &[], facts).into()), now);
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
