//! The controller's one queue of events, and the handler of each.
//!
//! The parts that it drives are deterministic. This shell alone reads the clock, waits for the
//! journal and writes to channels.

mod kubernetes;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use tenantry_api::v1::report::Part;
use tenantry_api::v1::*;
use tenantry_kubernetes::Objects;
use tenantry_model::{Label, Latencies, Limit, LimitId, Workflow};
use tenantry_policy::Instance;
use tenantry_service::Stop;
use tenantry_usage::{HostSample, Live, Series, Span, UnixMs, unix_ms};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{MissedTickBehavior, interval, sleep_until};
use tonic::Status;

use crate::agent_link::AgentLink;
use crate::declared::Declared;
use crate::declared::events::Events;
use crate::fleet::{AgentId, Fleet};
use crate::limits::request::Request;
use crate::limits::{Change, Diff, JournaledStore, LimitStore};
use crate::policy_runner::{Now, PolicyRunner};
use crate::queries::{ListedLimits, MetricsSnapshot, Scope, Snapshot, summary};
use crate::records::Records;
use crate::streams::{AgentStream, Streams};
use crate::usage::calls::Calls;
use crate::usage::worker::{Answer, FromHistory, Query, Reply, Total};
use crate::validate;

const MAX_QUEUED_EVENTS: usize = 1024;
/// Demand that has moved is followed this often at most,
const RESPLIT_EVERY: Duration = Duration::from_millis(50);
/// and in a large cluster after this many times as long as that took the last time.
const RESPLIT_COOLDOWN_FACTOR: u32 = 20;
const HOUSEKEEPING_EVERY: Duration = Duration::from_secs(1);

#[expect(
    clippy::large_enum_variant,
    reason = "nearly all events are reports, which a box would only slow"
)]
pub enum Event {
    Elected(Box<JournaledStore>),
    LostLeadership,
    AgentConnected {
        host: Host,
        containers: Containers,
        link: Arc<AgentLink>,
        reply: Reply<(AgentId, watch::Receiver<DesiredState>)>,
    },
    AgentReported(AgentId, Part),
    ContainersChanged(AgentId, Containers),
    AgentLeft(AgentId),
    /// It is answered so that only one such copy waits in the queue.
    KubernetesChanged(Arc<Objects>, Reply<()>),
    Ping(Reply<()>),
    /// Answered with the limits that were changed, as they then stood.
    ChangeLimits {
        request: Request,
        caller: String,
        reply: Reply<ListedLimits>,
    },
    /// Answered with the limits that were set, and with the difference as it then stood.
    ApplyLimits {
        wanted: Vec<Limit>,
        request: ApplyLimitsRequest,
        caller: String,
        reply: Reply<(Vec<LimitId>, ApplyLimitsReply)>,
    },
    /// Answered with all limits or those named, and whether the agents have confirmed each.
    ListLimits(Option<Vec<LimitId>>, Reply<(ListedLimits, bool)>),
    /// Answered with all hosts or one.
    GetScope(Option<Label>, Reply<Scope>),
    /// While it is held, each report of those hosts copies their state.
    GetLive(Option<Label>, Reply<Live>),
    GetUsage(Span, Reply<Answer<FromHistory<Total>>>),
    GetSeries(Series, Span, Reply<Answer<FromHistory<Series>>>),
    GetSnapshot(Reply<Box<Snapshot>>),
    /// Answered with the calls that a workflow leads to.
    GetCalls(Workflow, Reply<Vec<(Instance, Instance)>>),
    ListWorkflows(Reply<Vec<Workflow>>),
    /// Answered with the workflow that a name stands for, which differs for a container of Compose.
    Resolve(Workflow, Reply<Workflow>),
    /// Answered with the warnings too.
    ListHosts(Reply<(Vec<Host>, Vec<String>)>),
    ListAudit(Option<Duration>, Reply<Vec<AuditRow>>),
    GetMetrics(Reply<Box<MetricsSnapshot>>),
    PushLatency(Workflow, Latencies),
    GetPolicy(Reply<PolicyReply>),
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

pub struct Core {
    events: mpsc::Receiver<Event>,
    /// Only the leader has it.
    store: Option<JournaledStore>,
    fleet: Fleet,
    streams: Streams,
    last_agent: AgentId,
    objects: Arc<Objects>,
    declared: Declared,
    /// There are none without an API server.
    events_on_pods: Option<Events>,
    needs_reconcile: bool,
    needs_resplit: bool,
    next_resplit: Instant,
    records: Records,
    calls: Calls,
    runner: PolicyRunner,
    began: Instant,
    elected_at: UnixMs,
}

impl Core {
    pub fn new(
        streams: Streams,
        records: Records,
        objects: Arc<Objects>,
        events_on_pods: Option<Events>,
    ) -> (Self, Handle) {
        let (sender, events) = mpsc::channel(MAX_QUEUED_EVENTS);
        let core = Self {
            events,
            store: None,
            fleet: Fleet::default(),
            streams,
            last_agent: 0,
            objects,
            declared: Declared::default(),
            events_on_pods,
            needs_reconcile: false,
            needs_resplit: false,
            next_resplit: Instant::now(),
            records,
            calls: Calls::default(),
            runner: PolicyRunner::new(SystemTime::now()),
            began: Instant::now(),
            elected_at: 0,
        };
        (core, Handle(sender))
    }

    pub async fn run(mut self, stop: Stop) -> anyhow::Result<()> {
        let (mut housekeeping, mut events) = (interval(HOUSEKEEPING_EVERY), Vec::new());
        housekeeping.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut stopped = std::pin::pin!(stop.cancelled());
        let mut resplit = std::pin::pin!(sleep_until(self.next_resplit.into()));
        loop {
            if resplit.deadline() != self.next_resplit.into() {
                resplit.as_mut().reset(self.next_resplit.into());
            }
            tokio::select! {
                1.. = self.events.recv_many(&mut events, MAX_QUEUED_EVENTS) => {
                    for event in events.drain(..) {
                        let now = SystemTime::now();
                        self.handle(event, now).await;
                        self.keep_decisions(now);
                    }
                }
                () = &mut resplit, if self.needs_resplit => self.send_desired_state(SystemTime::now()),
                _ = housekeeping.tick() => self.expire(SystemTime::now()).await,
                () = &mut stopped => break,
            }
        }
        self.streams.close(unix_ms(SystemTime::now())).await;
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
            Event::AgentConnected { host, containers, link, reply } => {
                drop(reply.send(self.register(host, containers, link)));
            }
            Event::ContainersChanged(agent, containers) => self.set_containers(agent, containers),
            Event::KubernetesChanged(objects, reply) => {
                (self.objects, self.needs_reconcile, self.needs_resplit) = (objects, true, true);
                drop(reply.send(Ok(())));
            }
            Event::Ping(reply) => drop(reply.send(Ok(()))),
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
            Event::GetScope(host, reply) => drop(reply.send(Ok(self.scope(host)))),
            Event::GetLive(host, reply) => drop(reply.send(Ok(self.streams.live(host.as_ref())))),
            Event::GetUsage(period, reply) => {
                let history = &mut self.streams.accounting.history;
                drop(reply.send(history.ask(|it| Query::Total(period, it), unix_ms(now))));
            }
            Event::GetSeries(series, period, reply) => {
                let history = &mut self.streams.accounting.history;
                drop(reply.send(history.ask(|it| Query::Series(series, period, it), unix_ms(now))));
            }
            Event::GetSnapshot(reply) => drop(reply.send(Ok(self.snapshot().into()))),
            Event::GetCalls(workflow, reply) => drop(reply.send(Ok(self.calls.of(&workflow)))),
            Event::ListWorkflows(reply) => {
                let known =
                    self.streams.names.workflows.iter().chain(self.declared.aliases.names());
                drop(reply.send(Ok(known.cloned().collect())));
            }
            Event::Resolve(name, reply) => {
                drop(reply.send(Ok(self.declared.aliases.resolve(&name))))
            }
            Event::ListHosts(reply) => drop(reply.send(Ok((self.hosts(), self.warnings())))),
            Event::ListAudit(period, reply) => {
                let audit =
                    self.store().map(|store| store.audit(period.map_or(UNIX_EPOCH, start_of)));
                drop(reply.send(audit.ok_or_else(not_leading)));
            }
            Event::GetMetrics(reply) => {
                let snapshot = MetricsSnapshot {
                    usage: self.streams.accounting.metrics.clone(),
                    limits: self.describe(self.limits()),
                    slos: self.runner.slos(),
                    agents: self.streams.of_agent.len(),
                };
                drop(reply.send(Ok(snapshot.into())));
            }
            Event::PushLatency(workflow, latencies) => {
                let workflow = self.declared.aliases.resolve(&workflow);
                self.runner.push(&workflow, &latencies, self.at(now));
                self.records.add_latencies(&workflow, &latencies, unix_ms(now));
                self.streams.names.workflows.parse(workflow.as_str()).ok();
            }
            Event::GetPolicy(reply) => drop(reply.send(Ok(self.runner.describe()))),
            Event::ListObservations(reply) => drop(reply.send(Ok(self.runner.observations()))),
            Event::SetThrottles(request, reply) => {
                drop(reply.send(self.runner.set_throttles(request, self.at(now))));
                self.needs_resplit = true;
            }
        }
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot {
            hosts: self.hosts(),
            policy: self.runner.describe().policy,
            limits: self.describe(self.limits()),
            decisions: self.records.latest_decisions(summary::MAX_ROWS),
        }
    }

    fn scope(&self, host: Option<Label>) -> Scope {
        Scope {
            agents: self.streams.agents(host.as_ref()),
            hosts: self.streams.accounting.history.hosts.clone(),
            round_seconds: self.streams.round_seconds(),
            elected_at: self.elected_at,
            host,
        }
    }

    fn hosts(&self) -> Vec<Host> {
        let problem = |agent| self.streams.of_agent.get(&agent)?.recorder_problem.as_ref();
        self.fleet
            .hosts(|agent| problem(agent).map(|why| format!("the recorder cannot write: {why}")))
    }

    fn at(&self, wall: SystemTime) -> Now {
        Now { wall, steady: self.began.elapsed().as_secs_f64() }
    }

    fn store(&self) -> Option<&LimitStore> {
        self.store.as_ref().map(|journaled| &journaled.limits)
    }

    fn set_leader(&mut self, store: Option<JournaledStore>, now: SystemTime) {
        (self.store, self.runner) = (store, PolicyRunner::new(now));
        self.elected_at = unix_ms(now);
        self.needs_reconcile = true;
        self.send_desired_state(now);
    }

    /// Those of every source. All apply, so the operator's are ceilings.
    fn limits(&self) -> impl Iterator<Item = &Limit> + Clone {
        let stored = self.store().into_iter().flat_map(LimitStore::limits);
        stored.chain(&self.declared.limits).chain(self.runner.limits())
    }

    fn register(
        &mut self,
        host: Host,
        containers: Containers,
        link: Arc<AgentLink>,
    ) -> Result<(AgentId, watch::Receiver<DesiredState>), Status> {
        self.last_agent += 1;
        self.fleet.register(self.last_agent, link.host.clone(), host)?;
        tracing::info!("the agent on {} connected", link.host);
        let (stream, receiver) = AgentStream::new(link);
        self.streams.of_agent.insert(self.last_agent, stream);
        self.set_containers(self.last_agent, containers);
        Ok((self.last_agent, receiver))
    }

    fn set_containers(&mut self, agent: AgentId, containers: Containers) {
        self.needs_reconcile |= self.fleet.set_containers(agent, containers);
        self.needs_resplit = true;
    }

    fn disconnect(&mut self, agent: AgentId, now: SystemTime) {
        if let Some(host) = self.fleet.host_of(agent) {
            tracing::info!("the agent on {host} left");
        }
        self.streams.remove(agent);
        self.needs_reconcile |= self.fleet.remove(agent, now);
        self.needs_resplit = true;
    }

    fn disconnect_silent(&mut self, now: SystemTime) {
        let silent = self.streams.of_agent.iter().filter(|(_, stream)| stream.is_silent());
        for agent in silent.map(|(agent, _)| *agent).collect::<Vec<_>>() {
            self.disconnect(agent, now);
        }
    }

    fn on_report(&mut self, agent: AgentId, part: Part, now: SystemTime) {
        let Some(stream) = self.streams.of_agent.get_mut(&agent) else { return };
        stream.last_message_at = Instant::now();
        match part {
            Part::Hello(_) | Part::Answer(_) => {}
            Part::Limits(report) => {
                self.fleet.on_report(agent, report);
                self.needs_resplit = true;
            }
            Part::Incident(incident) => {
                let host = &stream.link.host;
                let remedy = validate::remedy(incident.remedy, host);
                let incident = Incident { host: host.to_string(), remedy, ..incident };
                let (offset, is_leader) = (stream.link.clock_offset_ms(), self.store.is_some());
                if self.records.add_incident(incident.clone(), offset, is_leader, unix_ms(now)) {
                    self.post_incident(agent, &incident, now);
                }
            }
            Part::Usage(changes) => match self.streams.on_usage(agent, changes, unix_ms(now)) {
                Ok(is_due) => self.show_to_policy(agent, is_due, self.at(now)),
                Err(why) => {
                    tracing::warn!("{why}");
                    self.disconnect(agent, now);
                }
            },
        }
    }

    fn show_to_policy(&mut self, agent: AgentId, is_due: bool, now: Now) {
        let stream = self.streams.of_agent.get_mut(&agent);
        let Some(stream) = stream.filter(|stream| stream.state.report.age_ms == 0) else { return };
        let (made_at, state) = (stream.time_report(now.steady), &*stream.state);
        self.calls.add(&state.host, &state.report, now.steady);
        if state.has_rates()
            && self.runner.needs_sample(&state.host, is_due || state.overload > 0.0)
        {
            let mut latest = HostSample::new(state, &state.delta(), made_at);
            latest.note_running(self.runner.limits_on(&state.host), state);
            self.needs_resplit |= self.runner.on_report(&latest.sample, &self.calls.graph, now);
        }
    }

    /// Each host's agent keeps a copy of its own, which later leaders can ask for.
    fn keep_decisions(&mut self, now: SystemTime) {
        if self.runner.decisions.is_empty() {
            return;
        }
        self.records.add_decisions(&self.runner.decisions, unix_ms(now));
        let mut by_host: BTreeMap<String, Vec<DecisionRow>> = BTreeMap::new();
        self.runner
            .decisions
            .drain(..)
            .for_each(|it| by_host.entry(it.host.clone()).or_default().push(it));
        for (host, decisions) in by_host {
            let agent = host.parse().ok().and_then(|host| self.fleet.on_host(&host).next());
            let stream = agent.and_then(|agent| self.streams.of_agent.get(&agent));
            stream.inspect(|stream| stream.link.send_decisions(decisions));
        }
    }

    async fn change_limits(
        &mut self,
        request: Request,
        caller: String,
        now: SystemTime,
    ) -> Result<ListedLimits, Status> {
        let change = request.plan(self.store().ok_or_else(not_leading)?, caller, now)?;
        let listed = self.describe(change.limits.iter());
        if !request.is_dry_run() {
            self.commit(change, now).await?;
        }
        Ok(listed)
    }

    async fn apply_limits(
        &mut self,
        wanted: Vec<Limit>,
        request: &ApplyLimitsRequest,
        caller: String,
        now: SystemTime,
    ) -> Result<(Vec<LimitId>, ApplyLimitsReply), Status> {
        let diff = Diff::new(self.store().ok_or_else(not_leading)?, wanted, request.prune, now)?;
        let row = |limit: &Option<Limit>| limit.as_ref().map(|one| self.fleet.describe(one));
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
        self.needs_reconcile = true;
        self.send_desired_state(now);
        Ok(())
    }

    fn describe<'a>(&self, limits: impl Iterator<Item = &'a Limit>) -> ListedLimits {
        let mut limits: Vec<_> = limits.collect();
        limits.sort_by_key(|limit| (&limit.workflow, &limit.point, &limit.scope, limit.source));
        let resolved = |limit: &Limit| Limit {
            workflow: self.declared.aliases.resolve(&limit.workflow),
            ..limit.clone()
        };
        ListedLimits {
            rows: limits.iter().map(|limit| self.fleet.describe(limit)).collect(),
            limits: limits.into_iter().map(resolved).collect(),
            live: self.streams.live(None),
        }
    }

    fn send_desired_state(&mut self, now: SystemTime) {
        let began = Instant::now();
        self.reconcile(now);
        self.keep_decisions(now);
        let mut grants = self.fleet.grants(self.limits());
        let stored = self.streams.accounting.history.stored();
        let term = self.store.as_ref().map(|store| store.writer.term()).filter(|it| it.is_held());
        for (agent, stream) in &mut self.streams.of_agent {
            let (host, callers) = (&stream.link.host, &self.calls.callers);
            let stored_ms = |epoch: &u64| (*epoch, stored.get(epoch).copied().unwrap_or(0));
            let desired = DesiredState {
                grants: grants.remove(agent).unwrap_or_default(),
                stored_ms: stream.epochs.iter().map(stored_ms).collect(),
                leader_epoch: term.map_or(0, |term| term.epoch),
                is_standby: term.is_none(),
                early_reports: self.runner.early_reports(host),
                callers: callers.of(host).into(),
                wanted_clients: callers.clients_on(host).into(),
                misses: self.runner.misses_on(host),
            };
            stream.send(desired, unix_ms(now));
        }
        self.needs_resplit = false;
        self.next_resplit = began + RESPLIT_EVERY.max(RESPLIT_COOLDOWN_FACTOR * began.elapsed());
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
        self.post_events(now);
        self.calls.expire(self.at(now).steady);
        self.records.add_calls(&self.calls.graph, unix_ms(now));
        self.streams.accounting.expire(unix_ms(now));
        self.send_desired_state(now);
    }
}
