//! The folder in which daemons keep their state and by which commands find them.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::fs::{FallocateFlags, OFlags, fallocate};
use tokio::net::UnixListener;

/// More than the files take that a daemon makes as it starts.
const START_UP_BYTES: u64 = 256 << 10;

/// A data folder. Anyone may look inside; each file has a mode of its own.
#[derive(Clone, Debug)]
pub struct DataDir(PathBuf);

/// Proof that no other daemon of one kind uses a folder. It ends with the process.
pub struct Lock {
    file: File,
}

/// Why a folder cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum DirError {
    /// Another daemon got there first.
    #[error("another {0} is already running in {dir}; stop it, or choose another --dir", dir = .1.display())]
    Taken(&'static str, PathBuf),
    /// The file system refused.
    #[error("cannot use {}", .0.display())]
    Io(PathBuf, #[source] io::Error),
}

impl DataDir {
    /// Where things are when nobody says.
    pub const DEFAULT: &str = "/var/lib/tenantry";

    /// Names a folder, which need not exist.
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The controller's socket, which only its owner can use.
    pub fn controller_socket(&self) -> PathBuf {
        self.0.join("controller.sock")
    }

    /// A file with the URL of the running controller.
    pub fn controller_url(&self) -> PathBuf {
        self.0.join("controller.url")
    }

    /// The agent's socket, which only root can use.
    pub fn agent_socket(&self) -> PathBuf {
        self.0.join("agent.sock")
    }

    /// The file with the token that allows changes.
    pub fn token(&self) -> PathBuf {
        self.0.join("token")
    }

    /// The file with the secret that the store's daemons share.
    pub fn store_token(&self) -> PathBuf {
        self.0.join("store.token")
    }

    /// A file with the running name node's URLs: one line for RPC, and one for HTTP.
    pub fn name_node_urls(&self) -> PathBuf {
        self.0.join("name-node.url")
    }

    /// The file with the secret that the scheduler's daemons share.
    pub fn scheduler_token(&self) -> PathBuf {
        self.0.join("scheduler.token")
    }

    /// The folder with the settings for Hadoop's and Spark's own commands.
    pub fn hadoop_conf(&self) -> PathBuf {
        self.0.join("hadoop-conf")
    }

    /// A file with the URL of the running resource manager.
    pub fn resource_manager_url(&self) -> PathBuf {
        self.0.join("resource-manager.url")
    }

    /// A short name for the folder, the same by whatever path it is reached.
    pub fn fingerprint(&self) -> Result<String, DirError> {
        let path = self.0.canonicalize().map_err(|error| DirError::Io(self.0.clone(), error))?;
        Ok(format!("{:08x}", crc_fast::crc32_iscsi(path.as_os_str().as_encoded_bytes())))
    }

    /// Creates the folder if need be, and takes it for one kind of `daemon`.
    pub fn lock(&self, daemon: &'static str) -> Result<Lock, DirError> {
        let failed = |error| DirError::Io(self.0.clone(), error);
        DirBuilder::new().recursive(true).mode(0o755).create(&self.0).map_err(failed)?;
        let file = open_private(&self.0.join(format!("{daemon}.lock"))).map_err(failed)?;
        match file.try_lock() {
            Ok(()) => Ok(Lock { file }),
            Err(TryLockError::WouldBlock) => Err(DirError::Taken(daemon, self.0.clone())),
            Err(TryLockError::Error(error)) => Err(failed(error)),
        }
    }

    /// Whether such a `daemon` may be running here. If not, anybody can take the port in its `.url`.
    pub fn is_taken(&self, daemon: &'static str) -> bool {
        self.lock(daemon).is_err()
    }
}

impl Lock {
    /// Sets disk space aside for the daemon's next start, if there is any.
    pub(crate) fn reserve_space(&self) {
        fallocate(&self.file, FallocateFlags::empty(), 0, START_UP_BYTES).ok();
    }

    /// Frees that space, so that the daemon can start on a full disk.
    pub(crate) fn release_space(&self) {
        self.file.set_len(0).ok();
    }

    /// Listens at `path`, for those whom `mode` allows, in place of any socket that a dead daemon left.
    pub fn listen(&self, path: &Path, mode: u32) -> Result<UnixListener, DirError> {
        // The socket is created in a private folder, so that nobody connects before its mode is set,
        // and is bound through a descriptor, since an address holds only 107 bytes.
        let listen = || {
            let staging = tempfile::Builder::new()
                .permissions(Permissions::from_mode(0o700))
                .tempdir_in(path.parent().unwrap_or(path))?;
            let folder = File::open(staging.path())?;
            let socket = format!("/proc/self/fd/{}/socket", folder.as_raw_fd());
            let listener = UnixListener::bind(&socket)?;
            fs::set_permissions(&socket, Permissions::from_mode(mode))?;
            fs::rename(&socket, path)?;
            Ok(listener)
        };
        listen().map_err(|error| DirError::Io(path.to_owned(), error))
    }
}

/// Opens or creates a 0600 file. It follows no symlink, since the folder may be another user's.
pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(false).mode(0o600);
    options.custom_flags(OFlags::NOFOLLOW.bits() as i32).open(path)
}

/// Makes a 0700 folder and those above it, unless it is there.
pub fn make_private_folder(path: &Path) -> anyhow::Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.with_context(|| format!("cannot make {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_takes_one_daemon_of_each_kind() {
        let folder = tempfile::tempdir().unwrap();
        let dir = DataDir::new(folder.path().join("new"));
        let first = dir.lock("agent").unwrap();
        assert!(matches!(dir.lock("agent"), Err(DirError::Taken(..))));
        assert!(dir.lock("controller").is_ok());
        drop(first);
        assert!(dir.lock("agent").is_ok());
    }

    #[tokio::test]
    async fn a_socket_is_private_however_long_its_path() {
        let folder = tempfile::tempdir().unwrap();
        let dir = DataDir::new(folder.path().join("long".repeat(50)));
        let _listener = dir.lock("agent").unwrap().listen(&dir.agent_socket(), 0o600).unwrap();
        assert_eq!(fs::metadata(dir.agent_socket()).unwrap().permissions().mode() & 0o777, 0o600);
    }
}
