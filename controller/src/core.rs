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
use crate::ledger::archive::{Answer, Archive};
use crate::ledger::calls::Calls;
use crate::ledger::cursor::{Cursors, Epoch};
use crate::ledger::moment::Moment;
use crate::ledger::recent::{News, Period, Recent};
use crate::ledger::rows::{RowKey, Rows};
use crate::ledger::series::Series;
use crate::ledger::view::View;
use crate::ledger::{Live, Metrics, Span, unix_ms};
use crate::limits::request::Request;
use crate::limits::{Book, Change, Diff, JournaledBook};
use crate::refusal::invalid;
use crate::steering::{Now, Steering};
use crate::summary::{self, Present};

const MAX_QUEUED_EVENTS: usize = 1024;
/// Demand that has moved is followed this often at most.
const RESPLIT_EVERY: Duration = Duration::from_millis(50);
const HOUSEKEEPING_EVERY: Duration = Duration::from_secs(1);
/// An agent reports every second. One that has not for this long is cut off, as its throttles lapse.
const MAX_SILENCE: Duration = Duration::from_secs(7);
/// An agent speaks for itself, and for earlier runs that left usage unsent.
const MAX_EPOCHS_PER_AGENT: usize = 32;
/// By how much an agent's clock may fall behind ours from one report to the next.
const DRIFT: Seconds = 0.002;

pub type Reply<T> = oneshot::Sender<Result<T, Status>>;
type LevelRows = Vec<(RowKey, Levels)>;

pub enum Event {
    Elected(Box<JournaledBook>),
    Deposed,
    AgentConnected {
        host: Host,
        reply: Reply<(AgentId, watch::Receiver<Orders>)>,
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
    /// Answered with all limits or those named, and whether the agents have spoken on each.
    ListLimits(Option<Vec<LimitId>>, Reply<(Vec<LimitRow>, bool)>),
    GetUsage(Option<Duration>, Reply<(Answer<Rows>, LevelRows)>),
    GetSeries(View, Duration, Reply<Answer<SeriesReply>>),
    GetPresent(Reply<Box<Present>>),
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

/// The way into the queue.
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
struct Link {
    orders: watch::Sender<Orders>,
    epochs: Vec<Epoch>,
    heard_at: Instant,
    /// When the agent's epoch began by our clock, as its quickest report has shown.
    origin: Seconds,
}

pub struct Core {
    events: mpsc::Receiver<Event>,
    /// Only the leader has it.
    book: Option<JournaledBook>,
    fleet: Fleet,
    links: HashMap<AgentId, Link>,
    last_agent: AgentId,
    orders_are_stale: bool,
    cursors: Cursors,
    archive: Archive,
    live: Live,
    recent: Recent,
    calls: Calls,
    metrics: Metrics,
    steering: Steering,
    began: Instant,
}

impl Core {
    pub fn new(archive: Archive, cursors: Cursors) -> (Self, Handle) {
        let (sender, events) = mpsc::channel(MAX_QUEUED_EVENTS);
        let core = Self {
            events,
            book: None,
            fleet: Fleet::default(),
            links: HashMap::new(),
            last_agent: 0,
            orders_are_stale: false,
            cursors,
            archive,
            live: Live::default(),
            recent: Recent::default(),
            calls: Calls::default(),
            metrics: Metrics::default(),
            steering: Steering::new(SystemTime::now()),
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
                _ = resplit.tick(), if self.orders_are_stale => self.send_orders(SystemTime::now()),
                _ = housekeeping.tick() => self.keep_house(SystemTime::now()).await,
                () = stop.cancelled() => break,
            }
        }
        self.archive.close(unix_ms(SystemTime::now())).await;
        Ok(())
    }

    async fn handle(&mut self, event: Event, now: SystemTime) {
        let start_of = |period: Duration| now.checked_sub(period).unwrap_or(UNIX_EPOCH);
        // A reply that cannot be sent is for a caller who has hung up.
        match event {
            Event::Elected(book) => {
                book.writer.set_active();
                self.change_office(Some(*book), now);
            }
            Event::Deposed => self.change_office(None, now),
            Event::AgentConnected { host, reply } => {
                drop(reply.send(self.admit(host)));
            }
            Event::AgentReported(agent, part) => self.hear(agent, part, now),
            Event::AgentLeft(agent) => self.dismiss(agent, now),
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
                let settled = limits.clone().all(|limit| self.fleet.has_settled(limit));
                let listed = self.book().map(|_| (self.describe(limits), settled));
                drop(reply.send(listed.ok_or_else(not_leading)));
            }
            Event::GetUsage(period, reply) => {
                let answer = self.archive.query(period.map(start_of).map(unix_ms), unix_ms(now));
                drop(
                    reply
                        .send(answer.map(|answer| (answer, self.live.levels().cloned().collect()))),
                );
            }
            Event::GetSeries(view, period, reply) => {
                let series = Series::new(view, period, unix_ms(now));
                drop(reply.send(self.archive.series(series, unix_ms(now))));
            }
            Event::GetPresent(reply) => drop(reply.send(Ok(self.present(now).into()))),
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
                let audit = self.book().map(|book| book.audit(period.map_or(UNIX_EPOCH, start_of)));
                drop(reply.send(audit.ok_or_else(not_leading)));
            }
            Event::GetMetrics(reply) => {
                let limits = self.describe(self.limits());
                let page = self.metrics.render(
                    &self.live,
                    &limits,
                    &self.steering.slos(),
                    self.links.len(),
                );
                drop(reply.send(page.map_err(|error| Status::internal(error.to_string()))));
            }
            Event::PushLatency(workflow, latencies) => {
                self.steering.push(&workflow, &latencies, self.at(now));
                self.recent.add(News::Push(workflow, latencies.into()), unix_ms(now));
            }
            Event::GetPolicy(reply) => drop(reply.send(Ok(self.steering.describe()))),
            Event::ListDecisions(period, workflow, reply) => {
                drop(reply.send(Ok(self.steering.decisions(start_of(period), workflow.as_ref()))));
            }
            Event::ListObservations(reply) => drop(reply.send(Ok(self.steering.observations()))),
            Event::SetThrottles(request, reply) => {
                drop(reply.send(self.steering.set_throttles(request, self.at(now))));
                self.orders_are_stale = true;
            }
        }
    }

    fn present(&self, now: SystemTime) -> Present {
        Present {
            hosts: self.fleet.hosts(),
            workflows: View::TOP_LEVEL.activity(&self.live).workflows,
            recent: self.recent.last(summary::PERIOD, unix_ms(now)),
            policy: self.steering.describe().policy,
            limits: self.describe(self.limits()),
            decisions: self.steering.latest_decisions(summary::MAX_ROWS),
        }
    }

    fn at(&self, wall: SystemTime) -> Now {
        Now { wall, steady: self.began.elapsed().as_secs_f64() }
    }

    fn book(&self) -> Option<&Book> {
        self.book.as_ref().map(JournaledBook::book)
    }

    fn change_office(&mut self, book: Option<JournaledBook>, now: SystemTime) {
        (self.book, self.steering) = (book, Steering::new(now));
        self.follow_policy(now);
        self.send_orders(now);
    }

    /// The operator's and the policy's. They stand side by side, so the operator's are ceilings.
    fn limits(&self) -> impl Iterator<Item = &Limit> + Clone {
        self.book().into_iter().flat_map(Book::limits).chain(self.steering.limits())
    }

    fn follow_policy(&mut self, now: SystemTime) {
        let policy = self.book.as_ref().and_then(|book| book.book().policy());
        self.steering.follow(policy, self.at(now));
    }

    fn admit(&mut self, host: Host) -> Result<(AgentId, watch::Receiver<Orders>), Status> {
        let name: Label = host.name.parse().map_err(|why| invalid("name", why))?;
        self.last_agent += 1;
        self.fleet.admit(self.last_agent, name.clone(), host)?;
        tracing::info!("the agent on {name} connected");
        // The agent is sent changes only, so this blank never undoes the throttles that it holds.
        let (orders, receiver) = watch::channel(Orders::default());
        self.links.insert(
            self.last_agent,
            Link {
                orders,
                epochs: Vec::new(),
                heard_at: Instant::now(),
                origin: Seconds::INFINITY,
            },
        );
        self.orders_are_stale = true;
        Ok((self.last_agent, receiver))
    }

    fn dismiss(&mut self, agent: AgentId, now: SystemTime) {
        if let Some(host) = self.fleet.host_of(agent) {
            tracing::info!("the agent on {host} left");
        }
        self.links.remove(&agent);
        self.fleet.remove(agent, now);
        self.live.remove(agent);
        self.orders_are_stale = true;
    }

    fn dismiss_the_silent(&mut self, now: SystemTime) {
        let silent = self.links.iter().filter(|(_, link)| link.heard_at.elapsed() > MAX_SILENCE);
        for agent in silent.map(|(agent, _)| *agent).collect::<Vec<_>>() {
            self.dismiss(agent, now);
        }
    }

    fn hear(&mut self, agent: AgentId, part: Part, now: SystemTime) {
        let Some(link) = self.links.get_mut(&agent) else { return };
        link.heard_at = Instant::now();
        match part {
            Part::Greeting(_) => {}
            Part::Limits(report) => {
                self.fleet.hear(agent, report);
                self.orders_are_stale = true;
            }
            Part::Usage(report) => self.hear_usage(agent, &report, now),
        }
    }

    fn hear_usage(&mut self, agent: AgentId, report: &UsageReport, now: SystemTime) {
        let (at, now) = (self.at(now), unix_ms(now));
        let (Some(link), Some(host)) = (self.links.get_mut(&agent), self.fleet.host_of(agent))
        else {
            return;
        };
        if !link.epochs.contains(&report.epoch) {
            if link.epochs.len() == MAX_EPOCHS_PER_AGENT {
                return;
            }
            link.epochs.push(report.epoch);
        }
        let Some(gain) = self.cursors.advance(host, report, now) else { return };
        let span = Span::of_report(now.saturating_sub(report.age_ms), gain.duration_ms);
        let cursor = self.cursors.of_epoch[&report.epoch].clone();
        self.archive.record(span, gain.rows.clone(), report.epoch, cursor);
        self.metrics.add(&gain.rows, now);
        if report.age_ms > 0 {
            return;
        }
        let elapsed = report.elapsed_ms as f64 / 1e3;
        link.origin = (link.origin + DRIFT).min(at.steady - elapsed);
        let mut moment = Moment::new(host, report, &gain, link.origin + elapsed);
        let booked = self.book.iter().flat_map(|book| book.book().limits());
        let limits = booked.chain(self.steering.limits_on(host));
        moment.binding.extend(limits.filter(|limit| self.fleet.is_binding(agent, limit)).cloned());
        moment.note_running(self.steering.limits_on(host), &report.levels);
        let moment = Arc::new(moment);
        self.calls.add(host, report, at.steady);
        self.orders_are_stale |= self.steering.hear(&moment.sample, &self.calls.graph, at);
        self.live.update(agent, &gain, &report.levels, moment.clone());
        self.recent.add(News::Report(moment), now);
    }

    async fn change_limits(
        &mut self,
        request: Request,
        caller: String,
        now: SystemTime,
    ) -> Result<(Vec<LimitId>, Vec<LimitRow>), Status> {
        let change = request.plan(self.book().ok_or_else(not_leading)?, caller, now)?;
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
        let diff = Diff::new(self.book().ok_or_else(not_leading)?, wanted, request.prune, now)?;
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
        self.book.as_mut().ok_or_else(not_leading)?.commit(change).await.map_err(unstored)?;
        self.follow_policy(now);
        self.send_orders(now);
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

    fn send_orders(&mut self, now: SystemTime) {
        self.orders_are_stale = false;
        let mut grants = self.fleet.grants(self.limits(), now);
        let stored = self.archive.stored();
        let tenure = self.book.as_ref().map(|book| book.writer.term()).filter(|it| it.is_held());
        for (agent, link) in &self.links {
            let orders = Orders {
                grants: grants.remove(agent).unwrap_or_default(),
                stored_ms: link
                    .epochs
                    .iter()
                    .map(|epoch| (*epoch, stored.get(epoch).copied().unwrap_or(0)))
                    .collect(),
                leader_epoch: tenure.map_or(0, |tenure| tenure.epoch),
                is_standby: tenure.is_none(),
                early_reports: (self.fleet.host_of(*agent))
                    .map_or(0, |host| self.steering.early_reports(host)),
            };
            link.orders.send_if_modified(|sent| std::mem::replace(sent, orders) != *sent);
        }
    }

    async fn keep_house(&mut self, now: SystemTime) {
        if let Some(book) = &mut self.book
            && let Err(error) = book.commit(book.book().expired(now)).await
        {
            tracing::error!("cannot end expired limits: {:#}", anyhow::Error::new(error));
        }
        self.dismiss_the_silent(now);
        self.fleet.forget_departed(now);
        self.steering.expire(self.at(now));
        self.calls.expire(self.at(now).steady);
        self.recent.prune(unix_ms(now));
        self.metrics.prune(unix_ms(now));
        self.cursors.prune(unix_ms(now)).into_iter().for_each(|epoch| self.archive.forget(epoch));
        self.archive.hand_over(unix_ms(now));
        self.send_orders(now);
    }
}
