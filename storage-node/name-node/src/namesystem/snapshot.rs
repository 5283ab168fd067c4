//! The stored state at one moment, and the fewest edits that lead to it.
//!
//! A snapshot shares the namesystem's tables, so it is taken under the lock and read outside it.

use super::acls::as_edit;
use super::{FORMAT, Namesystem};
use crate::attributes::ByInode;
use crate::blocks::Block;
use crate::edits::edit::Change;
use crate::edits::{Add, Amend, Begin, Drain, Open, Reply, SetXattr};
use crate::inode::{Inode, InodeId};
use crate::retry_cache::CachedReply;
use crate::table::Table;
use crate::tree::{ROOT, Tree};

pub struct Snapshot {
    begin: Begin,
    tree: Tree,
    blocks: Table<Block>,
    attributes: ByInode,
    /// The open files and the draining nodes.
    last_edits: Vec<Change>,
    replies: Vec<CachedReply>,
}

impl Namesystem {
    pub fn snapshot(&self) -> Snapshot {
        let begin = Begin {
            format: FORMAT,
            cluster: self.cluster.clone(),
            last_inode: self.last_inode,
            last_block: self.blocks.last_id,
            last_stamp: self.blocks.last_stamp,
            skipped_blocks: self.blocks.skipped.clone(),
        };
        let open = self.leases.all().flat_map(|(id, holder)| {
            let open = Change::Open(Open { id, holder: holder.into() });
            let writing = self.open_block(id).map(|(last, _)| {
                self.replacing_last(id, vec![self.blocks.meta(last)], Some(self.writing(last)))
            });
            [open].into_iter().chain(writing)
        });
        let draining = self.blocks.nodes.all().filter(|(_, node)| node.is_draining);
        let nodes =
            draining.map(|(_, node)| Drain { node: node.address.id.clone(), is_draining: true });
        Snapshot {
            begin,
            tree: self.tree.clone(),
            blocks: self.blocks.snapshot(),
            attributes: ByInode::clone(&self.attributes),
            last_edits: open.chain(nodes.map(Change::Drain)).collect(),
            replies: if self.has_standbys { self.retry_cache.all() } else { Vec::new() },
        }
    }
}

impl Snapshot {
    pub fn edits(&self) -> impl Iterator<Item = Change> {
        let inodes = self.tree.descend(ROOT).flat_map(|(id, inode)| {
            let acl = self.attributes.acl(id).map(|acl| as_edit(id, inode.mode, acl));
            let xattrs = self.attributes.xattrs(id).map(move |(name, value)| {
                Change::SetXattr(SetXattr { id, name: name.clone(), value: Some(value.clone()) })
            });
            [self.as_added(id, inode)].into_iter().chain(quotas(id, inode)).chain(acl).chain(xattrs)
        });
        [Change::Begin(self.begin.clone())].into_iter().chain(inodes).chain(self.last_edits.clone())
    }

    /// Those that the next leader may be asked for again.
    pub fn replies(&self) -> impl Iterator<Item = Reply> {
        self.replies.iter().map(|(call, reply)| call.with(reply))
    }

    fn as_added(&self, id: InodeId, inode: &Inode) -> Change {
        Change::Add(Add {
            id,
            parent: inode.parent,
            name: inode.name.to_string(),
            owner: self.tree[inode.owner].into(),
            group: self.tree[inode.group].into(),
            mode: inode.mode.into(),
            modified: inode.modified,
            accessed: inode.accessed,
            block_size: inode.block_size(),
            replication: inode.replication().into(),
            blocks: inode.blocks().iter().map(|id| self.blocks[*id].meta(*id)).collect(),
            time: None,
        })
    }
}

fn quotas(id: InodeId, inode: &Inode) -> Option<Change> {
    let directory = inode.directory()?;
    let [name_quota, space_quota] =
        [directory.name_quota, directory.space_quota].map(|quota| quota.map(u64::cast_signed));
    name_quota.or(space_quota)?;
    Some(Change::Amend(Amend { id, name_quota, space_quota, ..Amend::default() }))
}
