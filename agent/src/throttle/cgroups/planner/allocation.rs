//! Splits each limit by demand across the cgroups and devices that it covers.
//!
//! Only what has changed is planned again, so a limit on an idle workflow costs nothing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use tenantry_model::{LimitId, Point};
use tenantry_policy::{Demand, split, split_with_standby};

use super::compensation::Compensation;
use super::rounding::to_whole_percent;
use super::throttle::{Pause, Throttle};
use crate::host::devices::{Device, Layer};
use crate::overrides::settings::{DISK_SLICE, DiskLimit, Rates, Setting, Target};
use crate::throttle::Share;
use crate::throttle::demand_estimator::Reading;

pub(super) const MAX_TARGETS: usize = 16_384;
/// An idle cgroup stands by with at least this part of a disk limit, however many there are.
const MAX_STANDBY_DIVISOR: usize = 8;

type ThrottleId = (Arc<Target>, Setting);

struct Limit {
    share: Share,
    targets: Vec<Arc<Target>>,
    /// Those above the targets that get their low priority too.
    ancestors: Vec<Arc<Target>>,
    /// The throttles that it has a share in.
    throttles: HashSet<ThrottleId>,
    compensation: BTreeMap<Layer, Compensation>,
    demand: Demand,
    failure: Option<String>,
    is_lifted: bool,
}

/// What a call to [`Allocation::plan`] has changed.
#[derive(Default)]
pub struct Changes {
    /// All the rates that each of these should have from now on. One that is lifted is infinite.
    pub targets: Vec<(Arc<Target>, Rates)>,
    /// Those whose demand or failure may be new.
    pub limits: Vec<LimitId>,
}

#[derive(Default)]
pub struct Allocation {
    limits: HashMap<LimitId, Limit>,
    targets: HashMap<Arc<Target>, BTreeMap<Setting, Throttle>>,
    devices: Vec<Device>,
    /// Linux 6.1 to 6.5 cannot lower a busy cgroup's disk limit by themselves. Such a cgroup runs up
    /// to one slice ahead of its rate, and they carry that debt over in an unsigned number. If a
    /// slice of the new rate does not cover it, the number wraps: the cgroup runs free for a slice,
    /// and then stalls. So its requests are first paused for a slice, with the direction's other limit.
    pauses_before_cuts: bool,
    stale_limits: BTreeSet<LimitId>,
    /// Each with whether a new rate is to be written at once.
    stale_targets: HashMap<Arc<Target>, bool>,
    paused: HashSet<Arc<Target>>,
}

impl Allocation {
    /// For a kernel of this series. It goes by version, since the only test is to cause the stall.
    pub fn new(kernel_series: (u32, u32)) -> Self {
        let pauses_before_cuts = matches!(kernel_series, (6, 1..=5));
        Self { pauses_before_cuts, ..Self::default() }
    }

    /// `ancestors` get the low priority of the share too, but none of its rate.
    pub fn set_limit(
        &mut self,
        share: Share,
        targets: Vec<Arc<Target>>,
        ancestors: Vec<Arc<Target>>,
    ) {
        self.stale_limits.insert(share.limit);
        let limit = self.limits.entry(share.limit).or_insert_with(|| Limit {
            share: share.clone(),
            targets: Vec::new(),
            ancestors: Vec::new(),
            throttles: HashSet::default(),
            compensation: BTreeMap::new(),
            demand: Demand::UNBOUNDED,
            failure: None,
            is_lifted: false,
        });
        (limit.share, limit.targets, limit.ancestors) = (share, targets, ancestors);
    }

    pub fn remove_limit(&mut self, id: LimitId) {
        for throttle in self.limits.remove(&id).into_iter().flat_map(|limit| limit.throttles) {
            self.set_share(throttle, id, None);
        }
    }

    /// A lifted limit holds nothing back.
    pub fn lift(&mut self, id: LimitId, is_lifted: bool) {
        if let Some(limit) = self.limits.get_mut(&id).filter(|limit| limit.is_lifted != is_lifted) {
            limit.is_lifted = is_lifted;
            self.stale_targets.extend(limit.targets.iter().map(|target| (target.clone(), true)));
        }
    }

    pub fn set_devices(&mut self, devices: Vec<Device>) {
        if devices != self.devices {
            self.devices = devices;
            let on_disks = self.limits.values().filter(|limit| limit.share.point != Point::Cpu);
            self.stale_limits.extend(on_disks.map(|limit| limit.share.limit));
        }
    }

    pub fn set_owner(&mut self, target: &Target, owner: &Rates) {
        for (setting, throttle) in self.targets.get_mut(target).into_iter().flatten() {
            let rate = owner.get(setting).copied();
            if std::mem::replace(&mut throttle.owner, rate) != rate {
                self.stale_limits.extend(throttle.shares.keys());
            }
        }
    }

    /// Takes a target's counters, and says whether it is worth reading them again soon.
    pub fn record(
        &mut self,
        target: &Arc<Target>,
        mut read: impl FnMut(Setting) -> Reading,
        now: Instant,
    ) -> bool {
        let mut is_busy = false;
        let throttles = self.targets.get_mut(target).into_iter().flatten();
        for (setting, throttle) in throttles.filter(|(setting, _)| is_rate(**setting)) {
            let before = throttle.demand();
            throttle.record(read(*setting), now);
            let is_idle = throttle.demand() == Some(Demand::IDLE);
            if !is_idle || before != Some(Demand::IDLE) {
                self.stale_limits.extend(throttle.shares.keys());
            }
            is_busy |= !is_idle;
        }
        // A small change of rate may have become worth a write.
        self.stale_targets.entry(target.clone()).or_default();
        is_busy
    }

    pub fn plan(&mut self, now: Instant) -> Changes {
        let mut limits: Vec<_> = take(&mut self.stale_limits)
            .into_iter()
            .filter(|id| self.limits.contains_key(id))
            .collect();
        limits.sort_by_key(|id| self.rank(*id));
        limits.iter().for_each(|id| self.split(*id));

        let mut stale = take(&mut self.stale_targets);
        stale.extend(take(&mut self.paused).into_iter().map(|target| (target, true)));
        let targets = stale
            .into_iter()
            .filter_map(|(target, is_urgent)| self.next_rates(target, is_urgent, now));
        Changes { targets: targets.collect(), limits }
    }

    /// Notes that a target's last rates have been written. A pause runs from then.
    pub fn note_written(&mut self, target: &Target, now: Instant) {
        for throttle in self.targets.get_mut(target).into_iter().flat_map(BTreeMap::values_mut) {
            if throttle.pause == Some(Pause::Planned) {
                throttle.pause = Some(Pause::Until(now + Duration::from_secs_f64(DISK_SLICE)));
            }
        }
    }

    /// Whether a lower rate is still waiting for a pause to end.
    pub fn is_pausing(&self) -> bool {
        !self.paused.is_empty()
    }

    /// This host's demand for a limit, and why it has no throttles if it cannot have any.
    pub fn state_of(&self, id: LimitId) -> Option<(Demand, Option<&String>)> {
        self.limits.get(&id).map(|limit| (limit.demand, limit.failure.as_ref()))
    }

    /// Whether the kernel's counters show that a limit delays requests. A new limit's demand is
    /// unbounded too, but only because it has not been measured yet.
    pub fn is_holding(&self, id: LimitId) -> bool {
        let is_read = |one| self.throttle(one).is_some_and(|it| it.demand().is_some());
        self.limits.get(&id).is_some_and(|limit| {
            limit.demand == Demand::UNBOUNDED && limit.throttles.iter().any(is_read)
        })
    }

    /// A limit's throttles, each with the rate that the limit gives it.
    pub fn throttles_of(&self, id: LimitId) -> impl Iterator<Item = (&Arc<Target>, Setting, f64)> {
        let throttles = self.limits.get(&id).into_iter().flat_map(|limit| &limit.throttles);
        throttles
            .filter_map(move |one| Some((&one.0, one.1, *self.throttle(one)?.shares.get(&id)?)))
    }

    pub fn limits_on(&self, target: &Target) -> BTreeSet<LimitId> {
        let throttles = self.targets.get(target).into_iter().flat_map(BTreeMap::values);
        throttles.flat_map(|throttle| throttle.shares.keys().copied()).collect()
    }

    /// Innermost first, so that a wider limit gives a cgroup no more than it may use.
    fn rank(&self, id: LimitId) -> (Reverse<usize>, u64, LimitId) {
        let share = &self.limits[&id].share;
        (Reverse(share.workflow.parts().count()), share.rate.to_bits(), id)
    }

    fn throttle(&self, (target, setting): &ThrottleId) -> Option<&Throttle> {
        self.targets.get(target)?.get(setting)
    }

    fn set_share(&mut self, (target, setting): ThrottleId, id: LimitId, rate: Option<f64>) {
        let shares =
            &mut self.targets.entry(target.clone()).or_default().entry(setting).or_default().shares;
        let old = match rate {
            Some(rate) => shares.insert(id, rate),
            None => shares.remove(&id),
        };
        if old != rate {
            *self.stale_targets.entry(target).or_default() |= old.is_none() || rate.is_none();
        }
    }

    /// The settings that a share covers in each target, in groups that each get the whole of it.
    fn layers(&self, share: &Share) -> BTreeMap<Layer, Vec<Setting>> {
        if share.point == Point::Cpu {
            return [(Layer::Ordinary, vec![Setting::CpuQuota])].into();
        }
        let mut layers: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let is_covered =
            |device: &&Device| share.device.as_ref().is_none_or(|only| *only == device.name);
        for device in self.devices.iter().filter(is_covered) {
            let limits = DiskLimit::all_of(share.point).iter();
            let settings = limits.map(|limit| Setting::Disk(*limit, device.number));
            layers.entry(device.layer.clone()).or_default().extend(settings);
        }
        layers
    }

    fn split(&mut self, id: LimitId) {
        let Limit { share, targets, ancestors, .. } = &self.limits[&id];
        let (share, layers) = (share.clone(), self.layers(share));
        let new = targets.iter().filter(|target| !self.targets.contains_key(*target)).count();
        let failure = match &share.device {
            _ if self.targets.len() + new > MAX_TARGETS => {
                Some(format!("the limits would need settings in more than {MAX_TARGETS} cgroups"))
            }
            _ if !layers.is_empty() => None,
            Some(device) => Some(format!("there is no whole device called {device}")),
            None => Some("there are no block devices".into()),
        };
        // A unit's disk limits are written to its cgroup. systemd only provides the controller.
        let (providers, targets): (Vec<_>, Vec<_>) =
            (targets.iter().filter(|_| failure.is_none()).cloned())
                .partition(|target| share.point != Point::Cpu && target.unit().is_some());

        let mut rates: HashMap<ThrottleId, f64> =
            providers.into_iter().map(|unit| ((unit, Setting::IoAccounting), 1.0)).collect();
        // A quota makes a hog run less often, but each time for as long. Only an idle cgroup gets
        // out of the way of a short request.
        let defers = share.low_priority.is_some() && share.point == Point::Cpu;
        let deferring = targets.iter().chain(ancestors).filter(|_| defers);
        rates.extend(deferring.map(|target| ((target.clone(), Setting::CpuWeight), 0.0)));

        let mut greatest = Demand::IDLE;
        for (layer, settings) in layers {
            let each = |target: &Arc<Target>| {
                settings.iter().map(|setting| (target.clone(), *setting)).collect::<Vec<_>>()
            };
            let throttles: Vec<_> = targets.iter().flat_map(each).collect();
            let observed: Vec<_> = throttles.iter().map(|one| self.demand_at(one, id)).collect();
            let (mut shares, demand) = divide(&share, &observed, targets.len());
            if share.point == Point::Cpu {
                let of_units = shares.iter_mut().zip(&targets).filter(|it| it.1.unit().is_some());
                to_whole_percent(of_units.map(|(cores, _)| cores));
            }
            let mut factor = 1.0;
            if share.point == Point::DiskIops {
                let busy: Vec<_> =
                    throttles.iter().filter_map(|one| self.throttle(one)?.traffic()).collect();
                let Some(limit) = self.limits.get_mut(&id) else { return };
                factor = limit
                    .compensation
                    .entry(layer)
                    .or_default()
                    .factor(&busy, demand == Demand::UNBOUNDED);
            }
            rates.extend(throttles.into_iter().zip(shares.into_iter().map(|rate| rate * factor)));
            greatest = Demand::of(greatest.rate().max(demand.rate()));
        }

        let Some(limit) = self.limits.get_mut(&id) else { return };
        (limit.demand, limit.failure) = (greatest, failure);
        let earlier = std::mem::replace(&mut limit.throttles, rates.keys().cloned().collect());
        for throttle in earlier.into_iter().filter(|throttle| !rates.contains_key(throttle)) {
            self.set_share(throttle, id, None);
        }
        rates.into_iter().for_each(|(throttle, rate)| self.set_share(throttle, id, Some(rate)));
    }

    /// The demand at a throttle, as far as the limits further in let it through.
    fn demand_at(&self, throttle: &ThrottleId, id: LimitId) -> Option<Demand> {
        let throttle = self.throttle(throttle)?;
        let further_in =
            throttle.shares.iter().filter(|(other, _)| self.rank(**other) < self.rank(id));
        Some(Demand::of(
            further_in.map(|(_, rate)| *rate).fold(throttle.demand()?.rate(), f64::min),
        ))
    }

    /// A target's rates, if they are to change now.
    fn next_rates(
        &mut self,
        target: Arc<Target>,
        is_urgent: bool,
        now: Instant,
    ) -> Option<(Arc<Target>, Rates)> {
        let throttles = self.targets.get_mut(&target)?;
        let taken: Vec<_> = throttles.keys().copied().collect();
        let (mut rates, mut is_changed) = (Rates::new(), false);
        for (&setting, throttle) in throttles.iter_mut() {
            let in_force = |(id, rate): (&LimitId, &f64)| {
                if is_rate(setting) && self.limits[id].is_lifted { f64::INFINITY } else { *rate }
            };
            let rate = throttle.shares.iter().map(in_force).reduce(f64::min);
            let is_cut = rate
                .zip(throttle.traffic())
                .is_some_and(|(new, (_, old))| new < old && old.is_finite());
            let is_due = throttle.is_due(rate, is_urgent, now);
            // A counterpart that holds a limit would have to be cut itself.
            let counterpart = match setting {
                Setting::Disk(limit, device) if self.pauses_before_cuts && is_due && is_cut => {
                    Some(Setting::Disk(limit.counterpart(), device))
                        .filter(|other| !taken.contains(other))
                }
                _ => None,
            };
            let earlier = throttle.pause.take();
            let is_over = matches!(earlier, Some(Pause::Until(end)) if end <= now);
            if let Some(counterpart) = counterpart.filter(|_| !is_over) {
                throttle.pause = earlier.or(Some(Pause::Planned));
                self.paused.insert(target.clone());
                rates.insert(counterpart, 0.0);
            } else if is_due {
                throttle.apply(rate, now);
            }
            is_changed |= earlier != throttle.pause || (is_due && throttle.pause.is_none());
            rates.extend(throttle.applied().map(|rate| (setting, rate)));
        }
        throttles.retain(|_, throttle| !throttle.shares.is_empty());
        if throttles.is_empty() {
            self.targets.remove(&target);
        }
        is_changed.then_some((target, rates))
    }
}

/// Whether it limits something that is counted.
pub fn is_rate(setting: Setting) -> bool {
    matches!(setting, Setting::CpuQuota | Setting::Disk(..))
}

/// The rate of each throttle and the demand of all, from each one's demand as far as it is known.
fn divide(share: &Share, observed: &[Option<Demand>], cgroups: usize) -> (Vec<f64>, Demand) {
    let at_most: Vec<_> =
        observed.iter().map(|demand| demand.unwrap_or(Demand::UNBOUNDED)).collect();
    let total: Demand = at_most.iter().copied().sum();
    if share.point == Point::Cpu {
        return (split(share.rate, &at_most), total);
    }
    // Most devices of a cgroup are idle, so one that is not known yet is taken to be.
    let demands: Vec<_> = observed.iter().map(|demand| demand.unwrap_or(Demand::IDLE)).collect();
    let all = cgroups * DiskLimit::all_of(share.point).len();
    let parties = if observed.contains(&None) { all } else { all.min(MAX_STANDBY_DIVISOR) };
    (split_with_standby(share.rate, &demands, share.rate / parties as f64), total)
}

#[cfg(test)]
mod tests {
    use tenantry_probes::DeviceNumber;

    use super::*;
    use crate::overrides::settings::Writer;
    use crate::throttle::example_share as share;

    fn target(inode: u64) -> Arc<Target> {
        Target::new(format!("/{inode}"), false, Writer::Agent(inode))
    }

    /// Each target uses so much a second, for a second, and the last rates come back.
    fn run(
        allocation: &mut Allocation,
        start: Instant,
        used: &[f64],
    ) -> BTreeMap<Arc<Target>, Vec<f64>> {
        let mut last = BTreeMap::new();
        for tick in 0..5 {
            let seconds = f64::from(tick) / 4.0;
            let now = start + Duration::from_secs_f64(seconds);
            for (inode, used) in (0..).zip(used) {
                allocation.record(
                    &target(inode),
                    |_| Reading { used: used * seconds, waits: 0 },
                    now,
                );
            }
            let planned = allocation.plan(now).targets.into_iter();
            last.extend(planned.map(|(target, rates)| (target, rates.into_values().collect())));
        }
        last
    }

    #[test]
    fn a_busy_cgroup_gets_what_an_idle_one_leaves() {
        let mut allocation = Allocation::default();
        allocation.set_limit(share(1, "etl", Point::Cpu, 1.0), vec![target(0), target(1)], vec![]);
        let rates = run(&mut allocation, Instant::now(), &[1.0, 0.0]);
        assert_eq!(rates.into_values().collect::<Vec<_>>(), [[0.99], [0.01]]);
    }

    #[test]
    fn the_quotas_of_units_are_whole_percent_and_add_up_to_the_limit() {
        let unit =
            |name: &str| Target::new(format!("/{name}"), false, Writer::Systemd(name.into()));
        let mut allocation = Allocation::default();
        let units = vec![unit("a.slice"), unit("b.slice")];
        allocation.set_limit(share(1, "etl", Point::Cpu, 0.15), units, vec![]);
        let planned = BTreeMap::from_iter(allocation.plan(Instant::now()).targets);
        let quotas = Vec::from_iter(planned.values().map(|rates| rates[&Setting::CpuQuota]));
        assert_eq!(quotas, [0.08, 0.07]);
    }

    #[test]
    fn a_limit_is_holding_only_once_it_has_been_read_at_its_rate() {
        for (used, is_holding) in [(0.0, false), (1.0, true)] {
            let mut allocation = Allocation::default();
            allocation.set_limit(share(1, "etl", Point::Cpu, 1.0), vec![target(0)], vec![]);
            allocation.plan(Instant::now());
            assert!(!allocation.is_holding(1));
            run(&mut allocation, Instant::now(), &[used]);
            assert_eq!(allocation.is_holding(1), is_holding);
        }
    }

    #[test]
    fn idle_limits_are_not_planned_again() {
        let (mut allocation, start) = (Allocation::default(), Instant::now());
        (0..100).for_each(|id| {
            allocation.set_limit(share(id, "etl", Point::Cpu, 1.0), vec![target(id)], vec![])
        });
        run(&mut allocation, start, &[0.0; 100]);
        let later = start + Duration::from_secs(60);
        assert!(!allocation.record(&target(7), |_| Reading::default(), later));
        let Changes { targets, limits } = allocation.plan(later);
        assert!(targets.is_empty() && limits.is_empty());
    }

    #[test]
    fn a_lifted_limit_leaves_the_others_on_its_cgroup_in_force() {
        let (mut allocation, now) = (Allocation::default(), Instant::now());
        allocation.set_limit(share(1, "etl", Point::Cpu, 0.2), vec![target(0)], vec![]);
        allocation.set_limit(share(2, "etl", Point::Cpu, 0.5), vec![target(0)], vec![]);
        assert_eq!(allocation.plan(now).targets[0].1[&Setting::CpuQuota], 0.2);
        allocation.lift(1, true);
        assert_eq!(allocation.plan(now).targets[0].1[&Setting::CpuQuota], 0.5);
        allocation.remove_limit(2);
        assert_eq!(allocation.plan(now).targets[0].1[&Setting::CpuQuota], f64::INFINITY);
        allocation.remove_limit(1);
        assert_eq!(allocation.plan(now).targets[0].1, Rates::new());
    }

    #[test]
    fn only_the_kernels_with_the_fault_pause_requests_before_a_cut() {
        let cut_on = |series| {
            let (mut allocation, start) = (Allocation::new(series), Instant::now());
            let disk = Device {
                name: "sda".parse().unwrap(),
                number: DeviceNumber::new(8, 0),
                layer: Layer::Ordinary,
            };
            allocation.set_devices(vec![disk]);
            allocation.set_limit(share(1, "etl", Point::DiskRead, 400.0), vec![target(0)], vec![]);
            run(&mut allocation, start, &[400.0]);
            allocation.remove_limit(1);
            allocation.set_limit(share(2, "etl", Point::DiskRead, 100.0), vec![target(0)], vec![]);
            let steps = [1000, 1050, 1100].map(|ms| {
                let now = start + Duration::from_millis(ms);
                let planned = allocation.plan(now).targets;
                allocation.note_written(&target(0), now);
                planned
            });
            steps
                .into_iter()
                .flatten()
                .map(|(_, rates)| rates.into_values().collect())
                .collect::<Vec<Vec<_>>>()
        };
        for series in [(6, 1), (6, 5)] {
            assert_eq!(cut_on(series), [vec![400.0, 0.0], vec![100.0]]);
        }
        for series in [(6, 6), (6, 12), (7, 1)] {
            assert_eq!(cut_on(series), [[100.0]]);
        }
    }
}
