//! Network limits, which delay packets rather than drop them.
//!
//! Each limit is a token bucket in the network probe, and `plan` says which cgroups draw on which.
//! While a bucket is well filled, packets pass in the kernel. When it runs low they wait in a
//! netfilter queue, which `provisioner` sets up in each network namespace that needs one. `shaper`
//! releases them when `scheduler` says. One bucket serves all namespaces and devices.

mod plan;
mod provisioner;
mod queues;
mod scheduler;
mod shaper;
pub mod threads;
mod tokens;
mod traffic;

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tenantry_api::v1::Enforcement;
use tenantry_model::{LimitId, Point, Workflow};
use tenantry_policy::Demand;
use tenantry_probes::{
    BucketId, BucketReader, Buckets, Direction, Error, MAX_BUCKETS_IN_CHAIN, NETWORK_BURST,
    NetworkProbe, kernel_now,
};

use self::plan::{Plan, Wanted, plan};
use self::threads::Threads;
use self::traffic::{Reading, Traffic};
use super::coverage::Coverages;
use super::tenants::HeldPackets;
use super::{Share, failed};
use crate::observe::Observer;
use crate::tree::{CgroupId, Tree};
use crate::undo::Journal;

/// The kernel drops the limits of an agent that has been stuck for this long.
const LEASE: Duration = Duration::from_secs(8);
/// By then, running traffic has asked for its queues.
const TIME_TO_ASK: Duration = Duration::from_millis(50);
/// A limit with no traffic is reported this seldom, unless it or a cgroup changes.
const IDLE_REPORT_EVERY: Duration = Duration::from_secs(2);

/// All that a plan depends on in a limit.
type LimitKey = (LimitId, Workflow, Point);

struct Limit {
    bucket: BucketId,
    rate: f64,
    traffic: Traffic,
    set_at: Instant,
    /// Whether its traffic has had the time to ask for queues, and to get them.
    is_confirmed: bool,
    idle_until: Option<Instant>,
}

pub struct NetworkLimits {
    /// The queues also hold the requests of limited tenants.
    held: Arc<HeldPackets>,
    /// Started with the first limit.
    threads: Option<anyhow::Result<Threads>>,
    limits: HashMap<LimitId, Limit>,
    assigned: HashMap<(CgroupId, Direction), BucketId>,
    /// The limits and the version of the tree for which the kernel has a whole plan.
    planned: Option<(Vec<LimitKey>, u64)>,
}

impl NetworkLimits {
    pub fn new(held: Arc<HeldPackets>) -> Self {
        let (threads, limits, assigned, planned) = Default::default();
        Self { held, threads, limits, assigned, planned }
    }

    /// Starts to serve queues, unless that has been tried.
    pub fn start(&mut self, probe: &mut NetworkProbe, journal: &Journal) {
        self.threads.get_or_insert_with(|| Threads::start(probe, journal, &self.held));
    }

    /// Why no packet can be queued anywhere.
    pub fn why_no_queues(&self) -> Option<String> {
        match self.threads.as_ref()? {
            Ok(threads) => threads.failure(),
            Err(error) => Some(format!("the agent cannot start its threads: {error:#}")),
        }
    }

    /// Enforces `shares` and nothing else, and returns each one's status. It leaves out those that
    /// are not confirmed yet, and most of the time those that stay idle.
    pub fn apply(
        &mut self,
        shares: &[Share],
        coverages: &Coverages,
        Observer { tree, probes, .. }: &mut Observer,
        journal: &Journal,
        now: Instant,
    ) -> Vec<Enforcement> {
        let fail_all = |why: String| {
            shares.iter().map(|share| failed(share.limit, why.clone())).collect::<Vec<_>>()
        };
        let probe = match &mut probes.network {
            Ok(probe) => probe,
            Err(why) => return fail_all(format!("the network probe did not load: {why}")),
        };
        if !shares.is_empty() {
            self.start(probe, journal);
        }
        let no_queues = self.why_no_queues();

        let kernel = &mut probe.buckets;
        let enforceable = if no_queues.is_some() { &[] } else { shares };
        let incomplete = self.follow(enforceable, coverages, tree, kernel, now).err();
        let incomplete = incomplete.map(|error| format!("{:#}", anyhow::Error::new(error)));
        let reports = match no_queues {
            Some(why) => fail_all(format!("packets cannot be queued: {why}")),
            None => {
                let kernel_time = kernel_now();
                let is_opening = self.threads.iter().flatten().any(Threads::is_opening_queues);
                let report = |share: &Share| {
                    if self.stays_idle(share, kernel.reader(), now) {
                        return None;
                    }
                    self.update(share, kernel, is_opening, now, kernel_time);
                    self.report(share, coverages, tree, kernel.reader(), incomplete.as_ref())
                };
                shares.iter().filter_map(report).collect()
            }
        };
        kernel.renew(LEASE);
        reports
    }

    /// Call it after somebody else has replayed the journal.
    pub fn resync(&mut self) {
        self.threads.iter().flatten().for_each(Threads::reopen_queues);
        // What passed while the limits were lifted says nothing of them.
        self.limits.values_mut().for_each(|limit| limit.traffic.restart_check());
    }

    /// Brings the kernel's chains in line with the limits and the tree, if either has changed.
    fn follow(
        &mut self,
        shares: &[Share],
        coverages: &Coverages,
        tree: &Tree,
        kernel: &mut Buckets,
        now: Instant,
    ) -> Result<(), Error> {
        let is_same = |((limit, workflow, point), share): (&(_, _, _), &Share)| {
            (limit, workflow, point) == (&share.limit, &share.workflow, &share.point)
        };
        if let Some((limits, version)) = &self.planned
            && (*version, limits.len()) == (tree.version(), shares.len())
            && limits.iter().zip(shares).all(is_same)
        {
            return Ok(());
        }
        self.planned = None;
        self.limits.values_mut().for_each(|limit| limit.idle_until = None);
        let limits = shares.iter().map(|share| Wanted {
            limit: share.limit,
            workflow: &share.workflow,
            direction: if share.point == Point::NetOut { Direction::Out } else { Direction::In },
            members: &coverages.of(share).members,
        });
        let outcome = self.execute(&plan(limits.collect()), kernel, now);
        kernel.set_newest_known(tree.all().map(|cgroup| cgroup.id).max().unwrap_or_default());
        outcome?;
        let limits = shares.iter().map(|share| (share.limit, share.workflow.clone(), share.point));
        self.planned = Some((limits.collect(), tree.version()));
        Ok(())
    }

    /// Carries out as much of a plan as it can, and returns the first error.
    fn execute(&mut self, plan: &Plan, kernel: &mut Buckets, now: Instant) -> Result<(), Error> {
        let mut outcome = Ok(());
        // A bucket is reused only after all other free ones, so no packet is still on its way.
        let ended = self.limits.extract_if(|limit, _| !plan.parents.contains_key(limit));
        ended.for_each(|(_, limit)| kernel.give_back(limit.bucket));
        for limit in plan.parents.keys() {
            if !self.limits.contains_key(limit) {
                outcome = outcome.and(kernel.take().map(|bucket| {
                    let first = Reading { at: now, passed: 0, waits: 0, is_exhausted: false };
                    let traffic = Traffic::new(first);
                    self.limits.insert(
                        *limit,
                        Limit {
                            bucket,
                            rate: 0.0,
                            traffic,
                            set_at: now,
                            is_confirmed: false,
                            idle_until: None,
                        },
                    );
                }));
            }
        }
        let bucket_of = |limit: &LimitId| self.limits.get(limit).map(|limit| limit.bucket);
        for (limit, Limit { bucket, .. }) in &self.limits {
            kernel.set_parent(*bucket, plan.parents[limit].as_ref().and_then(bucket_of));
        }

        let wanted = |key| plan.innermost.get(key).and_then(bucket_of);
        let keys: Vec<_> = self.assigned.keys().chain(plan.innermost.keys()).copied().collect();
        for key @ (cgroup, direction) in &keys {
            let bucket = wanted(key);
            if self.assigned.get(key) != bucket.as_ref() {
                outcome = outcome.and(kernel.assign(*cgroup, *direction, bucket).map(|()| {
                    match bucket {
                        Some(bucket) => self.assigned.insert(*key, bucket),
                        None => self.assigned.remove(key),
                    };
                }));
            }
        }
        outcome
    }

    fn stays_idle(&self, share: &Share, buckets: &BucketReader, now: Instant) -> bool {
        self.limits.get(&share.limit).is_some_and(|limit| {
            limit.idle_until.is_some_and(|end| now < end)
                && limit.rate == share.rate
                && buckets.totals(limit.bucket).passed == limit.traffic.passed()
        })
    }

    /// Reads a limit's counters, and sets its rate.
    fn update(
        &mut self,
        share: &Share,
        kernel: &mut Buckets,
        is_opening: bool,
        now: Instant,
        kernel_time: Duration,
    ) {
        let Some(limit) = self.limits.get_mut(&share.limit) else { return };
        let (totals, state) =
            (kernel.reader().totals(limit.bucket), kernel.reader().state(limit.bucket));
        let is_exhausted = state.full_at > kernel_time + NETWORK_BURST;
        let reading = Reading { at: now, passed: totals.passed, waits: totals.waits, is_exhausted };
        limit.traffic.record(reading, limit.rate);
        // What goes out is held from the start, if need be by refusing it.
        let has_asked = share.point == Point::NetOut || now >= limit.set_at + TIME_TO_ASK;
        limit.is_confirmed |= has_asked && !is_opening;
        let is_idle = limit.is_confirmed && limit.traffic.demand(share.rate) == Demand::IDLE;
        limit.idle_until = is_idle.then(|| now + IDLE_REPORT_EVERY);
        if std::mem::replace(&mut limit.rate, share.rate) != share.rate {
            kernel.set_paced(limit.bucket, share.is_paced);
            kernel.set_rate(limit.bucket, share.rate);
        }
    }

    fn report(
        &self,
        share: &Share,
        coverages: &Coverages,
        tree: &Tree,
        buckets: &BucketReader,
        incomplete: Option<&String>,
    ) -> Option<Enforcement> {
        let Some(limit) = self.limits.get(&share.limit) else {
            let too_deep = || format!("{MAX_BUCKETS_IN_CHAIN} other limits cover the same traffic");
            return Some(failed(share.limit, incomplete.cloned().unwrap_or_else(too_deep)));
        };
        let coverage = coverages.of(share);
        let overrun = || limit.traffic.is_above_limit().then(|| self.explain(limit, buckets));
        limit.is_confirmed.then(|| Enforcement {
            limit: share.limit,
            present: coverage.is_present(tree),
            demand: limit.traffic.demand(share.rate).rate(),
            failure: incomplete.cloned().or_else(|| coverage.failure(tree)).or_else(overrun),
            mechanism: Some("nfqueue".into()),
            burst: traffic::burst(share.rate),
            ..Enforcement::default()
        })
    }

    /// The likely cause of traffic above a limit.
    fn explain(&self, limit: &Limit, buckets: &BucketReader) -> String {
        let threads = self.threads.iter().flatten().next();
        let no_queue = || threads?.failure_in(buckets.totals(limit.bucket).escaped_in?);
        let cause = no_queue().unwrap_or_else(|| {
            "its packets bypass the queue, as those inside IPsec do, or it has too many \
             connections to keep alive at this rate"
                .into()
        });
        format!("its traffic stays above the limit: {cause}")
    }
}
