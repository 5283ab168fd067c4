//! Calls on access control lists.

use tenantry_hdfs::wire::acl_entry::Scope;
use tenantry_hdfs::wire::{
    AclEntry, AclStatus, ChangeAcl, Nothing, OnPath, Permission, acl_status,
};
use tenantry_hdfs::{Kind, Result, bail};

use super::Namesystem;
use super::access::STICKY;
use crate::acl::{Acl, WholeAcl};
use crate::caller::Caller;
use crate::edits::edit::Change;
use crate::edits::{self, SetAcl};
use crate::inode::InodeId;

impl Namesystem {
    pub fn acl(&self, caller: &Caller, request: OnPath) -> Result<AclStatus> {
        let id = self.walk(&caller.user, &request.path)?.existing()?;
        let inode = &self.tree[id];
        let values = acl_status::Values {
            owner: self.tree[inode.owner].into(),
            group: self.tree[inode.group].into(),
            is_sticky: inode.mode & STICKY != 0,
            entries: self.attributes.acl(id).into_iter().flat_map(Acl::entries).collect(),
            permission: Some(Permission { mode: inode.mode.into() }),
        };
        Ok(AclStatus { values })
    }

    pub fn modify_acl(&mut self, caller: &Caller, request: ChangeAcl) -> Result<Nothing> {
        self.change_acl(caller, &request.path, |acl| acl.modify(&request.entries))
    }

    pub fn set_acl(&mut self, caller: &Caller, request: ChangeAcl) -> Result<Nothing> {
        self.change_acl(caller, &request.path, |acl| match &*request.entries {
            [] => Ok(acl.only_base()),
            entries => acl.replace(entries),
        })
    }

    pub fn remove_acl_entries(&mut self, caller: &Caller, request: ChangeAcl) -> Result<Nothing> {
        self.change_acl(caller, &request.path, |acl| acl.remove(&request.entries))
    }

    pub fn remove_default_acl(&mut self, caller: &Caller, request: OnPath) -> Result<Nothing> {
        self.change_acl(caller, &request.path, |acl| Ok(acl.without_defaults()))
    }

    pub fn remove_acl(&mut self, caller: &Caller, request: OnPath) -> Result<Nothing> {
        self.change_acl(caller, &request.path, |acl| Ok(acl.only_base()))
    }

    /// Gives a new inode its directory's default ACL, if there is one, within the `unmasked` mode.
    pub(super) fn inherit_acl(&mut self, id: InodeId, unmasked: u32) {
        let (inode, unmasked) = (&self.tree[id], unmasked as u16);
        let above = self.attributes.acl(inode.parent);
        if let Some(whole) = above.and_then(|it| it.inherited(unmasked, !inode.is_file())) {
            let (mode, acl) = whole.split();
            self.commit(as_edit(id, unmasked & STICKY | mode, &acl));
        }
    }

    pub(super) fn apply_acl(&mut self, SetAcl { id, mode, entries }: &SetAcl) {
        let entry = |edits::AclEntry { scope, class, name, access }: &edits::AclEntry| AclEntry {
            scope: *scope,
            class: *class,
            name: name.clone(),
            access: *access,
        };
        self.tree.amend(*id).mode = *mode as u16;
        self.attributes.set_acl(*id, Acl::of(entries.iter().map(entry)));
    }

    fn change_acl(
        &mut self,
        caller: &Caller,
        path: &str,
        change: impl FnOnce(WholeAcl) -> Result<WholeAcl>,
    ) -> Result<Nothing> {
        self.require_serving()?;
        let id = self.walk(&caller.user, path)?.existing()?;
        self.require_owner(&caller.user, id)?;
        let inode = &self.tree[id];
        let (mode, acl) = change(WholeAcl::of(inode.mode, self.attributes.acl(id)))?.split();
        if acl.has(Scope::Default) && inode.is_file() {
            bail!(Kind::BadAcl, "Invalid ACL: {path} is a file, and can have no default");
        }
        self.commit(as_edit(id, inode.mode & STICKY | mode, &acl));
        Ok(Nothing {})
    }
}

pub(super) fn as_edit(id: InodeId, mode: u16, acl: &Acl) -> Change {
    let entry =
        |AclEntry { scope, class, name, access }| edits::AclEntry { scope, class, name, access };
    Change::SetAcl(SetAcl { id, mode: mode.into(), entries: acl.entries().map(entry).collect() })
}
