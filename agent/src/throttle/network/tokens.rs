//! The buckets' tokens, as one pass of the scheduler sees them.
//!
//! The kernel charges a packet only once it is released, so the pass keeps count of its own.

use std::time::Duration;

use foldhash::HashMap;
use tenantry_probes::{BucketId, BucketState, MAX_BUCKETS_IN_CHAIN, NETWORK_BURST};

pub struct Tokens<'a> {
    pub now: Duration,
    read: &'a dyn Fn(BucketId) -> BucketState,
    /// The time that each bucket needs to earn what this pass has released.
    spent: HashMap<BucketId, Duration>,
}

impl<'a> Tokens<'a> {
    pub fn new(now: Duration, read: &'a dyn Fn(BucketId) -> BucketState) -> Self {
        Self { now, read, spent: HashMap::default() }
    }

    /// All the buckets that a packet draws on.
    pub fn chain(
        &self,
        innermost: BucketId,
    ) -> impl Iterator<Item = (BucketId, BucketState)> + use<'a> {
        let read = self.read;
        let outer = move |(_, inner): &(_, BucketState)| inner.parent.map(|id| (id, read(id)));
        std::iter::successors(Some((innermost, read(innermost))), outer).take(MAX_BUCKETS_IN_CHAIN)
    }

    /// When all of them will have tokens.
    pub fn ready_at(&self, innermost: BucketId) -> Duration {
        let full_at = |(id, bucket): (_, BucketState)| {
            bucket.full_at.max(self.now) + self.spent.get(&id).copied().unwrap_or_default()
        };
        self.chain(innermost).map(full_at).max().unwrap_or_default().saturating_sub(NETWORK_BURST)
    }

    /// The lowest of their rates, in bytes a second.
    pub fn rate(&self, innermost: BucketId) -> f64 {
        1.0 / self.chain(innermost).map(|(_, bucket)| bucket.seconds_per_byte).fold(0.0, f64::max)
    }

    pub fn spend(&mut self, innermost: BucketId, bytes: u32) {
        for (id, bucket) in self.chain(innermost) {
            *self.spent.entry(id).or_default() += time_to_refill(&bucket, bytes);
        }
    }
}

pub fn time_to_refill(bucket: &BucketState, bytes: u32) -> Duration {
    Duration::from_secs_f64(bucket.seconds_per_byte * f64::from(bytes))
}
