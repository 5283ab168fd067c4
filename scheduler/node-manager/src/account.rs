//! The Unix user of a job's containers.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, chown, fchown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::Context;
use nix::unistd::User;
use procfs::sys::kernel;
use rustix::mount::mount_bind;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tenantry_access::local::jobs::RESERVED_UIDS;

pub const PATH: &str = "/usr/local/bin:/usr/bin:/bin";

const USER_DATABASE: [&str; 2] = ["passwd", "group"];
const MAX_NAME_BYTES: usize = 32;

/// Lets no user whose containers start from now on have more than a quarter of the host's tasks.
/// The limit is inherited, and does not hold for root.
pub fn limit_tasks() -> anyhow::Result<()> {
    let host = u64::try_from(kernel::pid_max()?)?.min(kernel::threads_max()?.into());
    let most = Some((host / 4).min(getrlimit(Resource::Nproc).current.unwrap_or(u64::MAX)));
    Ok(setrlimit(Resource::Nproc, Rlimit { current: most, maximum: most })?)
}

#[derive(Clone)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
}

impl Account {
    /// For a `user` who has no account here that containers may run as.
    pub fn reserved(uid: u32, user: &str) -> Self {
        let is_portable = user.len() <= MAX_NAME_BYTES
            && user.starts_with(|first: char| first.is_ascii_alphabetic())
            && user.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        let is_free = is_portable && matches!(User::from_name(user), Ok(None));
        Self { name: if is_free { user.into() } else { format!("tenant-{uid}") }, uid, gid: uid }
    }

    /// It has no other groups, and none of the node manager's environment.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.uid(self.uid).gid(self.gid).env_clear().env("PATH", PATH).current_dir("/");
        command
    }

    /// Makes a folder of this user's, inside one that only root can change.
    pub fn make_folder(&self, path: &Path) -> io::Result<()> {
        DirBuilder::new().mode(0o700).create(path)?;
        chown(path, Some(self.uid), Some(self.gid))
    }

    pub fn chown(&self, file: &File) -> io::Result<()> {
        fchown(file, Some(self.uid), Some(self.gid))
    }

    /// Hadoop and many other programs fail for a UID that has no name. So for a reserved one, this
    /// puts copies of `/etc/passwd` and `/etc/group` that have it into `folder`.
    pub fn write_user_database(&self, folder: &Path) -> io::Result<()> {
        let Self { name, uid, gid } = self;
        let entries =
            [format!("{name}:x:{uid}:{gid}::/nonexistent:/bin/sh\n"), format!("{name}:x:{gid}:\n")];
        for (file, entry) in USER_DATABASE.into_iter().zip(entries).filter(|_| self.is_reserved()) {
            let original = fs::read(Path::new("/etc").join(file))?;
            fs::write(
                folder.join(file),
                [original.trim_ascii_end(), b"\n", entry.as_bytes()].concat(),
            )?;
            fs::set_permissions(folder.join(file), Permissions::from_mode(0o644))?;
        }
        Ok(())
    }

    /// Makes this thread and its children see those copies. It must be in a mount namespace of its own.
    pub fn mount_user_database(&self, folder: &Path) -> anyhow::Result<()> {
        for file in USER_DATABASE.into_iter().filter(|_| self.is_reserved()) {
            mount_bind(folder.join(file), Path::new("/etc").join(file))
                .with_context(|| format!("cannot mount a copy of /etc/{file}"))?;
        }
        Ok(())
    }

    pub fn is_reserved(&self) -> bool {
        RESERVED_UIDS.contains(&self.uid)
    }
}
