//! What is recorded beside usage: the resources and control points of daemons, reclaim and latencies.

use std::collections::BTreeMap;

use crate::{Label, Untimed, Workflow};

/// Past this many entries, new ones count for `other`. Past twice as many, they are lost.
const MAX_ENTRIES: usize = 65_536;

/// Something that is counted for a workflow. Times are in nanoseconds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stat {
    /// Holds of a resource that have ended.
    Operations(Label),
    /// Time spent waiting for a resource.
    Wait(Label),
    /// Time spent holding it.
    Hold(Label),
    /// That time, weighed by how much of the resource was held.
    Load(Label),
    /// Time spent waiting for a resource while that workflow held it.
    Behind(Label, Workflow),
    /// The amount that passed a control point.
    Passed(Label),
    /// Reports in which it used that resource and passed that point, both in one daemon.
    Via(Label, Label),
    /// Requests that took this many microseconds, as a histogram rounds them.
    Latency(u64),
    /// Those of them that ended with no reply.
    Unanswered,
    /// Requests that have waited this many microseconds, and have no reply yet.
    Pending(u64),
    /// Messages to a server that could not be timed.
    Untimed(Untimed),
    /// Its part in the reclaim of memory.
    Reclaim(Reclaim),
}

/// What is counted for a workflow while the kernel reclaims memory. Reports have these by their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reclaim {
    /// Bytes that it has allocated, or brought into the page cache.
    Charged,
    /// The bytes of its recent growth that it still holds. This is no count since the last report.
    Growth,
    /// Bytes that its growth has evicted from other workflows which read theirs again.
    Evicting,
    /// Time that it has lost to a memory limit of its own, whoever has set that.
    AtLimit,
}

impl Reclaim {
    /// Every one.
    pub const ALL: [Self; 4] = [Self::Charged, Self::Growth, Self::Evicting, Self::AtLimit];
}

/// Counts by workflow and stat, in bounded number.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stats(BTreeMap<(Workflow, Stat), u64>);

impl Stats {
    /// Adds to one count.
    pub fn add(&mut self, workflow: Workflow, stat: Stat, count: u64) {
        let mut key = (workflow, stat);
        if self.0.len() >= MAX_ENTRIES && !self.0.contains_key(&key) {
            key.0 = Workflow::other();
        }
        if count > 0 && (self.0.len() < 2 * MAX_ENTRIES || self.0.contains_key(&key)) {
            let total = self.0.entry(key).or_default();
            *total = total.saturating_add(count);
        }
    }

    /// Every count.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Workflow, &Stat, u64)> {
        self.0.iter().map(|((workflow, stat), count)| (workflow, stat, *count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_goes_to_other_and_then_nowhere() {
        let etl = Workflow::sanitized("etl");
        let mut stats = Stats::default();
        (0..3 * MAX_ENTRIES as u64).for_each(|at| stats.add(etl.clone(), Stat::Latency(at), 1));
        assert_eq!(stats.iter().filter(|(workflow, ..)| **workflow == etl).count(), MAX_ENTRIES);
        assert_eq!(stats.iter().len(), 2 * MAX_ENTRIES);
    }
}
