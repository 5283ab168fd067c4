//! No ID of an inode or a block, and no stamp, is used twice, even if the journal is rolled back.
//!
//! So each term begins at the time in milliseconds, times a number that no name node can give out
//! in one. That stays below 2⁵³, and so exact in any reader of JSON, until the year 2248.

use super::Namesystem;
use crate::edits::Skip;

const IDS_PER_MILLISECOND: u64 = 1024;
/// With a clock that is behind the journal, nothing says how far a lost term has got. The random
/// steps of a block's ID and of its stamp would both have to hit, for one replica to pass for another.
const RANDOM_STEP: std::ops::Range<u64> = 1 << 24..1 << 32;

impl Namesystem {
    pub(super) fn skip_ids(&mut self) {
        let by_clock = self.now.millis * IDS_PER_MILLISECOND;
        let [last_inode, last_block, last_stamp] =
            [self.last_inode, self.blocks.last_id, self.blocks.last_stamp].map(|last| {
                if by_clock > last { by_clock } else { last + self.rng.u64(RANDOM_STEP) }
            });
        self.commit(Skip { last_inode, last_block, last_stamp });
    }
}
