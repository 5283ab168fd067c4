//! The ACLs and extended attributes of the few inodes that have any.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::acl::Acl;
use crate::tree::{InodeId, Principal};

const MAX_XATTR_BYTES: usize = 1 << 30;
/// What an extended attribute takes beside its name and its value.
const XATTR_OVERHEAD_BYTES: usize = 128;

/// By name, with its namespace.
pub type Xattrs = BTreeMap<String, Vec<u8>>;

#[derive(Default)]
pub struct Attributes {
    acls: FxHashMap<InodeId, Arc<Acl>>,
    /// All files below a default ACL have the same one.
    distinct_acls: HashSet<Arc<Acl>>,
    /// Each with the owner that it counts for, who is the inode's as of its last change.
    xattrs: FxHashMap<InodeId, (Principal, Xattrs)>,
    xattr_bytes: FxHashMap<Principal, usize>,
    all_xattr_bytes: usize,
}

impl Attributes {
    pub fn acl(&self, id: InodeId) -> Option<&Acl> {
        self.acls.get(&id).map(Arc::as_ref)
    }

    pub fn xattrs(&self, id: InodeId) -> impl Iterator<Item = (&String, &Vec<u8>)> {
        self.xattrs.get(&id).into_iter().flat_map(|(_, all)| all)
    }

    /// Whether an owner's extended attributes take less memory than is left for everybody's.
    pub fn has_room_for(&self, owner: Principal) -> bool {
        self.xattr_bytes.get(&owner).unwrap_or(&0) + self.all_xattr_bytes < MAX_XATTR_BYTES
    }

    pub fn set_acl(&mut self, id: InodeId, acl: Acl) {
        // Apart from this inode's reference, there is the set's.
        if let Some(old) = self.acls.remove(&id).filter(|old| Arc::strong_count(old) == 2) {
            self.distinct_acls.remove(&old);
        }
        if !acl.is_empty() {
            let shared = self.distinct_acls.get(&acl).cloned().unwrap_or_else(|| acl.into());
            self.distinct_acls.insert(shared.clone());
            self.acls.insert(id, shared);
        }
    }

    /// With no `value`, it is removed.
    pub fn set_xattr(&mut self, id: InodeId, owner: Principal, name: &str, value: Option<&[u8]>) {
        let mut all = self.take_xattrs(id);
        match value {
            Some(value) => all.insert(name.into(), value.into()),
            None => all.remove(name),
        };
        if !all.is_empty() {
            *self.xattr_bytes.entry(owner).or_default() += weight(&all);
            self.all_xattr_bytes += weight(&all);
            self.xattrs.insert(id, (owner, all));
        }
    }

    pub fn remove(&mut self, id: InodeId) {
        self.set_acl(id, Acl::default());
        self.take_xattrs(id);
    }

    fn take_xattrs(&mut self, id: InodeId) -> Xattrs {
        let Some((owner, all)) = self.xattrs.remove(&id) else { return Xattrs::new() };
        *self.xattr_bytes.entry(owner).or_default() -= weight(&all);
        self.all_xattr_bytes -= weight(&all);
        all
    }
}

fn weight(all: &Xattrs) -> usize {
    all.iter().map(|(name, value)| XATTR_OVERHEAD_BYTES + name.len() + value.len()).sum()
}
