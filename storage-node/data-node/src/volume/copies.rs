//! Taking in a copy from another node. It is written aside, and only when it is whole does it take
//! the place of whatever is here, which may be damaged and still have bytes that nobody else has.

use std::fs;

use tenantry_hdfs::wire::Block;
use tenantry_hdfs::{Kind, Result, Scheme};

use super::files::{Name, Phase};
use super::{Replica, Slot, Volume, Writing};

impl Volume {
    /// Starts a copy of `block`, which is to have `length`.
    pub fn begin_copy(&self, block: &Block, length: u64, scheme: Scheme) -> Result<Writing<'_>> {
        let name =
            Name { block: block.id, stamp: block.stamp, phase: Phase::Incoming(fastrand::u64(..)) };
        if let Ok(slot) = self.slot(block.id) {
            slot.replica.lock().require_worse_than(&Replica::new(name, length))?;
        }
        Writing::begin(self, Slot::holding(Replica::new(name, 0)), name, scheme)
    }

    /// Makes a synced copy the replica. Returns the number of that piece of news.
    pub(super) fn install(&self, copy: &mut Replica, phase: Phase) -> Result<u64> {
        let (slot, root) = (self.slot_or_vacancy(copy.name.block), &self.root);
        let (mut replica, name) = (slot.replica.lock(), Name { phase, ..copy.name });
        replica.require_worse_than(copy)?;
        if !self.is_listed(name.block, &slot) {
            return Err(Kind::Io.because("the block has just been removed"));
        }
        let moved = replica.name.remove(root).and_then(|()| {
            fs::rename(copy.name.data(root), name.data(root))?;
            fs::rename(copy.name.sums(root), name.sums(root))
        });
        moved.inspect_err(|_| _ = self.discard(&slot, &mut replica))?;
        replica.succeed(name, copy.length, copy.progress.take().filter(|_| phase == Phase::Open));
        name.sync(root)?;
        Ok(self.announce(&mut replica))
    }
}

impl Replica {
    fn require_worse_than(&self, copy: &Self) -> Result<()> {
        let is_behind = (self.name.stamp, self.length, self.name.is_finished())
            < (copy.name.stamp, copy.length, true);
        let is_worse =
            (self.is_gone || self.is_corrupt || is_behind) && self.fence <= copy.name.stamp;
        is_worse.then_some(()).ok_or_else(|| self.is_in_the_way())
    }
}
