//! Callers on this host. The kernel says which user has the other end of a connection.

pub mod jobs;
mod sock_diag;

use std::ffi::CString;

use nix::unistd::{Gid, Group, Uid, User, geteuid, getgrouplist};

pub(crate) use self::sock_diag::peer_uid;

/// Its members are the store's superusers.
pub const SUPERGROUP: &str = "supergroup";

/// Who has the other end of a connection from this host.
#[derive(Debug)]
pub struct LocalUser {
    /// As the kernel has it.
    pub uid: u32,
    /// The account's name, a container's tenant, or else the UID.
    pub name: String,
    /// Whether it may act for anybody: it is root, the daemon's own user, or in the [`SUPERGROUP`].
    pub(crate) is_trusted: bool,
    /// A service's account may not, or a job would take it out of its sandbox.
    pub(crate) may_submit: bool,
    /// Those of the jobs that run as this UID.
    pub(crate) workflows: Vec<String>,
}

impl LocalUser {
    /// Root or the daemon's own user, which takes no lookup.
    pub(crate) fn privileged(uid: u32) -> Option<Self> {
        is_privileged(uid).then(|| Self {
            uid,
            name: uid.to_string(),
            is_trusted: true,
            may_submit: false,
            workflows: Vec::new(),
        })
    }

    /// May block on a directory service.
    pub(crate) fn look_up(uid: u32) -> Self {
        let jobs = jobs::running_as(uid);
        let (name, is_trusted, may_submit) = if jobs::RESERVED_UIDS.contains(&uid) {
            (jobs.first().map(|job| job.user.clone()), false, true)
        } else {
            let account = User::from_uid(Uid::from_raw(uid)).ok().flatten();
            let is_trusted = account.as_ref().and_then(is_in_supergroup).unwrap_or(false);
            (account.map(|account| account.name), is_trusted, is_regular(uid))
        };
        Self {
            uid,
            may_submit: may_submit && name.is_some(),
            name: name.unwrap_or_else(|| uid.to_string()),
            is_trusted,
            workflows: jobs.into_iter().map(|job| job.workflow).collect(),
        }
    }
}

pub(crate) fn is_privileged(uid: u32) -> bool {
    uid == 0 || uid == geteuid().as_raw()
}

/// Whether a UID is a person's. The others are system accounts, systemd's dynamic users and `nobody`.
pub fn is_regular(uid: u32) -> bool {
    uid >= 1000 && !(61_184..=65_535).contains(&uid) && !jobs::RESERVED_UIDS.contains(&uid)
}

fn is_in_supergroup(account: &User) -> Option<bool> {
    let supergroup = Group::from_name(SUPERGROUP).ok()??.gid;
    Some(group_ids(account)?.contains(&supergroup))
}

/// The groups that this host gives an account, with its primary one.
pub fn group_ids(account: &User) -> Option<Vec<Gid>> {
    getgrouplist(&CString::new(&*account.name).ok()?, account.gid).ok()
}
