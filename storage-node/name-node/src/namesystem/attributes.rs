//! Calls that set an inode's permissions, owner, times, replication or quotas.

use tenantry_hdfs::calls::{KEEP_QUOTA, NO_QUOTA};
use tenantry_hdfs::wire::{
    Boolean, Nothing, SetOwner, SetPermission, SetQuota, SetReplication, SetTimes,
};
use tenantry_hdfs::{Kind, Result, bail};

use super::access::WRITE;
use super::{Namesystem, limits};
use crate::caller::Caller;
use crate::edits::Amend;

impl Namesystem {
    pub fn set_permission(&mut self, caller: &Caller, request: SetPermission) -> Result<Nothing> {
        self.require_serving()?;
        let id = self.walk(&caller.user, &request.path)?.existing()?;
        self.require_owner(&caller.user, id)?;
        self.set(Amend { id, mode: Some(request.permission.mode & 0o1777), ..Amend::default() })
    }

    pub fn set_owner(&mut self, caller: &Caller, request: SetOwner) -> Result<Nothing> {
        let user = &caller.user;
        self.require_serving()?;
        let id = self.walk(user, &request.path)?.existing()?;
        self.require_owner(user, id)?;
        let [owner, group] =
            [request.owner, request.group].map(|it| it.filter(|it| !it.is_empty()));
        if owner.as_ref().is_some_and(|owner| *owner != user.name) {
            user.require_super("give a file away")?;
        }
        if group.as_ref().is_some_and(|group| !user.is_in(group)) {
            user.require_super("give a file to somebody else's group")?;
        }
        owner.iter().chain(&group).try_for_each(|name| self.check_principal(name))?;
        self.set(Amend { id, owner, group, ..Amend::default() })
    }

    pub fn set_times(&mut self, caller: &Caller, request: SetTimes) -> Result<Nothing> {
        self.require_serving()?;
        let id = self.walk(&caller.user, &request.path)?.existing()?;
        self.require(&caller.user, id, WRITE)?;
        let [modified, accessed] =
            [request.modified, request.accessed].map(|it| it.try_into().ok());
        self.set(Amend { id, modified, accessed, ..Amend::default() })
    }

    pub fn set_replication(&mut self, caller: &Caller, request: SetReplication) -> Result<Boolean> {
        self.require_serving()?;
        limits::check_replication(request.replication)?;
        let Some(id) = self.walk(&caller.user, &request.path)?.target() else {
            return Ok(Boolean { result: false });
        };
        self.require(&caller.user, id, WRITE)?;
        let inode = &self.tree[id];
        if !inode.is_file() {
            return Ok(Boolean { result: false });
        }
        let (old, new) = (u64::from(inode.replication()), u64::from(request.replication));
        self.check_space(id, self.totals(id).space / old * new.saturating_sub(old))?;
        self.set(Amend { id, replication: Some(request.replication), ..Amend::default() })?;
        Ok(Boolean { result: true })
    }

    pub fn set_quota(&mut self, caller: &Caller, request: SetQuota) -> Result<Nothing> {
        self.require_serving()?;
        caller.user.require_super("set a quota")?;
        if request.storage_type.is_some() {
            bail!(Kind::Unsupported, "quotas by storage type are not supported");
        }
        let id = self.walk(&caller.user, &request.path)?.existing()?;
        if self.tree[id].directory().is_none() {
            bail!(Kind::NotDirectory, "{} is not a directory", request.path);
        }
        let quotas = [request.name_quota, request.space_quota];
        if quotas.iter().any(|quota| *quota < NO_QUOTA) {
            bail!(Kind::BadParameter, "a quota cannot be negative");
        }
        let [name_quota, space_quota] = quotas.map(|quota| (quota != KEEP_QUOTA).then_some(quota));
        self.set(Amend { id, name_quota, space_quota, ..Amend::default() })
    }

    fn set(&mut self, amend: Amend) -> Result<Nothing> {
        self.commit(amend);
        Ok(Nothing {})
    }
}
