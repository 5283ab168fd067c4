//! Calls that only read the namespace.

use std::cmp::Reverse;

use tenantry_hdfs::calls::NO_QUOTA;
use tenantry_hdfs::wire::file_status::Kind as FileKind;
use tenantry_hdfs::wire::{
    self, Boolean, CheckAccess, ContentSummary, Count, Defaults, FileStatus, Grant, Locate,
    LocatedBlock, Locations, MaybeLocations, MaybeStatus, Nothing, OnPath, Permission, QuotaUsage,
    content_summary, defaults, quota_usage,
};
use tenantry_hdfs::{Kind, Result, Scheme, bail};
use tenantry_meter::Workflow;

use super::access::READ;
use super::{Mode, Namesystem};
use crate::blocks::{Health, NodeId};
use crate::caller::{Caller, User};
use crate::inode::{BlockId, InodeId};

const DISK: i32 = 1;

/// How long a block token holds: ten hours, as in HDFS.
const TOKEN_MILLIS: u64 = 10 * 3_600_000;

impl Namesystem {
    pub fn status(&self, caller: &Caller, request: OnPath) -> Result<MaybeStatus> {
        Ok(MaybeStatus {
            status: self.find(caller, &request.path)?.map(|id| self.status_of(id, "")),
        })
    }

    pub fn located_status(&self, caller: &Caller, request: OnPath) -> Result<MaybeStatus> {
        let locate = |id| FileStatus {
            locations: self.locations_shown(caller, id),
            ..self.status_of(id, "")
        };
        Ok(MaybeStatus { status: self.find(caller, &request.path)?.map(locate) })
    }

    pub fn locate(&self, caller: &Caller, request: Locate) -> Result<MaybeLocations> {
        // In this call HDFS tells anybody that there is no such file, before it looks at permissions.
        let id = self.file_at(&caller.user, &request.path, READ).map_err(|why| {
            let superuser = User { is_super: true, ..User::default() };
            let seen = self.file_at(&superuser, &request.path, READ).err();
            // Any other error may name what the caller is not to see.
            seen.filter(|it| it.kind == Kind::NotFound).unwrap_or(why)
        })?;
        let locations = self.locations(caller, id, request.offset, request.length);
        if self.mode == Mode::Starting && locations.blocks.iter().any(|it| it.nodes.is_empty()) {
            self.require_serving()?;
        }
        if self.open_block(id).is_some_and(|(last, _)| self.sources(last).is_empty()) {
            // Clients would take the journal's length for the file's, and that may be far too little.
            bail!(
                Kind::Io,
                "{} is open, and no data node with its last block is alive",
                request.path
            );
        }
        Ok(MaybeLocations { locations: Some(locations) })
    }

    /// A healthy node to serve a WebHDFS request: one with the bytes at `offset`, if there are any.
    pub fn gateway(
        &self,
        caller: &Caller,
        reading: Option<(String, u64)>,
    ) -> Result<wire::NodeAddress> {
        let locate = |(path, offset)| self.locate(caller, Locate { path, offset, length: 1 });
        let locations = reading.map(locate).transpose()?.and_then(|reply| reply.locations);
        if let Some(node) =
            locations.iter().flat_map(|it| &it.blocks).flat_map(|it| &it.nodes).next()
        {
            return Ok(node.address.clone());
        }
        let nodes = &self.blocks.nodes;
        let mut alive: Vec<_> =
            nodes.all().filter(|(_, it)| it.health != Health::Dead).map(|it| it.0).collect();
        nodes.sort_for(caller.ip, &mut alive);
        let best = alive.first().ok_or_else(|| Kind::Io.because("no data node is alive"))?;
        Ok(nodes[*best].address.clone())
    }

    pub fn content_summary(&self, caller: &Caller, request: OnPath) -> Result<ContentSummary> {
        let id = self.walk(&caller.user, &request.path)?.existing()?;
        self.require_list_all(&caller.user, id)?;
        let (totals, [name_quota, space_quota]) = (self.totals(id), self.quotas(id));
        let crate::inode::Totals { files, directories, length, space } = totals;
        let counts =
            content_summary::Counts { length, files, directories, name_quota, space, space_quota };
        Ok(ContentSummary { counts })
    }

    pub fn quota_usage(&self, caller: &Caller, request: OnPath) -> Result<QuotaUsage> {
        let content_summary::Counts { files, directories, name_quota, space, space_quota, .. } =
            self.content_summary(caller, request)?.counts;
        let names = files + directories;
        Ok(QuotaUsage { counts: quota_usage::Counts { names, name_quota, space, space_quota } })
    }

    pub fn is_closed(&self, caller: &Caller, request: OnPath) -> Result<Boolean> {
        let id = self.file_at(&caller.user, &request.path, 0)?;
        Ok(Boolean { result: self.leases.holder(id).is_none() })
    }

    pub fn block_size(&self, caller: &Caller, request: OnPath) -> Result<Count> {
        Ok(Count { count: self.tree[self.file_at(&caller.user, &request.path, 0)?].block_size() })
    }

    pub fn check_access(&self, caller: &Caller, request: CheckAccess) -> Result<Nothing> {
        let id = self.walk(&caller.user, &request.path)?.existing()?;
        self.require(&caller.user, id, request.mode as u16 & 7).map(|()| Nothing {})
    }

    pub fn defaults(&self, _: &Caller, _: Nothing) -> Result<Defaults> {
        let values = defaults::Values {
            block_size: self.settings.block_size,
            chunk_size: Scheme::DEFAULT.chunk_size() as u32,
            packet_size: 64 << 10,
            replication: self.settings.replication.into(),
            buffer_size: 4096,
            checksum: Some(Scheme::DEFAULT.algorithm().into()),
        };
        Ok(Defaults { values })
    }

    pub(super) fn status_of(&self, id: InodeId, name: &str) -> FileStatus {
        let mut status = FileStatus::default();
        self.fill_status(id, name, &mut status);
        status
    }

    /// Overwrites all of a status but its locations, and so needs no allocation the second time.
    pub(super) fn fill_status(&self, id: InodeId, name: &str, status: &mut FileStatus) {
        let inode = &self.tree[id];
        let is_file = inode.is_file();
        status.set_kind(if is_file { FileKind::File } else { FileKind::Directory });
        name.as_bytes().clone_into(&mut status.name);
        status.length = if is_file { self.totals_of(inode).length } else { 0 };
        status.permission = Permission { mode: inode.mode.into() };
        self.tree[inode.owner].clone_into(&mut status.owner);
        self.tree[inode.group].clone_into(&mut status.group);
        (status.modified, status.accessed) = (inode.modified, inode.accessed);
        status.replication = Some(inode.replication().into());
        status.block_size = Some(inode.block_size());
        (status.id, status.children) = (Some(id), Some(inode.children().len() as i32));
        status.flags = self.attributes.acl(id).map(|_| FileStatus::HAS_ACL);
    }

    /// A block on these nodes, with a token in the current workflow. A `capacity` allows writing.
    pub(super) fn located(
        &self,
        id: BlockId,
        offset: u64,
        nodes: &[NodeId],
        capacity: u64,
    ) -> LocatedBlock {
        let (block, workflow) = (&self.blocks[id], Workflow::current());
        let (workflow, expires) =
            (workflow.name().unwrap_or_default().into(), Some(self.now.millis + TOKEN_MILLIS));
        let grant = Grant { block: id, capacity, workflow, expires };
        let describe = |id: &NodeId| {
            let node = &self.blocks.nodes[*id];
            wire::Node {
                address: node.address.clone(),
                rack: Some(node.rack.clone()),
                ..Default::default()
            }
        };
        LocatedBlock {
            block: wire::Block {
                pool: self.cluster.clone(),
                id,
                stamp: block.stamp,
                length: Some(block.length),
            },
            offset,
            nodes: nodes.iter().map(describe).collect(),
            is_corrupt: nodes.is_empty() && self.blocks.has_corrupt(id),
            token: self.key.sign(&grant),
            storage_types: vec![DISK; nodes.len()],
            storage_ids: nodes.iter().map(|id| self.blocks.nodes[*id].address.id.clone()).collect(),
        }
    }

    /// To a superuser, a path through a file merely does not exist.
    fn find(&self, caller: &Caller, path: &str) -> Result<Option<InodeId>> {
        match self.walk(&caller.user, path) {
            Err(why) if why.kind == Kind::Denied && caller.user.is_super => Ok(None),
            walk => Ok(walk?.target()),
        }
    }

    /// For a file's status. Listing a directory gives no right to read its files.
    pub(super) fn locations_shown(&self, caller: &Caller, id: InodeId) -> Option<Box<Locations>> {
        let mut locations =
            self.tree[id].is_file().then(|| self.locations(caller, id, 0, u64::MAX))?;
        if self.require(&caller.user, id, READ).is_err() {
            let located = locations.blocks.iter_mut().chain(&mut locations.last);
            located.for_each(|located| located.token = Default::default());
        }
        Some(locations.into())
    }

    fn locations(&self, caller: &Caller, id: InodeId, offset: u64, length: u64) -> Locations {
        let locate = |(block, start): (BlockId, u64)| {
            let known = &self.blocks[block];
            let mut nodes =
                if known.is_open { self.sources(block) } else { known.holders.to_vec() };
            self.blocks.nodes.sort_for(caller.ip, &mut nodes);
            if let Some(open) = self.blocks.open(block) {
                // A reader takes the length from the first that answers. One that has restarted may have lost some.
                nodes.sort_by_key(|node| {
                    let reported = open
                        .reported
                        .iter()
                        .find(|(it, replica)| it == node && replica.is_salvaged());
                    reported.map(|(_, replica)| Reverse(replica.length))
                });
            }
            self.located(block, start, &nodes, 0)
        };
        let placed = self.tree[id].blocks().iter().scan(0, |end, block| {
            Some((*block, std::mem::replace(end, *end + self.blocks[*block].length)))
        });
        let blocks = placed
            .clone()
            .skip_while(|(block, start)| start + self.blocks[*block].length <= offset)
            .take_while(|(_, start)| *start < offset.saturating_add(length.max(1)));
        let (blocks, last) = (blocks.map(locate).collect::<Vec<_>>(), placed.last());
        let is_last_finished = self.open_block(id).is_none();
        let end =
            |(block, start)| start + if is_last_finished { self.blocks[block].length } else { 0 };
        Locations {
            length: last.map_or(0, end),
            is_open: self.leases.holder(id).is_some(),
            last: last.map(locate),
            blocks,
            is_last_finished,
        }
    }

    fn quotas(&self, id: InodeId) -> [i64; 2] {
        let quotas =
            self.tree[id].directory().map_or([None; 2], |it| [it.name_quota, it.space_quota]);
        quotas.map(|quota| quota.map_or(NO_QUOTA, u64::cast_signed))
    }
}
