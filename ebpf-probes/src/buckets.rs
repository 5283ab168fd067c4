//! Sets up the token buckets of `bpf/bucket.h`.

use std::collections::{HashMap, VecDeque};
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use aya::maps::MapData;
use parking_lot::RwLock;

use crate::layout::*;
use crate::loader::{Loaded, kernel_now};
use crate::shared::SharedArray;
use crate::{Error, NamespaceId};

/// How much of its rate a bucket saves up. A queue that is served this late loses nothing.
pub const NETWORK_BURST: Duration = Duration::from_nanos(BURST_NS);

/// How many buckets one packet can draw on.
pub const MAX_BUCKETS_IN_CHAIN: usize = MAX_NESTING;

/// Which way a packet goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(usize)]
pub enum Direction {
    /// From a socket.
    Out = OUT,
    /// To a socket.
    In = IN,
}

/// A bucket in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BucketId(pub u32);

impl BucketId {
    fn decode(index: u32) -> Option<Self> {
        (index != NO_BUCKET).then_some(Self(index))
    }
}

/// Whom traffic is charged to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Account {
    /// Its cgroup.
    pub cgroup: u64,
    /// The one above whose limits hold while that is too new to have its own.
    pub known_ancestor: u64,
}

/// What a bucket has done since it was taken.
#[derive(Clone, Copy, Debug, Default)]
pub struct BucketTotals {
    /// Bytes that have passed, without the bare TCP acknowledgements that were not charged.
    pub passed: u64,
    /// Packets that found too few tokens.
    pub waits: u64,
    /// The last namespace in which a packet passed for want of a queue.
    pub escaped_in: Option<NamespaceId>,
}

/// A bucket's tokens at one moment.
#[derive(Clone, Copy, Debug)]
pub struct BucketState {
    /// By [`kernel_now`]. It is out of tokens while that is more than [`NETWORK_BURST`] away.
    pub full_at: Duration,
    /// The inverse of its rate.
    pub seconds_per_byte: f64,
    /// The bucket that its packets must also pass.
    pub parent: Option<BucketId>,
}

/// Reads the buckets from any thread.
pub struct BucketReader {
    buckets: SharedArray<Bucket>,
    leases: SharedArray<u64>,
    newest_known_cgroup: SharedArray<u64>,
    /// A copy of the kernel's map, which takes a system call to read.
    of_cgroup: RwLock<HashMap<u64, OwnerBuckets>>,
}

impl BucketReader {
    /// Whether there are limits, and their lease has not lapsed.
    pub fn is_in_force(&self, now: Duration) -> bool {
        now < Duration::from_nanos(self.leases.field(LIMIT_LEASE, 0).load(Relaxed))
    }

    /// The first bucket that a cgroup's packets draw on.
    pub fn innermost(&self, account: Account, direction: Direction) -> Option<BucketId> {
        let is_new = account.cgroup > self.newest_known_cgroup.field(0, 0).load(Relaxed);
        let cgroup = if is_new { account.known_ancestor } else { account.cgroup };
        BucketId::decode(self.of_cgroup.read().get(&cgroup)?.innermost[direction as usize])
    }

    /// A bucket's tokens.
    pub fn state(&self, id: BucketId) -> BucketState {
        let read = |offset| self.word(id, offset).load(Relaxed);
        BucketState {
            full_at: Duration::from_nanos(read(offset_of!(Bucket, full_at))),
            seconds_per_byte: read(offset_of!(Bucket, cost)) as f64 / COST_OF_A_SECOND,
            parent: BucketId::decode(read(offset_of!(Bucket, parent)) as u32),
        }
    }

    /// What a bucket has done so far.
    pub fn totals(&self, id: BucketId) -> BucketTotals {
        let read = |offset| self.word(id, offset).load(Relaxed);
        BucketTotals {
            passed: read(offset_of!(Bucket, passed)),
            waits: read(offset_of!(Bucket, waits)),
            escaped_in: Some(read(offset_of!(Bucket, escaped_in)) as u32).filter(|id| *id != 0),
        }
    }

    fn word(&self, id: BucketId, offset: usize) -> &AtomicU64 {
        self.buckets.field(id.0 as usize, offset)
    }
}

const COST_OF_A_SECOND: f64 = 1e9 * (1 << COST_SHIFT) as f64;

/// The kernel's buckets, and which cgroup draws on which.
pub struct Buckets {
    reader: Arc<BucketReader>,
    buckets_of_owner: aya::maps::HashMap<MapData, u64, [u32; 2]>,
    free: VecDeque<BucketId>,
}

impl Buckets {
    pub(crate) fn open(object: &mut Loaded) -> Result<Self, Error> {
        let reader = BucketReader {
            buckets: SharedArray::open(object, "buckets")?,
            leases: SharedArray::open(object, "leases")?,
            newest_known_cgroup: SharedArray::open(object, "newest_known_cgroup")?,
            of_cgroup: RwLock::default(),
        };
        Ok(Self {
            reader: Arc::new(reader),
            buckets_of_owner: object.map("buckets_of_owner")?,
            free: (NO_BUCKET + 1..BUCKETS as u32).map(BucketId).collect(),
        })
    }

    /// The way to read them.
    pub fn reader(&self) -> &Arc<BucketReader> {
        &self.reader
    }

    /// Takes a full bucket with no rate, which admits everything.
    pub fn take(&mut self) -> Result<BucketId, Error> {
        let id = self.free.pop_front().ok_or(Error::NoFreeBucket(BUCKETS - 1))?;
        self.reader.buckets.words(id.0 as usize).iter().for_each(|word| word.store(0, Relaxed));
        Ok(id)
    }

    /// Returns a bucket that no cgroup or other bucket draws on any more.
    pub fn give_back(&mut self, id: BucketId) {
        self.free.push_back(id);
    }

    /// Sets the bucket that a bucket's packets must also pass.
    pub fn set_parent(&mut self, id: BucketId, parent: Option<BucketId>) {
        let parent = parent.map_or(NO_BUCKET, |parent| parent.0);
        self.reader.word(id, offset_of!(Bucket, parent)).store(parent.into(), Relaxed);
    }

    /// A paced bucket is empty after a pause, so that the first packets come in no burst.
    pub fn set_paced(&mut self, id: BucketId, is_paced: bool) {
        self.reader.word(id, offset_of!(Bucket, is_paced)).store(is_paced.into(), Relaxed);
    }

    /// Sets a bucket's rate.
    pub fn set_rate(&mut self, id: BucketId, bytes_per_second: f64) {
        let cost = (COST_OF_A_SECOND / bytes_per_second.max(1.0)).ceil() as u64;
        let old_cost = self.reader.word(id, offset_of!(Bucket, cost)).swap(cost, Relaxed);

        // Debt is kept as time, so one from a very low rate would outlast a raise by far.
        if cost < old_cost {
            let empty_at = kernel_now().as_nanos() as u64 + BURST_NS;
            let rescale = |full_at: u64| {
                let debt = full_at.checked_sub(empty_at)? as f64;
                Some(empty_at + (debt * cost as f64 / old_cost as f64) as u64)
            };
            let full_at = self.reader.word(id, offset_of!(Bucket, full_at));
            full_at.fetch_update(Relaxed, Relaxed, rescale).ok();
        }
    }

    /// Makes a cgroup's packets draw on a bucket, or on none.
    pub fn assign(
        &mut self,
        cgroup: u64,
        direction: Direction,
        bucket: Option<BucketId>,
    ) -> Result<(), Error> {
        let mut of_cgroup = self.reader.of_cgroup.write();
        let mut innermost = of_cgroup.get(&cgroup).map_or([NO_BUCKET; 2], |own| own.innermost);
        innermost[direction as usize] = bucket.map_or(NO_BUCKET, |bucket| bucket.0);
        if innermost != [NO_BUCKET; 2] {
            self.buckets_of_owner.insert(cgroup, innermost, 0)?;
            of_cgroup.insert(cgroup, OwnerBuckets { innermost });
        } else if of_cgroup.remove(&cgroup).is_some() {
            self.buckets_of_owner.remove(&cgroup)?;
        }
        Ok(())
    }

    /// Says that all cgroups up to this ID have their buckets. A newer one draws on its parent's.
    pub fn set_newest_known(&mut self, cgroup: u64) {
        self.reader.newest_known_cgroup.field(0, 0).store(cgroup, Relaxed);
    }

    /// Keeps all buckets in force for `term`. After that the kernel ignores them, so that an agent
    /// that hangs holds nobody back.
    pub fn renew(&mut self, term: Duration) {
        let unused = self.free.len() == BUCKETS - 1;
        let lapses_at = if unused { 0 } else { (kernel_now() + term).as_nanos() as u64 };
        self.reader.leases.field(LIMIT_LEASE, 0).store(lapses_at, Relaxed);
    }
}
