//! Receiving a copy. Only once complete does it replace a local replica, which may have unique bytes.

use std::fs;

use tenantry_hdfs::wire::Block;
use tenantry_hdfs::{Kind, Result, Scheme, ensure};

use super::files::{Name, Phase};
use super::{Replica, Slot, Volume, Writer};

impl Volume {
    /// Starts a copy of `block`, which is to have `length`.
    pub fn begin_copy(&self, block: &Block, length: u64, scheme: Scheme) -> Result<Writer<'_>> {
        let name =
            Name { block: block.id, stamp: block.stamp, phase: Phase::Incoming(fastrand::u64(..)) };
        if let Ok(slot) = self.slot(block.id) {
            slot.replica.lock().require_worse_than(&Replica::new(name, length))?;
        }
        Writer::begin(self, Slot::holding(Replica::new(name, 0)), name, scheme)
    }

    /// Makes a synced copy the replica. Returns the change's sequence number.
    pub(super) fn install(&self, copy: &mut Replica, phase: Phase) -> Result<u64> {
        let (slot, root) = (self.slot_or_insert(copy.name.block), &self.root);
        let (mut replica, name) = (slot.replica.lock(), Name { phase, ..copy.name });
        replica.require_worse_than(copy)?;
        ensure!(self.is_listed(name.block, &slot), Kind::Io, "the block has just been removed");
        let moved = replica.name.remove(root).and_then(|()| {
            fs::rename(copy.name.data(root), name.data(root))?;
            fs::rename(copy.name.sums(root), name.sums(root))
        });
        moved.inspect_err(|_| _ = self.discard(&slot, &mut replica))?;
        replica.reset(name, copy.length, copy.progress.take().filter(|_| phase == Phase::Open));
        name.sync(root)?;
        Ok(self.report(&mut replica))
    }
}

impl Replica {
    fn require_worse_than(&self, copy: &Self) -> Result<()> {
        let is_behind = (self.name.stamp, self.length, self.name.is_finished())
            < (copy.name.stamp, copy.length, true);
        let is_worse =
            (self.is_gone || self.is_corrupt || is_behind) && self.fence <= copy.name.stamp;
        is_worse.then_some(()).ok_or_else(|| self.exists_error())
    }
}
