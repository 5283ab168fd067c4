//! Bringing each block to the number of replicas that it should have, and to their places, the most at risk first.

use fastrand::Rng;
use smallvec::SmallVec;

use super::{Block, BlockId, Blocks, Health, NodeId};

const COPIES_PER_SOURCE: usize = 16;
/// Bounds the time for which one round holds the lock.
const BLOCKS_PER_ROUND: usize = 2048;
/// The lowest priority.
pub const ONLY_MISPLACED: usize = usize::MAX;

/// A replica on its way.
pub struct Copy {
    pub serial: u64,
    pub source: NodeId,
    pub target: NodeId,
}

impl Blocks {
    /// One round of scheduling copies and removals.
    pub fn repair(&mut self, rng: &mut Rng) {
        if std::mem::take(&mut self.must_rescan) {
            let to_repair = self.all.iter().filter(|(id, block)| !self.is_satisfied(*id, block));
            self.to_repair = to_repair.map(|(id, block)| (self.priority(id, block), id)).collect();
        }
        // Half goes to the most at risk. The other half moves on, since those may be stuck.
        let onward: Vec<_> =
            self.to_repair.range(self.cursor..).copied().take(BLOCKS_PER_ROUND / 2).collect();
        self.cursor = onward.get(BLOCKS_PER_ROUND / 2 - 1).copied().unwrap_or_default();
        let round: Vec<_> =
            self.to_repair.iter().copied().take(BLOCKS_PER_ROUND / 2).chain(onward).collect();
        for (had, id) in round {
            if self.all.get(id).is_none_or(|block| self.is_satisfied(id, block)) {
                self.to_repair.remove(&(had, id));
                continue;
            }
            let (has, wanted) = (self.serving_holders(&self[id]).count(), self.wanted(&self[id]));
            if has >= wanted {
                self.trim(id);
            }
            let needs_copy = has < wanted || (has == wanted && self.is_misplaced(&self[id]));
            if needs_copy && !self.copies.contains_key(&id) {
                self.schedule_copy(id, rng);
            }
        }
    }

    pub fn copies_from(&self, node: NodeId) -> impl Iterator<Item = (BlockId, &Copy)> {
        self.copies
            .iter()
            .filter(move |(_, copy)| copy.source == node)
            .map(|(id, copy)| (*id, copy))
    }

    /// Whether they succeeded shows in the targets' reports.
    pub fn end_copies(&mut self, serials: &[u64]) {
        if !serials.is_empty() {
            self.copies.retain(|_, copy| !serials.contains(&copy.serial));
        }
    }

    /// Whether switching a node off would leave any block short.
    pub fn depends_on(&self, node: NodeId) -> bool {
        let is_short = |block: &Block| self.serving_holders(block).count() < self.wanted(block);
        self.open.values().any(|open| open.pipeline.contains(&node))
            || self.all.iter().any(|(_, block)| block.holders.contains(&node) && is_short(block))
    }

    /// Whether there is nothing to do for it. Nothing can be done for one with no healthy replica.
    pub(super) fn is_satisfied(&self, id: BlockId, block: &Block) -> bool {
        block.holders.is_empty() || (self.has_its_replicas(id, block) && !self.is_misplaced(block))
    }

    /// Of a block that needs repair. The lowest number is repaired first.
    pub(super) fn priority(&self, id: BlockId, block: &Block) -> usize {
        if self.has_its_replicas(id, block) { ONLY_MISPLACED } else { block.holders.len() }
    }

    fn has_its_replicas(&self, id: BlockId, block: &Block) -> bool {
        self.serving_holders(block).count() == self.wanted(block) && !self.has_corrupt(id)
    }

    fn is_misplaced(&self, block: &Block) -> bool {
        self.nodes.are_misplaced(&SmallVec::<[NodeId; 8]>::from_iter(self.serving_holders(block)))
    }

    fn wanted(&self, block: &Block) -> usize {
        usize::from(block.replication).min(self.nodes.serving()).max(1)
    }

    fn serving_holders(&self, block: &Block) -> impl Iterator<Item = NodeId> {
        block.holders.iter().copied().filter(|node| self.nodes[*node].serves())
    }

    fn schedule_copy(&mut self, id: BlockId, rng: &mut Rng) {
        let (block, nodes) = (&self[id], &self.nodes);
        let sources = block.holders.iter().filter(|node| nodes[**node].health == Health::Live);
        let least_busy = sources.map(|node| (self.copies_from(*node).count(), *node)).min();
        let Some((_, source)) = least_busy.filter(|(busy, _)| *busy < COPIES_PER_SOURCE) else {
            return;
        };
        let mut chosen: Vec<_> = self.serving_holders(block).collect();
        let has = chosen.len();
        nodes.place(&mut chosen, has + 1, None, |node| nodes.can_take(node, id, block.length), rng);
        let is_of_use = |target: &&NodeId| {
            has < self.wanted(block) || nodes.would_improve(&chosen[..has], **target)
        };
        if let Some(&target) = chosen.get(has).filter(is_of_use) {
            self.last_copy += 1;
            self.copies.insert(id, Copy { serial: self.last_copy, source, target });
        }
    }

    /// Removes corrupt and excess replicas, once all that are to stay are known to be there.
    fn trim(&mut self, id: BlockId) {
        let mut kept: Vec<_> = self.serving_holders(&self[id]).collect();
        if kept.iter().any(|node| self.nodes[*node].health != Health::Live) {
            return;
        }
        for (node, stamp) in self.corrupt.remove(&id).unwrap_or_default() {
            self.nodes.invalidate(node, id, stamp);
        }
        while kept.len() > self.wanted(&self[id])
            && let Some(excess) = self.nodes.choose_excess(&kept)
        {
            kept.retain(|node| *node != excess);
            self.nodes.invalidate(excess, id, self[id].stamp);
            self.change(id, |block| block.holders.retain(|node| *node != excess));
        }
    }
}
