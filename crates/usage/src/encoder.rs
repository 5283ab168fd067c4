//! The agent's end of a stream: from cumulative reports to what each changes.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tenantry_api::v1::{Level, LevelChange, Recorded, Series, UsageChanges, UsageReport, recorded};
use tenantry_model::{Levels, Usage};

/// All slots are numbered anew once those that have gone out of use outnumber the others by this.
const SPARE_SLOTS: usize = 512;
/// A histogram uses only some of its buckets in each report, so each stat may have this many unused slots.
const SPARE_SLOTS_PER_STAT: usize = 7;
/// This bounds the memory at both ends when names never come twice.
const MAX_SPARE_STAT_SLOTS: usize = 1 << 16;

/// Knows what the other end has been told. Reports may be skipped.
#[derive(Default)]
pub struct Encoder {
    /// The epoch and the `elapsed_ms` of the last report.
    last: Option<(u64, u64)>,
    series: HashMap<u64, SentSeries>,
    stats: HashMap<String, StatSlots>,
    stat_slots: u32,
    levels: HashMap<String, SentLevel>,
}

struct SentSeries {
    slot: u32,
    total: Usage,
    cpus: Vec<u64>,
    flags: [bool; 3],
}

/// Those of one workflow.
#[derive(Default)]
struct StatSlots {
    /// Most stats are these, and a lookup here misses the cache once for all of a workflow's.
    latencies: BTreeMap<u64, u32>,
    /// By the encoded stat, which takes half the memory of the decoded one.
    others: HashMap<Vec<u8>, u32>,
}

impl StatSlots {
    /// The slot of `stat`, which is `next` if it has had none.
    fn get_or_insert(&mut self, stat: &recorded::Stat, next: u32) -> u32 {
        if let recorded::Stat::Latency(microseconds) = stat {
            return *self.latencies.entry(*microseconds).or_insert(next);
        }
        let mut key = Vec::with_capacity(stat.encoded_len());
        stat.encode(&mut key);
        *self.others.entry(key).or_insert(next)
    }
}

struct SentLevel {
    slot: u32,
    levels: Option<Levels>,
    /// The `elapsed_ms` of the last report that had it.
    seen_ms: u64,
}

impl Encoder {
    /// What `report` changes.
    pub fn encode(&mut self, report: &UsageReport) -> UsageChanges {
        let last_ms = self.last.filter(|(epoch, _)| *epoch == report.epoch).map(|(_, ms)| ms);
        let is_reset = last_ms.is_none() || self.is_mostly_unused(report);
        let earlier = if is_reset { std::mem::take(self).series } else { HashMap::default() };
        self.last = Some((report.epoch, report.elapsed_ms));
        let is_first_of_epoch = report.recorded_ms >= report.elapsed_ms;
        let since_ms = last_ms.or(is_first_of_epoch.then_some(0));

        let mut changes = UsageChanges {
            report: Some(without_lists(report)),
            is_reset,
            duration_ms: since_ms.map_or(0, |since| report.elapsed_ms.saturating_sub(since)),
            ..UsageChanges::default()
        };
        for series in &report.series {
            let total = Usage::from_words(&series.usage);
            let before = match (last_ms, since_ms) {
                (Some(_), _) => earlier.get(&series.id).map(|sent| sent.total).unwrap_or_default(),
                (None, Some(_)) => Usage::default(),
                (None, None) => total,
            };
            self.add_series(series, before, total, &mut changes);
        }
        self.add_stats(report, &mut changes);
        self.add_levels(report, &mut changes);
        changes
    }

    fn is_mostly_unused(&self, report: &UsageReport) -> bool {
        let slots = self.series.len() + self.levels.len() + self.stat_slots as usize;
        let (used, stats) = (report.series.len() + report.levels.len(), report.recorded.len());
        let spare_stats = MAX_SPARE_STAT_SLOTS.min(SPARE_SLOTS_PER_STAT * stats);
        slots > 2 * used + stats + spare_stats + SPARE_SLOTS
    }

    /// `before` is its total at the last report, in case it has no slot yet.
    fn add_series(&mut self, series: &Series, before: Usage, total: Usage, to: &mut UsageChanges) {
        let (slot, flags) = (
            self.series.len() as u32,
            [series.is_protected, series.is_inseparable, series.is_tenant],
        );
        let sent = self.series.entry(series.id).or_insert_with(|| {
            to.series.insert(slot, Series { usage: before.to_words(), ..series.clone() });
            SentSeries { slot, total: before, cpus: series.cpus.clone(), flags }
        });
        let added = total.since(&std::mem::replace(&mut sent.total, total));
        // An idle series has no CPUs, and will most likely get the same ones back.
        let has_moved = !added.is_zero() && sent.cpus.iter().ne(&series.cpus);
        if has_moved || sent.flags != flags {
            (sent.cpus, sent.flags) = (series.cpus.clone(), flags);
            to.series.insert(sent.slot, Series { usage: Vec::new(), ..series.clone() });
        }
        if !added.is_zero() {
            to.counts.push(sent.slot.into());
            added.push_sparse(&mut to.counts);
        }
    }

    fn add_stats(&mut self, report: &UsageReport, to: &mut UsageChanges) {
        for of_workflow in report.recorded.chunk_by(|a, b| a.workflow == b.workflow) {
            let slots = self.stats.entry(of_workflow[0].workflow.clone()).or_default();
            for recorded in of_workflow {
                let Some(stat) = &recorded.stat else { continue };
                let slot = slots.get_or_insert(stat, self.stat_slots);
                if slot == self.stat_slots {
                    self.stat_slots += 1;
                    to.stats.push(Recorded { count: 0, ..recorded.clone() });
                }
                to.recorded.extend([slot.into(), recorded.count]);
            }
        }
    }

    fn add_levels(&mut self, report: &UsageReport, to: &mut UsageChanges) {
        for level in &report.levels {
            let slot = self.levels.len() as u32;
            let sent = match self.levels.get_mut(&level.workflow) {
                Some(sent) => sent,
                None => {
                    to.level_workflows.push(level.workflow.clone());
                    let new = SentLevel { slot, levels: None, seen_ms: 0 };
                    self.levels.entry(level.workflow.clone()).or_insert(new)
                }
            };
            sent.seen_ms = report.elapsed_ms;
            if sent.levels.replace(level.levels()) != sent.levels {
                let level = Some(Level { workflow: String::new(), ..*level });
                to.levels.push(LevelChange { slot: sent.slot, level });
            }
        }
        for sent in self.levels.values_mut().filter(|sent| sent.seen_ms != report.elapsed_ms) {
            to.levels
                .extend(sent.levels.take().map(|_| LevelChange { slot: sent.slot, level: None }));
        }
    }
}

fn without_lists(report: &UsageReport) -> UsageReport {
    UsageReport {
        series: Vec::new(),
        levels: Vec::new(),
        recorded: Vec::new(),
        zero_usage: report.zero_usage.clone(),
        unwatched: report.unwatched.clone(),
        local_calls: report.local_calls.clone(),
        remote_ends: report.remote_ends.clone(),
        loopback_servers: report.loopback_servers.clone(),
        ..*report
    }
}

#[cfg(test)]
mod tests {
    use tenantry_model::{Counter::CpuTime, Stat, Workflow};

    use super::*;
    use crate::rows::examples::{cpu, total_cpu};
    use crate::{HostState, Names};

    fn report(second: u64, totals: &BTreeMap<u64, u64>) -> UsageReport {
        let name = |id: &u64| Workflow::sanitized(&format!("job-{id}"));
        let series = |(id, total): (&u64, &u64)| Series {
            id: *id,
            workflow: name(id).to_string(),
            usage: cpu(*total).to_words(),
            ..Series::default()
        };
        let level = |(id, total): (&u64, &u64)| {
            Level::new(&name(id), &Levels { memory_bytes: Some(*total), ..Levels::default() })
        };
        let stat = |id| Recorded::new(&name(id), &Stat::Latency(*id), 1);
        UsageReport {
            elapsed_ms: 1000 * second,
            recorded_ms: 1000,
            series: totals.iter().map(series).collect(),
            levels: totals.iter().map(level).collect(),
            recorded: totals.keys().map(stat).collect(),
            ..UsageReport::default()
        }
    }

    #[test]
    fn the_other_end_has_every_total_and_delta_while_workflows_come_and_go() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut encoder, mut names) = (Encoder::default(), Names::default());
        let mut state = HostState::new("a1".parse().unwrap());
        let (mut totals, mut resets) = (BTreeMap::new(), 0);
        for second in 1..200 {
            totals.retain(|_, _| random.u8(..10) > 0);
            totals.extend((0..5).map(|job| (10 * second + job, 0)));
            let added = totals.values_mut().map(|total| {
                let added = random.u64(..3);
                *total += added;
                added
            });
            let added: u64 = added.sum();
            let changes = encoder.encode(&report(second, &totals));
            resets += u32::from(changes.is_reset);
            state.apply(changes, &mut names).unwrap();

            assert_eq!(total_cpu(&state.delta().rows), added);
            let there = state.totals().filter(|one| totals.contains_key(&one.id));
            let there = there.map(|one| (one.id, one.total.get(CpuTime).unwrap_or(0)));
            assert_eq!(BTreeMap::from_iter(there), totals);
            let memory = state.levels().filter_map(|(_, levels)| levels.memory_bytes);
            assert_eq!(memory.sum::<u64>(), totals.values().sum::<u64>());
            assert_eq!(state.stats().count(), totals.len());
        }
        assert!((2..20).contains(&resets), "{resets}");
    }

    #[test]
    fn stats_that_never_come_twice_take_a_bounded_number_of_slots() {
        const STATS: u64 = 20_000;
        let (mut encoder, etl) = (Encoder::default(), Workflow::sanitized("etl"));
        for second in 1..10 {
            let stat = |at| Recorded::new(&etl, &Stat::Latency(second * STATS + at), 1);
            let recorded = (0..STATS).map(stat).collect();
            encoder.encode(&UsageReport { recorded, ..report(second, &BTreeMap::new()) });
            assert!(encoder.stat_slots as usize <= MAX_SPARE_STAT_SLOTS + 2 * STATS as usize);
        }
    }

    #[test]
    fn a_report_that_changes_nothing_has_no_series_and_no_names() {
        let (mut encoder, totals) = (Encoder::default(), BTreeMap::from([(1, 5), (2, 7)]));
        encoder.encode(&report(1, &totals));
        let changes = encoder.encode(&report(2, &totals));
        assert!(changes.series.is_empty() && changes.counts.is_empty());
        assert!(changes.levels.is_empty() && changes.stats.is_empty());
    }

    #[test]
    fn a_stream_that_begins_late_has_the_totals_and_no_rates() {
        let mut state = HostState::new("a1".parse().unwrap());
        let changes = Encoder::default().encode(&report(9, &[(1, 50)].into()));
        state.apply(changes, &mut Names::default()).unwrap();
        assert_eq!(state.totals().next().unwrap().total, &cpu(50));
        assert!(!state.has_rates() && state.delta().rows.is_empty());
    }
}
