//! A small process that replays the journal when the agent dies or hangs.
//!
//! It reads a pipe from the agent. The kernel closes the pipe however the agent ends.

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Context;
use nix::sys::signal::SigSet;
use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTSTP, SIGTTOU};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

use super::replay::{Replayer, replay, try_lock_for};
use crate::host::cgroupfs;
use crate::host::mounts::Mounts;

const HEARTBEAT_EVERY: Duration = Duration::from_millis(900);
/// An agent that has been silent for this long is taken to be stuck.
const HEARTBEAT_TIMEOUT: Timespec = Timespec { tv_sec: 8, tv_nsec: 0 };
/// systemd may be reloading or stuck at the moment when the agent dies.
const RETRY_FOR: Duration = Duration::from_secs(600);
const RETRY_EVERY: Duration = Duration::from_secs(2);

/// The agent's end.
pub struct Guardian {
    process: Child,
    heartbeat_at: Instant,
}

impl Guardian {
    pub fn spawn(journal: &Path) -> anyhow::Result<Self> {
        // This link works even after an upgrade has replaced the file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("tenantry").arg("guardian").arg(journal).current_dir("/");
        let process = command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .context("cannot start the guardian")?;
        if let Err(error) = leave_agents_cgroup(process.id()) {
            tracing::warn!("the guardian stays in the agent's cgroup: {error:#}");
        }
        process.stdin.as_ref().map(|pipe| rustix::io::ioctl_fionbio(pipe, true)).transpose()?;
        Ok(Self { process, heartbeat_at: Instant::now() })
    }

    /// Sends a heartbeat if one is due, and replaces a guardian that has died.
    pub fn send_heartbeat(&mut self, journal: &Path) -> anyhow::Result<()> {
        if self.heartbeat_at.elapsed() < HEARTBEAT_EVERY {
            return Ok(());
        }
        if self.process.try_wait()?.is_some() {
            tracing::warn!("the guardian died; starting another");
            *self = Self::spawn(journal)?;
        }
        self.heartbeat_at = Instant::now();
        // A guardian that somebody has stopped would not notice a hang.
        kill_process(Pid::from_child(&self.process), Signal::CONT).ok();
        self.process.stdin.as_mut().map(|pipe| pipe.write_all(b"."));
        Ok(())
    }

    pub fn stop(mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

/// Whoever kills the agent's whole cgroup must not get the guardian too. On a hybrid host, systemd
/// and Docker make that cgroup at the same path in several hierarchies, and remove it from each.
fn leave_agents_cgroup(guardian: cgroupfs::Pid) -> anyhow::Result<()> {
    let mounts = Mounts::find()?;
    let path = cgroupfs::cgroup_of(guardian, None).context("cannot read its cgroup")?;
    if path == Path::new("/") {
        return Ok(());
    }
    cgroupfs::move_process(guardian, mounts.unified.root())?;
    (mounts.v1.iter())
        .filter(|hierarchy| cgroupfs::processes(&hierarchy.dir(&path)).contains(&guardian))
        .try_for_each(|hierarchy| cgroupfs::move_process(guardian, hierarchy.root()))
}

/// The guardian's whole life, with the agent's pipe as its standard input. The process must have
/// no other thread yet.
pub fn guard(journal: &Path) -> anyhow::Result<()> {
    // If it is stopped when the agent dies, the kernel sends its orphaned process group SIGHUP.
    // The others come from a terminal that it shares with the agent.
    SigSet::from_iter([SIGHUP, SIGINT, SIGQUIT, SIGTSTP, SIGTTOU]).thread_block()?;
    set_parent_process_death_signal(Some(Signal::CONT))?;
    rustix::thread::set_name(c"tenantry-guard")?;
    // Under memory pressure it should be the last to go.
    cgroupfs::write("/proc/self/oom_score_adj".as_ref(), "-1000").ok();

    let mut pipe = std::io::stdin().lock();
    let mut is_undone = false;
    loop {
        match poll(&mut [PollFd::new(&pipe, PollFlags::IN)], Some(&HEARTBEAT_TIMEOUT)) {
            Ok(0) => is_undone = is_undone || undo(journal),
            Ok(_) if pipe.read(&mut [0; 8192]).is_ok_and(|heartbeats| heartbeats > 0) => {
                is_undone = false
            }
            Ok(_) => break,
            Err(_) => {}
        }
    }
    // A dying process closes its files one by one. Until its lock is gone it would pass for alive,
    // and its journal would be left behind.
    if let Ok(alive) = std::fs::File::open(journal.join(super::ALIVE)) {
        try_lock_for(&alive, Duration::from_secs(2));
    }
    let deadline = Instant::now() + RETRY_FOR;
    while !undo(journal) && Instant::now() < deadline {
        std::thread::sleep(RETRY_EVERY);
    }
    Ok(())
}

/// Says whether all is undone.
fn undo(journal: &Path) -> bool {
    let outcome = replay(journal, Replayer::Guardian);
    match &outcome {
        Ok(0) => {}
        Ok(undone) => {
            tracing::warn!("the agent is dead or stuck, so its guardian undid {undone} changes");
        }
        Err(error) => tracing::error!("{error:#}"),
    }
    outcome.is_ok()
}
