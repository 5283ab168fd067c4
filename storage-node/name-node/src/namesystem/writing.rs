//! Calls of a client that writes a file under its lease.

use std::net::IpAddr;

use tenantry_hdfs::client::not_found;
use tenantry_hdfs::wire::{
    self, AbandonBlock, AddBlock, AddNodes, Append, Appending, Boolean, Complete, Flush, NewStamp,
    Nothing, OneBlock, OpenFlag, RenewLease, UpdatePipeline,
};
use tenantry_hdfs::{Kind, Result, bail, ensure};

use super::Namesystem;
use super::access::WRITE;
use crate::blocks::{NodeId, OpenBlock};
use crate::caller::Caller;
use crate::edits::{BlockMeta, Close, Extend, Open, Writing};
use crate::inode::{BlockId, InodeId};
use crate::leases::RECOVERY;

/// What a client says of the nodes for its block.
struct Preference<'a> {
    writer: Option<IpAddr>,
    favoured: &'a [String],
    excluded: &'a [wire::Node],
}

impl Namesystem {
    pub fn append(&mut self, caller: &Caller, request: Append) -> Result<Appending> {
        self.require_serving()?;
        let walk = self.walk(&caller.user, &request.path)?;
        if walk.target().is_some_and(|id| self.tree[id].directory().is_some()) {
            bail!(Kind::Exists, "{} already exists as a directory", walk.path);
        }
        let id = self.file_at(&caller.user, walk.path, WRITE)?;
        self.check_opening(&request.client)?;
        self.require_closed(id, &request.client)?;

        let inode = &self.tree[id];
        let wants_new_block = request.flags() & OpenFlag::NewBlock as u32 != 0;
        let has_room =
            |last: &BlockId| !wants_new_block && self.blocks[*last].length < inode.block_size();
        let last = inode.blocks().last().copied().filter(has_room);
        if let Some(last) = last {
            let mut holders = self.blocks[last].holders.to_vec();
            if holders.is_empty() {
                bail!(Kind::Io, "no data node has the last block of {}", walk.path);
            }
            let room = inode.block_size() - self.blocks[last].length;
            self.check_space(id, room * u64::from(inode.replication()))?;
            self.blocks.nodes.sort_for(caller.ip, &mut holders);
            let writing = Some(self.writing_to(&holders));
            self.commit(self.replacing_last(id, vec![self.blocks.meta(last)], writing));
        }
        self.commit(Open { id, holder: request.client.clone() });
        let last = last.map(|last| self.for_writer(last).located);
        Ok(Appending { last, status: Some(self.status_of(id, "")) })
    }

    pub fn add_block(&mut self, caller: &Caller, request: AddBlock) -> Result<OneBlock> {
        let id = self.leased(caller, &request.path, request.file(), &request.client)?;
        let (inode, previous) = (&self.tree[id], request.previous.as_ref());
        let (count, open) = (inode.blocks().len(), self.open_block(id).map(|(last, _)| last));
        if let Some(last) = open.filter(|last| previous.is_none_or(|previous| previous.id != *last))
        {
            let before = count.checked_sub(2).map(|at| inode.blocks()[at]);
            if self.blocks[last].length > 0 || previous.is_some_and(|it| Some(it.id) != before) {
                bail!(Kind::Io, "the previous block is not the file's last");
            }
            // The reply to the first try was lost.
            return Ok(self.for_writer(last));
        }
        self.require_last(id, previous)?;
        let finished = open.and(previous).map(|block| self.as_finished(id, block)).transpose()?;
        // The block that ends has been counted as full, and gives back what it has not used.
        let needed = finished.map_or(inode.block_size(), |finished| finished.length);
        self.check_space(id, needed * u64::from(inode.replication()))?;
        self.check_blocks(count + 1)?;

        let (block, count_wanted) = (self.blocks.last_id + 1, inode.replication().into());
        let preference = Preference {
            writer: request.flags.is_empty().then_some(caller.ip),
            favoured: &request.favoured,
            excluded: &request.excluded,
        };
        let mut nodes = Vec::new();
        self.choose(&mut nodes, count_wanted, id, block, preference);
        ensure!(
            !nodes.is_empty(),
            Kind::Io,
            "no data node can take a block of {} bytes for {}: {} are in service, and the client has excluded {}",
            self.tree[id].block_size(),
            request.path,
            self.blocks.nodes.serving(),
            request.excluded.len()
        );
        let new = BlockMeta { id: block, stamp: self.blocks.last_stamp + 1, length: 0 };
        let keep = (count - usize::from(finished.is_some())) as u32;
        let blocks = finished.into_iter().chain([new]).collect();
        self.commit(Extend { id, keep, blocks, writing: Some(self.writing_to(&nodes)) });
        Ok(self.for_writer(block))
    }

    pub fn abandon_block(&mut self, caller: &Caller, request: AbandonBlock) -> Result<Nothing> {
        let id = self.leased(caller, &request.path, request.file(), &request.client)?;
        if self.open_block(id).is_some_and(|(last, _)| last == request.block.id) {
            self.commit(self.replacing_last(id, Vec::new(), None));
        }
        Ok(Nothing {})
    }

    pub fn add_nodes(&mut self, caller: &Caller, request: AddNodes) -> Result<OneBlock> {
        let (id, block) =
            (self.leased_by_block(&request.block, &request.client)?, request.block.id);
        let mut nodes = self.known(request.existing.iter().map(|node| &node.address));
        let count = nodes.len() + request.count as usize;
        let preference =
            Preference { writer: Some(caller.ip), favoured: &[], excluded: &request.excluded };
        self.choose(&mut nodes, count, id, block, preference);
        let mut located = self.located(block, 0, &nodes, self.tree[id].block_size());
        located.block = request.block;
        Ok(OneBlock { located })
    }

    pub fn give_stamp(&mut self, _: &Caller, request: NewStamp) -> Result<OneBlock> {
        self.leased_by_block(&request.block, &request.client)?;
        let mut reply = self.for_writer(request.block.id);
        reply.located.block = wire::Block { stamp: self.new_stamp(), ..request.block };
        Ok(reply)
    }

    pub fn update_pipeline(&mut self, _: &Caller, request: UpdatePipeline) -> Result<Nothing> {
        let (id, block) = (self.leased_by_block(&request.old, &request.client)?, request.old.id);
        let (stamp, nodes) = (request.new.stamp, self.known(request.nodes.iter()));
        if !(self.blocks[block].stamp..=self.blocks.last_stamp).contains(&stamp) || nodes.is_empty()
        {
            bail!(Kind::Io, "a pipeline needs a known node and a new stamp");
        }
        let length =
            request.new.length().clamp(self.blocks[block].length, self.tree[id].block_size());
        let writing = Some(self.writing_to(&nodes));
        self.commit(self.replacing_last(id, vec![BlockMeta { id: block, stamp, length }], writing));
        Ok(Nothing {})
    }

    /// The file's blocks are in the journal already, so all that can be new is its length.
    pub fn flush(&mut self, caller: &Caller, request: Flush) -> Result<Nothing> {
        let id = self.leased(caller, &request.path, request.file(), &request.client)?;
        let length = request.last_length().max(0).cast_unsigned().min(self.tree[id].block_size());
        if let Some((last, _)) =
            self.open_block(id).filter(|(last, _)| length > self.blocks[*last].length)
        {
            let meta = BlockMeta { length, ..self.blocks.meta(last) };
            self.commit(self.replacing_last(id, vec![meta], Some(self.writing(last))));
        }
        Ok(Nothing {})
    }

    /// False, until a data node has reported the last block.
    pub fn complete(&mut self, caller: &Caller, request: Complete) -> Result<Boolean> {
        let id = match self.leased(caller, &request.path, request.file(), &request.client) {
            Err(why) if why.kind == Kind::NoLease && self.was_completed(caller, &request) => {
                return Ok(Boolean { result: true });
            }
            id => id?,
        };
        self.require_last(id, request.last.as_ref())?;
        if let Some(last) = request.last.as_ref().filter(|_| self.open_block(id).is_some()) {
            self.commit(self.replacing_last(id, vec![self.as_finished(id, last)?], None));
        }
        let result =
            self.tree[id].blocks().last().is_none_or(|last| !self.blocks[*last].holders.is_empty());
        if result {
            self.commit(Close { id, time: self.now.millis });
        }
        Ok(Boolean { result })
    }

    pub fn renew_lease(&mut self, _: &Caller, request: RenewLease) -> Result<Nothing> {
        self.leases.renew(&request.client, self.now.instant);
        Ok(Nothing {})
    }

    /// A writer that has outlived a restore may have written blocks that the file no longer has.
    fn require_last(&self, file: InodeId, written: Option<&wire::Block>) -> Result<()> {
        let Some(wire::Block { id, .. }) = written else { return Ok(()) };
        let is_last = self.tree[file].blocks().last() == Some(id);
        ensure!(is_last, Kind::Io, "block {id} is not the file's last");
        Ok(())
    }

    /// A file's last block, if that is being written.
    pub(super) fn open_block(&self, file: InodeId) -> Option<(BlockId, &OpenBlock)> {
        let last = *self.tree[file].blocks().last()?;
        Some((last, self.blocks.open(last)?))
    }

    /// How an open block is being written.
    pub(super) fn writing(&self, block: BlockId) -> Writing {
        let open = self.blocks.open(block).expect("an open block");
        Writing { truncates: open.truncates, ..self.writing_to(&open.pipeline) }
    }

    pub(super) fn writing_to(&self, nodes: &[NodeId]) -> Writing {
        let nodes = nodes.iter().map(|node| self.blocks.nodes[*node].address.id.clone()).collect();
        Writing { nodes, truncates: false }
    }

    fn for_writer(&self, block: BlockId) -> OneBlock {
        let open = self.blocks.open(block).expect("an open block");
        let offset = self.totals(open.file).length - self.blocks[block].length;
        OneBlock {
            located: self.located(block, offset, &open.pipeline, self.tree[open.file].block_size()),
        }
    }

    fn choose(
        &mut self,
        nodes: &mut Vec<NodeId>,
        count: usize,
        file: InodeId,
        block: BlockId,
        Preference { writer, favoured, excluded }: Preference,
    ) {
        let excluded = self.known(excluded.iter().map(|node| &node.address));
        let (all, room) = (&self.blocks.nodes, self.tree[file].block_size());
        let is_eligible = |node| !excluded.contains(&node) && all.can_take(node, block, room);
        if !favoured.is_empty() {
            // Java gives the name that it has found for the address.
            let is_favoured = |node| {
                let wire::NodeAddress { ip, host, transfer_port, .. } = &all[node].address;
                let is_named =
                    |name: &String| favoured.contains(&format!("{name}:{transfer_port}"));
                is_eligible(node) && (is_named(ip) || is_named(host))
            };
            all.place(nodes, count, writer, is_favoured, &mut self.rng);
        }
        all.place(nodes, count, writer, is_eligible, &mut self.rng);
    }

    fn known<'a>(&self, addresses: impl Iterator<Item = &'a wire::NodeAddress>) -> Vec<NodeId> {
        addresses.filter_map(|address| self.blocks.nodes.find(&address.id)).collect()
    }

    /// The open block as its writer says that it has ended.
    fn as_finished(&self, file: InodeId, said: &wire::Block) -> Result<BlockMeta> {
        let known = self.open_block(file).map(|(last, _)| self.blocks.meta(last));
        let fits = |known: &BlockMeta| {
            (known.id, known.stamp) == (said.id, said.stamp)
                && (known.length..=self.tree[file].block_size()).contains(&said.length())
        };
        let why =
            || format!("block {} is not the open one, with that stamp and such a length", said.id);
        let known = known.filter(fits).ok_or_else(|| Kind::Io.because(why()))?;
        Ok(BlockMeta { length: said.length(), ..known })
    }

    fn named(&self, caller: &Caller, path: &str, id: InodeId) -> Result<InodeId> {
        let id = if id == 0 { self.walk(&caller.user, path)?.existing()? } else { id };
        self.tree.get(id).map(|_| id).ok_or_else(|| not_found(path))
    }

    fn leased(&self, caller: &Caller, path: &str, id: InodeId, client: &str) -> Result<InodeId> {
        self.require_serving()?;
        self.held_by(self.named(caller, path, id)?, client)
    }

    fn leased_by_block(&self, block: &wire::Block, client: &str) -> Result<InodeId> {
        self.require_serving()?;
        let closed = || Kind::Io.because(format!("block {} is not being written", block.id));
        self.held_by(self.blocks.open(block.id).ok_or_else(closed)?.file, client)
    }

    fn held_by(&self, id: InodeId, client: &str) -> Result<InodeId> {
        let is_held = client != RECOVERY && self.leases.holder(id) == Some(client);
        ensure!(is_held, Kind::NoLease, "{client} has no lease on file {id}");
        Ok(id)
    }

    /// Whether the file is closed just as this call would have left it.
    fn was_completed(&self, caller: &Caller, request: &Complete) -> bool {
        let said = request.last.as_ref().map(|it| BlockMeta {
            id: it.id,
            stamp: it.stamp,
            length: it.length(),
        });
        self.named(caller, &request.path, request.file()).is_ok_and(|id| {
            let last = self.tree[id].blocks().last().map(|last| self.blocks.meta(*last));
            self.leases.holder(id).is_none() && last == said
        })
    }
}
