//! CPU, disk and memory limits, which are settings of cgroups.
//!
//! `targets` finds the cgroups and units that hold each limit, `planner` decides what to write to
//! them, and `executor` has `crate::overrides` write it. `worker` runs these on a thread of their
//! own, and `applier` has another for systemd, so the engine waits for neither.

mod applier;
mod executor;
mod mailbox;
mod memory_status;
mod planner;
mod status;
mod targets;
mod waiters;
mod worker;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tenantry_model::{Point, Resource};

use self::mailbox::{Mailbox, Request, Response};
pub use self::status::Status;
pub use self::targets::CoveredShare;
use self::worker::Worker;
use crate::host::mounts::Mounts;
use crate::observe::Observer;
use crate::undo::Journal;

/// Moving the processes of thousands of new limits at once takes some seconds.
const MAX_DELAY: Duration = Duration::from_secs(30);

/// The engine's end.
pub struct CgroupLimits {
    mailbox: Arc<Mailbox>,
    mounts: Mounts,
    thread: Option<JoinHandle<anyhow::Result<()>>>,
}

impl CgroupLimits {
    pub fn start(observer: &Observer, journal: &Journal) -> anyhow::Result<Self> {
        let mailbox = Arc::new(Mailbox::new()?);
        let (worker, journal) = (Worker::new(observer, journal, mailbox.clone())?, journal.clone());
        let thread =
            std::thread::Builder::new().name("throttle".into()).spawn(move || worker.run(&journal));
        Ok(Self {
            mailbox,
            mounts: observer.mounts.clone(),
            thread: Some(thread.context("cannot start a thread")?),
        })
    }

    /// Whether limits at this point go through cgroup v1, where any processes can be set apart.
    pub fn is_on_v1(&self, point: Point) -> bool {
        match point.resource() {
            Resource::Cpu => self.mounts.cpu.is_some(),
            Resource::Disk => self.mounts.blkio.is_some(),
            Resource::Memory | Resource::Network => false,
        }
    }

    /// Adds to what the worker has yet to take.
    pub fn request(&self, add: impl FnOnce(&mut Request)) {
        self.mailbox.request(add);
    }

    /// Whether the worker has stopped taking requests, so that no limit can be changed or lifted.
    pub fn is_stuck(&self) -> bool {
        self.mailbox.delay() > MAX_DELAY
    }

    /// Waits until there is a response to take.
    pub async fn responded(&self) {
        self.mailbox.responded.notified().await;
    }

    /// What has changed since the last call. It is an error if the worker has ended.
    pub fn take_response(&mut self) -> anyhow::Result<Response> {
        if self.thread.as_ref().is_some_and(JoinHandle::is_finished) {
            self.stop()?;
        }
        Ok(self.mailbox.take_response())
    }

    /// Ends the worker, which leaves its changes to the journal's replay.
    pub fn stop(&mut self) -> anyhow::Result<()> {
        self.request(|request| request.is_stopping = true);
        self.thread.take().map_or(Ok(()), |thread| {
            thread.join().map_err(|_| anyhow!("the throttle thread panicked"))?
        })
    }
}
