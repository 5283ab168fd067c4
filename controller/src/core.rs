//! The controller's one queue of events, and the handler of each.
//!
//! The parts that it drives are deterministic. This shell alone reads the clock, waits for the
//! journal and writes to channels.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use tenantry_api::v1::report::Part;
use tenantry_api::v1::*;
use tenantry_model::{Label, Latencies, Levels, Limit, LimitId, Workflow};
use tenantry_policy::{Instance, Seconds};
use tenantry_service::Stop;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{MissedTickBehavior, interval};
use tonic::Status;

use crate::fleet::{AgentId, Fleet};
use crate::limits::request::Request;
use crate::limits::{Change, Diff, JournaledStore, LimitStore};
use crate::policy_runner::{Now, PolicyRunner};
use crate::summary::{self, Snapshot};
use crate::usage::calls::Calls;
use crate::usage::cursor::{Cursors, Epoch};
use crate::usage::host_sample::HostSample;
use crate::usage::recent::{Period, Recent, Update};
use crate::usage::rows::{RowKey, Rows};
use crate::usage::series::Series;
use crate::usage::view::View;
use crate::usage::worker::{Answer, HistoryHandle, Query, Reply};
use crate::usage::{Live, Metrics, Span, unix_ms};
use crate::validate::invalid;

const MAX_QUEUED_EVENTS: usize = 1024;
/// Demand that has moved is followed this often at most.
const RESPLIT_EVERY: Duration = Duration::from_millis(50);
const HOUSEKEEPING_EVERY: Duration = Duration::from_secs(1);
/// Agents report every second. One that is silent this long is disconnected, as its throttles lapse.
const AGENT_TIMEOUT: Duration = Duration::from_secs(7);
/// An agent reports its own epoch, and those of earlier runs that left usage unsent.
const MAX_EPOCHS_PER_AGENT: usize = 32;
/// By how much an agent's clock may fall behind ours from one report to the next.
const DRIFT: Seconds = 0.002;

type LevelRows = Vec<(RowKey, Levels)>;

pub enum Event {
    Elected(Box<JournaledStore>),
    LostLeadership,
    AgentConnected {
        host: Host,
        reply: Reply<(AgentId, watch::Receiver<DesiredState>)>,
    },
    AgentReported(AgentId, Part),
    AgentLeft(AgentId),
    /// Answered with the limits that were changed, as they then stood.
    ChangeLimits {
        request: Request,
        caller: String,
        reply: Reply<(Vec<LimitId>, Vec<LimitRow>)>,
    },
    /// Answered with the limits that were set, and with the difference as it then stood.
    ApplyLimits {
        wanted: Vec<Limit>,
        request: ApplyLimitsRequest,
        caller: String,
        reply: Reply<(Vec<LimitId>, ApplyLimitsReply)>,
    },
    /// Answered with all limits or those named, and whether the agents have confirmed each.
    ListLimits(Option<Vec<LimitId>>, Reply<(Vec<LimitRow>, bool)>),
    GetUsage(Option<Duration>, Reply<(Answer<Rows>, LevelRows)>),
    GetSeries(View, Duration, Reply<Answer<SeriesReply>>),
    GetSnapshot(Reply<Box<Snapshot>>),
    GetActivity(View, Reply<ActivityReply>),
    GetRecent(Duration, Reply<Period>),
    /// Answered with the calls that a workflow leads to.
    GetCalls(Workflow, Reply<Vec<(Instance, Instance)>>),
    ListWorkflows(Reply<Vec<Workflow>>),
    ListHosts(Reply<Vec<Host>>),
    ListAudit(Option<Duration>, Reply<Vec<AuditRow>>),
    GetMetrics(Reply<String>),
    PushLatency(Workflow, Latencies),
    GetPolicy(Reply<PolicyReply>),
    ListDecisions(Duration, Option<Workflow>, Reply<Vec<DecisionRow>>),
    ListObservations(Reply<ObservationsReply>),
    SetThrottles(SetThrottlesRequest, Reply<Vec<DecisionRow>>),
}

/// The sending end of the event queue.
#[derive(Clone)]
pub struct Handle(mpsc::Sender<Event>);

impl Handle {
    pub async fn tell(&self, event: Event) -> Result<(), Status> {
        self.0.send(event).await.map_err(stopping)
    }

    pub async fn ask<T>(&self, event: impl FnOnce(Reply<T>) -> Event) -> Result<T, Status> {
        let (reply, answer) = oneshot::channel();
        self.tell(event(reply)).await?;
        answer.await.map_err(stopping)?
    }
}

pub fn stopping<E>(_: E) -> Status {
    Status::unavailable("the controller is stopping")
}

fn not_leading() -> Status {
    Status::unavailable("this controller is a standby")
}

/// An agent's stream. Dropping it ends the stream.
struct AgentStream {
    desired: watch::Sender<DesiredState>,
    epochs: Vec<Epoch>,
    reported_at: Instant,
    /// When the agent's epoch began by our clock, as its quickest report has shown.
    origin: Seconds,
}

pub struct Core {
    events: mpsc::Receiver<Event>,
    /// Only the leader has it.
    store: Option<JournaledStore>,
    fleet: Fleet,
    streams: HashMap<AgentId, AgentStream>,
    last_agent: AgentId,
    needs_resplit: bool,
    cursors: Cursors,
    history: HistoryHandle,
    live: Live,
    recent: Recent,
    calls: Calls,
    metrics: Metrics,
    runner: PolicyRunner,
    began: Instant,
}

impl Core {
    pub fn new(history: HistoryHandle, cursors: Cursors) -> (Self, Handle) {
        let (sender, events) = mpsc::channel(MAX_QUEUED_EVENTS);
        let core = Self {
            events,
            store: None,
            fleet: Fleet::default(),
            streams: HashMap::new(),
            last_agent: 0,
            needs_resplit: false,
            cursors,
            history,
            live: Live::default(),
            recent: Recent::default(),
            calls: Calls::default(),
            metrics: Metrics::default(),
            runner: PolicyRunner::new(SystemTime::now()),
            began: Instant::now(),
        };
        (core, Handle(sender))
    }

    pub async fn run(mut self, stop: Stop) -> anyhow::Result<()> {
        let [mut resplit, mut housekeeping] = [RESPLIT_EVERY, HOUSEKEEPING_EVERY].map(interval);
        resplit.set_missed_tick_behavior(MissedTickBehavior::Delay);
        housekeeping.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(event) = self.events.recv() => self.handle(event, SystemTime::now()).await,
                _ = resplit.tick(), if self.needs_resplit => self.send_desired_state(SystemTime::now()),
                _ = housekeeping.tick() => self.expire(SystemTime::now()).await,
                () = stop.cancelled() => break,
            }
        }
        self.history.close(unix_ms(SystemTime::now())).await;
        Ok(())
    }

    async fn handle(&mut self, event: Event, now: SystemTime) {
        let start_of = |period: Duration| now.checked_sub(period).unwrap_or(UNIX_EPOCH);
        // A reply that cannot be sent is for a caller who has hung up.
        match event {
            Event::Elected(store) => {
                store.writer.set_active();
                self.set_leader(Some(*store), now);
            }
            Event::LostLeadership => self.set_leader(None, now),
            Event::AgentConnected { host, reply } => {
                drop(reply.send(self.register(host)));
            }
            Event::AgentReported(agent, part) => self.on_report(agent, part, now),
            Event::AgentLeft(agent) => self.disconnect(agent, now),
            Event::ChangeLimits { request, caller, reply } => {
                drop(reply.send(self.change_limits(request, caller, now).await));
            }
            Event::ApplyLimits { wanted, request, caller, reply } => {
                drop(reply.send(self.apply_limits(wanted, &request, caller, now).await));
            }
            Event::ListLimits(only, reply) => {
                let only = only.map(HashSet::<_>::from_iter);
                let wanted =
                    |limit: &&Limit| only.as_ref().is_none_or(|ids| ids.contains(&limit.id));
                let limits = self.limits().filter(wanted);
                let confirmed = limits.clone().all(|limit| self.fleet.is_confirmed(limit));
                let listed = self.store().map(|_| (self.describe(limits), confirmed));
                drop(reply.send(listed.ok_or_else(not_leading)));
            }
            Event::GetUsage(period, reply) => {
                let start = period.map(start_of).map(unix_ms);
                let answer = self.history.ask(|it| Query::Total(start, it), unix_ms(now));
                let levels = || self.live.levels().cloned().collect();
                drop(reply.send(answer.map(|answer| (answer, levels()))));
            }
            Event::GetSeries(view, period, reply) => {
                let series = Series::new(view, period, unix_ms(now));
                drop(reply.send(self.history.ask(|it| Query::Series(series, it), unix_ms(now))));
            }
            Event::GetSnapshot(reply) => drop(reply.send(Ok(self.snapshot(now).into()))),
            Event::GetActivity(view, reply) => drop(reply.send(Ok(view.activity(&self.live)))),
            Event::GetRecent(period, reply) => {
                drop(reply.send(Ok(self.recent.last(period, unix_ms(now)))));
            }
            Event::GetCalls(workflow, reply) => drop(reply.send(Ok(self.calls.of(&workflow)))),
            Event::ListWorkflows(reply) => {
                let idle = self.live.levels().map(|(key, _)| &key.workflow);
                let all = self.cursors.workflows().chain(idle).chain(self.recent.pushers());
                drop(reply.send(Ok(all.cloned().collect())));
            }
            Event::ListHosts(reply) => drop(reply.send(Ok(self.fleet.hosts()))),
            Event::ListAudit(period, reply) => {
                let audit =
                    self.store().map(|store| store.audit(period.map_or(UNIX_EPOCH, start_of)));
                drop(reply.send(audit.ok_or_else(not_leading)));
            }
            Event::GetMetrics(reply) => {
                let limits = self.describe(self.limits());
                let page = self.metrics.render(
                    &self.live,
                    &limits,
                    &self.runner.slos(),
                    self.streams.len(),
                );
                drop(reply.send(page.map_err(|error| Status::internal(error.to_string()))));
            }
            Event::PushLatency(workflow, latencies) => {
                self.runner.push(&workflow, &latencies, self.at(now));
                self.recent.add(Update::Push(workflow, latencies.into()), unix_ms(now));
            }
            Event::GetPolicy(reply) => drop(reply.send(Ok(self.runner.describe()))),
            Event::ListDecisions(period, workflow, reply) => {
                drop(
                    reply
                        .send(Ok(self.runner.decisions.since(start_of(period), workflow.as_ref()))),
                );
            }
            Event::ListObservations(reply) => drop(reply.send(Ok(self.runner.observations()))),
            Event::SetThrottles(request, reply) => {
                drop(reply.send(self.runner.set_throttles(request, self.at(now))));
                self.needs_resplit = true;
            }
        }
    }

    fn snapshot(&self, now: SystemTime) -> Snapshot {
        Snapshot {
            hosts: self.fleet.hosts(),
            workflows: View::TOP_LEVEL.activity(&self.live).workflows,
            recent: self.recent.last(summary::PERIOD, unix_ms(now)),
            policy: self.runner.describe().policy,
            limits: self.describe(self.limits()),
            decisions: self.runner.decisions.latest(summary::MAX_ROWS),
        }
    }

    fn at(&self, wall: SystemTime) -> Now {
        Now { wall, steady: self.began.elapsed().as_secs_f64() }
    }

    fn store(&self) -> Option<&LimitStore> {
        self.store.as_ref().map(|journaled| &journaled.limits)
    }

    fn set_leader(&mut self, store: Option<JournaledStore>, now: SystemTime) {
        (self.store, self.runner) = (store, PolicyRunner::new(now));
        self.sync_policy(now);
        self.send_desired_state(now);
    }

    /// The operator's and the policy's. Both apply, so the operator's are ceilings.
    fn limits(&self) -> impl Iterator<Item = &Limit> + Clone {
        self.store().into_iter().flat_map(LimitStore::limits).chain(self.runner.limits())
    }

    fn sync_policy(&mut self, now: SystemTime) {
        let policy = self.store.as_ref().and_then(|store| store.limits.policy());
        self.runner.follow(policy, self.at(now));
    }

    fn register(&mut self, host: Host) -> Result<(AgentId, watch::Receiver<DesiredState>), Status> {
        let name: Label = host.name.parse().map_err(|why| invalid("name", why))?;
        self.last_agent += 1;
        self.fleet.register(self.last_agent, name.clone(), host)?;
        tracing::info!("the agent on {name} connected");
        // The agent is sent changes only, so this empty state never undoes its throttles.
        let (desired, receiver) = watch::channel(DesiredState::default());
        self.streams.insert(
            self.last_agent,
            AgentStream {
                desired,
                epochs: Vec::new(),
                reported_at: Instant::now(),
                origin: Seconds::INFINITY,
            },
        );
        self.needs_resplit = true;
        Ok((self.last_agent, receiver))
    }

    fn disconnect(&mut self, agent: AgentId, now: SystemTime) {
        if let Some(host) = self.fleet.host_of(agent) {
            tracing::info!("the agent on {host} left");
        }
        self.streams.remove(&agent);
        self.fleet.remove(agent, now);
        self.live.remove(agent);
        self.needs_resplit = true;
    }

    fn disconnect_silent(&mut self, now: SystemTime) {
        let silent =
            self.streams.iter().filter(|(_, stream)| stream.reported_at.elapsed() > AGENT_TIMEOUT);
        for agent in silent.map(|(agent, _)| *agent).collect::<Vec<_>>() {
            self.disconnect(agent, now);
        }
    }

    fn on_report(&mut self, agent: AgentId, part: Part, now: SystemTime) {
        let Some(stream) = self.streams.get_mut(&agent) else { return };
        stream.reported_at = Instant::now();
        match part {
            Part::Hello(_) => {}
            Part::Limits(report) => {
                self.fleet.on_report(agent, report);
                self.needs_resplit = true;
            }
            Part::Usage(report) => self.on_usage(agent, &report, now),
        }
    }

    fn on_usage(&mut self, agent: AgentId, report: &UsageReport, now: SystemTime) {
        let (at, now) = (self.at(now), unix_ms(now));
        let (Some(stream), Some(host)) = (self.streams.get_mut(&agent), self.fleet.host_of(agent))
        else {
            return;
        };
        if !stream.epochs.contains(&report.epoch) {
            if stream.epochs.len() == MAX_EPOCHS_PER_AGENT {
                return;
            }
            stream.epochs.push(report.epoch);
        }
        let Some(delta) = self.cursors.advance(host, report, now) else { return };
        let span = Span::of_report(now.saturating_sub(report.age_ms), delta.duration_ms);
        let cursor = self.cursors.of_epoch[&report.epoch].clone();
        self.history.record(span, delta.rows.clone(), report.epoch, cursor);
        self.metrics.add(&delta.rows, now);
        if report.age_ms > 0 {
            return;
        }
        let elapsed = report.elapsed_ms as f64 / 1e3;
        stream.origin = (stream.origin + DRIFT).min(at.steady - elapsed);
        let mut latest = HostSample::new(host, report, &delta, stream.origin + elapsed);
        let stored = self.store.iter().flat_map(|store| store.limits.limits());
        let limits = stored.chain(self.runner.limits_on(host));
        latest.binding.extend(limits.filter(|limit| self.fleet.is_binding(agent, limit)).cloned());
        latest.note_running(self.runner.limits_on(host), &report.levels);
        let latest = Arc::new(latest);
        self.calls.add(host, report, at.steady);
        self.needs_resplit |= self.runner.on_report(&latest.sample, &self.calls.graph, at);
        self.live.update(agent, &delta, &report.levels, latest.clone());
        self.recent.add(Update::Report(latest), now);
    }

    async fn change_limits(
        &mut self,
        request: Request,
        caller: String,
        now: SystemTime,
    ) -> Result<(Vec<LimitId>, Vec<LimitRow>), Status> {
        let change = request.plan(self.store().ok_or_else(not_leading)?, caller, now)?;
        let ids = change.limits.iter().map(|limit| limit.id).collect();
        let rows = self.describe(change.limits.iter());
        if !request.is_dry_run() {
            self.commit(change, now).await?;
        }
        Ok((ids, rows))
    }

    async fn apply_limits(
        &mut self,
        wanted: Vec<Limit>,
        request: &ApplyLimitsRequest,
        caller: String,
        now: SystemTime,
    ) -> Result<(Vec<LimitId>, ApplyLimitsReply), Status> {
        let diff = Diff::new(self.store().ok_or_else(not_leading)?, wanted, request.prune, now)?;
        let row = |limit: &Option<Limit>| limit.as_ref().map(|one| self.fleet.describe(one, None));
        let changes =
            diff.changes.iter().map(|(old, new)| LimitChange { before: row(old), after: row(new) });
        let reply = ApplyLimitsReply {
            changes: changes.collect(),
            unchanged: diff.unchanged as u32,
            unlisted: diff.unlisted as u32,
        };
        let change = diff.change(caller, now);
        let ids = change.limits.iter().map(|limit| limit.id).collect();
        if !request.dry_run {
            self.commit(change, now).await?;
        }
        Ok((ids, reply))
    }

    async fn commit(&mut self, change: Change, now: SystemTime) -> Result<(), Status> {
        let unstored = |error| Status::unavailable(format!("{:#}", anyhow::Error::new(error)));
        self.store.as_mut().ok_or_else(not_leading)?.commit(change).await.map_err(unstored)?;
        self.sync_policy(now);
        self.send_desired_state(now);
        Ok(())
    }

    fn describe<'a>(&self, limits: impl Iterator<Item = &'a Limit> + Clone) -> Vec<LimitRow> {
        let measured = self.live.measure(limits.clone());
        let mut limits: Vec<_> = limits.collect();
        limits.sort_by_key(|limit| (&limit.workflow, &limit.point, &limit.scope, limit.source));
        limits
            .iter()
            .map(|limit| self.fleet.describe(limit, measured.get(&limit.id).copied()))
            .collect()
    }

    fn send_desired_state(&mut self, now: SystemTime) {
        self.needs_resplit = false;
        let mut grants = self.fleet.grants(self.limits(), now);
        let stored = self.history.stored();
        let term = self.store.as_ref().map(|store| store.writer.term()).filter(|it| it.is_held());
        for (agent, stream) in &self.streams {
            let (host, callers) = (self.fleet.host_of(*agent), &self.calls.callers);
            let desired = DesiredState {
                grants: grants.remove(agent).unwrap_or_default(),
                stored_ms: stream
                    .epochs
                    .iter()
                    .map(|epoch| (*epoch, stored.get(epoch).copied().unwrap_or(0)))
                    .collect(),
                leader_epoch: term.map_or(0, |term| term.epoch),
                is_standby: term.is_none(),
                early_reports: host.map_or(0, |host| self.runner.early_reports(host)),
                callers: host.map_or_else(Vec::new, |host| callers.of(host).into()),
                wanted_clients: host.map_or_else(Vec::new, |host| callers.clients_on(host).into()),
            };
            stream.desired.send_if_modified(|sent| std::mem::replace(sent, desired) != *sent);
        }
    }

    async fn expire(&mut self, now: SystemTime) {
        if let Some(store) = &mut self.store
            && let Err(error) = store.commit(store.limits.expired(now)).await
        {
            tracing::error!("cannot end expired limits: {:#}", anyhow::Error::new(error));
        }
        self.disconnect_silent(now);
        self.fleet.forget_departed(now);
        self.runner.expire(self.at(now));
        self.calls.expire(self.at(now).steady);
        self.recent.prune(unix_ms(now));
        self.metrics.prune(unix_ms(now));
        self.cursors.prune(unix_ms(now)).into_iter().for_each(|epoch| self.history.forget(epoch));
        self.history.flush(unix_ms(now));
        self.send_desired_state(now);
    }
}
