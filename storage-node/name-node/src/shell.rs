//! The way of a call to the namesystem: the control point, the handlers' queue, the lock, and
//! afterwards the journal. A call waits at the first and the last without holding anything.
//!
//! The trip to a handler costs more than most calls do. So a client's change or glance is made on
//! the spot if the lock is free. A long change would keep all others from the lock in any case.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tenantry_hdfs::{Key, Kind, Result};
use tenantry_meter::{ControlPoint, RwLock, ThreadPool};
use tenantry_service::journal::{Epoch, Journal};
use tokio::sync::{mpsc, oneshot, watch};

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
    /// Lease renewals and upkeep. Nothing throttles them, and they have their own handler.
    Protected,
    /// Likewise, but a standby takes these too: heartbeats, with what data nodes say of their replicas.
    Reports,
}

pub struct Shell {
    pub users: Users,
    pub key: Key,
    pub journal: Journal,
    pub log: Log,
    /// None if replies go out in the order in which they are ready.
    pub turns: Option<Turns>,
    namesystem: RwLock<Namesystem>,
    point: ControlPoint,
    handlers: ThreadPool,
    protected: ThreadPool,
    saves: mpsc::Sender<Save>,
    /// A standby has every edit from before this time. The leader has none, and every edit.
    caught_up: watch::Sender<Option<Instant>>,
}

impl Shell {
    pub fn new(
        namesystem: Namesystem,
        users: Users,
        key: Key,
        journal: Journal,
        saves: mpsc::Sender<Save>,
        takes_turns: bool,
    ) -> std::io::Result<Self> {
        let cpus = std::thread::available_parallelism()?.get();
        // No handler waits for anything but the lock, so more of them than CPUs would gain nothing.
        let threads = cpus.clamp(2, 16);
        Ok(Self {
            users,
            key,
            journal,
            log: Log::default(),
            turns: takes_turns.then(|| Turns::new(cpus)),
            namesystem: RwLock::new("store.namespace", namesystem),
            point: ControlPoint::operations("store.rpc").max_delay(MAX_DELAY),
            handlers: ThreadPool::new("store.handlers", threads, MAX_QUEUED, None)?,
            protected: ThreadPool::new("store.protected", 1, MAX_QUEUED, None)?,
            saves,
            caught_up: watch::Sender::new(Some(Instant::now())),
        })
    }

    pub fn require_lead(&self) -> Result<()> {
        self.journal.require_lead().map_err(|why| Kind::Standby.because(why))
    }

    /// Waits at the control point, as each call of a client must first.
    pub async fn admit(&self) -> Result<()> {
        self.require_lead()?;
        self.point.pass(1).await.map_err(|why| Kind::Busy.because(why))
    }

    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        query: impl FnOnce(&Namesystem) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shell = self.clone();
        self.handlers
            .run(move || shell.view(|it| it.require_lead().and_then(|()| query(it))))
            .await?
    }

    /// As [`Self::read`], for a query that is never long: one path, or a few names.
    pub async fn glance<T: Send + 'static>(
        self: &Arc<Self>,
        query: impl FnOnce(&Namesystem) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if let Some(namesystem) = self.namesystem.try_read() {
            return namesystem.require_lead().and_then(|()| query(&namesystem));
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
        if lane == Lane::Reports {
            // A replica makes sense only after the edits that led to it, all of which were written by now.
            let arrived = Some(Instant::now());
            self.caught_up
                .subscribe()
                .wait_for(|time| time.is_none() || *time > arrived)
                .await
                .ok();
        }
        let change = move |namesystem: &mut Namesystem| {
            if lane != Lane::Reports {
                namesystem.require_lead()?;
            }
            change(namesystem)
        };
        let (outcome, ticket) = 'changed: {
            if lane == Lane::Client
                && let Some(mut namesystem) = self.namesystem.try_write()
            {
                break 'changed self.apply(&mut namesystem, change);
            }
            let shell = self.clone();
            let pool = if lane == Lane::Client { &self.handlers } else { &self.protected };
            pool.run(move || shell.apply(&mut shell.namesystem.write(), change)).await?
        };
        self.log.synced(ticket).await.and(outcome)
    }

    /// Takes in what the leader has written.
    pub fn follow<T>(&self, change: impl FnOnce(&mut Namesystem) -> T) -> T {
        self.apply(&mut self.namesystem.write(), change).0
    }

    pub fn caught_up(&self, as_of: Instant) {
        self.caught_up.send_replace(Some(as_of));
    }

    pub fn take_office(&self, epoch: Epoch) {
        self.follow(|namesystem| namesystem.start(self.users.superuser(), epoch));
        self.caught_up.send_replace(None);
    }

    /// The calls that wait for the journal are told to go elsewhere.
    pub fn leave_office(&self) {
        self.caught_up(Instant::now());
        let mut namesystem = self.namesystem.write();
        namesystem.epoch = None;
        self.log.abandon();
    }

    fn apply<T>(
        &self,
        namesystem: &mut Namesystem,
        change: impl FnOnce(&mut Namesystem) -> T,
    ) -> (T, Ticket) {
        let _guard = AbortOnPanic;
        (namesystem.now, namesystem.is_disk_full) = (Now::read(), self.journal.is_full());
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
