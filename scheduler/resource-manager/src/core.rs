//! The one task that owns the cluster's state.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use tenantry_service::Stop;
use tenantry_service::journal::Journal;
use tenantry_yarn::messages::{Heartbeat, Orders, Placement, Submission, Wishes};
use tenantry_yarn::status::{Overview, Status};
use tenantry_yarn::{ApplicationId, Refusal};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval};

use crate::cluster::{Cluster, Record, Settings};
use crate::janitor;
use crate::ledger::Ledger;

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
        answer.await.map_err(|_| Refusal::busy("the resource manager is stopping"))?
    }
}

pub struct Core<J> {
    cluster: Cluster,
    ledger: Ledger<J>,
    events: mpsc::Receiver<Event>,
    janitors: JoinSet<ApplicationId>,
    /// One moment on both clocks. The cluster's time follows the one that never jumps.
    started: (Duration, Instant),
}

impl<J: Journal> Core<J> {
    pub fn new(
        ledger: Ledger<J>,
        records: Vec<Record>,
        settings: Settings,
    ) -> anyhow::Result<(Self, Handle)> {
        let started = (SystemTime::now().duration_since(UNIX_EPOCH)?, Instant::now());
        let cluster = Cluster::recover(settings, records, started.0);
        let (sender, events) = mpsc::channel(MAX_QUEUED_EVENTS);
        Ok((Self { cluster, ledger, events, janitors: JoinSet::new(), started }, Handle(sender)))
    }

    /// If the journal fails, so does this: the state is ahead of the disk, and nobody may see it.
    pub async fn run(mut self, stop: Stop) -> anyhow::Result<()> {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let event = tokio::select! {
                () = stop.cancelled() => return Ok(()),
                Some(event) = self.events.recv() => event,
                Some(cleared) = self.janitors.join_next() => Event::Cleared(cleared?),
                _ = ticks.tick() => Event::Tick,
            };
            let answer = self.handle(event);
            self.carry_out().await?;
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
            Event::Heartbeat(heartbeat, reply) => later(reply, cluster.heartbeat(heartbeat)),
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

    async fn carry_out(&mut self) -> anyhow::Result<()> {
        let changed = self.cluster.take_changes();
        if !changed.is_empty() {
            self.ledger.write(changed).await?;
        }
        if self.ledger.wants_checkpoint() {
            self.ledger.checkpoint(self.cluster.records().collect()).await?;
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
