//! A threaded cgroup below a server's, in which one of its threads can be frozen.
//!
//! It has no controllers, so the thread stays under its server's limits, and the probes charge it to
//! its server. It works on a hybrid host too.

use std::fs;
use std::path::{Path, PathBuf};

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
    cgroupfs::members(&dir.join("cgroup.threads"))
}

pub fn set_frozen(dir: &Path, is_frozen: bool) -> anyhow::Result<()> {
    cgroupfs::write(&dir.join("cgroup.freeze"), if is_frozen { "1" } else { "0" })
}

/// Thaws the cgroup, moves its threads back and removes it.
pub fn remove(dir: &Path) -> anyhow::Result<()> {
    let parent = dir.parent().context("a child cgroup has no parent")?;
    cgroupfs::unless_gone(set_frozen(dir, false))?;
    cgroupfs::evacuate_by("cgroup.threads", dir, parent)
}
