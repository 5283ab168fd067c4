//! The one thread that reads the probes and turns the knobs. It never waits for the network.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use tenantry_api::v1::attach_request::Target;
use tenantry_api::v1::{AttachReply, AttachRequest, Enforcement, LimitsReport, UsageReport};
use tenantry_model::{AnyPoint, LimitId, Workflow};
use tenantry_service::Stop;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};

use crate::mandate::Mandate;
use crate::observe::Observer;
use crate::socket_activation::SocketActivation;
use crate::spool::Spool;
use crate::throttle::{Share, Throttles, failed};
use crate::undo::{Heartbeat, Journal, Replayer};
use crate::{Config, attach, homes};

const REPORT_EVERY: Duration = Duration::from_secs(1);
/// How often throttles follow demand and new cgroups, while there are any.
const ROUND_EVERY: Duration = Duration::from_millis(250);
/// News from a daemon brings the next round forward, to this long after the last.
const LEAST_BETWEEN_ROUNDS: Duration = Duration::from_millis(50);
/// A share that changes by this factor does not wait for the next round.
const URGENT_RATIO: f64 = 1.5;
/// A change of demand by less than this part of the share is not reported.
const JITTER: f64 = 0.02;

type Granted = (LimitId, anyhow::Result<Share<AnyPoint>>);
pub type Call = (AttachRequest, oneshot::Sender<anyhow::Result<AttachReply>>);

/// The engine's ends of its channels.
pub struct Wires {
    pub mandate: watch::Receiver<Mandate>,
    pub config: watch::Receiver<Config>,
    pub calls: mpsc::Receiver<Call>,
    pub usage: watch::Sender<Option<UsageReport>>,
    pub limits: watch::Sender<Option<LimitsReport>>,
}

enum Event {
    Tick,
    NewOrders,
    NewConfig,
    DaemonsChanged,
    Call(Call),
    Stop,
}

pub struct Engine {
    observer: Observer,
    throttles: Throttles,
    socket_activation: SocketActivation,
    journal: Journal,
    heartbeat: Heartbeat,
    spool: Spool,
    attachments_file: PathBuf,
    wires: Wires,
    /// The limits of the last round, with this host's share of each.
    limits: BTreeMap<LimitId, f64>,
    /// Limits that `tenantry release` lifted. They stay off until they are set again.
    released: BTreeSet<LimitId>,
}

impl Engine {
    pub fn new(
        observer: Observer,
        (journal, heartbeat): (Journal, Heartbeat),
        spool: Spool,
        attachments_file: PathBuf,
        wires: Wires,
    ) -> Self {
        let (throttles, socket_activation, limits, released) = Default::default();
        Self {
            observer,
            throttles,
            socket_activation,
            journal,
            heartbeat,
            spool,
            attachments_file,
            wires,
            limits,
            released,
        }
    }

    pub async fn run(self, stop: Stop) -> anyhow::Result<()> {
        let runtime = Handle::current();
        tokio::task::spawn_blocking(move || self.work(&runtime, &stop)).await?
    }

    fn work(mut self, runtime: &Handle, stop: &Stop) -> anyhow::Result<()> {
        let outcome = self.serve(runtime, stop);
        let undone = self.heartbeat.close();
        // The controller may be away, or stop before it has stored this.
        let stored_ms = stored_ms(&self.wires, &self.observer);
        // With this reading, the last report has what was being held for the daemons' claims.
        self.observer.collect(Instant::now());
        let last = self.observer.report(stored_ms);
        let spooled = self.spool.keep(&last);
        self.wires.usage.send_replace(Some(last));
        homes::prune(&self.observer.mounts.unified, &self.observer.tree.root().path);
        outcome.and(undone).and(spooled)
    }

    fn serve(&mut self, runtime: &Handle, stop: &Stop) -> anyhow::Result<()> {
        let (mut last_round, mut report_at) = (Instant::now(), Instant::now() + ROUND_EVERY);
        let mut is_hurried = false;
        loop {
            let wake_at = match (is_hurried, self.limits.is_empty()) {
                (true, _) => report_at.min(last_round + LEAST_BETWEEN_ROUNDS),
                (false, false) => report_at.min(last_round + ROUND_EVERY),
                (false, true) => report_at,
            };
            match runtime.block_on(self.next_event(wake_at, stop)) {
                Event::Stop => return Ok(()),
                Event::Tick => {}
                // Small changes wait for the next round: each round makes a report, and each
                // report new shares.
                Event::NewOrders if !self.orders_are_urgent() => continue,
                Event::NewOrders => {}
                Event::NewConfig => self.reconfigure(),
                Event::DaemonsChanged => {
                    is_hurried = true;
                    continue;
                }
                Event::Call((request, reply)) => {
                    let outcome = self.attach(request);
                    self.round()?;
                    reply.send(outcome).ok();
                    continue;
                }
            }
            let now = Instant::now();
            if now >= report_at {
                report_at = (report_at + REPORT_EVERY).max(now + REPORT_EVERY / 2);
                let stored_ms = stored_ms(&self.wires, &self.observer);
                self.wires.usage.send_replace(Some(self.observer.report(stored_ms)));
                self.socket_activation.follow(&mut self.observer, now);
                homes::prune(&self.observer.mounts.unified, &self.observer.tree.root().path);
            }
            self.round()?;
            (last_round, is_hurried) = (now, false);
        }
    }

    async fn next_event(&mut self, wake_at: Instant, stop: &Stop) -> Event {
        tokio::select! {
            biased;
            () = stop.cancelled() => Event::Stop,
            () = tokio::time::sleep_until(wake_at.into()) => Event::Tick,
            Ok(()) = self.wires.mandate.changed() => Event::NewOrders,
            Ok(()) = self.wires.config.changed() => Event::NewConfig,
            () = self.observer.daemons.changed() => Event::DaemonsChanged,
            Some(call) = self.wires.calls.recv() => Event::Call(call),
        }
    }

    /// The next round moves the throttles to wherever the new names and protections put them.
    fn reconfigure(&mut self) {
        // What was used so far belongs to the old names.
        self.observer.collect(Instant::now());
        let config = self.wires.config.borrow().clone();
        self.observer.tree.rename(|namer| namer.config = config);
    }

    fn granted(&self, now: Instant) -> Vec<Granted> {
        self.wires.mandate.borrow().shares(now).collect()
    }

    /// Whether the limits are others than in the last round, or a share has changed by far.
    fn orders_are_urgent(&self) -> bool {
        let granted = rates(&self.granted(Instant::now()));
        let is_far = |(old, new): (&f64, &f64)| old.max(*new) > URGENT_RATIO * old.min(*new);
        !granted.keys().eq(self.limits.keys())
            || self.limits.values().zip(granted.values()).any(is_far)
    }

    /// Makes the throttles match the mandate, and reports on them.
    fn round(&mut self) -> anyhow::Result<()> {
        self.heartbeat.send()?;
        if let Some(replayer) = self.heartbeat.replayed_by() {
            self.throttles.forget();
            self.heartbeat.acknowledge(replayer);
            if replayer == Replayer::Operator {
                self.released.extend(self.limits.keys());
            }
        }
        let Some(turn) = self.journal.turn()? else { return Ok(()) };
        let now = Instant::now();
        let granted = self.granted(now);
        self.limits = rates(&granted);
        self.released.retain(|limit| self.limits.contains_key(limit));

        let (mut shares, mut reports) = (Vec::new(), Vec::new());
        for (limit, share) in granted {
            match share {
                _ if self.released.contains(&limit) => {
                    reports.push(failed(
                        limit,
                        "lifted by `tenantry release`; set it again to resume".into(),
                    ));
                }
                Ok(share) => shares.push(share),
                Err(error) => {
                    reports.push(failed(limit, format!("the agent cannot follow it: {error:#}")))
                }
            }
        }
        if !shares.is_empty() {
            self.observer.follow_cgroups(now);
        }
        reports.extend(self.throttles.apply(&shares, &mut self.observer, &turn, now));
        if self.is_news(&reports) {
            self.wires.limits.send_replace(Some(LimitsReport { limits: reports }));
        }
        Ok(())
    }

    /// Demand always jitters, and telling of that would be much of what a round costs.
    fn is_news(&self, reports: &[Enforcement]) -> bool {
        let sent = self.wires.limits.borrow();
        let Some(LimitsReport { limits: sent }) = &*sent else { return true };
        let differ = |(old, new): (&Enforcement, &Enforcement)| {
            let jitter = JITTER * self.limits.get(&new.limit).unwrap_or(&0.0);
            (old.demand - new.demand).abs() > jitter
                || (old.demand == 0.0) != (new.demand == 0.0)
                || *old != Enforcement { demand: old.demand, ..new.clone() }
        };
        sent.len() != reports.len() || sent.iter().zip(reports).any(differ)
    }

    fn attach(&mut self, request: AttachRequest) -> anyhow::Result<AttachReply> {
        let workflow = request.workflow.as_deref().map(Workflow::chosen).transpose()?;
        let cgroup = match request.target.context("name a cgroup, a unit or a process")? {
            Target::Cgroup(cgroup) => attach::cgroup(
                &mut self.observer,
                cgroup.as_ref(),
                workflow,
                &self.attachments_file,
            )?,
            Target::Unit(unit) => {
                attach::unit(&mut self.observer, &unit, workflow, &self.attachments_file)?
            }
            Target::Pid(pid) if attach::is_vital(&self.observer, pid) => {
                bail!("process {pid} is protected, and cannot be moved")
            }
            Target::Pid(pid) | Target::Caller(pid) => {
                attach::process(&mut self.observer, pid, &workflow.context("name a workflow")?)?
            }
        };
        Ok(AttachReply { cgroup: cgroup.to_string_lossy().into() })
    }
}

fn stored_ms(wires: &Wires, observer: &Observer) -> u64 {
    wires.mandate.borrow().orders.stored_ms.get(&observer.epoch()).copied().unwrap_or(0)
}

fn rates(granted: &[Granted]) -> BTreeMap<LimitId, f64> {
    let rate = |(limit, share): &Granted| (*limit, share.as_ref().map_or(0.0, |share| share.rate));
    granted.iter().map(rate).collect()
}
