//! A cgroup for each container, at a path that spells its workflow to the agent:
//! `etl.workflow/job_1_0001.workflow/container_1_0001_01_master`.
//!
//! Of the controllers, only memory is ours. CPU and disk are the agent's to throttle.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;
use procfs::process::Process;
use tenantry_yarn::messages::Launch;

/// A process cannot die while it waits for a disk, which may be throttled.
const KILL_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Cgroups {
    /// Locked so that no workflow's cgroup is removed while a container's is made in it.
    top: Mutex<PathBuf>,
}

/// One container's. Dropping it kills what is inside.
pub struct Cgroup<'a> {
    all: &'a Cgroups,
    dir: PathBuf,
    /// Otherwise the limit has to be watched.
    pub limits_memory: bool,
}

/// Sums over a container's processes, in bytes.
#[derive(Default)]
pub struct Memory {
    /// What cannot be dropped: all but the pages of files.
    pub held: u64,
    /// Each one's highest resident size so far.
    pub peak: u64,
}

impl Cgroups {
    pub fn below(top: PathBuf) -> Self {
        // On a hybrid host there is no such controller to pass down.
        top.parent().into_iter().for_each(enable_memory_controller);
        Self { top: Mutex::new(top) }
    }

    /// The processes in the containers of an application's `workflow`.
    pub fn processes(&self, workflow: &str) -> Vec<i32> {
        let mut dir = self.top.lock().clone();
        dir.extend(cgroup_names(workflow));
        let containers = fs::read_dir(dir).into_iter().flatten().flatten();
        containers.flat_map(|container| processes(&container.path())).collect()
    }

    pub fn make(&self, launch: &Launch) -> anyhow::Result<Cgroup<'_>> {
        let top = self.top.lock();
        let mut dir = top.clone();
        for name in cgroup_names(&launch.workflow).chain([launch.id.to_string()]) {
            enable_memory_controller(&dir);
            dir.push(name);
            fs::create_dir_all(&dir)
                .with_context(|| format!("cannot make the cgroup {}", dir.display()))?;
        }
        drop(top);
        let cgroup = Cgroup { all: self, limits_memory: dir.join("memory.max").exists(), dir };
        if cgroup.limits_memory {
            cgroup.set("memory.max", launch.resources.memory_bytes)?;
            cgroup.set("memory.oom.group", 1)?;
            // A kernel may lack swap.
            cgroup.set("memory.swap.max", 0).ok();
        }
        Ok(cgroup)
    }
}

fn enable_memory_controller(dir: &Path) {
    fs::write(dir.join("cgroup.subtree_control"), "+memory").ok();
}

impl Cgroup<'_> {
    pub fn add_process(&self, pid: u32) -> anyhow::Result<()> {
        self.set("cgroup.procs", pid.into())
    }

    pub fn memory(&self) -> Memory {
        let statuses = processes(&self.dir)
            .into_iter()
            .filter_map(|pid| Process::new(pid).ok()?.status().ok());
        statuses.fold(Memory::default(), |sum, status| Memory {
            held: sum.held + 1024 * (status.rssanon.unwrap_or(0) + status.rssshmem.unwrap_or(0)),
            peak: sum.peak + 1024 * status.vmhwm.unwrap_or(0),
        })
    }

    pub fn cpu_seconds(&self) -> f64 {
        field(&self.dir, "cpu.stat", "usage_usec") as f64 / 1e6
    }

    /// Whether the kernel has killed for this cgroup's own limit, and not for the host's want of memory.
    pub fn was_oom_killed(&self) -> bool {
        ["oom", "oom_kill"].iter().all(|key| field(&self.dir, "memory.events", key) > 0)
    }

    /// Waits for all inside to end, but no longer than this.
    pub fn await_empty(&self, timeout: Duration) {
        await_empty(&self.dir, timeout).ok();
    }

    /// Returns once all inside is dead.
    pub fn kill(&self) -> io::Result<()> {
        kill(&self.dir)
    }

    fn set(&self, file: &str, value: u64) -> anyhow::Result<()> {
        let file = self.dir.join(file);
        fs::write(&file, value.to_string())
            .with_context(|| format!("cannot write {}", file.display()))
    }
}

impl Drop for Cgroup<'_> {
    fn drop(&mut self) {
        if let Err(why) = destroy(&self.dir) {
            tracing::warn!("the cgroup {} stays: {why}", self.dir.display());
        }
        let top = self.all.top.lock();
        // The kernel refuses for those that are in use.
        for parent in self.dir.ancestors().skip(1).take_while(|dir| *dir != *top) {
            fs::remove_dir(parent).ok();
        }
    }
}

/// One for each level of a workflow's name.
fn cgroup_names(workflow: &str) -> impl Iterator<Item = String> {
    workflow.split('/').map(|part| format!("{part}.workflow"))
}

fn processes(dir: &Path) -> Vec<i32> {
    let listed = fs::read_to_string(dir.join("cgroup.procs")).unwrap_or_default();
    listed.lines().filter_map(|pid| pid.parse().ok()).collect()
}

fn field(dir: &Path, file: &str, key: &str) -> u64 {
    let text = fs::read_to_string(dir.join(file)).unwrap_or_default();
    let value =
        text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok());
    value.unwrap_or(0)
}

fn kill(dir: &Path) -> io::Result<()> {
    fs::write(dir.join("cgroup.kill"), "1")?;
    await_empty(dir, KILL_TIMEOUT)
}

fn await_empty(dir: &Path, timeout: Duration) -> io::Result<()> {
    let began = Instant::now();
    while field(dir, "cgroup.events", "populated") > 0 {
        if began.elapsed() > timeout {
            return Err(io::Error::new(ErrorKind::TimedOut, "its processes will not die"));
        }
        sleep(Duration::from_millis(5));
    }
    Ok(())
}

/// Kills all that is in a cgroup or below, and removes them.
pub fn destroy(dir: &Path) -> io::Result<()> {
    kill(dir)?;
    for entry in fs::read_dir(dir)?.flatten().filter(|entry| entry.path().is_dir()) {
        destroy(&entry.path())?;
    }
    fs::remove_dir(dir)
}
