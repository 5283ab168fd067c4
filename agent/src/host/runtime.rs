//! Whether a container runtime is still setting a cgroup up.

use std::path::Path;

use procfs::ProcResult;
use procfs::process::Process;

use super::cgroupfs;

const RUNTIMES: [&str; 2] = ["runc", "crun"];
/// The runtime's init forks twice. A cgroup with more processes than this is past that.
const MAX_PROCESSES: usize = 4;

/// It is while the cgroup has a child of a runtime outside it that has yet to exec the command.
pub fn is_starting(dir: &Path) -> bool {
    let processes = cgroupfs::processes(dir);
    let is_init = |pid: u32| -> ProcResult<bool> {
        let process = Process::new(pid.cast_signed())?;
        let parent = Process::new(process.stat()?.ppid)?;
        Ok(!processes.contains(&parent.pid.cast_unsigned())
            && RUNTIMES.contains(&&*parent.stat()?.comm)
            && parent.cmdline()?.first() == process.cmdline()?.first())
    };
    processes.len() <= MAX_PROCESSES && processes.iter().any(|pid| is_init(*pid).unwrap_or(false))
}
