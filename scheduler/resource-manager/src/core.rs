//! The one task that owns the cluster's state.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use tenantry_service::journal::{Replica, Writer};
use tenantry_yarn::messages::{Drain, Heartbeat, Orders, Placement, Submission, Wishes};
use tenantry_yarn::status::{Overview, Status};
use tenantry_yarn::{ApplicationId, Refusal};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval};

use crate::cluster::{Cluster, Settings};
use crate::janitor;
use crate::ledger::{self, Ledger};

const MAX_QUEUED_EVENTS: usize = 1024;
const TICK: Duration = Duration::from_millis(200);

pub type Reply<T> = oneshot::Sender<Result<T, Refusal>>;

pub enum Event {
    NewId(Reply<ApplicationId>),
    Submit(Box<Submission>, Reply<()>),
    Kill(ApplicationId, Reply<Status>),
    Wish(ApplicationId, Box<Wishes>, Reply<Vec<Placement>>),
    Heartbeat(Heartbeat, Reply<Orders>),
    Status(ApplicationId, Reply<Status>),
    List(Reply<Vec<Status>>),
    Overview(Reply<Overview>),
    Drain(Drain, Reply<()>),
    Cleared(ApplicationId),
    Tick,
}

#[derive(Clone)]
pub struct Handle(mpsc::Sender<Event>);

impl Handle {
    pub async fn ask<T>(&self, event: impl FnOnce(Reply<T>) -> Event) -> Result<T, Refusal> {
        let (reply, answer) = oneshot::channel();
        let full = |_| Refusal::busy("the resource manager is overloaded or stopping");
        self.0.try_send(event(reply)).map_err(full)?;
        answer.await.map_err(|_| {
            Refusal::standby("the resource manager is stopping, or has lost the lead")
        })?
    }
}

/// Keeps the ledger while this resource manager is a standby, and runs a [`Core`] when it leads.
pub struct Understudy {
    ledger: Ledger,
    settings: Settings,
    events: mpsc::Receiver<Event>,
}

impl Understudy {
    pub fn new(settings: Settings) -> (Self, Handle) {
        let (sender, events) = mpsc::channel(MAX_QUEUED_EVENTS);
        (Self { ledger: Ledger::default(), settings, events }, Handle(sender))
    }
}

impl Replica for Understudy {
    fn restore(&mut self, snapshot: Option<&[u8]>) -> anyhow::Result<()> {
        self.ledger = Ledger::default();
        snapshot.map_or(Ok(()), |snapshot| self.ledger.apply(snapshot))
    }

    fn apply(&mut self, record: &[u8]) -> anyhow::Result<()> {
        self.ledger.apply(record)
    }

    fn snapshot(&self) -> anyhow::Result<Vec<u8>> {
        self.ledger.snapshot()
    }

    async fn lead(&mut self, writer: Writer) -> anyhow::Result<()> {
        // An epoch is a time, and later than any earlier leader's. So then are the IDs that begin with it.
        let now = SystemTime::now().duration_since(UNIX_EPOCH)?;
        let started = (now.max(Duration::from_millis(writer.tenure().epoch)), Instant::now());
        let Ledger { applications, drained } = std::mem::take(&mut self.ledger);
        let mut cluster = Cluster::recover(
            self.settings.clone(),
            applications.into_values().collect(),
            started.0,
        );
        cluster.drained = drained;
        let outcome =
            Core { cluster, writer, janitors: JoinSet::new(), started }.run(&mut self.events).await;
        while self.events.try_recv().is_ok() {}
        outcome
    }
}

struct Core {
    cluster: Cluster,
    writer: Writer,
    janitors: JoinSet<ApplicationId>,
    /// One moment on both clocks. The cluster's time follows the one that never jumps.
    started: (Duration, Instant),
}

impl Core {
    /// If the journal fails, so does this: the state is ahead of it, and nobody may see that.
    async fn run(mut self, events: &mut mpsc::Receiver<Event>) -> anyhow::Result<()> {
        let (mut ticks, over) = (interval(TICK), self.writer.tenure().over().clone());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.writer.announce();
        loop {
            let event = tokio::select! {
                () = over.cancelled() => return Ok(()),
                Some(event) = events.recv() => event,
                Some(cleared) = self.janitors.join_next() => Event::Cleared(cleared?),
                _ = ticks.tick() => Event::Tick,
            };
            let is_drain = matches!(event, Event::Drain(..));
            let answer = self.handle(event);
            self.carry_out(is_drain).await?;
            answer();
        }
    }

    /// Returns the sending of the reply.
    fn handle(&mut self, event: Event) -> Box<dyn FnOnce() + Send> {
        let cluster = &mut self.cluster;
        cluster.set_time(self.started.0 + self.started.1.elapsed());
        match event {
            Event::NewId(reply) => later(reply, Ok(cluster.new_id())),
            Event::Submit(submission, reply) => later(reply, cluster.submit(*submission)),
            Event::Kill(id, reply) => later(reply, cluster.kill(id)),
            Event::Wish(id, wishes, reply) => later(reply, cluster.wish(id, *wishes)),
            Event::Heartbeat(heartbeat, reply) => {
                let epoch = self.writer.tenure().epoch;
                later(reply, cluster.heartbeat(heartbeat).map(|orders| Orders { epoch, ..orders }))
            }
            Event::Drain(drain, reply) => later(reply, cluster.drain(drain)),
            Event::Status(id, reply) => later(reply, cluster.status(id)),
            Event::List(reply) => later(reply, Ok(cluster.list())),
            Event::Overview(reply) => later(reply, Ok(cluster.overview())),
            Event::Cleared(id) => {
                cluster.cleared(id);
                Box::new(|| {})
            }
            Event::Tick => {
                cluster.tick();
                Box::new(|| {})
            }
        }
    }

    async fn carry_out(&mut self, has_drained: bool) -> anyhow::Result<()> {
        if has_drained || self.cluster.has_changes() {
            let drained = self.cluster.drained.clone();
            self.writer.append(ledger::encode(self.cluster.take_changes(), &drained)?).await?;
            self.writer.tidy(|| ledger::encode(self.cluster.records().collect(), &drained)).await;
        }
        for (id, store, scratch) in self.cluster.take_litter() {
            self.janitors.spawn(async move {
                janitor::clear(store, scratch).await;
                id
            });
        }
        Ok(())
    }
}

fn later<T: Send + 'static>(
    reply: Reply<T>,
    outcome: Result<T, Refusal>,
) -> Box<dyn FnOnce() + Send> {
    Box::new(move || drop(reply.send(outcome)))
}
