//! The replicas in one folder.
//!
//! Each has a lock of its own, which is held for one step of I/O and never while a throttle waits.
//! Whoever opens a replica for writing raises its *epoch*, which shuts out any earlier writer.

mod cache;
mod copies;
mod files;
mod load;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tenantry_hdfs::wire::replica::State;
use tenantry_hdfs::wire::{self, Block};
use tenantry_hdfs::{Exception, Kind, Result, Scheme, bail};
use tenantry_service::Space;

use self::files::{Name, Phase, Watermark};
pub use self::reader::Reader;
pub use self::writer::Writer;
use crate::block_reports::{BlockReports, NameNodeId};

pub struct Volume {
    /// Changes that the name node has yet to be sent.
    pub reports: BlockReports,
    /// Whether a block leaves the page cache after it has been read or written.
    pub drops_cache: bool,
    root: PathBuf,
    slots: Mutex<HashMap<u64, Arc<Slot>>>,
    used: AtomicU64,
}

struct Slot {
    replica: Mutex<Replica>,
    /// How much of an open replica the whole pipeline has.
    acknowledged: AtomicU64,
}

struct Replica {
    name: Name,
    length: u64,
    /// The part of its length that is in the volume's total.
    counted: u64,
    epoch: u64,
    /// No writer may come with a stamp below this.
    fence: u64,
    /// There while it is open and healthy.
    progress: Option<Box<Progress>>,
    is_corrupt: bool,
    is_gone: bool,
}

/// What it takes to go on writing.
struct Progress {
    scheme: Scheme,
    mark: Watermark,
    /// The data of the last chunk, unless that is full.
    tail: Vec<u8>,
    is_salvaged: bool,
}

impl Replica {
    fn new(name: Name, length: u64) -> Self {
        Self {
            name,
            length,
            counted: 0,
            epoch: 0,
            fence: 0,
            progress: None,
            is_corrupt: false,
            is_gone: false,
        }
    }

    /// Becomes another replica of its block.
    fn reset(&mut self, name: Name, length: u64, progress: Option<Box<Progress>>) {
        *self = Self {
            counted: self.counted,
            epoch: self.epoch + 1,
            progress,
            ..Self::new(name, length)
        };
    }

    fn exists_error(&self) -> Exception {
        Kind::Exists.because(format!("this node has block {} already", self.name.block))
    }

    fn summary(&self) -> wire::Replica {
        let state = match self {
            Self { is_gone: true, .. } => State::Gone,
            Self { is_corrupt: true, .. } => State::Corrupt,
            Self { name, .. } if name.is_finished() => State::Finished,
            _ => State::Open,
        };
        wire::Replica {
            block: self.name.block,
            stamp: self.name.stamp,
            length: self.length,
            state: state.into(),
            is_salvaged: self.is_salvaged().then_some(true),
        }
    }

    fn is_salvaged(&self) -> bool {
        self.progress.as_ref().is_some_and(|progress| progress.is_salvaged)
    }

    /// Checks that it can stand for `block`.
    fn check(&self, block: &Block) -> Result<()> {
        if self.is_gone || self.name.stamp < block.stamp {
            Err(no_replica(block.id))
        } else if self.is_corrupt {
            Err(Kind::Io.because(format!("the replica of block {} is corrupt", block.id)))
        } else {
            Ok(())
        }
    }
}

impl Slot {
    fn holding(replica: Replica) -> Arc<Self> {
        Arc::new(Self { replica: Mutex::new(replica), acknowledged: AtomicU64::new(0) })
    }
}

impl Volume {
    pub fn blocks(&self) -> Vec<u64> {
        self.slots.lock().keys().copied().collect()
    }

    /// The size of the replicas, not counting what is being added to them.
    pub fn used(&self) -> u64 {
        self.used.load(Ordering::Relaxed)
    }

    /// The size of the file system, and the room that is left on it for blocks.
    pub fn space(&self) -> Result<(u64, u64)> {
        let space = Space::of(&self.root)?;
        Ok((space.capacity, space.available.saturating_sub(space.reserve())))
    }

    /// Queues a full block report, for one name node.
    pub fn report_all(&self, nn_id: NameNodeId) {
        self.reports.subscribe(nn_id);
        let slots: Vec<_> = self.slots.lock().values().cloned().collect();
        for slot in slots {
            let mut replica = slot.replica.lock();
            self.count(&mut replica);
            self.reports.add_for(nn_id, replica.summary());
        }
    }

    /// How much of a block a new reader may count on.
    pub fn visible_length(&self, block: &Block) -> Result<u64> {
        let slot = self.slot(block.id)?;
        let replica = slot.replica.lock();
        replica.check(block)?;
        if replica.is_salvaged() && replica.length < block.length() {
            bail!(Kind::Io, "this node has lost a part of the block in a restart");
        }
        // After a restart nothing says what was acknowledged, but it is all in what has been kept.
        Ok(if replica.name.is_finished() || replica.is_salvaged() {
            replica.length
        } else {
            slot.acknowledged.load(Ordering::Relaxed)
        })
    }

    /// Stops a replica's writer and fences it, as HDFS's initReplicaRecovery does.
    pub fn init_recovery(&self, block: u64, new_stamp: u64) -> wire::Replica {
        let Ok(slot) = self.slot(block) else {
            return wire::Replica { block, ..Default::default() };
        };
        let mut replica = slot.replica.lock();
        (replica.epoch, replica.fence) = (replica.epoch + 1, replica.fence.max(new_stamp));
        replica.summary()
    }

    /// Deletes a replica, unless it is newer than `up_to_stamp`. Either way the name node is told.
    pub fn remove(&self, block: u64, up_to_stamp: u64) -> Result<()> {
        let slot = self.slot_or_insert(block);
        let mut replica = slot.replica.lock();
        if replica.name.stamp <= up_to_stamp {
            return self.discard(&slot, &mut replica);
        }
        self.report(&mut replica);
        Ok(())
    }

    fn slot(&self, block: u64) -> Result<Arc<Slot>> {
        self.slots.lock().get(&block).cloned().ok_or_else(|| no_replica(block))
    }

    /// Where there is no replica, this adds one that is gone.
    fn slot_or_insert(&self, block: u64) -> Arc<Slot> {
        let name = Name { block, stamp: 0, phase: Phase::New };
        let placeholder = || Slot::holding(Replica { is_gone: true, ..Replica::new(name, 0) });
        self.slots.lock().entry(block).or_insert_with(placeholder).clone()
    }

    fn is_listed(&self, block: u64, slot: &Arc<Slot>) -> bool {
        self.slots.lock().get(&block).is_some_and(|listed| Arc::ptr_eq(listed, slot))
    }

    fn discard(&self, slot: &Arc<Slot>, replica: &mut Replica) -> Result<()> {
        // Otherwise it has been discarded before, and the name may be a new replica's.
        if self.is_listed(replica.name.block, slot) {
            replica.name.remove(&self.root)?;
            (replica.is_gone, replica.length, replica.epoch) = (true, 0, replica.epoch + 1);
            self.report(replica);
            self.slots.lock().remove(&replica.name.block);
        }
        Ok(())
    }

    /// Returns the change's sequence number.
    fn report(&self, replica: &mut Replica) -> u64 {
        self.count(replica);
        self.reports.add(replica.summary())
    }

    fn count(&self, replica: &mut Replica) {
        let counted = std::mem::replace(&mut replica.counted, replica.length);
        self.used.fetch_add(replica.length.wrapping_sub(counted), Ordering::Relaxed);
    }

    /// Passes a failure on. If it shows that the replica is damaged, that is reported.
    fn on_error(&self, replica: &mut Replica, why: Exception) -> Exception {
        if why.kind == Kind::Checksum && !replica.is_gone && !replica.is_corrupt {
            tracing::warn!("the replica of block {} is corrupt: {why}", replica.name.block);
            (replica.is_corrupt, replica.progress, replica.epoch) = (true, None, replica.epoch + 1);
            if replica.name.is_finished() {
                // Or a restart would have it count as healthy, and a healthy one as excess.
                replica.name.change(&self.root, replica.name.stamp, Phase::Suspect).ok();
            }
            self.report(replica);
        }
        why
    }
}

fn no_replica(block: u64) -> Exception {
    Kind::NoReplica.because(format!("this node has no current replica of block {block}"))
}
