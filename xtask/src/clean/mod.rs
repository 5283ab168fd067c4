//! `cargo xtask clean`: removes what an interrupted test left, and nothing else.
//!
//! Tests give everything that they make a name that starts with [`PREFIX`]. That name is the only
//! evidence used here, so a test that is still running loses its things too.

mod cgroups;
mod disks;
mod mounts;

use std::env;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};

use crate::process::Run;

const PREFIX: &str = "tenantry-test-";

/// How long killed processes get to let go of a cgroup or a disk, and how often to look.
const TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(50);

/// Removes the leftovers, as root. What cannot be removed is reported, and holds up nothing else.
pub fn sweep(tenantry: Option<&Path>) -> Result<ExitCode> {
    let temp = env::temp_dir().canonicalize().context("cannot find the temporary directory")?;
    let cgroups = match mounts::all()?.into_iter().find(|mount| mount.fstype == "cgroup2") {
        Some(root) => leftovers(&root.target)?,
        None => Vec::new(),
    };
    let mut complete = true;
    let mut check = |result: Result<()>| {
        if let Err(error) = &result {
            eprintln!("error: {error:#}");
            complete = false;
        }
        result.is_ok()
    };

    // Agents must die before their directories can be released, and throttles must be released
    // before a process that waits for a throttled disk can finish dying.
    for cgroup in &cgroups {
        check(cgroups::kill(cgroup));
    }
    for namespace in leftovers(Path::new("/run/netns"))? {
        check(remove_namespace(&namespace));
    }
    let mut directories = [leftovers(&temp)?, leftovers(Path::new("/dev/shm"))?].concat();
    // A directory that fails to release holds the only record of what to undo, so it stays.
    directories.retain(|directory| is_directory(directory) && check(release(directory, tenantry)));
    for cgroup in &cgroups {
        check(cgroups::remove(cgroup));
    }
    check(disks::take_down(&temp));
    for directory in &directories {
        check(remove_directory(directory));
    }
    Ok(if complete { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The entries of `parent` that tests made.
fn leftovers(parent: &Path) -> Result<Vec<PathBuf>> {
    if !parent.exists() {
        return Ok(Vec::new());
    }
    let mut paths = Vec::new();
    for entry in
        fs::read_dir(parent).with_context(|| format!("cannot list {}", parent.display()))?
    {
        paths.push(entry?.path());
    }
    paths.retain(|path| is_leftover(parent, path));
    Ok(paths)
}

/// Whether `path` is, or lies below, an entry of `parent` that a test made.
fn is_leftover(parent: &Path, path: &Path) -> bool {
    let entry = path.strip_prefix(parent).ok().and_then(|rest| rest.iter().next());
    entry.is_some_and(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()))
}

/// Unlike [`Path::is_dir`], this is false for a link, which could lead anywhere.
fn is_directory(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
}

/// `top` and the directories below it that can be read, children before their parents.
fn subtree(top: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(top).into_iter().flatten().flatten().map(|entry| entry.path());
    let below = entries.filter(|path| is_directory(path)).flat_map(|child| subtree(&child));
    below.chain([top.to_owned()]).collect()
}

/// Kills the processes in `list`, which has one id a line.
fn kill_listed(list: &str) -> Result<()> {
    for pid in list.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)) {
        match kill_process(pid, Signal::KILL) {
            Ok(()) | Err(Errno::SRCH) => {}
            Err(error) => return Err(error).context(format!("cannot kill process {pid}")),
        }
    }
    Ok(())
}

fn remove_namespace(path: &Path) -> Result<()> {
    let name = path.file_name().unwrap_or_default();
    kill_listed(&Command::new("ip").args(["netns", "pids"]).arg(name).read()?)?;
    Command::new("ip").args(["netns", "delete"]).arg(name).read()?;
    println!("Removed network namespace {}", name.display());
    Ok(())
}

/// Undoes the throttles, and removes the v1 cgroups, of each agent that ran below `directory`.
fn release(directory: &Path, tenantry: Option<&Path>) -> Result<()> {
    for state in subtree(directory) {
        // Anyone can write to the temporary directory, and root must not replay their records.
        if !state.join("agent.lock").symlink_metadata().is_ok_and(|lock| lock.uid() == 0) {
            continue;
        }
        match tenantry {
            Some(tenantry) => Command::new(tenantry).args(["release", "--dir"]).arg(state).run()?,
            None => {
                eprintln!("warning: tenantry is not built, so {} is not released", state.display())
            }
        }
    }
    Ok(())
}

fn remove_directory(directory: &Path) -> Result<()> {
    let name = directory.display();
    // Deleting through a mount could reach files that are not a test's.
    let mounted = mounts::all()?.iter().any(|mount| mount.target.starts_with(directory));
    ensure!(!mounted, "{name} stays, because something is still mounted below it");
    fs::remove_dir_all(directory).with_context(|| format!("cannot remove {name}"))?;
    println!("Removed directory {name}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_direct_entries_with_the_prefix_and_their_contents_are_leftovers() {
        let leftover = |path| is_leftover(Path::new("/tmp"), Path::new(path));
        assert!(leftover("/tmp/tenantry-test-a"));
        assert!(leftover("/tmp/tenantry-test-a/disk.img (deleted)"));
        assert!(!leftover("/tmp"));
        assert!(!leftover("/tmp/tenantry-tests"));
        assert!(!leftover("/tmp/mine/tenantry-test-a"));
        assert!(!leftover("/tmp2/tenantry-test-a"));
    }
}
