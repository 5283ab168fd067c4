//! The machine, as far as the agent deals with it: cgroup files, block devices and systemd.

pub mod cgroupfs;
pub mod devices;
pub mod mounts;
pub mod runtime;
pub mod systemd;

use anyhow::ensure;

/// Fails, with the way out, unless this process is root.
pub fn require_root(to_do_what: &str) -> anyhow::Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "only root can {to_do_what}; run it with sudo");
    Ok(())
}
