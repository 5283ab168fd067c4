//! The one task that owns the cluster's state.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use tenantry_service::journal::{self, Replica, Writer};
use tenantry_yarn::messages::{Drain, Heartbeat, Orders, Placement, Submission, Wishes};
use tenantry_yarn::status::{Overview, Status};
use tenantry_yarn::{ApplicationId, Refusal};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval};

use crate::cluster::{Cluster, Settings};
use crate::issued::{Issued, Requester};
use crate::janitor;
use crate::ledger::{self, Ledger};

const MAX_QUEUED_EVENTS: usize = 1024;
const TICK: Duration = Duration::from_millis(200);

pub type Reply<T> = oneshot::Sender<Result<T, Refusal>>;

pub enum Event {
    NewId(Requester, Reply<ApplicationId>),
    Submit(Box<Submission>, Requester, Reply<()>),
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
        let started = (now.max(Duration::from_millis(writer.term().epoch)), Instant::now());
        let Ledger { applications, drained, issued } = std::mem::take(&mut self.ledger);
        let mut cluster = Cluster::recover(
            self.settings.clone(),
            applications.into_values().collect(),
            started.0,
        );
        cluster.drained = drained;
        let (unlogged_ids, janitors) = (Issued::default(), JoinSet::new());
        let outcome = Core { cluster, writer, issued, unlogged_ids, janitors, started }
            .run(&mut self.events)
            .await;
        while self.events.try_recv().is_ok() {}
        outcome
    }
}

struct Core {
    cluster: Cluster,
    writer: Writer,
    issued: Issued,
    unlogged_ids: Issued,
    janitors: JoinSet<ApplicationId>,
    /// One moment on both clocks. The cluster's time follows the one that never jumps.
    started: (Duration, Instant),
}

impl Core {
    /// If the journal fails, so does this: the state is ahead of it, and nobody may see that.
    async fn run(mut self, events: &mut mpsc::Receiver<Event>) -> anyhow::Result<()> {
        let (mut ticks, over) = (interval(TICK), self.writer.term().ended().clone());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.writer.set_active();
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
            Event::NewId(requester, reply) => later(reply, self.new_id(requester)),
            Event::Submit(submission, by, reply) => later(reply, self.submit(*submission, &by)),
            Event::Kill(id, reply) => later(reply, cluster.kill(id)),
            Event::Wish(id, wishes, reply) => later(reply, cluster.wish(id, *wishes)),
            Event::Heartbeat(heartbeat, reply) => {
                let epoch = self.writer.term().epoch;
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

    fn new_id(&mut self, requester: Requester) -> Result<ApplicationId, Refusal> {
        self.require_space()?;
        let id = self.cluster.new_id();
        self.unlogged_ids = Issued::one(id, requester);
        self.issued.add(self.unlogged_ids.clone());
        Ok(id)
    }

    fn submit(&mut self, submission: Submission, submitter: &Requester) -> Result<(), Refusal> {
        let id = submission.id;
        // The cluster knows whether it is the same submission again.
        if self.cluster.status(id).is_err() {
            self.require_space().and(self.issued.check(id, submitter))?;
            submitter.as_deref().map(|user| self.cluster.check_share(user)).transpose()?;
        }
        self.cluster.submit(submission).map(|()| self.issued.remove(id))
    }

    /// What is left of the journal's space is for the jobs that have to end.
    fn require_space(&self) -> Result<(), Refusal> {
        if self.writer.is_full() { Err(Refusal::busy(journal::Error::Full)) } else { Ok(()) }
    }

    async fn carry_out(&mut self, has_drained: bool) -> anyhow::Result<()> {
        let ids = std::mem::take(&mut self.unlogged_ids);
        if has_drained || !ids.is_empty() || self.cluster.has_changes() {
            let Self { cluster, writer, issued, .. } = self;
            let drained = cluster.drained.clone();
            writer.append(ledger::encode(cluster.take_changes(), &drained, ids)?).await?;
            writer
                .compact(|| ledger::encode(cluster.records().collect(), &drained, issued.clone()))
                .await;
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
