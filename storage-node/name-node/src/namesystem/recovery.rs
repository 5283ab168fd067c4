//! Closing a file without its writer. Truncating is the same thing, with the length decided.
//!
//! The name node takes the lease, fences the replicas of the last block, picks a length, and
//! finalizes those that have it under a new stamp. This file decides; `crate::monitor` talks to the nodes.

use std::time::Duration;

use tenantry_hdfs::wire::replica::State;
use tenantry_hdfs::wire::{self, Append, Boolean, NodeAddress, Replica, Truncate};
use tenantry_hdfs::{Kind, Result, bail, ensure};

use super::Namesystem;
use super::access::WRITE;
use crate::blocks::{Health, NodeId};
use crate::caller::Caller;
use crate::edits::{Amend, BlockMeta, Close, Extend, Open, Writing};
use crate::inode::{BlockId, InodeId};
use crate::leases::{RECOVERY, SOFT_LIMIT};

const RETRY_AFTER: Duration = Duration::from_secs(2);
const MAX_AT_ONCE: usize = 32;

/// One attempt to recover a block.
pub struct Recovery {
    pub file: InodeId,
    /// As the journal has it.
    pub block: wire::Block,
    pub new_stamp: u64,
    pub nodes: Vec<NodeAddress>,
    /// Whether those are all that the block has been written to.
    asks_whole_pipeline: bool,
    truncates: bool,
}

impl Recovery {
    /// The block's length, given what the nodes that answered have. None means: ask again later.
    ///
    /// Whatever was acknowledged is on every node that has run since, so the shortest of theirs
    /// loses nothing. A node that has restarted is sure only of what was synced, so if there are no
    /// others, the longest is the best.
    pub fn pick_length(&self, answers: &[Replica]) -> Option<u64> {
        let lengths = |is_salvaged| {
            let usable = answers
                .iter()
                .filter(move |it| it.is_salvaged() == is_salvaged && self.can_use(it));
            usable.map(|answer| answer.length)
        };
        if self.truncates {
            return Some(self.block.length());
        }
        let gone = answers.iter().filter(|answer| answer.state() == State::Gone).count();
        let is_unwritten = self.block.length() == 0 && gone > 0;
        // A flush puts a length in the journal, but a power cut can still take every replica.
        let is_nowhere = self.asks_whole_pipeline && gone == self.nodes.len();
        let otherwise = (is_unwritten || is_nowhere).then_some(0);
        lengths(false).min().or(lengths(true).max()).or(otherwise)
    }

    pub fn can_use(&self, answer: &Replica) -> bool {
        // A power cut, or an attempt that has already allowed for one, explains a short replica.
        let is_explained = answer.is_salvaged() || answer.stamp > self.block.stamp;
        let is_damaged = answer.length < self.block.length() && !is_explained;
        matches!(answer.state(), State::Open | State::Finished)
            && answer.stamp >= self.block.stamp
            && !is_damaged
    }
}

impl Namesystem {
    /// Whether the file is closed by now.
    pub fn recover_lease(&mut self, caller: &Caller, request: Append) -> Result<Boolean> {
        self.require_serving()?;
        let id = self.file_at(&caller.user, &request.path, 0)?;
        if self.leases.holder(id).is_some() {
            self.require(&caller.user, id, WRITE)?;
            self.take_lease(id);
        } else if let Some(&last) = self.tree[id].blocks().last()
            && let nodes @ [_, ..] = &*self.blocks.holders_of_later_version(last)
        {
            // A restore has rolled back an append or a truncation. The block is taken as it is now.
            self.require(&caller.user, id, WRITE)?;
            let (meta, writing) = (self.blocks.meta(last), self.writing_to(nodes));
            self.commit(self.replacing_last(id, vec![meta], Some(writing)));
            self.commit(Open { id, holder: RECOVERY.into() });
        }
        Ok(Boolean { result: self.leases.holder(id).is_none() })
    }

    /// True if it is done, and false if the last block has yet to be cut.
    pub fn truncate(&mut self, caller: &Caller, request: Truncate) -> Result<Boolean> {
        self.require_serving()?;
        let id = self.file_at(&caller.user, &request.path, WRITE)?;
        let (had, is_truncating) =
            (self.totals(id).length, self.open_block(id).is_some_and(|it| it.1.truncates));
        if is_truncating && request.length == had.cast_signed() {
            return Ok(Boolean { result: false });
        }
        self.require_closed(id, &request.client)?;
        let Some(length) = u64::try_from(request.length).ok().filter(|length| *length <= had)
        else {
            bail!(Kind::BadArgument, "cannot truncate a file of {had} bytes to {}", request.length);
        };
        if length == had {
            return Ok(Boolean { result: true });
        }
        let (blocks, mut keep, mut rest) = (self.tree[id].blocks(), 0, length);
        while self.blocks[blocks[keep]].length <= rest {
            (rest, keep) = (rest - self.blocks[blocks[keep]].length, keep + 1);
        }
        let (cut, mut extend) =
            (blocks[keep], Extend { id, keep: keep as u32, ..Extend::default() });
        if rest > 0 {
            let holders = &self.blocks[cut].holders;
            ensure!(!holders.is_empty(), Kind::Io, "no data node has the block that is to be cut");
            extend.blocks.push(BlockMeta { length: rest, ..self.blocks.meta(cut) });
            extend.writing = Some(Writing { truncates: true, ..self.writing_to(holders) });
            self.commit(Open { id, holder: RECOVERY.into() });
        }
        self.commit(extend);
        self.commit(Amend { id, modified: Some(self.now.millis), ..Amend::default() });
        Ok(Boolean { result: rest == 0 })
    }

    /// Ends an attempt. If any node has finalized the block, `length` is what it has.
    pub fn end_recovery(&mut self, recovery: &Recovery, length: Option<u64>) {
        let Recovery { file: id, block, new_stamp: stamp, .. } = recovery;
        // The file may have been deleted meanwhile.
        let Some(attempt) = self.leases.attempts.get_mut(id) else { return };
        let Some(length) = length else {
            *attempt = Some(self.now.instant + RETRY_AFTER);
            return;
        };
        if length < block.length() {
            let (path, lost) = (self.tree.path(*id), block.length() - length);
            tracing::warn!("{path:?} is closed without its last {lost} bytes, which no node has");
        }
        let last = (length > 0).then_some(BlockMeta { id: block.id, stamp: *stamp, length });
        self.commit(self.replacing_last(*id, last.into_iter().collect(), None));
        self.commit(Close { id: *id, time: self.now.millis });
    }

    /// The attempts that are to start now.
    pub(super) fn begin_recoveries(&mut self) -> Vec<Recovery> {
        let now = self.now.instant;
        self.leases.abandoned(now).into_iter().for_each(|id| self.take_lease(id));
        let attempts = &self.leases.attempts;
        let running = attempts.values().filter(|due| due.is_none()).count();
        // The longest overdue go first, so that those which keep failing shut nobody out.
        let mut due: Vec<_> = attempts
            .iter()
            .filter_map(|(id, due)| Some((due.filter(|due| *due <= now)?, *id)))
            .collect();
        due.sort_unstable();
        due.into_iter()
            .filter_map(|(_, file)| self.begin_recovery(file))
            .take(MAX_AT_ONCE - running)
            .collect()
    }

    /// Checks that nobody writes a file. A writer past the soft limit loses its lease.
    pub(super) fn require_closed(&mut self, id: InodeId, client: &str) -> Result<()> {
        let is_expired = |holder| self.leases.idle_time(holder, self.now.instant) > SOFT_LIMIT;
        if self.leases.holder(id).is_some_and(|holder| holder != client && is_expired(holder)) {
            self.take_lease(id);
        }
        // The holder's name is not told, since it is all that a writer has to show.
        let (kind, why) = match self.leases.holder(id) {
            None => return Ok(()),
            Some(RECOVERY) => (Kind::Recovering, "is being recovered; try again soon"),
            Some(holder) if holder == client => {
                (Kind::BeingWritten, "is open in this client already")
            }
            Some(_) => (Kind::BeingWritten, "is being written by another client"),
        };
        Err(kind.because(format!("{} {why}", self.tree.path(id))))
    }

    /// The live nodes from which an open block can be read or recovered.
    ///
    /// Those are its pipeline's, since a node that was left out may have the stamp and not the
    /// latest bytes. If all of them are dead, a replica from before an append or a cut will do.
    pub(super) fn sources(&self, block: BlockId) -> Vec<NodeId> {
        let (open, known) = (self.blocks.open(block).expect("an open block"), &self.blocks[block]);
        let mut nodes = open.pipeline.clone();
        nodes.retain(|node| self.blocks.nodes[*node].health != Health::Dead);
        if nodes.is_empty() {
            let is_as_before = |it: &Replica| {
                it.state() == State::Finished
                    && it.stamp == known.stamp
                    && it.length >= known.length
            };
            nodes.extend(open.reported.iter().filter(|(_, it)| is_as_before(it)).map(|it| it.0));
        }
        nodes
    }

    fn take_lease(&mut self, id: InodeId) {
        if self.open_block(id).is_none() {
            self.commit(Close { id, time: self.now.millis });
        } else if self.leases.holder(id) != Some(RECOVERY) {
            self.commit(Open { id, holder: RECOVERY.into() });
        }
    }

    fn begin_recovery(&mut self, file: InodeId) -> Option<Recovery> {
        let (last, open) = self.open_block(file)?;
        let mut asked = self.sources(last);
        asked.retain(|node| self.blocks.nodes[*node].health == Health::Live);
        let asks_whole_pipeline = asked == open.pipeline;
        let nodes = Vec::from_iter(asked.iter().map(|it| self.blocks.nodes[*it].address.clone()));
        let (truncates, block) = (open.truncates, self.located(last, 0, &[], 0).block);
        self.leases.attempts.insert(file, nodes.is_empty().then(|| self.now.instant + RETRY_AFTER));
        (!nodes.is_empty()).then(|| Recovery {
            file,
            block,
            new_stamp: self.new_stamp(),
            nodes,
            asks_whole_pipeline,
            truncates,
        })
    }
}
