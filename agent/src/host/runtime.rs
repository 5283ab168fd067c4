//! Whether a container runtime is still setting a cgroup up.

use std::path::Path;

use procfs::process::Process;
use procfs::{Current, ProcResult, Uptime};

use super::cgroupfs;

const RUNTIMES: [&str; 2] = ["runc", "crun"];
/// The runtime's init forks twice. A cgroup with more processes than this is past that.
const MAX_PROCESSES: usize = 4;
/// A runtime that has taken longer than this has hung, and its container is limited anyway.
const START_TIMEOUT_SECONDS: u64 = 30;

/// Whether the cgroup has a child of a runtime outside it that has yet to exec the command.
pub fn is_starting(dir: &Path) -> bool {
    let processes = cgroupfs::processes(dir);
    let is_init = |pid: u32| -> ProcResult<bool> {
        let process = Process::new(pid.cast_signed())?;
        let stat = process.stat()?;
        let parent = Process::new(stat.ppid)?;
        let started = stat.starttime / procfs::ticks_per_second();
        Ok(Uptime::current()?.uptime_duration().as_secs() < started + START_TIMEOUT_SECONDS
            && !processes.contains(&parent.pid.cast_unsigned())
            && RUNTIMES.contains(&&*parent.stat()?.comm)
            && parent.cmdline()?.first() == process.cmdline()?.first())
    };
    processes.len() <= MAX_PROCESSES && processes.iter().any(|pid| is_init(*pid).unwrap_or(false))
}
