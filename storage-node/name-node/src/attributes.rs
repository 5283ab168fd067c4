//! The ACLs and extended attributes of the few inodes that have any.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::acl::Acl;
use crate::inode::{InodeId, Principal};
use crate::table::Table;

const MAX_XATTR_BYTES: usize = 1 << 30;
/// What an extended attribute takes beside its name and its value.
const XATTR_OVERHEAD_BYTES: usize = 128;

/// By name, with its namespace.
pub type Xattrs = BTreeMap<String, Vec<u8>>;

#[derive(Default, derive_more::Deref)]
pub struct Attributes {
    #[deref]
    by_inode: ByInode,
    /// Each with how many inodes have it. All files below a default ACL have the same one.
    distinct_acls: HashMap<Arc<Acl>, usize>,
    xattr_bytes: FxHashMap<Principal, usize>,
    all_xattr_bytes: usize,
}

/// The part that is stored.
#[derive(Clone, Default)]
pub struct ByInode {
    acls: Table<Arc<Acl>>,
    /// Each with the owner that it counts for, who is the inode's as of its last change.
    xattrs: Table<Arc<(Principal, Xattrs)>>,
}

impl ByInode {
    pub fn acl(&self, id: InodeId) -> Option<&Acl> {
        self.acls.get(id).map(Arc::as_ref)
    }

    pub fn xattrs(&self, id: InodeId) -> impl Iterator<Item = (&String, &Vec<u8>)> {
        self.xattrs.get(id).into_iter().flat_map(|owned| &owned.1)
    }
}

impl Attributes {
    /// Whether an owner's extended attributes take less memory than is left for everybody's.
    pub fn has_room_for(&self, owner: Principal) -> bool {
        self.xattr_bytes.get(&owner).unwrap_or(&0) + self.all_xattr_bytes < MAX_XATTR_BYTES
    }

    pub fn set_acl(&mut self, id: InodeId, acl: Acl) {
        if let Some(old) = self.by_inode.acls.remove(id) {
            match self.distinct_acls.get_mut(&old) {
                Some(inodes @ 2..) => *inodes -= 1,
                _ => drop(self.distinct_acls.remove(&old)),
            }
        }
        if !acl.is_empty() {
            let shared = self.distinct_acls.entry(acl.into());
            self.by_inode.acls.insert(id, shared.key().clone());
            *shared.or_default() += 1;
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
            self.by_inode.xattrs.insert(id, (owner, all).into());
        }
    }

    pub fn remove(&mut self, id: InodeId) {
        self.set_acl(id, Acl::default());
        self.take_xattrs(id);
    }

    fn take_xattrs(&mut self, id: InodeId) -> Xattrs {
        let Some(owned) = self.by_inode.xattrs.remove(id) else { return Xattrs::new() };
        let (owner, all) = Arc::unwrap_or_clone(owned);
        *self.xattr_bytes.entry(owner).or_default() -= weight(&all);
        self.all_xattr_bytes -= weight(&all);
        all
    }
}

fn weight(all: &Xattrs) -> usize {
    all.iter().map(|(name, value)| XATTR_OVERHEAD_BYTES + name.len() + value.len()).sum()
}
