//! A small process that replays the journal when the agent dies or hangs.
//!
//! It reads a pipe from the agent. The kernel closes the pipe however the agent ends.

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Context;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::replay::{Replayer, replay};
use crate::host::cgroupfs;
use crate::host::mounts::Mounts;

const BEAT_EVERY: Duration = Duration::from_millis(900);
/// An agent that has been silent for this long is taken to be stuck.
const MAX_SILENCE: Timespec = Timespec { tv_sec: 8, tv_nsec: 0 };

/// The agent's end.
pub struct Guardian {
    process: Child,
    beat_at: Instant,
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
        // Whoever kills the agent's whole cgroup must not get the guardian too.
        if let Err(error) = Mounts::find()
            .and_then(|mounts| cgroupfs::move_process(process.id(), mounts.unified.root()))
        {
            tracing::warn!("the guardian stays in the agent's cgroup: {error:#}");
        }
        process.stdin.as_ref().map(|pipe| rustix::io::ioctl_fionbio(pipe, true)).transpose()?;
        Ok(Self { process, beat_at: Instant::now() })
    }

    /// Sends a heartbeat if one is due, and replaces a guardian that has died.
    pub fn reassure(&mut self, journal: &Path) -> anyhow::Result<()> {
        if self.beat_at.elapsed() < BEAT_EVERY {
            return Ok(());
        }
        if self.process.try_wait()?.is_some() {
            tracing::warn!("the guardian died; starting another");
            *self = Self::spawn(journal)?;
        }
        self.beat_at = Instant::now();
        self.process.stdin.as_mut().map(|pipe| pipe.write_all(b"."));
        Ok(())
    }

    pub fn dismiss(mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

/// The guardian's whole life, with the agent's pipe as its standard input.
pub fn guard(journal: &Path) -> anyhow::Result<()> {
    rustix::thread::set_name(c"tenantry-guard")?;
    // Under memory pressure it should be the last to go.
    cgroupfs::write("/proc/self/oom_score_adj".as_ref(), "-1000").ok();
    let mut pipe = std::io::stdin().lock();
    loop {
        let is_silent = poll(&mut [PollFd::new(&pipe, PollFlags::IN)], Some(&MAX_SILENCE))
            .map(|ready| ready == 0);
        let is_closed =
            is_silent == Ok(false) && !pipe.read(&mut [0; 8192]).is_ok_and(|beats| beats > 0);
        if is_closed || is_silent == Ok(true) {
            if is_closed {
                await_death(journal);
            }
            match replay(journal, Replayer::Guardian) {
                Ok(0) => {}
                Ok(undone) => tracing::warn!(
                    "the agent is dead or stuck, so its guardian undid {undone} changes"
                ),
                Err(error) => tracing::error!("{error:#}"),
            }
        }
        if is_closed {
            return Ok(());
        }
    }
}

/// A dying process closes its files one by one. Until its lock is gone it would pass for alive,
/// and its journal would be left behind.
fn await_death(journal: &Path) {
    let deadline = Instant::now() + Duration::from_secs(2);
    let Ok(alive) = std::fs::File::open(journal.join(super::ALIVE)) else { return };
    while alive.try_lock().is_err() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
}
