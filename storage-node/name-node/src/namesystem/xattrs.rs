//! Calls on extended attributes. Users have the namespace `user`, and superusers `trusted` too.

use tenantry_hdfs::wire::xattr::Namespace;
use tenantry_hdfs::wire::{ChangeXattr, GetXattrs, Nothing, OnPath, Xattr, XattrFlag, Xattrs};
use tenantry_hdfs::{Kind, Result, bail, ensure};

use super::Namesystem;
use super::access::{READ, STICKY, WRITE};
use crate::caller::{Caller, User};
use crate::edits::SetXattr;
use crate::inode::InodeId;

/// As in HDFS.
const MAX_PER_INODE: usize = 32;
const MAX_BYTES_EACH: usize = 16_384;

impl Namesystem {
    pub fn get_xattrs(&self, caller: &Caller, request: GetXattrs) -> Result<Xattrs> {
        request.xattrs.iter().try_for_each(|xattr| require_namespace(&caller.user, xattr))?;
        let id = self.walk(&caller.user, &request.path)?.existing()?;
        self.require(&caller.user, id, READ)?;
        let stored = self.attributes.xattrs(id).filter_map(|(name, value)| {
            let value = (!value.is_empty()).then(|| value.clone());
            Some(Xattr { value, ..Xattr::named(name).ok()? })
        });
        let visible: Vec<_> =
            stored.filter(|it| require_namespace(&caller.user, it).is_ok()).collect();
        if request.xattrs.is_empty() {
            return Ok(Xattrs { xattrs: visible });
        }
        if request.xattrs.len() > MAX_PER_INODE {
            bail!(Kind::Io, "ask for {MAX_PER_INODE} attributes at most");
        }
        let find = |asked: &Xattr| {
            let found = visible
                .iter()
                .find(|it| (it.namespace, &it.name) == (asked.namespace, &asked.name));
            let Some(found) = found else {
                bail!(Kind::NoXattr, "{} has no attribute {}", request.path, asked.full_name());
            };
            Ok(found.clone())
        };
        Ok(Xattrs { xattrs: request.xattrs.iter().map(find).collect::<Result<_>>()? })
    }

    pub fn list_xattrs(&self, caller: &Caller, OnPath { path }: OnPath) -> Result<Xattrs> {
        let mut all = self.get_xattrs(caller, GetXattrs { path, xattrs: Vec::new() })?;
        all.xattrs.iter_mut().for_each(|xattr| xattr.value = None);
        Ok(all)
    }

    pub fn set_xattr(&mut self, caller: &Caller, request: ChangeXattr) -> Result<Nothing> {
        let (flags, xattr) = (request.flags(), request.xattr.unwrap_or_default());
        if xattr.name.is_empty() || xattr.name.len() + xattr.value().len() > MAX_BYTES_EACH {
            bail!(
                Kind::BadArgument,
                "an attribute has a name, and with its value {MAX_BYTES_EACH} bytes at most"
            );
        }
        let (id, name, exists) = self.xattr_to_change(&caller.user, &request.path, &xattr)?;
        let (needed, state) = match exists {
            true => (XattrFlag::Replace, "exists already, and the flag REPLACE"),
            false => (XattrFlag::Create, "does not exist, and the flag CREATE"),
        };
        if flags & needed as u32 == 0 {
            let kind = if flags == 0 { Kind::BadArgument } else { Kind::Io };
            bail!(kind, "{name} {state} is not given");
        } else if !exists && self.attributes.xattrs(id).count() >= MAX_PER_INODE {
            bail!(Kind::Io, "the limit is {MAX_PER_INODE} attributes on a file");
        } else if !self.attributes.has_room_for(self.tree[id].owner) {
            bail!(
                Kind::Io,
                "its owner has used their share of the store's 1 GiB of extended attributes"
            );
        }
        self.commit(SetXattr { id, name, value: Some(xattr.value.unwrap_or_default()) });
        Ok(Nothing {})
    }

    pub fn remove_xattr(&mut self, caller: &Caller, request: ChangeXattr) -> Result<Nothing> {
        let xattr = request.xattr.unwrap_or_default();
        let (id, name, exists) = self.xattr_to_change(&caller.user, &request.path, &xattr)?;
        ensure!(exists, Kind::Io, "{} has no attribute {name}", request.path);
        self.commit(SetXattr { id, name, value: None });
        Ok(Nothing {})
    }

    /// Its inode, its full name, and whether it exists.
    fn xattr_to_change(
        &self,
        user: &User,
        path: &str,
        xattr: &Xattr,
    ) -> Result<(InodeId, String, bool)> {
        self.require_serving()?;
        require_namespace(user, xattr)?;
        let (id, name) = (self.walk(user, path)?.existing()?, xattr.full_name());
        match &self.tree[id] {
            inode if !inode.is_file() && inode.mode & STICKY != 0 => self.require_owner(user, id),
            _ => self.require(user, id, WRITE),
        }?;
        let exists = self.attributes.xattrs(id).any(|(stored, _)| *stored == name);
        Ok((id, name, exists))
    }
}

fn require_namespace(user: &User, xattr: &Xattr) -> Result<()> {
    match xattr.namespace() {
        Namespace::User => Ok(()),
        Namespace::Trusted => user.require_super("use attributes in the namespace `trusted`"),
        _ => bail!(Kind::Denied, "the attribute {} is not supported", xattr.full_name()),
    }
}
