//! Turns this host's shares of the limits into kernel throttles and desired state for daemons.
//!
//! `meters` gives the metered daemons and the split servers their parts of each share, and
//! `tenants` enforces the servers'. `coverage` finds the cgroups for the rest. `cgroups` enforces that
//! on CPU, disks and memory, and `network` on packets. `overuse` then compares what was used with what was
//! allowed. A round does work only for what has changed.

mod cgroups;
mod coverage;
mod demand_estimator;
mod meters;
mod network;
mod overuse;
mod priority;
mod tenants;
mod wakeup;

use std::collections::BTreeSet;
use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use tenantry_api::v1::{Enforcement, UsageReport};
use tenantry_model::{AnyPoint, Label, LimitId, LowPriority, Point, Resource, Workflow};

use self::cgroups::{CgroupLimits, CoveredShare, Status};
use self::coverage::Coverages;
use self::meters::Meters;
use self::network::NetworkLimits;
use self::overuse::Overuse;
use self::priority::Priorities;
use self::tenants::{HeldPackets, TenantThrottles};
use crate::observe::Observer;
use crate::tree::{Changes, Tree};
use crate::undo::Journal;

/// A report has every limit, so one that only tells of demand waits this long for each after the
/// last. That bounds its cost on a host with thousands.
const PAUSE_PER_LIMIT: Duration = Duration::from_millis(1);

/// What a workflow may use on this host.
#[derive(Clone, Debug, PartialEq)]
pub struct Share<P = Point> {
    pub limit: LimitId,
    pub workflow: Workflow,
    pub point: P,
    pub device: Option<Label>,
    pub rate: f64,
    /// Set if it also lets all others go first.
    pub low_priority: Option<LowPriority>,
    /// Whether it allows next to no burst after a pause, where the point can do that.
    pub is_paced: bool,
}

impl Share {
    /// The workflows that go first even from another branch of the cgroup tree.
    fn behind(&self) -> &[Workflow] {
        self.low_priority.as_ref().map_or(&[], |low| &low.behind)
    }
}

pub struct Throttles {
    journal: Journal,
    shares: Vec<Share<AnyPoint>>,
    /// Whether the shares have to be distributed again.
    is_stale: bool,
    meters: Meters,
    has_daemons: bool,
    tenants: TenantThrottles,
    coverages: Coverages,
    pub cgroups: CgroupLimits,
    /// The cgroups' parts of the limits on CPU, disks and memory, and each one's status once it is applied.
    on_cgroups: HashMap<LimitId, (Share, Option<Status>)>,
    by_workflow: HashMap<Workflow, Vec<LimitId>>,
    priorities: Priorities,
    /// The shares on CPUs that have to make way for particular workflows.
    deferring: Vec<Share>,
    network: NetworkLimits,
    on_network: Vec<Share>,
    overuse: Overuse,
    /// The status of the kernel's part of each limit.
    in_kernel: HashMap<LimitId, Enforcement>,
    /// Limits on cgroups whose entry in `in_kernel` may be out of date.
    unreported: BTreeSet<LimitId>,
    has_new_demand: bool,
    reported_at: Instant,
    /// The serial of the last request that has been carried out.
    pub synced: u64,
}

impl Throttles {
    pub fn start(observer: &Observer, journal: Journal) -> anyhow::Result<Self> {
        let held = Arc::new(HeldPackets::new(&observer.probes)?);
        Ok(Self {
            cgroups: CgroupLimits::start(observer, &journal)?,
            journal,
            shares: Vec::new(),
            is_stale: true,
            meters: Meters::default(),
            has_daemons: false,
            tenants: TenantThrottles::new(held.clone()),
            coverages: Coverages::default(),
            on_cgroups: HashMap::default(),
            by_workflow: HashMap::default(),
            priorities: Priorities::default(),
            deferring: Vec::new(),
            network: NetworkLimits::new(held),
            on_network: Vec::new(),
            overuse: Overuse::default(),
            in_kernel: HashMap::default(),
            unreported: BTreeSet::new(),
            has_new_demand: false,
            reported_at: Instant::now(),
            synced: 0,
        })
    }

    /// From the next round on, enforces `shares` and nothing else.
    pub fn set_shares(&mut self, shares: Vec<Share<AnyPoint>>, now: Instant) {
        if shares != self.shares {
            self.overuse.set_shares(&shares, now);
            (self.shares, self.is_stale) = (shares, true);
        }
    }

    /// Whether there is demand that only a round looks at.
    pub fn needs_rounds(&self) -> bool {
        let has_parties = self.has_daemons || self.tenants.has_any();
        !self.on_network.is_empty() || (has_parties && !self.shares.is_empty())
    }

    /// Whether a thread that has to undo or release something has stopped making progress.
    pub fn is_stuck(&self) -> bool {
        self.cgroups.is_stuck() || self.tenants.is_stuck()
    }

    /// Acts on what has changed. Returns each limit's status, unless that is as before.
    pub fn round(
        &mut self,
        observer: &mut Observer,
        now: Instant,
    ) -> anyhow::Result<Option<Vec<Enforcement>>> {
        let had_network = !self.on_network.is_empty();
        self.tenants.report(&self.shares, self.is_stale, observer, &self.network, now);
        let (is_distributed, mut changed) = self.distribute(observer, now);
        self.tenants.lend(&self.overuse);
        self.tenants.enforce(observer, &mut self.network, &self.journal, now)?;
        let changes = observer.tree.take_changes();
        let covered = self.coverages.update(&changes, &observer.tree);
        changed
            .extend(covered.iter().filter_map(|workflow| self.by_workflow.get(workflow)).flatten());
        let (shares, tree) = (&self.deferring, &observer.tree);
        changed.extend(self.priorities.update(
            shares,
            &self.coverages,
            &changes.starved,
            tree,
            now,
        ));
        self.send_to_worker(&changed, changes, tree);
        self.unreported.extend(changed);

        let response = self.cgroups.take_response()?;
        self.synced = response.serial.unwrap_or(self.synced);
        response
            .blkio_owners
            .iter()
            .for_each(|(dir, cgroup)| observer.blkio_owners.learn(dir, *cgroup));
        for (id, status) in response.statuses {
            self.on_cgroups.entry(id).and_modify(|(_, known)| *known = Some(status));
            self.unreported.insert(id);
        }
        let unreported = take(&mut self.unreported).into_iter();
        let mut reports: Vec<_> =
            unreported.filter_map(|id| self.report_on_cgroups(id, observer)).collect();
        if had_network || !self.on_network.is_empty() {
            let Self { network, on_network, coverages, journal, .. } = self;
            reports.extend(network.apply(on_network, coverages, observer, journal, now));
        }

        let mut is_due = is_distributed;
        for report in reports {
            let earlier = self.in_kernel.get(&report.limit);
            self.has_new_demand |= earlier.is_some_and(|earlier| *earlier != report);
            is_due |= earlier.is_none_or(|&Enforcement { demand, least, .. }| {
                earlier != Some(&Enforcement { demand, least, ..report.clone() })
            });
            self.in_kernel.insert(report.limit, report);
        }
        let pause = PAUSE_PER_LIMIT * self.shares.len() as u32;
        is_due |= self.has_new_demand && now >= self.reported_at + pause;
        Ok(is_due.then(|| {
            (self.has_new_demand, self.reported_at) = (false, now);
            let with_use = |report: Enforcement| Enforcement {
                used: self.overuse.last_use(report.limit).map(|used| used.total),
                has_tenants: self.tenants.covers(report.limit),
                ..report
            };
            self.meters.merge_reports(&self.in_kernel).into_iter().map(with_use).collect()
        }))
    }

    /// Compares a usage report with the limits.
    pub fn measure(&mut self, report: &Arc<UsageReport>, now: Instant) {
        let unwritten = |id| Some(self.on_cgroups.get(&id)?.1.as_ref()?.unwritten);
        let changes = self.overuse.measure(report, unwritten, now);
        self.unreported.extend(changes.verdicts);
        self.is_stale |= changes.has_new_corrections;
    }

    /// Asks for [`Self::synced`] to reach `serial` once all that the last round began is done.
    pub fn sync(&self, serial: u64) {
        self.cgroups.request(|request| request.serial = Some(serial));
    }

    /// Looks at the host afresh, after somebody else has replayed the journal.
    pub fn resync(&mut self, now: Instant) {
        self.cgroups.request(|request| request.is_replayed = true);
        self.network.resync();
        self.overuse.restart(now);
    }

    /// Makes no more changes.
    pub fn stop(mut self) -> anyhow::Result<()> {
        self.tenants.stop();
        self.cgroups.stop()
    }

    /// Distributes the shares among daemons and cgroups, if that is due. Says whether it was, and
    /// which limits on cgroups are new, changed or over.
    fn distribute(&mut self, observer: &Observer, now: Instant) -> (bool, HashSet<LimitId>) {
        let daemons = &mut observer.daemons.lock().daemons;
        let had_daemons = std::mem::replace(&mut self.has_daemons, !daemons.is_empty());
        let is_stale = take(&mut self.is_stale);
        if !is_stale && !had_daemons && !self.has_daemons {
            return (false, HashSet::default());
        }
        let for_kernel = self.meters.distribute(&self.shares, daemons, &observer.tree, now);
        let (on_network, on_cgroups): (Vec<_>, Vec<_>) =
            for_kernel.cloned().partition(|share| share.point.resource() == Resource::Network);
        if is_stale {
            let limits: HashSet<_> = self.shares.iter().map(|share| share.limit).collect();
            self.in_kernel.retain(|limit, _| limits.contains(limit));
            self.coverages
                .set_workflows(on_cgroups.iter().chain(&on_network).map(|share| &share.workflow));
            self.by_workflow.clear();
            for share in &on_cgroups {
                self.by_workflow.entry(share.workflow.clone()).or_default().push(share.limit);
            }
        }
        self.on_network = on_network;
        let defers = |share: &&Share| share.point == Point::Cpu && !share.behind().is_empty();
        self.deferring = on_cgroups.iter().filter(defers).cloned().collect();

        let (mut earlier, mut changed) = (take(&mut self.on_cgroups), HashSet::default());
        for mut share in on_cgroups {
            share.rate *= self.overuse.correction(share.limit);
            let (old, status) = earlier.remove(&share.limit).unzip();
            changed.extend((old.as_ref() != Some(&share)).then_some(share.limit));
            self.on_cgroups.insert(share.limit, (share, status.flatten()));
        }
        changed.extend(earlier.into_keys());
        (true, changed)
    }

    fn send_to_worker(&mut self, changed: &HashSet<LimitId>, changes: Changes, tree: &Tree) {
        let Changes { entered, moved, used, is_incomplete, .. } = changes;
        let has_events =
            is_incomplete || !(entered.is_empty() && moved.is_empty() && used.is_empty());
        if changed.is_empty() && (self.on_cgroups.is_empty() || !has_events) {
            return;
        }
        let limits = changed.iter().map(|id| {
            let share = self.on_cgroups.get(id).map(|(share, _)| share);
            let cover = |share: &Share| CoveredShare {
                share: share.clone(),
                members: self.coverages.of(share).living.clone(),
                ancestors: match share.point {
                    Point::MemoryLow => self.coverages.of(share).ancestors(tree),
                    _ => self.priorities.ancestors_of(*id),
                },
            };
            (*id, share.map(cover))
        });
        let limits: Vec<_> = limits.collect();
        for CoveredShare { share, members, .. } in
            limits.iter().filter_map(|(_, limit)| limit.as_ref())
        {
            self.overuse.note_members(share.limit, members);
        }
        self.cgroups.request(|request| {
            request.limits.extend(limits);
            request.entered.extend(entered);
            request.moved.extend(moved);
            request.used.extend(used);
            request.has_lost_events |= is_incomplete;
        });
    }

    fn report_on_cgroups(&self, id: LimitId, observer: &Observer) -> Option<Enforcement> {
        let Observer { tree, tenants, .. } = observer;
        let (share, Some(Status { enforcement, bypass, .. })) = self.on_cgroups.get(&id)? else {
            return None;
        };
        let coverage = self.coverages.of(share);
        let inseparable = coverage.shared_cgroup.as_ref().filter(|_| !self.cgroups.is_on_v1(share.point)).map(|path| {
            format!("the processes in {path:?} cannot be throttled apart from other work in the cgroups below it")
        });
        let is_only_tenant = share.point.resource() == Resource::Memory
            && !coverage.is_present(tree)
            && tenants.all().any(|(_, known)| share.workflow.covers(&known.name.workflow));
        let shared = is_only_tenant
            .then(|| "a server's tenants share its memory; limit the whole server".into());
        let failure =
            coverage.failure(tree).or(inseparable).or(shared).or(enforcement.failure.clone());
        Some(Enforcement {
            present: coverage.is_present(tree),
            failure: failure.or_else(|| {
                self.overuse.verdict(id, bypass.as_deref().or(self.tenants.bypass(id)))
            }),
            ..enforcement.clone()
        })
    }
}

/// The report on a limit that cannot be enforced at all.
pub fn failed(limit: LimitId, why: String) -> Enforcement {
    Enforcement { limit, failure: Some(why), ..Enforcement::default() }
}

#[cfg(test)]
fn example_share<P>(limit: LimitId, workflow: &str, point: P, rate: f64) -> Share<P> {
    let workflow = Workflow::sanitized(workflow);
    Share { limit, workflow, point, device: None, rate, low_priority: None, is_paced: false }
}
