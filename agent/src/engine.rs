//! The thread that reads the probes and directs the throttles. It never waits for the network,
//! for systemd or for a sync to disk, until it stops.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::future::pending;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tenantry_api::v1::{
    AttachReply, Containers, Enforcement, LimitsReport, SplitReply, UsageReport,
};
use tenantry_kubernetes::Objects;
use tenantry_model::{Aliases, LimitId};
use tenantry_service::Stop;
use tenantry_usage::unix_ms;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};

use crate::attach::Attachment;
use crate::call_queue::{self, Reply};
use crate::desired_state::ReceivedState;
use crate::naming::splits::Splits;
use crate::observe::Observer;
use crate::recorder::Reading;
use crate::socket_activation::SocketActivation;
use crate::spool::Spool;
use crate::throttle::{Throttles, failed};
use crate::undo::{Heartbeat, Journal, Replayer};
use crate::{Config, attach, inventory, managed_cgroups, split};

const REPORT_EVERY: Duration = Duration::from_secs(1);
/// After a step of the policy. The report after this one then shows only what the step has done.
const EARLY_REPORT_AFTER: Duration = Duration::from_millis(500);
/// How often the shares of daemons and of the network follow demand, while there are any. Small
/// changes in the controller's shares wait as long: each round makes a report, and each report new
/// shares.
const ROUND_EVERY: Duration = Duration::from_millis(250);
/// An update from a daemon brings the next round forward, to this long after the last.
const AFTER_DAEMON_UPDATE: Duration = Duration::from_millis(50);
/// Other events bring it forward to this many times the last one's length after it, which bounds
/// the agent's cost however many there are.
const COOLDOWN_FACTOR: u32 = 20;
/// A share that changes by this factor does not wait for the next round.
const URGENT_RATIO: f64 = 1.5;
/// A change of demand by less than this part of the share is not reported.
const JITTER: f64 = 0.02;
/// How often to look for critical processes when there is no limit, for the policies' sake.
const FIND_CRITICAL_EVERY: Duration = Duration::from_secs(5);
/// A host with thousands of processes is searched less often, at this many times the last cost.
const FIND_CRITICAL_FACTOR: u32 = 1000;
const FIND_CRITICAL_AT_LEAST_EVERY: Duration = Duration::from_secs(10);
/// An attachment is confirmed after this long even if a throttle is still on its way.
const ATTACH_TIMEOUT: Duration = Duration::from_secs(3);

/// The engine's ends of its channels.
pub struct Channels {
    pub desired: watch::Receiver<ReceivedState>,
    pub config: watch::Receiver<Config>,
    pub pods: watch::Receiver<Arc<Objects>>,
    pub calls: call_queue::Receiver<Attachment, AttachReply>,
    pub splits: call_queue::Receiver<Option<Splits>, SplitReply>,
    pub usage: watch::Sender<Option<Arc<UsageReport>>>,
    pub readings: mpsc::Sender<Reading>,
    pub limits: watch::Sender<Option<LimitsReport>>,
    pub containers: watch::Sender<Containers>,
}

impl Channels {
    /// Hands a report to the controller client and to the recorder, and waits for neither.
    fn publish(&self, report: Arc<UsageReport>, applied: &[Enforcement], aliases: &Aliases) {
        let desired = self.desired.borrow();
        let limits = desired.enforced_limits(applied, aliases);
        let misses = if desired.is_connected { desired.message.misses.clone() } else { Vec::new() };
        let at = unix_ms(SystemTime::now());
        self.readings.try_send(Reading { report: report.clone(), at, limits, misses }).ok();
        self.usage.send_replace(Some(report));
    }
}

enum Event {
    Tick,
    NewDesiredState,
    NewConfig,
    PodsChanged,
    DaemonsChanged,
    HostChanged,
    Call((Attachment, Reply<AttachReply>)),
    Split((Option<Splits>, Reply<SplitReply>)),
    Stop,
}

/// An attachment whose limits have yet to be applied.
struct Unconfirmed {
    serial: u64,
    deadline: Instant,
    answer: AttachReply,
    reply: Reply<AttachReply>,
}

pub struct Engine {
    observer: Observer,
    throttles: Throttles,
    socket_activation: SocketActivation,
    heartbeat: Heartbeat,
    spool: Spool,
    channels: Channels,
    /// The limits in force, with this host's share of each.
    limits: BTreeMap<LimitId, f64>,
    /// When the first of their leases ends.
    lease_ends_at: Option<Instant>,
    /// Limits that `tenantry release` lifted. They stay off until they are set again.
    released: BTreeSet<LimitId>,
    /// The reports on those, and on limits that make no sense here.
    refused: Vec<Enforcement>,
    /// The reports on the others.
    applied: Vec<Enforcement>,
    is_report_stale: bool,
    /// The version of the tree whose containers were last reported.
    inventory_version: Option<u64>,
    aliases: Aliases,
    report_at: Instant,
    /// As in the last desired state.
    early_reports: u64,
    critical_found_at: Option<Instant>,
    critical_cost: Duration,
    unconfirmed: VecDeque<Unconfirmed>,
    serial: u64,
}

impl Engine {
    pub fn new(
        observer: Observer,
        (journal, heartbeat): (Journal, Heartbeat),
        spool: Spool,
        channels: Channels,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            throttles: Throttles::start(&observer, journal)?,
            observer,
            socket_activation: SocketActivation::default(),
            heartbeat,
            spool,
            channels,
            limits: BTreeMap::new(),
            lease_ends_at: None,
            released: BTreeSet::new(),
            refused: Vec::new(),
            applied: Vec::new(),
            is_report_stale: true,
            inventory_version: None,
            aliases: Aliases::default(),
            report_at: Instant::now() + ROUND_EVERY,
            early_reports: 0,
            critical_found_at: None,
            critical_cost: Duration::ZERO,
            unconfirmed: VecDeque::new(),
            serial: 0,
        })
    }

    pub async fn run(self, stop: Stop) -> anyhow::Result<()> {
        let runtime = Handle::current();
        tokio::task::spawn_blocking(move || self.work(&runtime, &stop)).await?
    }

    fn work(mut self, runtime: &Handle, stop: &Stop) -> anyhow::Result<()> {
        let outcome = self.serve(runtime, stop).and(self.throttles.stop());
        let undone = self.heartbeat.close();
        // The controller may be away, or stop before it has stored this.
        let stored_ms = stored_ms(&self.channels, &self.observer);
        // With this reading, the last report has what was being held for the daemons' claims.
        self.observer.collect(Instant::now());
        let last = self.observer.report(stored_ms);
        let spooled = self.spool.keep(&last);
        self.channels.publish(last.into(), &self.applied, &self.aliases);
        managed_cgroups::prune(&self.observer.mounts.unified, &self.observer.tree.root().path);
        outcome.and(undone).and(spooled)
    }

    fn serve(&mut self, runtime: &Handle, stop: &Stop) -> anyhow::Result<()> {
        let cgroup_events = self.observer.probes.cgroups.as_ref().ok();
        #[expect(deprecated, reason = "its unsafe successor asks only for an owned descriptor")]
        let cgroup_events = cgroup_events.map(|probe| {
            AsyncFd::with_interest(probe.as_fd().try_clone_to_owned()?, Interest::READABLE)
        });
        let cgroup_events = cgroup_events.transpose()?;

        let (mut last_round, mut cooldown) = (Instant::now(), Duration::ZERO);
        let mut round_at = None::<Instant>;
        loop {
            let periodic = self.throttles.needs_rounds().then_some(last_round + ROUND_EVERY);
            let timeout = self.unconfirmed.front().map(|call| call.deadline);
            let deadlines = [round_at, periodic, self.lease_ends_at, timeout].into_iter().flatten();
            let wake_at = deadlines.fold(self.report_at, Instant::min);
            // While a round is about to come anyway, more events would only cost wake-ups.
            let events = cgroup_events
                .as_ref()
                .filter(|_| round_at.is_none_or(|at| at > last_round + cooldown));
            let mut schedule_round =
                |delay: Duration| round_at = round_at.into_iter().chain([last_round + delay]).min();

            let mut attached = None;
            match runtime.block_on(self.next_event(wake_at, events, stop)) {
                Event::Stop => return Ok(()),
                Event::Tick => {}
                Event::NewDesiredState if self.apply_desired_state(Instant::now()) => {}
                Event::NewDesiredState => {
                    schedule_round(ROUND_EVERY);
                    continue;
                }
                Event::NewConfig => self.reconfigure(),
                Event::PodsChanged => {
                    let objects = self.channels.pods.borrow().clone();
                    self.observer.tree.set_pods(objects);
                    self.inventory_version = None;
                }
                Event::DaemonsChanged => {
                    schedule_round(AFTER_DAEMON_UPDATE);
                    continue;
                }
                Event::HostChanged => {
                    schedule_round(if self.limits.is_empty() { ROUND_EVERY } else { cooldown });
                    continue;
                }
                Event::Split((changed, reply)) => {
                    let answer = split::split(&mut self.observer, changed);
                    self.observer.follow_cgroups(Instant::now());
                    _ = reply.send(Ok(answer));
                }
                Event::Call((attachment, reply)) => {
                    match attach::attach(&mut self.observer, attachment) {
                        Ok(answer) => attached = Some((answer, reply)),
                        Err(error) => _ = reply.send(Err(error)),
                    }
                }
            }
            if Instant::now() >= self.report_at {
                self.report_at =
                    (self.report_at + REPORT_EVERY).max(Instant::now() + REPORT_EVERY / 2);
                self.report_usage();
            }
            let now = Instant::now();
            self.round(now)?;
            self.confirm(attached, now);
            (last_round, cooldown, round_at) =
                (now, (now.elapsed() * COOLDOWN_FACTOR).min(ROUND_EVERY), None);
        }
    }

    async fn next_event(
        &mut self,
        wake_at: Instant,
        cgroup_events: Option<&AsyncFd<OwnedFd>>,
        stop: &Stop,
    ) -> Event {
        let cgroups_changed = async {
            match cgroup_events {
                Some(events) => events.readable().await.map(|mut ready| ready.clear_ready()),
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            () = stop.cancelled() => Event::Stop,
            () = tokio::time::sleep_until(wake_at.into()) => Event::Tick,
            Ok(()) = self.channels.desired.changed() => Event::NewDesiredState,
            Ok(()) = self.channels.config.changed() => Event::NewConfig,
            Ok(()) = self.channels.pods.changed() => Event::PodsChanged,
            () = self.observer.daemons.changed() => Event::DaemonsChanged,
            Some(call) = self.channels.calls.recv() => Event::Call(call),
            Some(call) = self.channels.splits.recv() => Event::Split(call),
            () = self.throttles.cgroups.responded() => Event::HostChanged,
            Ok(()) = cgroups_changed => Event::HostChanged,
        }
    }

    /// The next round moves the throttles to wherever the new names and protections put them.
    fn reconfigure(&mut self) {
        // What was used so far belongs to the old names.
        self.observer.collect(Instant::now());
        let config = self.channels.config.borrow().clone();
        self.observer.tree.rename(|namer| namer.config = config);
        self.is_report_stale = true;
    }

    /// Applies the controller's desired state. Says whether it is urgent: the policy has taken a
    /// step, there are other limits than before, or a share has changed by far.
    fn apply_desired_state(&mut self, now: Instant) -> bool {
        let desired = self.channels.desired.borrow();
        let granted: Vec<_> = desired.shares(&self.aliases, now).collect();
        self.lease_ends_at = desired.next_expiry(now);
        let early_reports = desired.message.early_reports;
        self.observer.set_wanted_clients(&desired.message.wanted_clients);
        self.observer.set_remote_callers(&desired.message.callers);
        drop(desired);
        let is_step = std::mem::replace(&mut self.early_reports, early_reports) < early_reports;
        if is_step {
            self.report_at = self.report_at.min(now + EARLY_REPORT_AFTER);
        }

        let rates = granted
            .iter()
            .map(|(limit, share)| (*limit, share.as_ref().map_or(0.0, |share| share.rate)));
        let earlier = std::mem::replace(&mut self.limits, rates.collect());
        self.released.retain(|limit| self.limits.contains_key(limit));
        let (mut shares, mut refused) = (Vec::new(), Vec::new());
        for (limit, share) in granted {
            match share {
                _ if self.released.contains(&limit) => {
                    refused.push(failed(
                        limit,
                        "lifted by `tenantry release`; set it again to resume".into(),
                    ));
                }
                Ok(share) => shares.push(share),
                Err(error) => {
                    refused.push(failed(limit, format!("the agent cannot follow it: {error:#}")))
                }
            }
        }
        self.is_report_stale |= std::mem::replace(&mut self.refused, refused) != self.refused;
        self.throttles.set_shares(shares, now);

        if self.limits.keys().any(|limit| !earlier.contains_key(limit)) {
            self.critical_found_at = None;
        }
        let is_far = |(old, new): (&f64, &f64)| old.max(*new) > URGENT_RATIO * old.min(*new);
        is_step
            || !earlier.keys().eq(self.limits.keys())
            || earlier.values().zip(self.limits.values()).any(is_far)
    }

    fn report_usage(&mut self) {
        let report = Arc::new(self.observer.report(stored_ms(&self.channels, &self.observer)));
        self.throttles.measure(&report, Instant::now());
        self.channels.publish(report, &self.applied, &self.aliases);
        self.socket_activation.follow(&mut self.observer, Instant::now());
        managed_cgroups::prune(&self.observer.mounts.unified, &self.observer.tree.root().path);
    }

    /// Passes on what has changed to the throttles, and reports on them.
    fn round(&mut self, now: Instant) -> anyhow::Result<()> {
        if !self.throttles.is_stuck() {
            self.heartbeat.send()?;
        }
        let replayer = self.heartbeat.replayed_by();
        if replayer == Some(Replayer::Operator) {
            self.released.extend(self.limits.keys());
        }
        if replayer.is_some() || self.lease_ends_at.is_some_and(|end| end <= now) {
            self.apply_desired_state(now);
        }
        self.observer.follow_cgroups(now);
        if self.report_containers() {
            self.apply_desired_state(now);
        }
        let every = if self.limits.is_empty() { FIND_CRITICAL_EVERY } else { REPORT_EVERY };
        let every =
            (self.critical_cost * FIND_CRITICAL_FACTOR).clamp(every, FIND_CRITICAL_AT_LEAST_EVERY);
        if self.critical_found_at.is_none_or(|at| now >= at + every) {
            let began = Instant::now();
            self.observer.find_critical_cgroups(now);
            (self.critical_found_at, self.critical_cost) = (Some(now), began.elapsed());
        }

        if let Some(applied) = self.throttles.round(&mut self.observer, now)? {
            (self.applied, self.is_report_stale) = (applied, true);
        }
        // Only now may the host be changed again, since what is to stay lifted has been withdrawn.
        if let Some(replayer) = replayer {
            self.throttles.resync(now);
            self.heartbeat.acknowledge(replayer);
        }
        if std::mem::take(&mut self.is_report_stale) && self.is_worth_reporting() {
            let limits = self.refused.iter().chain(&self.applied).cloned().collect();
            self.channels
                .limits
                .send_replace(Some(LimitsReport { limits, protect: self.protected_names() }));
        }
        Ok(())
    }

    /// Says whether an alias stands for another workflow than before.
    fn report_containers(&mut self) -> bool {
        let version = self.observer.tree.version();
        if self.inventory_version.replace(version) == Some(version) {
            return false;
        }
        let containers = inventory::containers(&self.observer.tree);
        let aliases = Aliases::parse(&containers.aliases);
        if *self.channels.containers.borrow() != containers {
            self.channels.containers.send_replace(containers);
        }
        std::mem::replace(&mut self.aliases, aliases) != self.aliases
    }

    fn protected_names(&self) -> Vec<String> {
        self.observer.tree.namer().config.protect.iter().map(ToString::to_string).collect()
    }

    /// Demand always jitters, and reporting that would be much of what a round costs.
    fn is_worth_reporting(&self) -> bool {
        let sent = self.channels.limits.borrow();
        let Some(LimitsReport { limits: sent, protect }) = &*sent else { return true };
        let differ = |(old, new): (&Enforcement, &Enforcement)| {
            let jitter = JITTER * self.limits.get(&new.limit).unwrap_or(&0.0);
            old != new
                && ((old.demand - new.demand).abs() > jitter
                    || (old.least - new.least).abs() > jitter / 4.0
                    || (old.demand == 0.0) != (new.demand == 0.0)
                    || *old
                        != Enforcement {
                            demand: old.demand,
                            least: old.least,
                            used: old.used,
                            ..new.clone()
                        })
        };
        *protect != self.protected_names()
            || sent.len() != self.refused.len() + self.applied.len()
            || sent.iter().zip(self.refused.iter().chain(&self.applied)).any(differ)
    }

    /// Replies to each attachment once the workflow's limits apply to it.
    fn confirm(&mut self, attached: Option<(AttachReply, Reply<AttachReply>)>, now: Instant) {
        if let Some((answer, reply)) = attached {
            self.serial += 1;
            self.throttles.sync(self.serial);
            self.unconfirmed.push_back(Unconfirmed {
                serial: self.serial,
                deadline: now + ATTACH_TIMEOUT,
                answer,
                reply,
            });
        }
        let is_done =
            |call: &mut Unconfirmed| call.serial <= self.throttles.synced || call.deadline <= now;
        while let Some(Unconfirmed { answer, reply, .. }) = self.unconfirmed.pop_front_if(is_done) {
            reply.send(Ok(answer)).ok();
        }
    }
}

fn stored_ms(channels: &Channels, observer: &Observer) -> u64 {
    channels.desired.borrow().message.stored_ms.get(&observer.epoch).copied().unwrap_or(0)
}
