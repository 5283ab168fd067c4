//! Counters that threads add to without fighting over a cache line.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;

const MAX_SHARDS: usize = 8;

static SHARDS: LazyLock<usize> = LazyLock::new(|| {
    std::thread::available_parallelism().map_or(1, |cpus| MAX_SHARDS.min(2 * cpus.get()))
});
static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static SHARD: usize = THREADS.fetch_add(1, Relaxed) % *SHARDS;
}

pub struct Counters<const N: usize>(Box<[CachePadded<[AtomicU64; N]>]>);

impl<const N: usize> Default for Counters<N> {
    fn default() -> Self {
        Self((0..*SHARDS).map(|_| [const { AtomicU64::new(0) }; N].into()).collect())
    }
}

impl<const N: usize> Counters<N> {
    #[inline]
    pub fn add(&self, amounts: [u64; N]) {
        let shard = &self.0[SHARD.with(|shard| *shard)];
        for (count, amount) in shard.iter().zip(amounts).filter(|(_, amount)| *amount != 0) {
            count.fetch_add(amount, Relaxed);
        }
    }

    /// What was added since the last call, if anything.
    pub fn take(&self) -> Option<[u64; N]> {
        let totals = std::array::from_fn(|at| {
            let used = self.0.iter().filter(|shard| shard[at].load(Relaxed) != 0);
            used.map(|shard| shard[at].swap(0, Relaxed)).fold(0, u64::saturating_add)
        });
        (totals != [0; N]).then_some(totals)
    }
}
