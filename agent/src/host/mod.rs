//! The machine, as far as the agent deals with it: cgroup files, block devices and systemd.

pub mod cgroupfs;
pub mod devices;
pub mod memory;
pub mod mounts;
pub mod postgresql;
pub mod runtime;
pub mod systemd;
pub mod threaded;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::ensure;

/// Fails, with the way out, unless this process is root.
pub fn require_root(to_do_what: &str) -> anyhow::Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "only root can {to_do_what}; run it with sudo");
    Ok(())
}

/// The first two numbers of the kernel's release, for faults that nothing else shows.
pub fn kernel_series() -> (u32, u32) {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse);
    numbers.next().zip(numbers.next()).unwrap_or((u32::MAX, 0))
}

/// What is in a folder, as far as that can be read.
pub fn entries(dir: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Whether this process knows others by the IDs that the probes give.
pub fn has_host_pids() -> std::io::Result<bool> {
    /// `PROC_PID_INIT_INO` in the kernel.
    const HOST_PID_NAMESPACE: u64 = 0xefff_fffc;
    Ok(fs::metadata("/proc/self/ns/pid")?.ino() == HOST_PID_NAMESPACE)
}

pub fn require_host_pids() -> anyhow::Result<()> {
    ensure!(has_host_pids()?, "it is not in the host's PID namespace");
    Ok(())
}
