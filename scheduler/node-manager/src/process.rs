//! Running a command without privileges, inside a container's cgroup from its first instruction.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tenantry_yarn::messages::MEMORY_LIMIT_EXCEEDED;

use crate::account::Account;
use crate::cgroups::Cgroup;
use crate::logs::Log;

pub const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A process that is about to exec shares its parent's memory, which then counts twice.
const MAX_POLLS_OVER_LIMIT: u32 = 2;

/// Runs commands in one container, one after another.
pub struct Runner<'a> {
    pub account: &'a Account,
    pub cgroup: Cgroup<'a>,
    pub log: &'a Log,
    pub memory_limit: u64,
    pub should_stop: &'a AtomicBool,
    pub eviction: &'a OnceLock<String>,
    pub peak_memory: u64,
}

impl Runner<'_> {
    /// Runs a command in `folder`. Whatever it leaves running is killed.
    ///
    /// A shell waits for its script until it is in the cgroup. The job's variables come only with
    /// that, since some, such as LD_PRELOAD, run code. A session of its own keeps it from root's terminal.
    pub fn run(
        &mut self,
        folder: &Path,
        variables: &[(&str, String)],
        words: &[impl AsRef<OsStr>],
    ) -> anyhow::Result<()> {
        let export = |(name, value): &(&str, String)| {
            format!("export {name}='{}'\n", value.replace('\'', r"'\''"))
        };
        let script = format!(
            "{{\n{}exec \"$@\" </dev/null\n}}\n",
            variables.iter().map(export).collect::<String>()
        );
        let mut command = self.account.command("setsid");
        command.args(["/bin/sh", "-s", "--"]).args(words).current_dir(folder);
        // Children of this thread inherit it, and so gain nothing from a setuid program.
        rustix::thread::set_no_new_privs(true)?;
        let [stdout, stderr] = self.log.outputs()?;
        command.stdin(Stdio::piped()).stdout(stdout).stderr(stderr);
        let mut child = command.spawn().context("cannot run setsid")?;
        let mut stdin = child.stdin.take().context("it has no input")?;
        let watched = self.cgroup.add_process(child.id()).and_then(|()| {
            stdin.write_all(script.as_bytes())?;
            self.watch(Pid::from_child(&child))
        });
        drop(stdin);
        self.cgroup.kill()?;
        let status = child.wait()?;
        ensure!(!self.cgroup.was_oom_killed(), self.over_the_limit());
        watched.and_then(|()| self.check_exit_status(status))
    }

    /// Fails once the container is unwanted, or its job has been evicted.
    pub fn ensure_not_stopped(&self) -> anyhow::Result<()> {
        ensure!(!self.should_stop.load(Ordering::Relaxed), "it was stopped");
        self.eviction.get().map_or(Ok(()), |why| Err(anyhow::anyhow!("{why}")))
    }

    /// Returns when the process has ended, or with the reason to end it.
    fn watch(&mut self, pid: Pid) -> anyhow::Result<()> {
        let (process, pause) = (pidfd_open(pid, PidfdFlags::empty())?, POLL_INTERVAL.try_into()?);
        let mut polls_over_limit = 0;
        while poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&pause)) != Ok(1) {
            self.ensure_not_stopped()?;
            let memory = self.cgroup.memory();
            self.peak_memory = self.peak_memory.max(memory.peak);
            let is_over = !self.cgroup.limits_memory && memory.held > self.memory_limit;
            polls_over_limit = if is_over { polls_over_limit + 1 } else { 0 };
            ensure!(polls_over_limit < MAX_POLLS_OVER_LIMIT, self.over_the_limit());
            self.log.check_size()?;
        }
        Ok(())
    }

    fn over_the_limit(&self) -> String {
        format!("{MEMORY_LIMIT_EXCEEDED} its {} of memory", ByteSize(self.memory_limit))
    }

    fn check_exit_status(&self, status: ExitStatus) -> anyhow::Result<()> {
        let how = match status.code() {
            Some(0) => return Ok(()),
            Some(code) => format!("it exited with {code}"),
            None => format!("it was killed by signal {}", status.signal().unwrap_or_default()),
        };
        match self.log.stderr_tail().trim() {
            "" => anyhow::bail!(how),
            stderr => anyhow::bail!("{how}, and said:\n{stderr}"),
        }
    }
}
