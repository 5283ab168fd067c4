//! Containers' output, which is kept on the node for a while after they end.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::ensure;
use tenantry_service::make_private_folder;
use tenantry_yarn::{ApplicationId, ContainerId};

use crate::account::Account;

const STREAMS: [&str; 2] = ["stdout", "stderr"];
const MAX_BYTES_PER_CONTAINER: u64 = 1 << 30;
const STDERR_TAIL_BYTES: u64 = 2048;
const RETENTION: Duration = Duration::from_secs(24 * 3600);
const MAX_RETAINED_APPLICATIONS: usize = 1000;
pub const MAX_RETAINED_BYTES: u64 = 4 << 30;
const TRUNCATED_BYTES: u64 = 64 << 10;

/// A folder for each application, with two files for each container. Only root can enter.
pub struct Logs(PathBuf);

/// One container's.
pub struct Log {
    streams: [File; 2],
    folder: PathBuf,
}

impl Logs {
    pub fn open(folder: PathBuf) -> anyhow::Result<Self> {
        make_private_folder(&folder).map(|()| Self(folder))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Keeps only the start of each of an application's files, and no space that is allocated past its end.
    pub fn truncate(&self, application: ApplicationId) {
        for (name, size) in self.list(application) {
            let file = File::options().write(true).open(self.folder(application).join(name));
            file.and_then(|file| file.set_len(size.min(TRUNCATED_BYTES))).ok();
        }
    }

    pub fn create(&self, id: &ContainerId, account: &Account) -> io::Result<Log> {
        let folder = self.folder(id.application);
        fs::create_dir_all(&folder)?;
        let [stdout, stderr] = STREAMS.map(|stream| {
            let path = folder.join(format!("{id}.{stream}"));
            let file = File::options().read(true).append(true).create(true).open(path)?;
            // Or it could not open /dev/stdout.
            account.chown(&file).map(|()| file)
        });
        Ok(Log { streams: [stdout?, stderr?], folder })
    }

    /// The names and sizes of an application's files.
    pub fn list(&self, application: ApplicationId) -> Vec<(String, u64)> {
        let entries = fs::read_dir(self.folder(application)).into_iter().flatten().flatten();
        entries
            .filter_map(|it| Some((it.file_name().into_string().ok()?, it.metadata().ok()?.len())))
            .collect()
    }

    pub fn read(&self, application: ApplicationId, name: &str) -> io::Result<File> {
        let is_plain = !name.contains('/') && STREAMS.iter().any(|stream| name.ends_with(stream));
        if is_plain {
            File::open(self.folder(application).join(name))
        } else {
            Err(io::ErrorKind::NotFound.into())
        }
    }

    /// Deletes the oldest logs of applications that are over, down to `most_bytes` in all.
    pub fn prune(&self, most_bytes: u64, is_over: impl Fn(ApplicationId) -> bool) {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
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
                fs::remove_dir_all(self.folder(id)).ok();
            } else {
                bytes += size;
            }
        }
    }

    fn folder(&self, application: ApplicationId) -> PathBuf {
        self.0.join(application.to_string())
    }
}

/// An application's logs age from the end of its last container here.
impl Drop for Log {
    fn drop(&mut self) {
        File::open(&self.folder).and_then(|folder| folder.set_modified(SystemTime::now())).ok();
    }
}

impl Log {
    pub fn outputs(&self) -> io::Result<[File; 2]> {
        Ok([self.streams[0].try_clone()?, self.streams[1].try_clone()?])
    }

    pub fn check_size(&self) -> anyhow::Result<()> {
        let size =
            self.streams[0].metadata()?.len().saturating_add(self.streams[1].metadata()?.len());
        ensure!(
            size <= MAX_BYTES_PER_CONTAINER,
            "it was killed for writing more than 1 GiB of logs"
        );
        Ok(())
    }

    /// The end of its standard error.
    pub fn stderr_tail(&self) -> String {
        let size = self.streams[1].metadata().map_or(0, |file| file.len());
        let mut tail = vec![0; size.min(STDERR_TAIL_BYTES) as usize];
        let read = self.streams[1].read_at(&mut tail, size.saturating_sub(STDERR_TAIL_BYTES));
        String::from_utf8_lossy(&tail[..read.unwrap_or(0)]).into()
    }
}
