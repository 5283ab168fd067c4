//! Buffered writes that were counted, and then deleted or truncated before they reached the device.
//!
//! Totals only grow, so those bytes come off the same writer's next buffered writes. What it has
//! not used after two periods lapses, or it could hide a burst of writes much later.

use std::collections::HashMap;
use std::hash::Hash;
use std::mem;
use std::time::Duration;

/// As long as the kernel lets data stay dirty, by default.
const PERIOD: Duration = Duration::from_secs(30);

pub(crate) struct CancelledWrites<K> {
    older: HashMap<K, u64>,
    newer: HashMap<K, u64>,
    period: u64,
}

impl<K: Copy + Eq + Hash> CancelledWrites<K> {
    pub(crate) fn new() -> Self {
        Self { older: HashMap::new(), newer: HashMap::new(), period: 0 }
    }

    pub(crate) fn expire(&mut self, now: Duration) {
        let period = now.as_secs() / PERIOD.as_secs();
        for _ in (self.period..period).take(2) {
            self.older = mem::take(&mut self.newer);
        }
        self.period = period;
    }

    /// What is left to count of the bytes that `writer` has `dirtied` since the last call. They are
    /// negative if it has cancelled more than that.
    pub(crate) fn deduct(&mut self, writer: K, dirtied: i64) -> u64 {
        let Ok(mut written) = u64::try_from(dirtied) else {
            *self.newer.entry(writer).or_default() += dirtied.unsigned_abs();
            return 0;
        };
        for credit in
            [self.older.get_mut(&writer), self.newer.get_mut(&writer)].into_iter().flatten()
        {
            let used = written.min(*credit);
            (*credit, written) = (*credit - used, written - used);
        }
        written
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cancelled_bytes_come_off_the_same_writers_next_writes_once() {
        let mut writes = CancelledWrites::new();
        assert_eq!(writes.deduct("etl", -20), 0);
        assert_eq!(writes.deduct("web", 5), 5);
        assert_eq!(writes.deduct("etl", 50), 30);
        assert_eq!(writes.deduct("etl", 50), 50);
    }

    #[test]
    fn they_lapse_even_while_more_are_cancelled() {
        let mut writes = CancelledWrites::new();
        writes.deduct("etl", -1000);
        for period in 1..=2 {
            writes.expire(PERIOD * period);
            writes.deduct("etl", -1);
        }
        assert_eq!(writes.deduct("etl", 100), 98);
    }
}
