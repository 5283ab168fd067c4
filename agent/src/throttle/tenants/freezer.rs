//! Freezes single threads in long queries, each in a cgroup of its own.
//!
//! Moving a thread is slow, so a thread of the agent's does that, and each one keeps its cgroup for
//! a while.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use anyhow::Context;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::host::cgroupfs::{self, Pid};
use crate::host::mounts::Hierarchy;
use crate::host::{self, threaded};
use crate::undo::{Entry, Journal, Record};

/// The queries of further threads run on.
const MAX_THREADS: usize = 256;
/// A thread goes back to its server's cgroup once it has not been frozen for this long.
const KEEP_FOR: Duration = Duration::from_secs(3);
const REVIEW_EVERY: Duration = Duration::from_millis(500);

struct Thread {
    /// None until it has been moved, and if that has failed.
    cgroup: Option<(PathBuf, Entry)>,
    is_frozen: bool,
    /// When it was last moved or frozen. None while it waits for the mover.
    used_at: Option<Instant>,
}

impl Thread {
    const QUEUED: Self = Self { cgroup: None, is_frozen: false, used_at: None };

    fn is_idle(&self, now: Instant) -> bool {
        !self.is_frozen && self.used_at.is_some_and(|at| now > at + KEEP_FOR)
    }
}

type Threads = Arc<Mutex<HashMap<Pid, Thread>>>;

pub struct Freezer {
    threads: Threads,
    to_move: SyncSender<Pid>,
}

struct Mover {
    threads: Threads,
    unified: Hierarchy,
    journal: Journal,
    last_failure: String,
}

impl Freezer {
    pub fn start(unified: Hierarchy, journal: Journal) -> std::io::Result<Self> {
        let (threads, (to_move, requests)) = (Threads::default(), sync_channel(MAX_THREADS));
        let mover =
            Mover { threads: threads.clone(), unified, journal, last_failure: String::new() };
        std::thread::Builder::new().name("thread-mover".into()).spawn(|| mover.run(requests))?;
        Ok(Self { threads, to_move })
    }

    /// Says whether that has frozen the thread. One that has no cgroup yet gets one for next time.
    pub fn freeze(&self, id: Pid) -> bool {
        let mut threads = self.threads.lock();
        let has_room = threads.len() < MAX_THREADS;
        match threads.get_mut(&id) {
            // A thread that it has started is in its cgroup too, and may serve everybody.
            Some(Thread { cgroup: Some((dir, _)), is_frozen: is_frozen @ false, used_at }) => {
                *is_frozen =
                    threaded::threads(dir) == [id] && threaded::set_frozen(dir, true).is_ok();
                *used_at = if *is_frozen { Some(Instant::now()) } else { *used_at };
                *is_frozen
            }
            None if has_room && self.to_move.try_send(id).is_ok() => {
                threads.insert(id, Thread::QUEUED);
                false
            }
            _ => false,
        }
    }

    pub fn thaw(&self, id: Pid) -> anyhow::Result<()> {
        let mut threads = self.threads.lock();
        let Some(Thread { cgroup: Some((dir, _)), is_frozen, .. }) = threads.get_mut(&id) else {
            return Ok(());
        };
        *is_frozen = false;
        cgroupfs::unless_gone(threaded::set_frozen(dir, false))
    }
}

impl Mover {
    fn run(mut self, requests: Receiver<Pid>) {
        loop {
            let timeout = if self.threads.lock().is_empty() { Duration::MAX } else { REVIEW_EVERY };
            let outcome = match requests.recv_timeout(timeout) {
                Ok(id) => {
                    let moved = self.move_in(id);
                    let now = Instant::now();
                    self.threads.lock().entry(id).and_modify(|thread| thread.used_at = Some(now));
                    moved
                }
                Err(RecvTimeoutError::Timeout) => Ok(()),
                Err(RecvTimeoutError::Disconnected) => return,
            };
            if let Err(error) = cgroupfs::unless_gone(outcome).and(self.move_idle_back()) {
                let failure = error.root_cause().to_string();
                if std::mem::replace(&mut self.last_failure, failure) != self.last_failure {
                    tracing::warn!("cannot hold a long query: {error:#}");
                }
            }
        }
    }

    fn move_in(&self, id: Pid) -> anyhow::Result<()> {
        host::require_host_pids().context("the agent cannot move its thread")?;
        let (Some(path), Some(lock)) = (cgroupfs::cgroup_of(id, None), self.journal.try_lock()?)
        else {
            return Ok(());
        };
        let server = threaded::server_of(&path).unwrap_or(&path);
        let dir = threaded::dir_for(&self.unified.dir(server), id);
        let entry = lock.record(None, &Record::ThreadedChild { dir: dir.clone().into() })?;
        if let Err(error) = threaded::create(&dir, id) {
            return lock.undo(entry).and(Err(error));
        }
        self.threads.lock().entry(id).and_modify(|thread| thread.cgroup = Some((dir, entry)));
        Ok(())
    }

    fn move_idle_back(&self) -> anyhow::Result<()> {
        // Without the lock there is a replay, which moves them all.
        let Some(lock) = self.journal.try_lock()? else { return Ok(()) };
        let now = Instant::now();
        let idle: Vec<_> =
            self.threads.lock().extract_if(|_, thread| thread.is_idle(now)).collect();
        let entries = idle.into_iter().filter_map(|(_, thread)| Some(thread.cgroup?.1));
        entries.map(|entry| lock.undo(entry)).fold(Ok(()), Result::and)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_is_not_forgotten_while_it_waits_to_be_moved() {
        let start = Instant::now();
        let (queued, later) = (Thread::QUEUED, start + 2 * KEEP_FOR);
        assert!(!queued.is_idle(later));
        let moved = Thread { used_at: Some(start), ..queued };
        assert_eq!([start, later].map(|now| moved.is_idle(now)), [false, true]);
    }
}
