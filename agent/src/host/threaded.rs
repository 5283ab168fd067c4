//! A threaded cgroup below a server's, in which one of its threads can be frozen.
//!
//! It has no controllers, so the thread stays under its server's limits, and the probes charge it to
//! its server. It works on a hybrid host too.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;

use super::cgroupfs::{self, Pid};

/// `bpf/owner.h` knows it by its start.
const PREFIX: &str = "tenantry.thread-";

pub fn dir_for(server: &Path, thread: Pid) -> PathBuf {
    server.join(format!("{PREFIX}{thread}"))
}

/// The cgroup above, if this is the path of such a cgroup.
pub fn server_of(path: &Path) -> Option<&Path> {
    path.file_name()?.as_encoded_bytes().starts_with(PREFIX.as_bytes()).then(|| path.parent())?
}

/// Makes the cgroup, and moves the thread into it. That takes the kernel tens of milliseconds.
pub fn create(dir: &Path, thread: Pid) -> anyhow::Result<()> {
    fs::create_dir(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    cgroupfs::write(&dir.join("cgroup.type"), "threaded")?;
    cgroupfs::write(&dir.join("cgroup.threads"), &thread.to_string())
}

pub fn threads(dir: &Path) -> Vec<Pid> {
    let listed = fs::read_to_string(dir.join("cgroup.threads")).unwrap_or_default();
    listed.lines().filter_map(|line| line.parse().ok()).filter(|thread| *thread != 0).collect()
}

pub fn set_frozen(dir: &Path, is_frozen: bool) -> anyhow::Result<()> {
    cgroupfs::write(&dir.join("cgroup.freeze"), if is_frozen { "1" } else { "0" })
}

/// Thaws the cgroup, moves its threads back and removes it.
pub fn remove(dir: &Path) -> anyhow::Result<()> {
    // A thread may start another meanwhile, and one that is exiting cannot be moved.
    const ATTEMPTS: u32 = 50;
    let back = dir.parent().context("a child cgroup has no parent")?.join("cgroup.threads");
    cgroupfs::unless_gone(set_frozen(dir, false))?;
    for attempt in 1.. {
        for thread in threads(dir) {
            cgroupfs::unless_gone(cgroupfs::write(&back, &thread.to_string()))?;
        }
        match fs::remove_dir(dir) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy && attempt < ATTEMPTS => {
                std::thread::sleep(Duration::from_millis(10));
            }
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(error).with_context(|| format!("cannot remove {}", dir.display()));
            }
            _ => break,
        }
    }
    Ok(())
}
