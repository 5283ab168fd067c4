//! Choosing the Unix user of a job, and telling this host's daemons of it.
//!
//! A user with a regular account on the host runs as that. Any other gets a reserved UID, by a hash
//! of their name, so it is the same on every host and after a reboot unless two names collide.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Context;
use nix::unistd::{Uid, User};
use tenantry_access::local::is_regular;
use tenantry_access::local::jobs::{Job, REGISTRY, RESERVED_UIDS, folder_of, running_as};
use tenantry_service::integrity::checksum;
use tenantry_service::write_atomically;
use tenantry_yarn::ApplicationId;

use crate::account::Account;

const MAX_COLLISIONS: u32 = 1000;

pub struct Registry {
    /// Begins the names of this node's files.
    node: String,
    /// The host's data folder. No job runs as a user who owns anything in it.
    daemons: PathBuf,
}

/// A job's file, which goes when this is dropped.
pub struct Registration(PathBuf);

impl Registry {
    pub fn open(node: &str, daemons: &Path) -> anyhow::Result<Self> {
        // Others can pass through it, but not open it, and so not hold its lock.
        make_folder(Path::new(REGISTRY), 0o711)
            .with_context(|| format!("cannot make {REGISTRY}"))?;
        Ok(Self { node: node.into(), daemons: daemons.into() })
    }

    pub fn register(
        &self,
        id: ApplicationId,
        job: &Job,
    ) -> anyhow::Result<(Account, Registration)> {
        let own = self.own_account(&job.user)?;
        let _lock = lock()?;
        let account = own.map_or_else(|| reserved_account(job), Ok)?;
        let folder = folder_of(account.uid);
        make_folder(&folder, 0o755).with_context(|| format!("cannot make {}", folder.display()))?;
        let file = folder.join(format!("{}.{id}", self.node));
        write_atomically(&file, &serde_json::to_vec(job)?, 0o644)?;
        Ok((account, Registration(file)))
    }

    fn own_account(&self, name: &str) -> anyhow::Result<Option<Account>> {
        let user =
            User::from_name(name).with_context(|| format!("cannot look up the user {name:?}"))?;
        let account =
            user.map(|it| Account { name: it.name, uid: it.uid.as_raw(), gid: it.gid.as_raw() });
        // A directory service may ignore case, and the store does not.
        let is_usable = |it: &Account| it.name == name && is_regular(it.uid) && it.gid != 0;
        Ok(account.filter(|account| is_usable(account) && !self.runs_a_daemon(account.uid)))
    }

    fn runs_a_daemon(&self, uid: u32) -> bool {
        let inside = fs::read_dir(&self.daemons).into_iter().flatten().flatten();
        let mut all = inside.map(|entry| entry.metadata()).chain([self.daemons.metadata()]);
        all.any(|file| file.is_ok_and(|file| file.uid() == uid))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let _lock = lock();
        remove(&self.0);
    }
}

/// Removes the files of a node that has ended.
pub fn clean_up(node: &str) {
    let _lock = lock();
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    for file in entries(REGISTRY.into()).flat_map(|uid| entries(uid.path())) {
        if file.file_name().to_string_lossy().starts_with(node) {
            remove(&file.path());
        }
    }
}

fn reserved_account(job: &Job) -> anyhow::Result<Account> {
    let (user, workflow) = tenant_of(job);
    let hash = checksum(&[user.as_bytes(), &[0], workflow.as_bytes()]);
    let count = RESERVED_UIDS.end - RESERVED_UIDS.start;
    let uids =
        (0..MAX_COLLISIONS).map(|step| RESERVED_UIDS.start + hash.wrapping_add(step) % count);
    let is_free = |uid: &u32| {
        running_as(*uid).iter().all(|other| tenant_of(other) == (user, workflow))
            && matches!(User::from_uid(Uid::from_raw(*uid)), Ok(None))
    };
    let uid = uids
        .into_iter()
        .find(is_free)
        .context("the reserved UIDs belong to accounts of this host")?;
    Ok(Account::reserved(uid, user))
}

/// Root submits for any tenant, so its jobs are told apart by their top-level workflows.
fn tenant_of(job: &Job) -> (&str, &str) {
    let workflow = job.workflow.split('/').next().filter(|_| job.user == "root");
    (&job.user, workflow.unwrap_or_default())
}

/// Against the host's other node managers.
fn lock() -> io::Result<File> {
    File::open(REGISTRY).and_then(|folder| folder.lock().map(|()| folder))
}

fn remove(file: &Path) {
    fs::remove_file(file).ok();
    // The kernel refuses if the UID has other jobs.
    file.parent().map(fs::remove_dir);
}

fn make_folder(path: &Path, mode: u32) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(mode).create(path)?;
    fs::set_permissions(path, Permissions::from_mode(mode))
}
