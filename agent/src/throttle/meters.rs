//! Limits inside metered daemons, and inside split servers, which together count as one daemon.
//!
//! A limit on a daemon's point is split by demand among the daemons that have the point. One on a
//! kernel point is split among the daemons that work for the workflow, and its own cgroups as one
//! more party.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tenantry_api::v1::Enforcement;
use tenantry_meter_link::messages::{self, DesiredState};
use tenantry_model::{AnyPoint, LimitId, Point, Unit};
use tenantry_policy::{Demand, split};

use super::Share;
use crate::daemons::Daemon;
use crate::host::cgroupfs::Pid;
use crate::host::devices;
use crate::tree::Tree;

/// Of the host's share, split evenly.
const BURST: Duration = Duration::from_millis(250);
/// The same for a paced limit. A burst fills the queue behind the point for about as long.
const PACED_BURST: Duration = Duration::from_millis(20);
/// The desired state is sent this often at least, since a daemon drops one that is not renewed.
const RENEW_EVERY: Duration = Duration::from_millis(900);
/// How long a daemon has to confirm a limit, and for how long its demand is believed.
const DAEMON_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Meters {
    serial: u64,
    limits: HashMap<LimitId, LimitState>,
    distributions: Vec<Distribution>,
}

#[derive(Clone, Copy)]
struct LimitState {
    /// The first desired state that had it, and when.
    serial: u64,
    since: Instant,
    /// What the workflow's cgroups wanted in the last round, if it has any that need a part.
    of_cgroups: Option<Demand>,
}

/// How one limit was distributed.
struct Distribution {
    /// What is left for the kernel to enforce.
    for_cgroups: Option<Share>,
    is_disk: bool,
    /// None while a daemon has yet to confirm a new limit.
    among_daemons: Option<Enforcement>,
}

impl Meters {
    /// Gives every daemon its desired state, and returns what is left for the kernel to enforce.
    pub fn distribute(
        &mut self,
        shares: &[Share<AnyPoint>],
        daemons: &mut BTreeMap<Pid, Daemon>,
        tree: &Tree,
        now: Instant,
    ) -> impl Iterator<Item = &Share> + use<'_> {
        let mut last = std::mem::take(&mut self.limits);
        self.serial += u64::from(shares.iter().any(|share| !last.contains_key(&share.limit)));
        let new = LimitState { serial: self.serial, since: now, of_cgroups: None };
        let state = |share: &Share<_>| (share.limit, last.remove(&share.limit).unwrap_or(new));
        self.limits = shares.iter().map(state).collect();

        for daemon in daemons.values_mut() {
            daemon.own =
                tree.get(daemon.cgroup).map_or(&daemon.own, |own| &own.name.workflow).clone();
        }
        let mut granted: HashMap<Pid, Vec<messages::Share>> = HashMap::default();
        self.distributions = shares
            .iter()
            .map(|share| self.distribute_one(share, daemons, &mut granted, tree, now))
            .collect();

        let protected = &tree.namer().config.protect;
        for (pid, daemon) in daemons {
            let desired = DesiredState {
                error: None,
                serial: self.serial,
                shares: granted.remove(pid).unwrap_or_default(),
                protected: protected.iter().map(ToString::to_string).collect(),
            };
            if daemon.sent_at.is_none_or(|at| now >= at + RENEW_EVERY)
                || *daemon.desired.borrow() != desired
            {
                daemon.desired.send_replace(desired);
                daemon.sent_at = Some(now);
            }
        }
        self.distributions.iter().filter_map(|part| part.for_cgroups.as_ref())
    }

    fn distribute_one(
        &self,
        share: &Share<AnyPoint>,
        daemons: &BTreeMap<Pid, Daemon>,
        granted: &mut HashMap<Pid, Vec<messages::Share>>,
        tree: &Tree,
        now: Instant,
    ) -> Distribution {
        let (state, kernel_point) = (&self.limits[&share.limit], share.point.kernel());
        // The throttle on a daemon's own cgroup holds all that the daemon does.
        let is_inside = |daemon: &Daemon| {
            kernel_point.is_some()
                && share.workflow.covers(&daemon.own)
                && tree.get(daemon.cgroup).is_some_and(|cgroup| !cgroup.name.protected)
        };
        let mut daemons: Vec<_> = daemons.iter().filter(|(_, daemon)| !is_inside(daemon)).collect();
        let device = match &share.device {
            Some(name) if !daemons.is_empty() => devices::number_of(name).map(|number| number.0),
            _ => Some(0),
        };
        // The memory that a daemon holds for a workflow is the daemon's.
        daemons.retain(|_| device.is_some() && !share.point.is_memory());

        let demands: Vec<_> =
            daemons.iter().map(|(_, daemon)| demand(daemon, share, state, now)).collect();
        let (rates, for_cgroups) =
            divide(share.rate, &demands, kernel_point.map(|_| state.of_cgroups));
        let present = demands.iter().flatten().count();
        let least_burst = if kernel_point == Some(Point::Cpu) { 0.0 } else { 1.0 };
        let whole = share.rate * if share.is_paced { PACED_BURST } else { BURST }.as_secs_f64();
        let burst = |parties: usize| (whole / parties as f64).max(least_burst);
        for (((pid, _), demand), rate) in daemons.iter().zip(&demands).zip(rates) {
            granted.entry(**pid).or_default().push(messages::Share {
                limit: share.limit,
                workflow: share.workflow.to_string(),
                point: share.point.to_string(),
                device: device.unwrap_or(0),
                rate,
                burst: burst(if demand.is_some() { present } else { daemons.len() }),
            });
        }

        let serving = || {
            daemons.iter().zip(&demands).filter_map(|((_, daemon), demand)| demand.map(|_| *daemon))
        };
        let unconfirmed = daemons.iter().find(|(_, daemon)| !has_confirmed(daemon, state));
        let failure = unconfirmed
            .map(|(_, daemon)| format!("the daemon {} has not confirmed it", daemon.name))
            .or_else(|| serving().find_map(|daemon| failure_of(daemon, share, tree)));
        let mechanisms: BTreeSet<_> = serving().map(|daemon| daemon.mechanism).collect();
        let report = Enforcement {
            limit: share.limit,
            present: present > 0,
            demand: demands.iter().flatten().copied().sum::<Demand>().rate(),
            failure,
            caveat: serving().find_map(|daemon| daemon.caveats.get(&share.limit)).cloned(),
            mechanism: (present > 0).then(|| Vec::from_iter(mechanisms).join(", ")),
            burst: present as f64 * burst(present.max(1)),
            unit: serving()
                .find_map(|daemon| unit_at(daemon, &share.point)?.name())
                .map(Into::into),
            ..Enforcement::default()
        };
        let Share { limit, workflow, device, low_priority, is_paced, .. } = share.clone();
        Distribution {
            for_cgroups: kernel_point.map(|point| Share {
                limit,
                workflow,
                point,
                device,
                rate: for_cgroups,
                low_priority,
                is_paced,
            }),
            is_disk: share.point.is_disk(),
            among_daemons: (unconfirmed.is_none() || now >= state.since + DAEMON_TIMEOUT)
                .then_some(report),
        }
    }

    /// Each limit's overall status, given its status in the kernel. One that has yet to be
    /// confirmed somewhere is left out.
    pub fn merge_reports(&mut self, in_kernel: &HashMap<LimitId, Enforcement>) -> Vec<Enforcement> {
        let merge_reports = |part: &Distribution| {
            let Some(share) = &part.for_cgroups else { return part.among_daemons.clone() };
            let cgroups = in_kernel.get(&share.limit)?.clone();
            // The block throttle gives no sign of a request that waits, so an idle one stands by.
            let needs_part = cgroups.present && (cgroups.demand > 0.0 || !part.is_disk);
            self.limits.get_mut(&cgroups.limit)?.of_cgroups =
                needs_part.then(|| Demand::of(cgroups.demand));
            Some(combine(cgroups, part.among_daemons.clone()?))
        };
        self.distributions.iter().filter_map(merge_reports).collect()
    }
}

/// A daemon that has only just come gets every limit with its first desired state.
fn has_confirmed(daemon: &Daemon, limit: &LimitState) -> bool {
    daemon.status.as_ref().is_none_or(|(status, _)| status.serial >= limit.serial)
}

/// None, unless the limit has something to act on in this daemon.
fn demand(
    daemon: &Daemon,
    share: &Share<AnyPoint>,
    state: &LimitState,
    now: Instant,
) -> Option<Demand> {
    let (status, received_at) = daemon.status.as_ref()?;
    let reported = status.demands.get(&share.limit).copied().map(Demand::of);
    let demand = match unit_at(daemon, &share.point) {
        Some(_) if !has_confirmed(daemon, state) => Demand::UNBOUNDED,
        Some(_) => reported.unwrap_or(Demand::IDLE),
        None => reported.filter(|_| share.point.kernel().is_some())?,
    };
    Some(if now < *received_at + DAEMON_TIMEOUT { demand } else { Demand::IDLE })
}

fn unit_at(daemon: &Daemon, point: &AnyPoint) -> Option<Unit> {
    let AnyPoint::Daemon(name) = point else { return None };
    let counts_bytes = daemon.status.as_ref()?.0.points.get(name.as_str())?;
    Some(if *counts_bytes { Unit::Bytes } else { Unit::Operations })
}

/// Why a daemon does not hold back work that the limit covers.
fn failure_of(daemon: &Daemon, share: &Share<AnyPoint>, tree: &Tree) -> Option<String> {
    if tree.namer().protects(&share.workflow) {
        return Some(format!("{} is protected, and never throttled", share.workflow));
    }
    if let Some(failure) = daemon.failures.get(&share.limit) {
        return Some(failure.clone());
    }
    let has_no_point = daemon.status.as_ref()?.0.points.is_empty();
    has_no_point
        .then(|| format!("the daemon {} works for it, and has no control point", daemon.name))
}

/// The daemons' rates and the cgroups'. `cgroups` is none for a daemon's point. A party with no
/// demand at all stands by on top of the rate, until it is seen to have work.
fn divide(
    rate: f64,
    daemons: &[Option<Demand>],
    cgroups: Option<Option<Demand>>,
) -> (Vec<f64>, f64) {
    let parties: Vec<_> = daemons.iter().copied().chain(cgroups).collect();
    let present: Vec<_> = parties.iter().flatten().copied().collect();
    let standby = rate / (daemons.len() + cgroups.iter().flatten().count()) as f64;
    let mut shares = split(rate, &present).into_iter();
    let rates = daemons
        .iter()
        .map(|demand| demand.and_then(|_| shares.next()).unwrap_or(standby))
        .collect();
    (rates, shares.next().unwrap_or(rate / (present.len() + 1) as f64))
}

fn combine(cgroups: Enforcement, daemons: Enforcement) -> Enforcement {
    let failure = cgroups.failure.clone().or(daemons.failure.clone());
    match (cgroups.present, daemons.present) {
        (_, false) => Enforcement { failure, ..cgroups },
        (false, true) => Enforcement { failure, ..daemons },
        (true, true) => Enforcement {
            demand: cgroups.demand + daemons.demand,
            caveat: cgroups.caveat.or(daemons.caveat),
            failure,
            mechanism: [cgroups.mechanism, daemons.mechanism]
                .into_iter()
                .flatten()
                .reduce(|own, theirs| format!("{own}, {theirs}")),
            burst: cgroups.burst + daemons.burst,
            ..cgroups
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GREEDY: Option<Demand> = Some(Demand::UNBOUNDED);

    #[test]
    fn a_daemon_that_does_nothing_for_a_workflow_takes_nothing_from_its_cgroups() {
        assert_eq!(divide(100.0, &[None], Some(GREEDY)), (vec![50.0], 100.0));
        assert_eq!(divide(100.0, &[None], Some(None)), (vec![100.0], 100.0));
    }

    #[test]
    fn cgroups_and_daemons_that_have_work_share_one_rate() {
        let modest = Some(Demand::of(10.0));
        assert_eq!(
            divide(100.0, &[GREEDY, modest, None], Some(GREEDY)),
            (vec![45.0, 10.0, 25.0], 45.0)
        );
        assert_eq!(divide(100.0, &[GREEDY, GREEDY], None).0, [50.0, 50.0]);
    }
}
