//! Sets up the token buckets that `bpf/network.c` draws on.

use std::collections::VecDeque;
use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use aya::maps::{HashMap, MapData};

use crate::Error;
use crate::layout::{BUCKETS, BURST_NS, Bucket, COST_SHIFT, IN, Key, NO_BUCKET, OUT};
use crate::loader::{Loaded, kernel_now};
use crate::shared::SharedArray;

/// How much of its rate a bucket saves up. TCP stalls for some 200 ms after a drop, so with any
/// less a connection would fall short of its limit.
pub const NETWORK_BURST: Duration = Duration::from_nanos(BURST_NS);

/// How many buckets one packet can draw on.
pub const MAX_BUCKETS_IN_CHAIN: usize = crate::layout::MAX_NESTING;

/// Which way a packet goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// From a socket.
    Out,
    /// To a socket.
    In,
}

/// A bucket in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BucketId(u32);

/// What a bucket has done since it was taken.
#[derive(Clone, Copy, Debug)]
pub struct BucketTotals {
    /// Bytes that it let through.
    pub passed: u64,
    /// Packets that it had no tokens for.
    pub dropped: u64,
}

/// The kernel's buckets, and which cgroup draws on which.
pub struct Buckets {
    bucket_of_key: HashMap<MapData, Key, u32>,
    buckets: SharedArray<Bucket>,
    lease: SharedArray<u64>,
    free: VecDeque<BucketId>,
}

impl Buckets {
    pub(crate) fn open(object: &mut Loaded) -> Result<Self, Error> {
        Ok(Self {
            bucket_of_key: object.map("bucket_of_key")?,
            buckets: SharedArray::open(object, "buckets")?,
            lease: SharedArray::open(object, "lease")?,
            free: (NO_BUCKET + 1..BUCKETS as u32).map(BucketId).collect(),
        })
    }

    /// Takes a full bucket with no rate, which admits everything.
    pub fn take(&mut self) -> Result<BucketId, Error> {
        let id = self.free.pop_front().ok_or(Error::NoFreeBucket(BUCKETS - 1))?;
        self.buckets.words(id.0 as usize).iter().for_each(|word| word.store(0, Relaxed));
        Ok(id)
    }

    /// Returns a bucket that no cgroup or other bucket draws on any more.
    pub fn give_back(&mut self, id: BucketId) {
        self.free.push_back(id);
    }

    /// Sets a bucket's rate, and the bucket that its packets must also pass.
    pub fn configure(&mut self, id: BucketId, bytes_per_second: f64, parent: Option<BucketId>) {
        let cost = (1e9 * f64::from(1 << COST_SHIFT) / bytes_per_second.max(1.0)).ceil() as u64;
        let parent = parent.map_or(NO_BUCKET, |parent| parent.0);
        self.word(id, offset_of!(Bucket, parent)).store(parent.into(), Relaxed);
        let old_cost = self.word(id, offset_of!(Bucket, cost)).swap(cost, Relaxed);

        // Debt is kept as time, so one run up at a crawl would outlast a raise by far.
        if cost < old_cost {
            let empty_at = kernel_now().as_nanos() as u64 + BURST_NS;
            let rescale = |full_at: u64| {
                let debt = full_at.checked_sub(empty_at)? as f64;
                Some(empty_at + (debt * cost as f64 / old_cost as f64) as u64)
            };
            self.word(id, offset_of!(Bucket, full_at)).fetch_update(Relaxed, Relaxed, rescale).ok();
        }
    }

    /// Makes a cgroup's packets draw on a bucket, or on none.
    pub fn assign(
        &mut self,
        cgroup: u64,
        direction: Direction,
        bucket: Option<BucketId>,
    ) -> Result<(), Error> {
        let detail = if direction == Direction::Out { OUT } else { IN };
        let key = Key { owner: cgroup, detail: detail as u64 };
        match bucket {
            Some(bucket) => Ok(self.bucket_of_key.insert(key, bucket.0, 0)?),
            None => Ok(self.bucket_of_key.remove(&key)?),
        }
    }

    /// Keeps all buckets in force for `term`. After that the kernel ignores them, so that an agent
    /// that hangs holds nobody back.
    pub fn renew(&mut self, term: Duration) {
        let unused = self.free.len() == BUCKETS - 1;
        let lapses_at = if unused { 0 } else { (kernel_now() + term).as_nanos() as u64 };
        self.lease.field(0, 0).store(lapses_at, Relaxed);
    }

    /// What a bucket has done so far.
    pub fn totals(&self, id: BucketId) -> BucketTotals {
        BucketTotals {
            passed: self.word(id, offset_of!(Bucket, passed)).load(Relaxed),
            dropped: self.word(id, offset_of!(Bucket, dropped)).load(Relaxed),
        }
    }

    fn word(&self, id: BucketId, offset: usize) -> &AtomicU64 {
        self.buckets.field(id.0 as usize, offset)
    }
}
