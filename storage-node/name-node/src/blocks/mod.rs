//! The block manager: which blocks exist, and which data nodes have them.
//!
//! Only the first is stored. The second comes from the nodes' reports, and every replica in them is
//! classified one way: it is *healthy* if it is finished with its block's stamp and length, and otherwise
//! *corrupt*. A corrupt replica is kept until its block has all the healthy ones that it should.

mod nodes;
mod placement;
mod repair;

use std::collections::{BTreeSet, HashMap};

use smallvec::SmallVec;
use tenantry_hdfs::wire::Replica;
use tenantry_hdfs::wire::replica::State;

pub use self::nodes::{Health, Node, NodeId, Nodes};
use self::repair::{Copy, ONLY_MISPLACED};
use crate::edits::{BlockMeta, IdRange, Writing};
use crate::inode::{BlockId, InodeId};
use crate::table::Table;

/// One for each term in which a block was written.
const MAX_SKIPPED_RANGES: usize = 4096;

/// There are millions of these, so every byte counts. A test holds the size.
#[derive(Clone)]
pub struct Block {
    pub stamp: u64,
    pub length: u64,
    pub replication: u16,
    pub is_open: bool,
    /// The nodes with a healthy replica. An open block has none.
    pub holders: SmallVec<[NodeId; 8]>,
}

impl Block {
    pub fn meta(&self, id: BlockId) -> BlockMeta {
        BlockMeta { id, stamp: self.stamp, length: self.length }
    }
}

/// What else is known of a block while it is being written.
pub struct OpenBlock {
    pub file: InodeId,
    pub pipeline: Vec<NodeId>,
    pub truncates: bool,
    /// Classified when the block's final stamp and length are known.
    pub reported: Vec<(NodeId, Replica)>,
}

/// Counts of the blocks that are not open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BlockCounts {
    pub finished: u64,
    pub missing: u64,
    pub missing_with_replication_one: u64,
    pub under_replicated: u64,
}

impl BlockCounts {
    fn count(&mut self, block: &Block, step: i64) {
        let has = block.holders.len();
        for (count, applies) in [
            (&mut self.finished, true),
            (&mut self.missing, has == 0),
            (&mut self.missing_with_replication_one, has == 0 && block.replication == 1),
            (&mut self.under_replicated, (1..block.replication.into()).contains(&has)),
        ] {
            *count = count.wrapping_add_signed(step * i64::from(applies && !block.is_open));
        }
    }
}

#[derive(Default, derive_more::Index)]
pub struct Blocks {
    pub nodes: Nodes,
    pub counts: BlockCounts,
    pub last_id: BlockId,
    pub last_stamp: u64,
    /// The IDs below the last that this journal has never given out, in order.
    pub skipped: Vec<IdRange>,
    #[index]
    all: Table<Block>,
    open: HashMap<BlockId, OpenBlock>,
    /// Each with the replica's stamp.
    corrupt: HashMap<BlockId, Vec<(NodeId, u64)>>,
    /// Blocks that may need a replica more or less, each after its priority.
    to_repair: BTreeSet<(usize, BlockId)>,
    /// How far the rounds of repair have got in those.
    cursor: (usize, BlockId),
    /// Whether the nodes have changed, so that any block may need repair.
    must_rescan: bool,
    copies: HashMap<BlockId, Copy>,
    last_copy: u64,
}

impl Blocks {
    pub fn size(&self) -> usize {
        self.all.size()
    }

    pub fn open(&self, id: BlockId) -> Option<&OpenBlock> {
        self.open.get(&id)
    }

    pub fn has_corrupt(&self, id: BlockId) -> bool {
        self.corrupt.contains_key(&id)
    }

    pub fn with_corrupt(&self) -> usize {
        self.corrupt.len()
    }

    pub fn meta(&self, id: BlockId) -> BlockMeta {
        self[id].meta(id)
    }

    pub fn snapshot(&self) -> Table<Block> {
        self.all.clone()
    }

    /// If no replica has a block's own stamp, the nodes that have the latest of any later ones.
    pub fn holders_of_later_version(&self, id: BlockId) -> Vec<NodeId> {
        let others = self.corrupt.get(&id).filter(|_| self[id].holders.is_empty());
        let later = others.into_iter().flatten().filter(|(_, stamp)| *stamp > self[id].stamp);
        let latest = later.clone().map(|(_, stamp)| stamp).max();
        later.filter(|(_, stamp)| Some(stamp) == latest).map(|(node, _)| *node).collect()
    }

    pub fn skip_to(&mut self, last: BlockId) {
        let first = std::mem::replace(&mut self.last_id, last) + 1;
        match self.skipped.last_mut() {
            Some(range) if range.last + 1 == first => range.last = last,
            _ => self.skipped.push(IdRange { first, last }),
        }
        self.skipped.drain(..self.skipped.len().saturating_sub(MAX_SKIPPED_RANGES));
    }

    /// Has the replicas in the skipped ranges deleted, now and whenever one is reported.
    pub fn forget_skipped(&mut self) {
        self.skipped.clear();
        self.nodes.invalidate_orphans(self.last_id);
    }

    fn was_given_out(&self, id: BlockId) -> bool {
        let next = self.skipped.get(self.skipped.partition_point(|range| range.last < id));
        id <= self.last_id && next.is_none_or(|range| id < range.first)
    }

    /// Adds a block, or gives it a new stamp or length.
    pub fn put(&mut self, new: &BlockMeta, replication: u16, writing: Option<(InodeId, &Writing)>) {
        let BlockMeta { id, stamp, length } = *new;
        (self.last_id, self.last_stamp) = (self.last_id.max(id), self.last_stamp.max(stamp));
        let is_open = writing.is_some();
        let block = Block { stamp, length, replication, is_open, holders: SmallVec::new() };
        self.counts.count(&block, 1);
        let reported = self.all.insert(id, block).map(|old| self.replicas_of(id, old));
        if let Some((file, Writing { nodes, truncates })) = writing {
            let pipeline = nodes.iter().map(|node| self.nodes.get_or_add(node)).collect();
            self.open.insert(
                id,
                OpenBlock { file, pipeline, truncates: *truncates, reported: Vec::new() },
            );
        }
        reported.into_iter().flatten().for_each(|(node, replica)| self.on_report(node, replica));
    }

    pub fn remove(&mut self, id: BlockId) {
        let Some(block) = self.all.remove(id) else { return };
        let corrupt = self.corrupt.remove(&id).into_iter().flatten().map(|(node, _)| node);
        for node in self.replicas_of(id, block).into_iter().map(|(node, _)| node).chain(corrupt) {
            self.nodes.invalidate(node, id, u64::MAX);
        }
        self.copies.remove(&id);
    }

    pub fn set_replication(&mut self, id: BlockId, replication: u16) {
        self.change(id, |block| block.replication = replication);
    }

    /// Takes in what a node says of one replica.
    pub fn on_report(&mut self, node: NodeId, replica: Replica) {
        let (id, state) = (replica.block, replica.state());
        if self.nodes.is_pending_deletion(node, &replica) {
            return;
        }
        let Some(block) = self.all.get(id) else {
            match state {
                State::Gone => _ = self.nodes[node].orphans.remove(&id),
                _ if self.was_given_out(id) => self.nodes.invalidate(node, id, u64::MAX),
                // The name node has been restored from a backup. This is left for the operator.
                _ => _ = self.nodes[node].orphans.insert(id, replica.length),
            }
            return;
        };
        let is_healthy = state == State::Finished
            && (replica.stamp, replica.length) == (block.stamp, block.length);
        if let Some(corrupt) = self.corrupt.get_mut(&id) {
            corrupt.retain(|(holder, _)| *holder != node);
            if corrupt.is_empty() {
                self.corrupt.remove(&id);
            }
        }
        if let Some(open) = self.open.get_mut(&id) {
            open.reported.retain(|(holder, _)| *holder != node);
            open.reported.extend((state != State::Gone).then_some((node, replica)));
            return;
        }
        if !is_healthy && state != State::Gone {
            self.corrupt.entry(id).or_default().push((node, replica.stamp));
        }
        self.change(id, |block| {
            block.holders.retain(|holder| *holder != node);
            block.holders.extend(is_healthy.then_some(node));
        });
    }

    /// Forgets all that a node has reported, because it is dead or is about to report anew.
    pub fn forget(&mut self, node: NodeId) {
        self.nodes[node].orphans.clear();
        for block in self.all.filter_mut(|block| block.holders.contains(&node)) {
            self.counts.count(block, -1);
            block.holders.retain(|holder| *holder != node);
            self.counts.count(block, 1);
        }
        self.open.values_mut().for_each(|open| open.reported.retain(|(holder, _)| *holder != node));
        self.corrupt.values_mut().for_each(|corrupt| corrupt.retain(|(holder, _)| *holder != node));
        self.corrupt.retain(|_, corrupt| !corrupt.is_empty());
        self.copies.retain(|_, copy| copy.source != node && copy.target != node);
        self.rescan_soon();
    }

    /// Has every block looked at again.
    pub fn rescan_soon(&mut self) {
        self.must_rescan = true;
    }

    /// All that was known of a block that has been taken out of the table.
    fn replicas_of(&mut self, id: BlockId, old: Block) -> Vec<(NodeId, Replica)> {
        self.counts.count(&old, -1);
        let state = State::Finished.into();
        let healthy =
            Replica { block: id, stamp: old.stamp, length: old.length, state, is_salvaged: None };
        let reported = self.open.remove(&id).into_iter().flat_map(|open| open.reported);
        reported.chain(old.holders.into_iter().map(|node| (node, healthy))).collect()
    }

    fn change(&mut self, id: BlockId, change: impl FnOnce(&mut Block)) {
        let block = &mut self.all[id];
        let had = block.holders.len();
        self.counts.count(block, -1);
        change(block);
        self.counts.count(block, 1);
        // While whole nodes report, a rescan is due anyway, and this would take in every block.
        if !self.must_rescan {
            self.to_repair.remove(&(had, id));
            self.to_repair.remove(&(ONLY_MISPLACED, id));
            if !self.is_satisfied(id, &self[id]) {
                self.to_repair.insert((self.priority(id, &self[id]), id));
            }
        }
    }
}

#[test]
fn a_block_stays_small() {
    assert_eq!(size_of::<Block>(), 48);
}
