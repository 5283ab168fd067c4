//! The one task that owns the cluster's state.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use tenantry_hdfs::Exception;
use tenantry_service::journal::{self, Replica, Writer};
use tenantry_yarn::hadoop::{AttemptId, wire};
use tenantry_yarn::messages::{
    AllocateRequest, Drain, FinalStatus, Heartbeat, HeartbeatResponse, Placement, Submission,
};
use tenantry_yarn::status::{Endpoint, LiveContainer, Overview, Status};
use tenantry_yarn::{ApiError, ApplicationId};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval};

use crate::cleanup;
use crate::cluster::{Allocation, Cluster, Settings};
use crate::issued_ids::{IssuedIds, Requester};
use crate::journal_state::{self, JournalState};

const MAX_QUEUED_EVENTS: usize = 1024;
const TICK: Duration = Duration::from_millis(200);

pub type Reply<T, E = ApiError> = oneshot::Sender<Result<T, E>>;

pub enum Event {
    NewId(Requester, Reply<ApplicationId>),
    Submit(Box<Submission>, Requester, Reply<()>),
    Kill(ApplicationId, Reply<Status>),
    Allocate(ApplicationId, Box<AllocateRequest>, Reply<Vec<Placement>>),
    RegisterMaster(AttemptId, Endpoint, Reply<wire::Registered, Exception>),
    /// The reply has this leader's epoch too.
    AllocateForYarn(AttemptId, Box<wire::Allocate>, Reply<(Allocation, u64), Exception>),
    FinishMaster(AttemptId, FinalStatus, Reply<(), Exception>),
    Heartbeat(Heartbeat, Reply<HeartbeatResponse>),
    Containers(ApplicationId, Reply<Vec<LiveContainer>>),
    Status(ApplicationId, Reply<Status>),
    List(Reply<Vec<Status>>),
    Overview(Reply<Overview>),
    Drain(Drain, Reply<()>),
    CleanupDone(ApplicationId),
    Tick,
}

#[derive(Clone)]
pub struct Handle(mpsc::Sender<Event>);

impl Handle {
    pub async fn ask<T, E: From<ApiError>>(
        &self,
        event: impl FnOnce(Reply<T, E>) -> Event,
    ) -> Result<T, E> {
        let (reply, answer) = oneshot::channel();
        let full = |_| ApiError::busy("the resource manager is overloaded or stopping");
        self.0.try_send(event(reply)).map_err(full)?;
        answer.await.map_err(|_| {
            ApiError::standby("the resource manager is stopping, or has lost the lead")
        })?
    }
}

/// Keeps the journal state while this resource manager is a standby, and runs a [`Core`] when it leads.
pub struct SchedulerReplica {
    journal_state: JournalState,
    settings: Settings,
    events: mpsc::Receiver<Event>,
}

impl SchedulerReplica {
    pub fn new(settings: Settings) -> (Self, Handle) {
        let (sender, events) = mpsc::channel(MAX_QUEUED_EVENTS);
        (Self { journal_state: JournalState::default(), settings, events }, Handle(sender))
    }
}

impl Replica for SchedulerReplica {
    fn restore(&mut self, snapshot: Option<&[u8]>) -> anyhow::Result<()> {
        self.journal_state = JournalState::default();
        snapshot.map_or(Ok(()), |snapshot| self.journal_state.apply(snapshot))
    }

    fn apply(&mut self, record: &[u8]) -> anyhow::Result<()> {
        self.journal_state.apply(record)
    }

    fn snapshot(&self) -> anyhow::Result<Vec<u8>> {
        self.journal_state.snapshot()
    }

    async fn lead(&mut self, writer: Writer) -> anyhow::Result<()> {
        // An epoch is a time, and later than any earlier leader's. So then are the IDs that begin with it.
        let now = SystemTime::now().duration_since(UNIX_EPOCH)?;
        let started = (now.max(Duration::from_millis(writer.term().epoch)), Instant::now());
        let JournalState { applications, drained, issued } =
            std::mem::take(&mut self.journal_state);
        let mut cluster = Cluster::recover(
            self.settings.clone(),
            applications.into_values().collect(),
            started.0,
        );
        cluster.drained = drained;
        let (unlogged_ids, cleanups) = (IssuedIds::default(), JoinSet::new());
        let outcome = Core { cluster, writer, issued, unlogged_ids, cleanups, started }
            .run(&mut self.events)
            .await;
        while self.events.try_recv().is_ok() {}
        outcome
    }
}

struct Core {
    cluster: Cluster,
    writer: Writer,
    issued: IssuedIds,
    unlogged_ids: IssuedIds,
    cleanups: JoinSet<ApplicationId>,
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
                Some(cleanup_done) = self.cleanups.join_next() => Event::CleanupDone(cleanup_done?),
                _ = ticks.tick() => Event::Tick,
            };
            let is_drain = matches!(event, Event::Drain(..));
            let answer = self.handle(event);
            self.persist_and_clean_up(is_drain).await?;
            answer();
        }
    }

    /// Returns the sending of the reply.
    fn handle(&mut self, event: Event) -> Box<dyn FnOnce() + Send> {
        let (cluster, epoch) = (&mut self.cluster, self.writer.term().epoch);
        cluster.set_time(self.started.0 + self.started.1.elapsed());
        match event {
            Event::NewId(requester, reply) => deferred_reply(reply, self.new_id(requester)),
            Event::Submit(submission, by, reply) => {
                deferred_reply(reply, self.submit(*submission, &by))
            }
            Event::Kill(id, reply) => deferred_reply(reply, cluster.kill(id)),
            Event::Allocate(id, request, reply) => {
                deferred_reply(reply, cluster.allocate(id, *request))
            }
            Event::RegisterMaster(attempt, endpoint, reply) => {
                deferred_reply(reply, cluster.register_master(attempt, endpoint))
            }
            Event::AllocateForYarn(attempt, request, reply) => deferred_reply(
                reply,
                cluster.allocate_for_yarn(attempt, *request).map(|it| (it, epoch)),
            ),
            Event::FinishMaster(attempt, final_status, reply) => {
                deferred_reply(reply, cluster.finish_master(attempt, final_status))
            }
            Event::Containers(id, reply) => deferred_reply(reply, Ok(cluster.live_containers(id))),
            Event::Heartbeat(heartbeat, reply) => deferred_reply(
                reply,
                cluster
                    .heartbeat(heartbeat)
                    .map(|response| HeartbeatResponse { epoch, ..response }),
            ),
            Event::Drain(drain, reply) => deferred_reply(reply, cluster.drain(drain)),
            Event::Status(id, reply) => deferred_reply(reply, cluster.status(id)),
            Event::List(reply) => deferred_reply(reply, Ok(cluster.list())),
            Event::Overview(reply) => deferred_reply(reply, Ok(cluster.overview())),
            Event::CleanupDone(id) => {
                cluster.cleanup_done(id);
                Box::new(|| {})
            }
            Event::Tick => {
                cluster.tick();
                Box::new(|| {})
            }
        }
    }

    fn new_id(&mut self, requester: Requester) -> Result<ApplicationId, ApiError> {
        self.require_space()?;
        let id = self.cluster.new_id();
        self.unlogged_ids = IssuedIds::one(id, requester);
        self.issued.add(self.unlogged_ids.clone());
        Ok(id)
    }

    fn submit(&mut self, submission: Submission, submitter: &Requester) -> Result<(), ApiError> {
        let id = submission.id;
        // The cluster knows whether it is the same submission again.
        if self.cluster.status(id).is_err() {
            self.require_space().and(self.issued.check(id, submitter))?;
            submitter.as_deref().map(|user| self.cluster.check_share(user)).transpose()?;
        }
        self.cluster.submit(submission).map(|()| self.issued.remove(id))
    }

    /// What is left of the journal's space is for the jobs that have to end.
    fn require_space(&self) -> Result<(), ApiError> {
        if self.writer.is_full() { Err(ApiError::busy(journal::Error::Full)) } else { Ok(()) }
    }

    async fn persist_and_clean_up(&mut self, has_drained: bool) -> anyhow::Result<()> {
        let ids = std::mem::take(&mut self.unlogged_ids);
        if has_drained || !ids.is_empty() || self.cluster.has_changes() {
            let Self { cluster, writer, issued, .. } = self;
            let drained = cluster.drained.clone();
            writer.append(journal_state::encode(cluster.take_changes(), &drained, ids)?).await?;
            writer
                .compact(|| {
                    journal_state::encode(cluster.records().collect(), &drained, issued.clone())
                })
                .await;
        }
        for (id, store, scratch) in self.cluster.take_cleanups() {
            self.cleanups.spawn(async move {
                cleanup::delete_scratch(store, scratch).await;
                id
            });
        }
        Ok(())
    }
}

fn deferred_reply<T: Send + 'static, E: Send + 'static>(
    reply: Reply<T, E>,
    outcome: Result<T, E>,
) -> Box<dyn FnOnce() + Send> {
    Box::new(move || drop(reply.send(outcome)))
}
