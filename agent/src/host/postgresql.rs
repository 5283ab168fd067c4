//! PostgreSQL's processes, as `/proc` shows them.

use std::fs;
use std::path::Path;

use anyhow::Context;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSegment, ObjectSymbol, ReadCache};
use procfs::process::Process;
use rustix::io::Errno;
use rustix::process::{Signal, kill_process, test_kill_process};

use super::cgroupfs::{self, Pid};

/// Ten times the size with debug information.
const MAX_PROGRAM_BYTES: u64 = 512 << 20;
/// As in `bpf/pg_title.h`.
const NAMES: [&str; 2] = ["postgres", "postmaster"];

/// What the servers in a cgroup put before a role in their titles, such as `15/main: `. That is
/// nothing for one with no `cluster_name`. Only a checkpointer's title shows it.
pub fn title_prefixes(dir: &Path) -> Vec<String> {
    let prefix = |pid| {
        let title = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        let title = String::from_utf8_lossy(&title);
        let title = title.trim_end_matches(['\0', ' ']).strip_prefix("postgres: ")?;
        Some(title.strip_suffix("checkpointer")?.to_owned())
    };
    cgroupfs::processes(dir).into_iter().filter_map(prefix).collect()
}

/// The postmaster, if the cgroup has one.
pub fn oldest_process(dir: &Path) -> Option<Pid> {
    backends(dir).min_by_key(|one| one.starttime).map(|one| one.pid.cast_unsigned())
}

/// Where the program of a process has `InterruptHoldoffCount`, from the start of its code. It is
/// exported for extensions, so a stripped program has the symbol too.
pub fn holdoff_count(pid: Pid) -> Option<u64> {
    let file = fs::File::open(format!("/proc/{pid}/exe")).ok()?;
    (file.metadata().ok()?.len() <= MAX_PROGRAM_BYTES).then_some(())?;
    let file = ReadCache::new(file);
    let program = ElfFile64::<Endianness, _>::parse(&file).ok()?;
    let code = program.segments().filter(|segment| segment.permissions().executable());
    let mut symbols = program.dynamic_symbols();
    let count = symbols.find(|symbol| symbol.name() == Ok("InterruptHoldoffCount"))?;
    count.address().checked_sub(code.map(|segment| segment.address()).min()?)
}

/// Fails unless this process could continue a stopped backend in a cgroup.
pub fn check_resumable(dir: &Path) -> anyhow::Result<()> {
    super::require_host_pids()?;
    let Some(backend) = backends(dir).next() else { return Ok(()) };
    match test_kill_process(to_pid(backend.pid.cast_unsigned())?) {
        Err(Errno::SRCH) => Ok(()),
        outcome => outcome.context("it may not signal the server's processes (CAP_KILL)"),
    }
}

/// Continues a process, unless it has ended.
pub fn resume(pid: Pid) -> anyhow::Result<()> {
    match kill_process(to_pid(pid)?, Signal::CONT) {
        Err(Errno::SRCH) => Ok(()),
        outcome => outcome.with_context(|| format!("cannot continue process {pid}")),
    }
}

/// Continues all of PostgreSQL's processes in a cgroup. One that is running may have a SIGSTOP
/// pending, which this cancels, and takes no other notice of it.
pub fn resume_all(dir: &Path) -> anyhow::Result<()> {
    let outcomes: Vec<_> = backends(dir).map(|one| resume(one.pid.cast_unsigned())).collect();
    outcomes.into_iter().collect()
}

fn backends(dir: &Path) -> impl Iterator<Item = procfs::process::Stat> {
    let stat = |pid: Pid| Process::new(pid.cast_signed()).ok()?.stat().ok();
    cgroupfs::processes(dir).into_iter().filter_map(stat).filter(|one| NAMES.contains(&&*one.comm))
}

fn to_pid(pid: Pid) -> anyhow::Result<rustix::process::Pid> {
    rustix::process::Pid::from_raw(pid.try_into()?).context("there is no process 0")
}
