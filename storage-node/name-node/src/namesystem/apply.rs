//! From edits to state.

use std::sync::Arc;

use super::Namesystem;
use crate::edits::edit::Change;
use crate::edits::{Add, Amend, BlockMeta, Extend, Join, SetXattr, Writing};
use crate::inode::{Body, Inode, InodeId, Layout, Totals};

impl Namesystem {
    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Begin(begin) => {
                self.cluster.clone_from(&begin.cluster);
                self.last_inode = begin.last_inode;
                (self.blocks.last_id, self.blocks.last_stamp) =
                    (begin.last_block, begin.last_stamp);
                self.blocks.skipped.clone_from(&begin.skipped_blocks);
            }
            Change::Skip(skip) => {
                (self.last_inode, self.blocks.last_stamp) = (skip.last_inode, skip.last_stamp);
                self.blocks.skip_to(skip.last_block);
            }
            Change::ForgetSkipped(_) => self.blocks.forget_skipped(),
            Change::SetAcl(acl) => self.apply_acl(acl),
            Change::SetXattr(SetXattr { id, name, value }) => {
                self.attributes.set_xattr(*id, self.tree[*id].owner, name, value.as_deref());
            }
            Change::Add(add) => self.add(add),
            Change::Remove(remove) => self.remove(remove.id, remove.time),
            Change::Move(to) => {
                self.touch_parent(to.id, to.time);
                self.tree.relocate(to.id, self.totals(to.id), to.parent, &to.name);
                self.touch_parent(to.id, to.time);
            }
            Change::Amend(amend) => self.amend(amend),
            Change::Extend(extend) => self.recounting(extend.id, |this| this.extend(extend)),
            Change::Open(open) => self.leases.grant(open.id, &open.holder, self.now.instant),
            Change::Close(close) => {
                self.leases.release(close.id);
                self.tree.amend(close.id).modified = close.time;
            }
            Change::Join(join) => self.join(join),
            Change::Stamp(stamp) => self.blocks.last_stamp = *stamp,
            Change::Drain(drain) => {
                let node = self.blocks.nodes.get_or_add(&drain.node);
                self.blocks.nodes[node].is_draining = drain.is_draining;
                self.blocks.rescan_soon();
            }
        }
    }

    /// The totals of an inode, with all that is below it.
    pub(super) fn totals(&self, id: InodeId) -> Totals {
        self.totals_of(&self.tree[id])
    }

    pub(super) fn totals_of(&self, inode: &Inode) -> Totals {
        if let Some(directory) = inode.directory() {
            return directory.contents + Totals::DIRECTORY;
        }
        inode.blocks().iter().map(|id| &self.blocks[*id]).fold(Totals::FILE, |sum, block| {
            let size = if block.is_open { inode.block_size() } else { block.length };
            let space = size * u64::from(inode.replication());
            sum + Totals { length: block.length, space, ..Totals::default() }
        })
    }

    /// An edit that puts `blocks` in the place of a file's last block.
    pub(super) fn replacing_last(
        &self,
        id: InodeId,
        blocks: Vec<BlockMeta>,
        writing: Option<Writing>,
    ) -> Change {
        let keep = self.tree[id].blocks().len() as u32 - 1;
        Change::Extend(Extend { id, keep, blocks, writing })
    }

    fn add(&mut self, add: &Add) {
        let replication = add.replication as u16;
        add.blocks.iter().for_each(|block| self.blocks.put(block, replication, None));
        let blocks = add.blocks.iter().map(|block| block.id).collect();
        let inode = Inode {
            name: add.name.as_str().into(),
            parent: add.parent,
            owner: self.tree.principal(&add.owner),
            group: self.tree.principal(&add.group),
            mode: add.mode as u16,
            modified: add.modified,
            accessed: add.accessed,
            body: match add.block_size {
                0 => Body::Directory(Arc::default()),
                block_size => Body::file(Layout::new(block_size, replication), blocks),
            },
        };
        let totals = self.totals_of(&inode);
        self.tree.insert(add.id, inode, totals);
        self.last_inode = self.last_inode.max(add.id);
        add.time.into_iter().for_each(|time| self.touch_parent(add.id, time));
    }

    fn remove(&mut self, id: InodeId, time: u64) {
        self.touch_parent(id, time);
        self.tree.remove(id, self.totals(id), |id, inode| {
            self.leases.release(id);
            self.attributes.remove(id);
            inode.blocks().iter().for_each(|block| self.blocks.remove(*block));
        });
    }

    fn amend(&mut self, amend: &Amend) {
        let id = amend.id;
        let [owner, group] =
            [&amend.owner, &amend.group].map(|name| Some(self.tree.principal(name.as_ref()?)));
        let inode = self.tree.amend(id);
        inode.owner = owner.unwrap_or(inode.owner);
        inode.group = group.unwrap_or(inode.group);
        inode.mode = amend.mode.map_or(inode.mode, |mode| mode as u16);
        inode.modified = amend.modified.unwrap_or(inode.modified);
        inode.accessed = amend.accessed.unwrap_or(inode.accessed);
        if let Some(quota) = amend.name_quota {
            self.tree.directory(id).name_quota = quota.try_into().ok();
        }
        if let Some(quota) = amend.space_quota {
            self.tree.directory(id).space_quota = quota.try_into().ok();
        }
        if let Some(replication) = amend.replication {
            self.recounting(id, |this| this.replicate(id, replication as u16));
        }
    }

    fn replicate(&mut self, id: InodeId, replication: u16) {
        self.tree.amend(id).set_replication(replication);
        for block in self.tree[id].blocks() {
            self.blocks.set_replication(*block, replication);
        }
    }

    fn extend(&mut self, Extend { id, keep, blocks, writing }: &Extend) {
        let replication = self.tree[*id].replication();
        self.tree.amend(*id).change_blocks(|own| {
            for old in own.drain(*keep as usize..) {
                if !blocks.iter().any(|new| new.id == old) {
                    self.blocks.remove(old);
                }
            }
            own.extend(blocks.iter().map(|block| block.id));
        });
        for (at, block) in blocks.iter().enumerate() {
            let writing = writing.as_ref().filter(|_| at + 1 == blocks.len());
            self.blocks.put(block, replication, writing.map(|writing| (*id, writing)));
        }
    }

    fn join(&mut self, Join { id, sources, time }: &Join) {
        let mut moved = Vec::new();
        for source in sources {
            self.recounting(*source, |this| {
                this.tree.amend(*source).change_blocks(|own| moved.append(own));
            });
            self.remove(*source, *time);
        }
        self.recounting(*id, |this| {
            this.tree.amend(*id).change_blocks(|own| own.extend(moved));
            this.replicate(*id, this.tree[*id].replication());
        });
        self.tree.amend(*id).modified = *time;
    }

    /// Makes a change to a file that its directories' totals must follow.
    fn recounting(&mut self, id: InodeId, change: impl FnOnce(&mut Self)) {
        let before = self.totals(id);
        change(self);
        self.tree.recount(id, before, self.totals(id));
    }

    fn touch_parent(&mut self, id: InodeId, time: u64) {
        self.tree.amend(self.tree[id].parent).modified = time;
    }
}
