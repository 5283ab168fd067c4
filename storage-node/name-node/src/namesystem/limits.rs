//! How much the namespace takes: fixed bounds, mostly HDFS's own, and quotas.

use std::borrow::Cow;

use tenantry_hdfs::{Kind, Result, bail, ensure};

use super::Namesystem;
use crate::caller::MAX_NAME_BYTES;
use crate::inode::{InodeId, Totals};

/// With an ID after it, a name for that inode.
pub const BY_INODE: &str = "/.reserved/.inodes/";

const MAX_PATH_BYTES: usize = 8000;
const MAX_DEPTH: usize = 1000;
const MAX_CHILDREN: usize = 1 << 20;
const MAX_BLOCKS_PER_FILE: usize = 10_000;
const MAX_REPLICATION: u32 = 512;
const MAX_BLOCK_SIZE: u64 = 1 << 40;
const MAX_OBJECTS: usize = 1 << 29;
const MAX_OPEN_FILES: usize = 1 << 20;
const MAX_PRINCIPALS: usize = 1 << 20;

fn at_most(count: usize, max: usize, kind: Kind, what: &str) -> Result<()> {
    ensure!(count <= max, kind, "the limit is {max} {what}");
    Ok(())
}

pub fn check_levels(count: usize) -> Result<()> {
    at_most(count, MAX_DEPTH, Kind::Io, "levels in a path")
}

pub fn check_path(path: &str) -> Result<()> {
    at_most(path.len(), MAX_PATH_BYTES, Kind::Io, "bytes in a path")?;
    check_levels(path.matches('/').count())?;
    ensure!(path.starts_with('/'), Kind::InvalidPath, "a path must start with a slash: {path}");
    Ok(())
}

/// What a path must be like for anything to be made at it.
pub fn check_new_path(path: &str) -> Result<()> {
    check_path(path)?;
    if path.contains(':')
        || path.contains("//")
        || path.split('/').any(|it| it == "." || it == "..")
    {
        bail!(
            Kind::InvalidPath,
            "a path may not have a colon, two slashes in a row, `.` or `..`: {path}"
        );
    }
    if path.split('/').any(|name| name == ".snapshot")
        || path.strip_prefix(BY_INODE).unwrap_or(path).split('/').nth(1) == Some(".reserved")
    {
        bail!(Kind::BadArgument, "clients reserve a name in {path}");
    }
    Ok(())
}

pub fn check_replication(replication: u32) -> Result<()> {
    if !(1..=MAX_REPLICATION).contains(&replication) {
        bail!(Kind::Io, "the replication must be from 1 to {MAX_REPLICATION}, not {replication}");
    }
    Ok(())
}

pub fn check_block_size(size: u64) -> Result<()> {
    if !(1..=MAX_BLOCK_SIZE).contains(&size) {
        bail!(Kind::Io, "the block size must be from 1 byte to 1 TiB, not {size}");
    }
    Ok(())
}

impl Namesystem {
    /// Whether `names`, each inside the one before, can go into `directory`.
    pub(super) fn check_names(&self, directory: InodeId, names: &[Cow<str>]) -> Result<()> {
        let longest = names.iter().map(|name| name.len()).max().unwrap_or(0);
        at_most(longest, MAX_NAME_BYTES, Kind::NameTooLong, "bytes in a name")?;
        let children = self.tree[directory].children().len() + 1;
        at_most(children, MAX_CHILDREN, Kind::DirectoryFull, "entries in a directory")?;
        self.check_objects(names.len())
    }

    /// Whether `id` and all below it can be moved to `depth`.
    pub(super) fn check_depth(&self, id: InodeId, depth: usize) -> Result<()> {
        // A tree is no higher than it has directories, which nearly always saves the walk.
        if depth as u64 + self.totals(id).directories <= MAX_DEPTH as u64 {
            return Ok(());
        }
        let mut level = vec![id];
        for depth in depth.. {
            if level.is_empty() {
                break;
            }
            check_levels(depth)?;
            level = level.iter().flat_map(|id| self.tree[*id].children()).copied().collect();
        }
        Ok(())
    }

    /// Whether a file can have so many blocks.
    pub(super) fn check_blocks(&self, count: usize) -> Result<()> {
        at_most(count, MAX_BLOCKS_PER_FILE, Kind::Io, "blocks in a file; use larger ones")?;
        self.check_objects(1)
    }

    pub(super) fn check_principal(&self, name: &str) -> Result<()> {
        at_most(name.len(), MAX_NAME_BYTES, Kind::Io, "bytes in an owner's or a group's name")?;
        at_most(self.tree.principals_with(name), MAX_PRINCIPALS, Kind::Io, "owners and groups")
    }

    /// Whether `client` can open one more file.
    pub(super) fn check_opening(&self, client: &str) -> Result<()> {
        if !(1..=MAX_NAME_BYTES).contains(&client.len()) {
            bail!(Kind::Io, "a client's name has 1 to {MAX_NAME_BYTES} bytes");
        }
        at_most(self.leases.count() + 1, MAX_OPEN_FILES, Kind::Io, "open files")
    }

    /// Whether a file can take up so many more bytes, replicas included.
    pub(super) fn check_space(&self, file: InodeId, space: u64) -> Result<()> {
        self.check_quotas(self.tree.ancestry(file), 0, space)
    }

    /// Whether each of `directories` has room for more names and more space.
    pub(super) fn check_quotas(
        &self,
        directories: impl Iterator<Item = InodeId>,
        names: u64,
        space: u64,
    ) -> Result<()> {
        for (id, directory) in directories.filter_map(|id| Some((id, self.tree[id].directory()?))) {
            let has = directory.contents + Totals::DIRECTORY;
            for (quota, has, more, kind, unit) in [
                (directory.name_quota, has.names(), names, Kind::NameQuota, "names"),
                (directory.space_quota, has.space, space, Kind::SpaceQuota, "bytes"),
            ] {
                let needs = has.saturating_add(more);
                if let Some(quota) = quota.filter(|quota| more > 0 && needs > *quota) {
                    let path = self.tree.path(id);
                    bail!(
                        kind,
                        "The quota of {path} is exceeded: it allows {quota} {unit}, not {needs}"
                    );
                }
            }
        }
        Ok(())
    }

    fn check_objects(&self, more: usize) -> Result<()> {
        let count = self.tree.size() + self.blocks.size() + more;
        at_most(count, MAX_OBJECTS, Kind::Io, "files, directories and blocks")
    }
}
