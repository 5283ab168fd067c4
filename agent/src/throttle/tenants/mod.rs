//! Limits on the tenants inside unmodified servers.
//!
//! Together those servers are one more daemon: it reports its demands and gets its shares as a
//! metered one does. Each share is a token bucket in the probes, which debit it and hold the next
//! request of a tenant in debt. `releaser` lets those requests go, when `waiters` says.

mod costs;
mod coverage;
mod freezer;
mod held_packets;
mod inversion;
mod pausing;
mod releaser;
mod waiters;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use tenantry_meter_link::messages::{self, Status};
use tenantry_model::{AnyPoint, LimitId, Point, Workflow};
use tenantry_policy::Demand;
use tenantry_probes::{
    LimitIndex, LimitPoint, MAX_TENANT_LIMITS, Pausing, TenantId, TenantLimits, Unheld, kernel_now,
};

use self::coverage::Coverage;
use self::freezer::Freezer;
pub use self::held_packets::HeldPackets;
use self::pausing::PausableServers;
use self::releaser::Releaser;
use super::Share;
use super::demand_estimator::{DemandEstimator, Reading};
use super::network::NetworkLimits;
use super::overuse::Overuse;
use crate::daemons::Daemon;
use crate::host::cgroupfs::Pid;
use crate::observe::Observer;
use crate::tree::CgroupId;
use crate::undo::Journal;

/// Its key among the daemons, which no process has.
const SERVERS: Pid = 0;
/// With this much debt, requests that cannot be held are taken to be the cause.
const LARGE_DEBT: Duration = Duration::from_secs(1);
/// The reason why some could not is forgotten after this long.
const REMEMBER_UNHELD_FOR: Duration = Duration::from_secs(5);

/// A limit that covers some tenant.
#[derive(Default)]
struct Limit {
    coverage: Coverage,
    /// This host's share, and what the workflow has left of it outside split servers.
    on_host: f64,
    left: f64,
    bucket: Option<Bucket>,
    unheld: Option<(Unheld, Instant)>,
}

struct Bucket {
    index: LimitIndex,
    /// How many of the probes' units are one of the limit's.
    scale: f64,
    share: (f64, f64),
    estimator: DemandEstimator,
}

pub struct TenantThrottles {
    held: Arc<HeldPackets>,
    limits: BTreeMap<LimitId, Limit>,
    /// The version of the tenants that those are for.
    version: u64,
    has_tenants: bool,
    assigned: HashMap<TenantId, (Vec<LimitIndex>, Option<Pausing>)>,
    last_index: u16,
    pausing: PausableServers,
    /// Started with the first limit.
    releaser: Option<Releaser>,
}

impl TenantThrottles {
    pub fn new(held: Arc<HeldPackets>) -> Self {
        let (limits, version, has_tenants, assigned, last_index, pausing, releaser) =
            Default::default();
        Self { held, limits, version, has_tenants, assigned, last_index, pausing, releaser }
    }

    /// Whether any server is split, so that a limit may come to cover a new tenant.
    pub fn has_any(&self) -> bool {
        self.has_tenants
    }

    /// Whether held requests have not been looked at for long.
    pub fn is_stuck(&self) -> bool {
        !self.limits.is_empty() && self.releaser.as_ref().is_some_and(Releaser::is_stuck)
    }

    /// The likely cause, if a limit's workflow stays above it.
    pub fn bypass(&self, limit: LimitId) -> Option<&'static str> {
        self.limits.contains_key(&limit).then_some(
            "its requests are not held inside a transaction, nor while others wait for them",
        )
    }

    /// Tells the daemons' table what the tenants want of each share.
    pub fn report(
        &mut self,
        shares: &[Share<AnyPoint>],
        are_shares_new: bool,
        observer: &Observer,
        network: &NetworkLimits,
        now: Instant,
    ) {
        let Ok(probe) = &observer.probes.tenants else { return };
        self.has_tenants = !observer.tenants.is_empty();
        if std::mem::replace(&mut self.version, observer.tenants.version()) != self.version
            || are_shares_new
        {
            let mut earlier = std::mem::take(&mut self.limits);
            let limit = |(id, coverage)| {
                (id, Limit { coverage, ..earlier.remove(&id).unwrap_or_default() })
            };
            let coverages = coverage::of_shares(shares, &observer.tenants, &observer.tree);
            self.limits = coverages.into_iter().map(limit).collect();
            for share in shares {
                self.limits.entry(share.limit).and_modify(|limit| limit.on_host = share.rate);
            }
        }
        let daemons = &mut observer.daemons.lock().daemons;
        if self.limits.is_empty() {
            daemons.remove(&SERVERS);
            return;
        }
        let daemon = daemons.entry(SERVERS).or_insert_with(|| Daemon {
            mechanism: "request hold",
            ..Daemon::new("servers".parse().expect("a plain word"), 0, Workflow::other())
        });
        let no_queues = network.why_no_queues().or(observer.probes.network.as_ref().err().cloned());
        let mut status = Status { serial: u64::MAX, ..Status::default() };
        status.points.insert("servers.request".into(), false);
        (daemon.failures, daemon.caveats) = Default::default();
        for (id, limit) in &mut self.limits {
            status.demands.insert(*id, limit.demand(&probe.limits, now).rate());
            let needs_queue = |(_, server): &_| observer.tenants.is_split_by_client(*server);
            let no_queue =
                no_queues.as_ref().filter(|_| limit.coverage.tenants.iter().any(needs_queue));
            let failure = (limit.coverage.failure.clone())
                .or(no_queue.map(|why| format!("requests cannot be queued: {why}")))
                .or_else(|| {
                    limit.coverage.tenants.iter().find_map(|(_, it)| self.pausing.failure(*it))
                })
                .or_else(|| limit.escape(&probe.limits, now));
            daemon.failures.extend(failure.map(|why| (*id, why)));
            daemon.caveats.extend(limit.coverage.caveat.clone().map(|caveat| (*id, caveat)));
        }
        daemon.status = Some((status, now));
    }

    pub fn covers(&self, limit: LimitId) -> bool {
        self.limits.get(&limit).is_some_and(|limit| !limit.coverage.tenants.is_empty())
    }

    /// Lets the tenants have all that the rest of their workflow has left unused. A client's demand
    /// follows its server's share, so a split by demand alone never settles, and wastes a part.
    pub fn lend(&mut self, overuse: &Overuse) {
        for (id, limit) in &mut self.limits {
            let used = overuse.last_use(*id).filter(|used| used.as_tenant > 0.0);
            limit.left = used.map_or(0.0, |used| limit.on_host - (used.total - used.as_tenant));
        }
    }

    /// Makes the probes hold the tenants to the shares that the daemons' table has for them.
    pub fn enforce(
        &mut self,
        observer: &mut Observer,
        network: &mut NetworkLimits,
        journal: &Journal,
        now: Instant,
    ) -> anyhow::Result<()> {
        let Ok(probe) = &mut observer.probes.tenants else { return Ok(()) };
        if self.releaser.is_none() && !self.limits.is_empty() {
            let freezer = Freezer::start(observer.mounts.unified.clone(), journal.clone())?;
            let held = self.held.clone();
            self.releaser = Some(Releaser::start(probe, held, freezer, journal.clone())?);
        }
        let (Some(releaser), kernel) = (&self.releaser, probe.limits.clone()) else {
            return Ok(());
        };
        releaser.set_needed(!self.limits.is_empty())?;

        if let Some(daemon) = observer.daemons.lock().daemons.get(&SERVERS) {
            daemon.desired.borrow().shares.iter().for_each(|share| self.set_share(share, &kernel));
        }
        let mut wanted: HashMap<_, (Vec<_>, CgroupId)> = HashMap::default();
        for Limit { coverage, bucket, .. } in self.limits.values() {
            for (tenant, server) in &coverage.tenants {
                let (indexes, _) = wanted.entry(*tenant).or_insert((Vec::new(), *server));
                indexes.extend(bucket.as_ref().map(|bucket| bucket.index));
            }
        }
        let servers = || wanted.values().map(|(_, server)| *server);
        if let Ok(probe) = &mut observer.probes.network
            && servers().any(|server| observer.tenants.is_split_by_client(server))
        {
            network.start(probe, journal);
        }
        self.pausing.follow(servers().collect(), observer, journal, now)?;

        let earlier = std::mem::take(&mut self.assigned);
        let assignment = |(id, (indexes, server))| (id, (indexes, self.pausing.permission(server)));
        self.assigned = wanted.into_iter().map(assignment).collect();
        for id in earlier.keys().filter(|id| !self.assigned.contains_key(id)) {
            kernel.assign(*id, &[], None);
        }
        for (id, new @ (indexes, pausing)) in &self.assigned {
            if earlier.get(id) != Some(new) {
                kernel.assign(*id, indexes, *pausing);
            }
        }
        Ok(())
    }

    /// Lets all that is held go.
    pub fn stop(&mut self) {
        self.releaser.take().into_iter().for_each(Releaser::stop);
    }

    fn set_share(&mut self, share: &messages::Share, kernel: &TenantLimits) {
        let is_new = self.limits.get(&share.limit).is_some_and(|limit| limit.bucket.is_none());
        let free = if is_new { self.free_index() } else { None };
        let Some(limit) = self.limits.get_mut(&share.limit) else { return };
        let Ok(AnyPoint::Kernel(point)) = share.point.parse() else { return };
        let Some((point, scale)) = in_kernel(point) else { return };
        if let Some(index) = free {
            kernel.start(index, point, share.device);
            let estimator = DemandEstimator::default();
            limit.bucket = Some(Bucket { index, scale, share: (0.0, 0.0), estimator });
        }
        let Some(bucket) = &mut limit.bucket else {
            limit.coverage.failure =
                Some(format!("this host has {MAX_TENANT_LIMITS} limits on tenants"));
            return;
        };
        let rate = share.rate.max(limit.left);
        if std::mem::replace(&mut bucket.share, (rate, share.burst)) != bucket.share {
            let burst = Duration::try_from_secs_f64(share.burst / rate).unwrap_or_default();
            kernel.set_rate(bucket.index, rate * scale, burst.min(LARGE_DEBT));
        }
    }

    /// An index is used again only after all others, so no tenant still has it.
    fn free_index(&mut self) -> Option<LimitIndex> {
        let buckets = self.limits.values().filter_map(|limit| limit.bucket.as_ref());
        let taken: HashSet<_> = buckets.map(|bucket| bucket.index.0).collect();
        let mut all = (self.last_index + 1..=MAX_TENANT_LIMITS).chain(1..=self.last_index);
        self.last_index = all.find(|index| !taken.contains(index))?;
        Some(LimitIndex(self.last_index))
    }
}

impl Limit {
    fn demand(&mut self, kernel: &TenantLimits, now: Instant) -> Demand {
        let Some(Bucket { index, scale, share: (rate, _), estimator }) = &mut self.bucket else {
            return if self.coverage.tenants.is_empty() { Demand::IDLE } else { Demand::UNBOUNDED };
        };
        let totals = kernel.totals(*index);
        estimator.record(Reading { used: totals.used as f64 / *scale, waits: totals.waits }, now);
        let is_in_debt = kernel.due_at(*index) > kernel_now();
        estimator.demand(*rate).filter(|_| !is_in_debt).unwrap_or(Demand::UNBOUNDED)
    }

    /// Why it does not hold, if its debt is large and some requests have lately passed unheld.
    fn escape(&mut self, kernel: &TenantLimits, now: Instant) -> Option<String> {
        let seen = self
            .coverage
            .tenants
            .iter()
            .fold(None, |seen, (id, _)| kernel.take_unheld(*id).or(seen));
        self.unheld = seen.map(|why| (why, now)).or(self.unheld);
        let (why, _) = self.unheld.filter(|(_, at)| now < *at + REMEMBER_UNHELD_FOR)?;
        (kernel.due_at(self.bucket.as_ref()?.index) > kernel_now() + LARGE_DEBT).then_some(())?;
        let cause = match why {
            Unheld::UnixSocket => "they come over a Unix socket, and only PostgreSQL's can be",
            Unheld::Tls => "TLS hides whether their connection is in a transaction",
            Unheld::NoTitle => "the server has update_process_title off, which hides transactions",
            Unheld::ThroughHop => "they come through a hop that does not hold them",
        };
        Some(format!("its requests cannot be held: {cause}"))
    }
}

/// With how many of the probes' units are one of the point's.
fn in_kernel(point: Point) -> Option<(LimitPoint, f64)> {
    Some(match point {
        Point::Cpu => (LimitPoint::Cpu, 1e9),
        Point::DiskRead => (LimitPoint::DiskRead, 1.0),
        Point::DiskWrite => (LimitPoint::DiskWrite, 1.0),
        Point::DiskIops => (LimitPoint::DiskIops, 1.0),
        Point::NetOut => (LimitPoint::NetOut, 1.0),
        Point::NetIn => (LimitPoint::NetIn, 1.0),
        Point::Memory | Point::Cache | Point::MemoryLow => return None,
    })
}
