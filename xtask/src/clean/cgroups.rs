//! Emptying and removing a cgroup v2 subtree that a test left.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};

use super::{RETRY, TIMEOUT, kill_listed, subtree};

/// Kills every process in `cgroup` and below it, without waiting.
pub fn kill(cgroup: &Path) -> Result<()> {
    if fs::write(cgroup.join("cgroup.kill"), "1").is_ok() {
        return Ok(());
    }
    // Kernels before 5.14 lack that file.
    for member in subtree(cgroup) {
        kill_listed(&fs::read_to_string(member.join("cgroup.procs")).unwrap_or_default())?;
    }
    Ok(())
}

/// Removes `cgroup` and all below it, once their processes are gone.
pub fn remove(cgroup: &Path) -> Result<()> {
    let deadline = Instant::now() + TIMEOUT;
    for member in subtree(cgroup) {
        while let Err(error) = fs::remove_dir(&member) {
            match error.kind() {
                ErrorKind::NotFound => break,
                ErrorKind::ResourceBusy if Instant::now() < deadline => {
                    thread::sleep(RETRY);
                }
                _ => return Err(error).context(format!("cannot remove {}", member.display())),
            }
        }
    }
    println!("Removed cgroup {}", cgroup.display());
    Ok(())
}
