//! Turns agents' totals into deltas, so that a lost or repeated report changes no total.
//!
//! Cursors are stored in the same transaction as the usage that they account for. After a crash
//! both fall back together, and the agent's next report makes up the difference.

use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use tenantry_model::{Label, Usage};
use tenantry_usage::{HostState, Rows, Span, UnixMs};

/// For how long a disconnected agent can reconnect and have its usage counted.
const TTL_MS: u64 = 7 * 86_400_000;
/// How many silent epochs of one host are kept, so that a crash loop cannot fill memory.
const KEEP_PER_HOST: usize = 8;
/// Well above the time of one round over the hosts of the largest cluster.
const SILENT_AFTER_MS: u64 = 300_000;

/// One run of one agent.
pub type Epoch = u64;

/// The last report of an epoch.
#[derive(Debug, PartialEq)]
pub struct Cursor {
    pub host: Label,
    pub reported_at: UnixMs,
    pub elapsed_ms: u64,
    pub series: HashMap<u64, Usage>,
}

impl Cursor {
    /// When its epoch ran.
    pub fn span(&self) -> Span {
        Span::ending_at(self.reported_at, self.elapsed_ms)
    }
}

#[derive(Default)]
pub struct Cursors {
    pub of_epoch: HashMap<Epoch, Arc<Cursor>>,
}

impl Cursors {
    /// What the totals of the report made `at` add to the cursor, and over how many milliseconds,
    /// unless they are no newer.
    pub fn advance(&mut self, state: &HostState, at: UnixMs) -> Option<(Rows, u64)> {
        let report = &state.report;
        let last = self.of_epoch.get(&report.epoch);
        let duration_ms = report.elapsed_ms.checked_sub(last.map_or(0, |last| last.elapsed_ms));
        let duration_ms = duration_ms.filter(|duration| *duration > 0)?;
        // Some of these totals were stored once, and there is no telling how much. Count from here.
        let forgotten = last.is_none() && report.stored_ms > 0;

        let mut totals = HashMap::with_capacity(state.totals().len());
        let mut rows = Rows::with_capacity(state.totals().len());
        for series in state.totals() {
            let before = last.and_then(|last| last.series.get(&series.id));
            let added = before.map_or(*series.total, |before| series.total.since(before));
            totals.insert(series.id, *series.total);
            if !forgotten && !added.is_zero() {
                rows.add(series.key, &added);
            }
        }
        let (host, elapsed_ms) = (state.host.clone(), report.elapsed_ms);
        let cursor = Cursor { host, reported_at: at, elapsed_ms, series: totals };
        self.of_epoch.insert(report.epoch, Arc::new(cursor));
        Some((rows, duration_ms))
    }

    /// Drops the cursors of agents that will not be back, and says which.
    pub fn prune(&mut self, now: UnixMs) -> Vec<Epoch> {
        let mut silent: Vec<_> = self
            .of_epoch
            .iter()
            .filter(|(_, cursor)| cursor.reported_at + SILENT_AFTER_MS < now)
            .collect();
        silent.sort_by_key(|(_, cursor)| (&cursor.host, std::cmp::Reverse(cursor.reported_at)));
        let dropped: Vec<Epoch> = silent
            .chunk_by(|(_, a), (_, b)| a.host == b.host)
            .flat_map(|of_one_host| of_one_host.iter().enumerate())
            .filter(|(rank, (_, cursor))| {
                *rank >= KEEP_PER_HOST || cursor.reported_at + TTL_MS < now
            })
            .map(|(_, (epoch, _))| **epoch)
            .collect();
        for epoch in &dropped {
            self.of_epoch.remove(epoch);
        }
        dropped
    }
}

#[cfg(test)]
mod tests {
    use tenantry_api::v1::{Series, UsageReport};
    use tenantry_usage::LocalState;
    use tenantry_usage::rows::examples::*;

    use super::*;

    fn report(epoch: Epoch, elapsed_ms: u64, series: u64, total: u64) -> UsageReport {
        let series = Series {
            id: series,
            workflow: "w".into(),
            device: None,
            usage: cpu(total).to_words(),
            ..Series::default()
        };
        UsageReport { epoch, elapsed_ms, series: vec![series], ..Default::default() }
    }

    fn added(cursors: &mut Cursors, report: UsageReport) -> u64 {
        let mut local = LocalState::new("a1".parse().unwrap());
        cursors.advance(local.on_report(&report), 0).map_or(0, |(rows, _)| total_cpu(&rows))
    }

    #[test]
    fn lost_repeated_and_late_reports_change_no_total() {
        let cursors = &mut Cursors::default();
        let received = [(1, 10), (1, 10), (4, 40), (2, 20), (5, 50)];
        assert_eq!(
            received.map(|(at, total)| added(cursors, report(1, at, 1, total))),
            [10, 0, 30, 0, 10]
        );
    }

    #[test]
    fn a_new_epoch_or_series_counts_from_zero() {
        let cursors = &mut Cursors::default();
        added(cursors, report(1, 1, 1, 100));
        assert_eq!(added(cursors, report(2, 1, 1, 7)), 7);
        assert_eq!(added(cursors, report(1, 2, 2, 5)), 5);
    }

    #[test]
    fn an_epoch_that_was_pruned_is_not_counted_twice() {
        let cursors = &mut Cursors::default();
        added(cursors, report(1, 1, 1, 100));
        assert_eq!((cursors.prune(TTL_MS), cursors.prune(TTL_MS + 1)), (vec![], vec![1]));
        assert_eq!(added(cursors, UsageReport { stored_ms: 1, ..report(1, 2, 1, 110) }), 0);
        assert_eq!(added(cursors, report(1, 3, 1, 115)), 5);
    }

    #[test]
    fn an_agent_that_keeps_restarting_leaves_few_cursors() {
        let cursors = &mut Cursors::default();
        (0..100).for_each(|epoch| _ = added(cursors, report(epoch, 1, 1, 1)));
        cursors.prune(SILENT_AFTER_MS + 1);
        assert_eq!(cursors.of_epoch.len(), KEEP_PER_HOST);
    }
}
