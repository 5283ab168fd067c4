//! The way of a call to the namesystem: the control point, the handlers' queue, the lock, and
//! afterwards the journal. A call waits at the first and the last without holding anything.
//!
//! The trip to a handler costs more than most calls do. So a client's write or short read runs
//! inline if the lock is free. A long change would keep all others from the lock in any case.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tenantry_hdfs::{Key, Kind, Result};
use tenantry_meter::{ControlPoint, RwLock, ThreadPool};
use tenantry_service::journal::{Epoch, Journal};
use tokio::sync::{mpsc, oneshot, watch};

use crate::caller::Users;
use crate::edit_log::{EditLog, PendingSync};
use crate::fair_queue::FairQueue;
use crate::namesystem::{Namesystem, Now};

/// Below the two minutes for which Hadoop's client waits.
const MAX_DELAY: Duration = Duration::from_secs(100);
const MAX_QUEUED: usize = 32_768;

/// Asks for a checkpoint, and is told whether it has been made.
pub type Save = oneshot::Sender<anyhow::Result<()>>;

/// A call's priority class, which decides how it gets to a handler.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Qos {
    Client,
    /// Lease renewals and the monitor. Nothing throttles them, and they have their own handler.
    Protected,
    /// Likewise, but a standby takes these too: heartbeats, with what data nodes say of their replicas.
    Reports,
}

pub struct Server {
    pub users: Users,
    pub key: Key,
    pub journal: Journal,
    pub log: EditLog,
    /// None if replies go out in the order in which they are ready.
    pub fair_queue: Option<FairQueue>,
    namesystem: RwLock<Namesystem>,
    point: ControlPoint,
    handlers: ThreadPool,
    protected: ThreadPool,
    saves: mpsc::Sender<Save>,
    /// A standby has every edit from before this time. The leader has none, and every edit.
    caught_up: watch::Sender<Option<Instant>>,
}

impl Server {
    pub fn new(
        namesystem: Namesystem,
        users: Users,
        key: Key,
        journal: Journal,
        saves: mpsc::Sender<Save>,
        fair_queue: Option<FairQueue>,
    ) -> std::io::Result<Self> {
        let cpus = std::thread::available_parallelism()?.get();
        // No handler waits for anything but the lock, so more of them than CPUs would gain nothing.
        let threads = cpus.clamp(2, 16);
        Ok(Self {
            users,
            key,
            journal,
            log: EditLog::default(),
            fair_queue,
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
        let server = self.clone();
        self.handlers
            .run(move || server.view(|it| it.require_lead().and_then(|()| query(it))))
            .await?
    }

    /// As [`Self::read`], for a query that is never long: one path, or a few names.
    pub async fn inline<T: Send + 'static>(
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
        qos: Qos,
        change: impl FnOnce(&mut Namesystem) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.log.check_room()?;
        if qos == Qos::Reports {
            // A replica makes sense only after the edits that led to it, all of which were written by now.
            let arrived = Some(Instant::now());
            self.caught_up
                .subscribe()
                .wait_for(|time| time.is_none() || *time > arrived)
                .await
                .ok();
        }
        let change = move |namesystem: &mut Namesystem| {
            if qos != Qos::Reports {
                namesystem.require_lead()?;
            }
            change(namesystem)
        };
        let (outcome, sync) = 'changed: {
            if qos == Qos::Client
                && let Some(mut namesystem) = self.namesystem.try_write()
            {
                break 'changed self.apply(&mut namesystem, change);
            }
            let server = self.clone();
            let pool = if qos == Qos::Client { &self.handlers } else { &self.protected };
            pool.run(move || server.apply(&mut server.namesystem.write(), change)).await?
        };
        sync.wait().await.and(outcome)
    }

    /// Takes in what the leader has written.
    pub fn follow<T>(&self, change: impl FnOnce(&mut Namesystem) -> T) -> T {
        self.apply(&mut self.namesystem.write(), change).0
    }

    pub fn caught_up(&self, as_of: Instant) {
        self.caught_up.send_replace(Some(as_of));
    }

    pub fn become_active(&self, epoch: Epoch) {
        self.follow(|namesystem| namesystem.start(self.users.superuser(), epoch));
        self.caught_up.send_replace(None);
    }

    /// The calls that wait for the journal are told to go elsewhere.
    pub fn become_standby(&self) {
        self.caught_up(Instant::now());
        let mut namesystem = self.namesystem.write();
        namesystem.epoch = None;
        self.log.abandon();
    }

    fn apply<T>(
        &self,
        namesystem: &mut Namesystem,
        change: impl FnOnce(&mut Namesystem) -> T,
    ) -> (T, PendingSync) {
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
        let (reply, outcome) = oneshot::channel();
        self.saves.send(reply).await.ok();
        outcome
            .await
            .map_err(|why| Kind::Io.because(why))?
            .map_err(|why| Kind::Io.because(format!("{why:#}")))
    }
}

/// A half-applied change must not be served or saved. It is not journaled, so a restart is clean.
struct AbortOnPanic;

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            std::process::abort();
        }
    }
}
