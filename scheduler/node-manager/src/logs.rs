//! Containers' output, which is kept on the node for a while after they end.
//!
//! Each application has a folder, with files named `CONTAINER.stdout` and so on. Only root can enter.
//! A YARN container makes its own files, so it has a folder in there while it runs, and sees that at
//! the one mount point. No link can be made into a mount from outside.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::ensure;
use rustix::fs::OFlags;
use rustix::mount::mount_bind;
use tenantry_service::make_private_folder;
use tenantry_yarn::{ApplicationId, ContainerId};

use crate::account::Account;
use crate::runtime_dirs::{make_folder, remove_tree};

const STREAMS: [&str; 2] = ["stdout", "stderr"];
/// YARN's names for what a container prints before its command has redirected that.
const YARN_STREAMS: [&str; 2] = ["prelaunch.out", "prelaunch.err"];
const MAX_FILES_PER_CONTAINER: usize = 100;
const MAX_BYTES_PER_CONTAINER: u64 = 1 << 30;
const STDERR_TAIL_BYTES: u64 = 2048;
const RETENTION: Duration = Duration::from_secs(24 * 3600);
const MAX_RETAINED_APPLICATIONS: usize = 1000;
pub const MAX_RETAINED_BYTES: u64 = 4 << 30;
const TRUNCATED_BYTES: u64 = 64 << 10;

pub struct Logs {
    top: PathBuf,
    mount_point: PathBuf,
}

/// One container's.
pub struct Log {
    streams: [File; 2],
    /// Its application's.
    folder: PathBuf,
    own_folder: Option<PathBuf>,
}

impl Logs {
    pub fn open(top: PathBuf, mount_point: PathBuf) -> anyhow::Result<Self> {
        make_folder(&mount_point)?;
        make_private_folder(&top).map(|()| Self { top, mount_point })
    }

    pub fn path(&self) -> &Path {
        &self.top
    }

    pub fn mount_point(&self) -> &Path {
        &self.mount_point
    }

    /// Keeps only the start of each of an application's files, and no space that is allocated past its end.
    pub fn truncate(&self, application: ApplicationId) {
        for (name, size) in self.list(application) {
            let file = self.open_file(application, &name, true);
            file.and_then(|file| file.set_len(size.min(TRUNCATED_BYTES))).ok();
        }
    }

    /// For a YARN container, this thread must be in a mount namespace of its own.
    pub fn create(&self, id: &ContainerId, account: &Account, is_yarn: bool) -> io::Result<Log> {
        let folder = self.folder(id.application);
        fs::create_dir_all(&folder)?;
        let [stdout, stderr] = if is_yarn { YARN_STREAMS } else { STREAMS }.map(|stream| {
            let path = folder.join(format!("{id}.{stream}"));
            let file = File::options().read(true).append(true).create(true).open(path)?;
            // Or it could not open /dev/stdout.
            account.chown(&file).map(|()| file)
        });
        let own_folder = is_yarn.then(|| folder.join(id.to_string()));
        let log = Log { streams: [stdout?, stderr?], folder, own_folder };
        if let Some(own) = &log.own_folder {
            account.make_folder(own)?;
            mount_bind(own, &self.mount_point)?;
        }
        Ok(log)
    }

    /// The names and sizes of an application's files.
    pub fn list(&self, application: ApplicationId) -> Vec<(String, u64)> {
        let mut all = Vec::new();
        for entry in fs::read_dir(self.folder(application)).into_iter().flatten().flatten() {
            let name = entry.file_name().display().to_string();
            match entry.metadata() {
                Ok(file) if file.is_file() => all.push((name, file.len())),
                Ok(folder) if folder.is_dir() => {
                    all.extend(files_in(&entry.path()).map(|it| (format!("{name}.{}", it.0), it.1)))
                }
                _ => {}
            }
        }
        all
    }

    pub fn read(&self, application: ApplicationId, name: &str) -> io::Result<File> {
        self.open_file(application, name, false)
    }

    fn open_file(
        &self,
        application: ApplicationId,
        name: &str,
        to_write: bool,
    ) -> io::Result<File> {
        let parts = name.split_once('.').filter(|(id, file)| is_plain(id) && is_plain(file));
        let ((id, file), folder) =
            (parts.ok_or(io::ErrorKind::NotFound)?, self.folder(application));
        open_regular(&folder.join(id).join(file), to_write)
            .or_else(|_| open_regular(&folder.join(name), to_write))
    }

    /// Deletes the oldest logs of applications that are over, down to `most_bytes` in all.
    pub fn prune(&self, most_bytes: u64, is_over: impl Fn(ApplicationId) -> bool) {
        let entries = fs::read_dir(&self.top).into_iter().flatten().flatten();
        let dated = entries.filter_map(|entry| {
            let id: ApplicationId = entry.file_name().to_str()?.parse().ok()?;
            Some((entry.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default(), id))
        });
        let mut youngest_first: Vec<_> = dated.filter(|(_, id)| is_over(*id)).collect();
        youngest_first.sort();
        let mut bytes = 0;
        for (count, (age, id)) in youngest_first.into_iter().enumerate() {
            let files = fs::read_dir(self.folder(id)).into_iter().flatten().flatten();
            let size: u64 =
                files.flat_map(|file| file.metadata()).map(|it| it.blocks() * 512).sum();
            if age > RETENTION || count >= MAX_RETAINED_APPLICATIONS || bytes + size > most_bytes {
                remove_tree(&self.folder(id)).ok();
            } else {
                bytes += size;
            }
        }
    }

    fn folder(&self, application: ApplicationId) -> PathBuf {
        self.top.join(application.to_string())
    }
}

/// Whether a name is safe in a path, a URL and a terminal.
fn is_plain(name: &str) -> bool {
    let is_portable = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it));
    is_portable && !name.is_empty() && !name.starts_with('.')
}

/// The names and sizes of those that are kept, in a YARN container's own folder.
fn files_in(folder: &Path) -> impl Iterator<Item = (String, u64)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.take(MAX_FILES_PER_CONTAINER).filter_map(|entry| {
        let (name, file) = (entry.file_name().into_string().ok()?, entry.metadata().ok()?);
        (file.is_file() && is_plain(&name)).then_some((name, file.len()))
    })
}

/// A container may have put a link or a pipe there.
fn open_regular(path: &Path, to_write: bool) -> io::Result<File> {
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
    let file = File::options().read(true).write(to_write).custom_flags(flags).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::ErrorKind::NotFound.into()) }
}

/// The container's processes have ended by then.
impl Drop for Log {
    fn drop(&mut self) {
        if let Some(own) = &self.own_folder {
            for (name, _) in Vec::from_iter(files_in(own)) {
                let kept = own.with_extension(&name);
                fs::rename(own.join(name), &kept).ok();
                // Another of its user's processes may have put something else there meanwhile.
                if kept.symlink_metadata().is_ok_and(|it| !it.is_file()) {
                    fs::remove_file(&kept).or_else(|_| remove_tree(&kept)).ok();
                }
            }
            fs::remove_dir(own).or_else(|_| remove_tree(own)).ok();
        }
        // An application's logs age from the end of its last container here.
        File::open(&self.folder).and_then(|folder| folder.set_modified(SystemTime::now())).ok();
    }
}

impl Log {
    pub fn outputs(&self) -> io::Result<[File; 2]> {
        Ok([self.streams[0].try_clone()?, self.streams[1].try_clone()?])
    }

    pub fn check_size(&self) -> anyhow::Result<()> {
        let streams = [self.streams[0].metadata()?.len(), self.streams[1].metadata()?.len()];
        let own = self.own_folder.iter().flat_map(|folder| files_in(folder)).map(|(_, size)| size);
        let size = own.chain(streams).fold(0, u64::saturating_add);
        ensure!(
            size <= MAX_BYTES_PER_CONTAINER,
            "it was killed for writing more than 1 GiB of logs"
        );
        Ok(())
    }

    /// The end of its standard error.
    pub fn stderr_tail(&self) -> String {
        let own =
            self.own_folder.as_ref().map(|folder| open_regular(&folder.join("stderr"), false));
        let stderr = own.as_ref().and_then(|file| file.as_ref().ok()).unwrap_or(&self.streams[1]);
        let size = stderr.metadata().map_or(0, |file| file.len());
        let mut tail = vec![0; size.min(STDERR_TAIL_BYTES) as usize];
        let read = stderr.read_at(&mut tail, size.saturating_sub(STDERR_TAIL_BYTES));
        String::from_utf8_lossy(&tail[..read.unwrap_or(0)]).into()
    }
}
