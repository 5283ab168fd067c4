//! Path resolution and permission checks, in HDFS's order, which decides the exception a client sees.

use std::borrow::Cow;

use smallvec::{SmallVec, smallvec};
use tenantry_hdfs::client::not_found;
use tenantry_hdfs::wire::acl_entry::Scope;
use tenantry_hdfs::{Kind, Result, bail, ensure};

use super::{Namesystem, limits};
use crate::caller::User;
use crate::inode::InodeId;
use crate::tree::ROOT;

pub const READ: u16 = 4;
pub const WRITE: u16 = 2;
pub const EXECUTE: u16 = 1;
pub const STICKY: u16 = 0o1000;

/// A path, followed as far as it exists.
pub struct Walk<'a> {
    pub path: &'a str,
    pub names: SmallVec<[Cow<'a, str>; 8]>,
    /// The root, and then an inode for each name that was found.
    pub found: SmallVec<[InodeId; 8]>,
}

impl<'a> Walk<'a> {
    pub fn target(&self) -> Option<InodeId> {
        self.found.get(self.names.len()).copied()
    }

    pub fn existing(&self) -> Result<InodeId> {
        self.target().ok_or_else(|| not_found(self.path))
    }

    pub fn parent(&self) -> Option<InodeId> {
        self.found.get(self.names.len().checked_sub(1)?).copied()
    }

    /// The deepest directory above the target that exists. The root has none.
    pub fn ancestor(&self) -> Option<InodeId> {
        Some(self.found[self.names.len().min(self.found.len()).checked_sub(1)?])
    }

    pub fn missing(&self) -> &[Cow<'a, str>] {
        &self.names[self.found.len() - 1..]
    }
}

impl Namesystem {
    /// Follows the path of something that should exist.
    pub(super) fn walk<'a>(&self, user: &User, path: &'a str) -> Result<Walk<'a>> {
        self.follow(user, path, Kind::Denied)
    }

    /// Follows the path of something that is to be made.
    pub(super) fn walk_to_new<'a>(&self, user: &User, path: &'a str) -> Result<Walk<'a>> {
        limits::check_new_path(path)?;
        self.follow(user, path, Kind::ParentIsFile)
    }

    fn follow<'a>(&self, user: &User, path: &'a str, through_file: Kind) -> Result<Walk<'a>> {
        limits::check_path(path)?;
        let names = self.names_in(path)?;
        let (mut walk, mut at) = (Walk { path, names, found: smallvec![ROOT] }, ROOT);
        for name in &walk.names {
            if self.tree[at].directory().is_none() {
                bail!(through_file, "{} (is not a directory)", self.tree.path(at));
            }
            self.require(user, at, EXECUTE)?;
            let Some(child) = self.tree.child(at, name) else { break };
            walk.found.push(child);
            at = child;
        }
        Ok(walk)
    }

    /// A path may start at an inode's ID, which stands for that inode's own path.
    fn names_in<'a>(&self, path: &'a str) -> Result<SmallVec<[Cow<'a, str>; 8]>> {
        let split = |path: &'a str| path.split('/').filter(|name| !name.is_empty()).map(Cow::from);
        let Some(rest) = path.strip_prefix(limits::BY_INODE) else {
            if path.starts_with("/.reserved/raw") {
                bail!(Kind::Unsupported, "/.reserved/raw is not supported");
            }
            return Ok(split(path).collect());
        };
        let (id, rest) = rest.split_once('/').unwrap_or((rest, ""));
        let id = id.parse().ok().filter(|id| self.tree.get(*id).is_some());
        let above = self.tree.ancestry(id.ok_or_else(|| not_found(path))?).filter(|id| *id != ROOT);
        let mut names: SmallVec<[Cow<'a, str>; 8]> =
            above.map(|id| self.tree[id].name.to_string().into()).collect();
        names.reverse();
        names.extend(split(rest));
        limits::check_levels(names.len()).map(|()| names)
    }

    /// The file at `path`, on which the user needs `access`.
    pub(super) fn file_at(&self, user: &User, path: &str, access: u16) -> Result<InodeId> {
        let id = self.walk(user, path)?.existing()?;
        self.require(user, id, access)?;
        ensure!(self.tree[id].is_file(), Kind::NotFound, "Path is not a file: {path}");
        Ok(id)
    }

    pub(super) fn require(&self, user: &User, id: InodeId, access: u16) -> Result<()> {
        if user.is_super {
            return Ok(());
        }
        let inode = &self.tree[id];
        let (owner, group) = (&self.tree[inode.owner], &self.tree[inode.group]);
        let acl = self.attributes.acl(id).filter(|acl| acl.has(Scope::Access));
        let has = |shift: u16| (inode.mode >> shift) & access == access;
        let is_allowed = match acl {
            _ if owner == user.name => has(6),
            Some(acl) => acl.allows(user, group, inode.mode, access),
            None => has(if user.is_in(group) { 3 } else { 0 }),
        };
        if is_allowed {
            return Ok(());
        }
        let words = [(READ, "READ"), (WRITE, "WRITE"), (EXECUTE, "EXECUTE")];
        let asked: Vec<_> =
            words.iter().filter(|(bit, _)| access & bit != 0).map(|it| it.1).collect();
        Err(Kind::Denied.because(format!(
            "Permission denied: user={}, access={}, inode=\"{}\":{owner}:{group}:{:o}",
            user.name,
            asked.join("_"),
            self.tree.path(id),
            inode.mode
        )))
    }

    pub(super) fn require_owner(&self, user: &User, id: InodeId) -> Result<()> {
        if !self.is_owner(user, id) {
            let (name, path) = (&user.name, self.tree.path(id));
            bail!(Kind::Denied, "Permission denied: user={name} is not the owner of {path}");
        }
        Ok(())
    }

    /// The right to add the target, and the directories that it lacks.
    pub(super) fn require_adding(&self, user: &User, walk: &Walk) -> Result<()> {
        walk.ancestor().map_or(Ok(()), |ancestor| self.require(user, ancestor, WRITE))
    }

    /// The right to take the target out of its directory.
    pub(super) fn require_unlink(&self, user: &User, walk: &Walk) -> Result<()> {
        let Some(parent) = walk.parent() else { return Ok(()) };
        if self.tree[parent].mode & STICKY != 0 && !self.is_owner(user, parent) {
            walk.target().map_or(Ok(()), |target| self.require_owner(user, target))?;
        }
        self.require(user, parent, WRITE)
    }

    /// The right to delete all that is below `top`.
    pub(super) fn require_delete_all(&self, user: &User, top: InodeId) -> Result<()> {
        if user.is_super {
            return Ok(());
        }
        for (id, inode) in self.tree.descend(top).filter(|(_, inode)| !inode.children().is_empty())
        {
            self.require(user, id, READ | WRITE | EXECUTE)?;
            if inode.mode & STICKY != 0 && !self.is_owner(user, id) {
                inode.children().iter().try_for_each(|child| self.require_owner(user, *child))?;
            }
        }
        Ok(())
    }

    /// The right to list every directory from `top` down.
    pub(super) fn require_list_all(&self, user: &User, top: InodeId) -> Result<()> {
        if user.is_super {
            return Ok(());
        }
        let mut directories = self.tree.descend(top).filter(|(_, it)| it.directory().is_some());
        directories.try_for_each(|(id, _)| self.require(user, id, READ | EXECUTE))
    }

    fn is_owner(&self, user: &User, id: InodeId) -> bool {
        user.is_super || self.tree[self.tree[id].owner] == *user.name
    }
}
