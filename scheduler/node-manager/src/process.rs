//! Running a command without privileges, inside a container's cgroup from its first instruction.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, ExitStatus, Stdio};
use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};
use tenantry_yarn::exit_code;
use tenantry_yarn::messages::MEMORY_LIMIT_EXCEEDED;

use crate::account::Account;
use crate::cgroups::Cgroup;
use crate::logs::Log;

pub const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A process that is about to exec shares its parent's memory, which then counts twice.
const MAX_POLLS_OVER_LIMIT: u32 = 2;

/// An end that has an exit code: a process's own, or one of YARN's.
#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub struct Failure {
    pub code: i32,
    why: String,
}

/// What other threads ask of a container.
#[derive(Default)]
pub struct Control {
    /// The exit code with which it is to end.
    stop: OnceLock<i32>,
    signal: Mutex<Option<Signal>>,
}

impl Control {
    pub fn stop(&self, code: i32) {
        self.stop.get_or_init(|| code);
    }

    /// It goes to the container's process group, unless another replaces it first.
    pub fn signal(&self, signal: Signal) {
        *self.signal.lock() = Some(signal);
    }

    pub fn ensure_not_stopped(&self) -> Result<(), Failure> {
        self.stop.get().map_or(Ok(()), |&code| Err(Failure { code, why: "it was stopped".into() }))
    }
}

/// Runs commands in one container, one after another.
pub struct Runner<'a> {
    pub account: &'a Account,
    pub cgroup: Cgroup<'a>,
    pub log: &'a Log,
    pub memory_limit: u64,
    pub control: &'a Control,
    /// If this is given, a command that is stopped gets SIGTERM, and so long to end.
    pub stop_timeout: Option<Duration>,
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
        variables: &BTreeMap<&str, String>,
        words: &[impl AsRef<OsStr>],
    ) -> anyhow::Result<()> {
        let export = |(name, value): (&&str, &String)| {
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
        if let (Some(timeout), Err(_)) = (self.stop_timeout, self.control.ensure_not_stopped()) {
            kill_process_group(Pid::from_child(&child), Signal::TERM).ok();
            self.cgroup.await_empty(timeout);
        }
        let status = reap(child, self.cgroup.kill())?;
        ensure!(!self.cgroup.was_oom_killed(), self.over_the_limit());
        watched.and_then(|()| self.check_exit_status(status))
    }

    /// Fails once the container is unwanted, or its job has been evicted.
    pub fn ensure_not_stopped(&self) -> anyhow::Result<()> {
        self.control.ensure_not_stopped()?;
        self.eviction.get().map_or(Ok(()), |why| Err(anyhow::anyhow!("{why}")))
    }

    /// Returns when the process has ended, or with the reason to end it.
    fn watch(&mut self, pid: Pid) -> anyhow::Result<()> {
        let (process, pause) = (pidfd_open(pid, PidfdFlags::empty())?, POLL_INTERVAL.try_into()?);
        let mut polls_over_limit = 0;
        while poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&pause)) != Ok(1) {
            self.ensure_not_stopped()?;
            if let Some(signal) = self.control.signal.lock().take() {
                kill_process_group(pid, signal).ok();
            }
            let memory = self.cgroup.memory();
            self.peak_memory = self.peak_memory.max(memory.peak);
            let is_over = !self.cgroup.limits_memory && memory.held > self.memory_limit;
            polls_over_limit = if is_over { polls_over_limit + 1 } else { 0 };
            ensure!(polls_over_limit < MAX_POLLS_OVER_LIMIT, self.over_the_limit());
            self.log.check_size()?;
        }
        Ok(())
    }

    fn over_the_limit(&self) -> Failure {
        let why = format!("{MEMORY_LIMIT_EXCEEDED} its {} of memory", ByteSize(self.memory_limit));
        Failure { code: exit_code::OUT_OF_MEMORY, why }
    }

    fn check_exit_status(&self, status: ExitStatus) -> anyhow::Result<()> {
        let (code, how) = match (status.code(), status.signal().unwrap_or_default()) {
            (Some(0), _) => return Ok(()),
            (Some(code), _) => (code, format!("it exited with {code}")),
            (None, signal) => (128 + signal, format!("it was killed by signal {signal}")),
        };
        match self.log.stderr_tail().trim() {
            "" => bail!(Failure { code, why: how }),
            stderr => bail!(Failure { code, why: format!("{how}, and said:\n{stderr}") }),
        }
    }
}

/// Waits for a child whose cgroup has been `killed`. If that has failed, the child may be stuck in
/// the kernel for any time, so a thread waits in the container's place, and no zombie is left.
fn reap(mut child: Child, killed: io::Result<()>) -> io::Result<ExitStatus> {
    let Err(why) = killed else { return child.wait() };
    child.kill().ok();
    thread::Builder::new().name("reaper".into()).spawn(move || child.wait())?;
    Err(why)
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::time::Instant;

    use super::*;

    #[test]
    fn a_child_is_reaped_even_if_killing_its_cgroup_times_out() {
        let child = Command::new("sleep").arg("60").spawn().unwrap();
        let (entry, began) = (format!("/proc/{}", child.id()), Instant::now());
        let why = reap(child, Err(io::ErrorKind::TimedOut.into())).unwrap_err();
        assert_eq!(why.kind(), io::ErrorKind::TimedOut);
        while Path::new(&entry).exists() {
            assert!(began.elapsed() < Duration::from_secs(30), "it is still there");
            thread::sleep(Duration::from_millis(5));
        }
    }
}
