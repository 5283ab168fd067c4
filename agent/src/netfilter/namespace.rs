//! Finds a network namespace by its inode number, and enters it.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tenantry_probes::NamespaceId;

use crate::host::entries;

const OWN: &str = "/proc/self/ns/net";
/// Where `ip netns` and container runtimes keep namespaces that may have no process.
const MOUNTS: [&str; 2] = ["/run/netns", "/run/docker/netns"];

/// A way to a namespace, which does not keep it alive.
pub struct Namespace {
    id: NamespaceId,
    path: PathBuf,
}

impl Namespace {
    /// None if no process, thread or known mount holds it.
    pub fn find(id: NamespaceId) -> Option<Self> {
        let is_process = |dir: &PathBuf| {
            dir.file_name().is_some_and(|name| name.as_encoded_bytes()[0].is_ascii_digit())
        };
        let processes = || entries("/proc").filter(is_process);
        let threads = processes().flat_map(|process| entries(process.join("task")));
        let paths = [PathBuf::from(OWN)]
            .into_iter()
            .chain(MOUNTS.into_iter().flat_map(entries))
            .chain(processes().chain(threads).map(|task| task.join("ns/net")));
        paths.map(|path| Self { id, path }).find(Self::is_current)
    }

    /// Whether anybody else still holds it.
    pub fn is_in_use(&mut self) -> bool {
        self.is_current() || Self::find(self.id).map(|found| *self = found).is_some()
    }

    /// Does `work` on a thread that is in the namespace.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> anyhow::Result<T> {
        if self.path == Path::new(OWN) {
            return Ok(work());
        }
        let enter_and_work = || {
            let file = File::open(&self.path)?;
            ensure!(file.metadata()?.ino() == u64::from(self.id), "its process has ended");
            move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Network))
                .context("the agent needs CAP_SYS_ADMIN and setns")?;
            Ok(work())
        };
        let outcome = std::thread::scope(|threads| {
            let thread = std::thread::Builder::new().spawn_scoped(threads, enter_and_work)?;
            thread.join().map_err(|_| anyhow!("its thread panicked"))?
        });
        outcome.with_context(|| format!("cannot enter {}", self.path.display()))
    }

    fn is_current(&self) -> bool {
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        // A mount point whose namespace is gone is an ordinary file, with any number.
        identity(&self.path).is_some_and(|(device, inode)| {
            inode == u64::from(self.id) && identity(OWN.as_ref()).is_some_and(|own| own.0 == device)
        })
    }
}
