//! The way of a call to the namesystem: the control point, the handlers' queue, the lock, and
//! afterwards the journal. A call waits at the first and the last without holding anything.
//!
//! The trip to a handler costs more than most calls do. So a client's change or glance is made on
//! the spot if the lock is free. A long change would keep all others from the lock in any case.

use std::sync::Arc;
use std::time::Duration;

use tenantry_hdfs::{Kind, Result};
use tenantry_meter::{ControlPoint, RwLock, ThreadPool};
use tokio::sync::{mpsc, oneshot};

use crate::caller::Users;
use crate::keeper::Save;
use crate::log::{Log, Ticket};
use crate::namesystem::{Namesystem, Now};
use crate::turns::Turns;

/// Below the two minutes for which Hadoop's client waits.
const MAX_DELAY: Duration = Duration::from_secs(100);
const MAX_QUEUED: usize = 32_768;

/// How a call gets to a handler.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Client,
    /// Heartbeats, lease renewals and upkeep. Nothing throttles them, and they have their own handler.
    Protected,
}

pub struct Shell {
    pub users: Users,
    pub log: Log,
    /// None if replies go out in the order in which they are ready.
    pub turns: Option<Turns>,
    namesystem: RwLock<Namesystem>,
    point: ControlPoint,
    handlers: ThreadPool,
    protected: ThreadPool,
    saves: mpsc::Sender<Save>,
}

impl Shell {
    pub fn new(
        mut namesystem: Namesystem,
        users: Users,
        saves: mpsc::Sender<Save>,
        takes_turns: bool,
    ) -> std::io::Result<Self> {
        let log = Log::default();
        log.add(&namesystem.take_record());
        let cpus = std::thread::available_parallelism()?.get();
        // No handler waits for anything but the lock, so more of them than CPUs would gain nothing.
        let threads = cpus.clamp(2, 16);
        Ok(Self {
            users,
            log,
            turns: takes_turns.then(|| Turns::new(cpus)),
            namesystem: RwLock::new("store.namespace", namesystem),
            point: ControlPoint::operations("store.rpc").max_delay(MAX_DELAY),
            handlers: ThreadPool::new("store.handlers", threads, MAX_QUEUED, None)?,
            protected: ThreadPool::new("store.protected", 1, MAX_QUEUED, None)?,
            saves,
        })
    }

    /// Waits at the control point, as each call of a client must first.
    pub async fn admit(&self) -> Result<()> {
        self.point.pass(1).await.map_err(|why| Kind::Busy.because(why))
    }

    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        query: impl FnOnce(&Namesystem) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shell = self.clone();
        self.handlers.run(move || shell.view(query)).await?
    }

    /// As [`Self::read`], for a query that looks at one path and so is never long.
    pub async fn glance<T: Send + 'static>(
        self: &Arc<Self>,
        query: impl FnOnce(&Namesystem) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if let Some(namesystem) = self.namesystem.try_read() {
            return query(&namesystem);
        }
        self.read(query).await
    }

    /// Returns when all that `change` has done, or could have seen, is on disk.
    pub async fn write<T: Send + 'static>(
        self: &Arc<Self>,
        lane: Lane,
        change: impl FnOnce(&mut Namesystem) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.log.check_room()?;
        let (outcome, ticket) = 'changed: {
            if lane == Lane::Client
                && let Some(mut namesystem) = self.namesystem.try_write()
            {
                break 'changed self.apply(&mut namesystem, change);
            }
            let shell = self.clone();
            let pool = if lane == Lane::Protected { &self.protected } else { &self.handlers };
            pool.run(move || shell.apply(&mut shell.namesystem.write(), change)).await?
        };
        self.log.synced(ticket).await;
        outcome
    }

    fn apply<T>(
        &self,
        namesystem: &mut Namesystem,
        change: impl FnOnce(&mut Namesystem) -> T,
    ) -> (T, Ticket) {
        let _guard = AbortOnPanic;
        namesystem.now = Now::read();
        (change(namesystem), self.log.add(&namesystem.take_record()))
    }

    /// Reads on this thread.
    pub fn view<T>(&self, query: impl FnOnce(&Namesystem) -> T) -> T {
        query(&self.namesystem.read())
    }

    /// Makes a checkpoint.
    pub async fn save(&self) -> Result<()> {
        let (asker, outcome) = oneshot::channel();
        self.saves.send(asker).await.ok();
        outcome
            .await
            .map_err(|why| Kind::Io.because(why))?
            .map_err(|why| Kind::Io.because(format!("{why:#}")))
    }
}

/// A change that stops halfway leaves a namespace that must not be served or saved. The journal has
/// none of it, so a restart is clean.
struct AbortOnPanic;

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            std::process::abort();
        }
    }
}
