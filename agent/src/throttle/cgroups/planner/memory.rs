//! Splits each limit on memory, and each protection, across the cgroups that it covers.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use tenantry_model::{LimitId, Point};
use tenantry_policy::{Demand, split, split_above};

use super::allocation::{Changes, MAX_TARGETS};
use super::memory_ceiling::{Allowance, Ceiling, MemoryReading, Shortfall};
use super::swapping::Swapping;
use crate::host::memory::HostStat;
use crate::overrides::settings::{Rates, Setting, Target};
use crate::throttle::Share;

/// A cgroup's part of a protection is rewritten when it would change by this much of itself.
const DEAD_BAND: f64 = 0.05;

struct Limit {
    share: Share,
    targets: Vec<Arc<Target>>,
    /// A cgroup is protected only as far as those above it are.
    ancestors: Vec<Arc<Target>>,
    /// The bytes that each of those has of it.
    parts: HashMap<Arc<Target>, f64>,
    demand: Demand,
    least: f64,
}

#[derive(Default)]
struct Member {
    ceiling: Ceiling,
    limits: BTreeSet<LimitId>,
    /// What the executor was last asked for.
    rates: Rates,
    /// Whether it got its memory controller only for the limit.
    was_unaccounted: bool,
}

/// How one limit stands.
pub struct State<'a> {
    pub demand: Demand,
    /// The least share that could be enforced.
    pub least: f64,
    pub shortfall: Option<(&'a Target, Shortfall)>,
    /// One whose earlier memory is charged to an ancestor.
    pub unaccounted: Option<&'a Target>,
    pub is_truncated: bool,
}

#[derive(Default)]
pub struct MemoryPlanner {
    limits: HashMap<LimitId, Limit>,
    members: HashMap<Arc<Target>, Member>,
    stale_limits: BTreeSet<LimitId>,
    stale_targets: HashSet<Arc<Target>>,
    /// While anything is protected.
    host: Option<HostStat>,
    /// Protections are lifted meanwhile, since they may have caused it.
    swapping: Swapping,
}

impl MemoryPlanner {
    /// `read` gives the first reading of a target, without which no size is safe to write.
    pub fn set_limit(
        &mut self,
        share: Share,
        targets: Vec<Arc<Target>>,
        ancestors: Vec<Arc<Target>>,
        mut read: impl FnMut(&Target) -> Option<MemoryReading>,
        now: Instant,
    ) {
        let id = share.limit;
        let parts = self.remove_limit(id);
        let fits = self.members.len() + targets.len() + ancestors.len() <= 2 * MAX_TARGETS;
        for target in targets.iter().chain(&ancestors).filter(|_| fits) {
            let member = self.members.entry(target.clone()).or_insert_with(|| {
                let mut member = Member::default();
                member.was_unaccounted = !member.ceiling.record(read(target), now);
                member
            });
            member.limits.insert(id);
        }
        self.stale_limits.insert(id);
        let (demand, least) = (Demand::UNBOUNDED, 0.0);
        self.limits.insert(id, Limit { share, targets, ancestors, parts, demand, least });
    }

    /// Returns its parts.
    pub fn remove_limit(&mut self, id: LimitId) -> HashMap<Arc<Target>, f64> {
        let Some(limit) = self.limits.remove(&id) else { return HashMap::default() };
        for target in limit.targets.into_iter().chain(limit.ancestors) {
            self.members.get_mut(&target).map(|member| member.limits.remove(&id));
            self.stale_targets.insert(target);
        }
        limit.parts
    }

    /// Takes a target's counters, and says whether it is worth reading them again soon.
    pub fn record(
        &mut self,
        target: &Arc<Target>,
        read: impl FnOnce() -> Option<MemoryReading>,
        now: Instant,
    ) -> bool {
        let Some(member) = self.members.get_mut(target) else { return false };
        self.stale_limits.extend(&member.limits);
        member.ceiling.record(read(), now)
    }

    /// Takes the host's counters, if anything is protected.
    pub fn record_host(&mut self, read: impl FnOnce() -> HostStat, now: Instant) {
        let protections = self.limits.values().filter(|it| it.share.point == Point::MemoryLow);
        let protections = Vec::from_iter(protections.map(|it| it.share.limit));
        let earlier = std::mem::replace(&mut self.host, (!protections.is_empty()).then(read));
        // Unless the host is short, whoever swaps does so at a limit of its own.
        let while_short = self.host.zip(earlier).filter(|(new, old)| new.evicted != old.evicted);
        let swapped_in =
            while_short.map_or(0, |(new, old)| new.swapped_in.saturating_sub(old.swapped_in));
        let was_swapping = self.swapping.is_recent();
        self.swapping.add(swapped_in, now);
        if was_swapping != self.swapping.is_recent() {
            self.stale_limits.extend(protections);
        }
    }

    pub fn plan(&mut self, now: Instant) -> Changes {
        let limits = Vec::from_iter(take(&mut self.stale_limits));
        limits.iter().for_each(|id| self.split(*id));
        let stale = take(&mut self.stale_targets).into_iter();
        Changes {
            targets: stale.filter_map(|target| self.next_rates(target, now)).collect(),
            limits,
        }
    }

    pub fn limits_on(&self, target: &Target) -> impl Iterator<Item = LimitId> + use<'_> {
        self.members.get(target).into_iter().flat_map(|member| member.limits.iter().copied())
    }

    /// A limit's targets, each with its part and its ceiling.
    pub fn parts_of(&self, id: LimitId) -> impl Iterator<Item = (&Arc<Target>, f64, &Ceiling)> {
        let parts = self.limits.get(&id).into_iter().flat_map(|limit| &limit.parts);
        parts.filter_map(|(target, bytes)| {
            Some((target, *bytes, &self.members.get(target)?.ceiling))
        })
    }

    pub fn state_of(&self, id: LimitId) -> Option<State<'_>> {
        let Limit { share, targets, parts, demand, least, .. } = self.limits.get(&id)?;
        let mut members = targets.iter().filter_map(|it| Some((&**it, self.members.get(it)?)));
        let shortfall = |(target, member): (_, &Member)| {
            let shortfall = match allowance(share.point, *parts.get(target)?) {
                Some(allowance) => member.ceiling.shortfall(allowance),
                None => self.swapping.is_recent().then_some(Shortfall::Swapping),
            };
            Some((target, shortfall?))
        };
        Some(State {
            demand: *demand,
            least: *least,
            shortfall: members.clone().find_map(shortfall),
            is_truncated: targets.iter().any(|it| !self.limits_on(it).any(|one| one == id)),
            unaccounted: members.find(|(_, it)| it.was_unaccounted).map(|(target, _)| target),
        })
    }

    fn split(&mut self, id: LimitId) {
        let Some(limit) = self.limits.get_mut(&id) else { return };
        let (Share { point, rate, .. }, members) = (limit.share.clone(), &self.members);
        let targets = limit.targets.iter().filter_map(|it| Some((it, &members.get(it)?.ceiling)));
        let (targets, ceilings): (Vec<_>, Vec<_>) = targets.unzip();
        let demand = |(target, ceiling): (&&Arc<Target>, &&Ceiling)| {
            let used = if point == Point::Cache { ceiling.cache() } else { ceiling.current() };
            Demand::observed(used, limit.parts.get(*target).copied().unwrap_or(rate), false)
        };
        let demands = Vec::from_iter(targets.iter().zip(&ceilings).map(demand));
        let floors = Vec::from_iter(ceilings.iter().map(|ceiling| ceiling.least()));
        let parts = match point {
            _ if targets.len() == 1 => vec![rate],
            Point::Memory => split_above(rate, &floors, &demands),
            Point::Cache => split(rate, &demands),
            _ => {
                let total = ceilings.iter().map(|it| it.current()).sum::<f64>().max(1.0);
                ceilings.iter().map(|it| rate * it.current() / total).collect()
            }
        };
        let mut parts: HashMap<_, _> = targets.into_iter().cloned().zip(parts).collect();
        if point == Point::MemoryLow {
            let below = |ancestor: &Arc<Target>| {
                let inside = parts.iter().filter(|(it, _)| it.dir().starts_with(ancestor.dir()));
                (ancestor.clone(), inside.map(|(_, bytes)| bytes).sum::<f64>())
            };
            parts.extend(Vec::from_iter(limit.ancestors.iter().map(below)));
            for (target, bytes) in &mut parts {
                let old = limit
                    .parts
                    .get(target)
                    .filter(|old| (**old - *bytes).abs() < DEAD_BAND * *bytes);
                *bytes = old.copied().unwrap_or(*bytes);
            }
        }
        limit.demand =
            if point == Point::MemoryLow { Demand::IDLE } else { demands.into_iter().sum() };
        limit.least = if point == Point::Memory { floors.iter().sum() } else { 0.0 };
        self.stale_targets.extend(parts.keys().cloned());
        limit.parts = parts;
    }

    /// A target's sizes, if they are to change now.
    fn next_rates(&mut self, target: Arc<Target>, now: Instant) -> Option<(Arc<Target>, Rates)> {
        let member = self.members.get_mut(&target)?;
        let limits = member.limits.iter().filter_map(|id| self.limits.get(id));
        let parts = limits.filter_map(|limit| Some((limit, *limit.parts.get(&target)?)));
        let (mut allowances, mut is_exact, mut rates) = (Vec::new(), true, BTreeMap::new());
        for (limit, bytes) in parts {
            match allowance(limit.share.point, bytes) {
                Some(allowance) => allowances.push(allowance),
                None if self.swapping.is_recent() => {}
                None => *rates.entry(Setting::MemoryLow).or_default() += bytes,
            }
            is_exact &= limit.targets.len() == 1;
        }
        member.ceiling.plan(&allowances, is_exact, now);
        rates.extend(member.ceiling.applied().map(|bytes| (Setting::MemoryHigh, bytes)));
        let is_changed = std::mem::replace(&mut member.rates, rates.clone()) != rates;
        if member.limits.is_empty() {
            self.members.remove(&target);
        }
        is_changed.then_some((target, rates))
    }
}

/// None for a protection.
fn allowance(point: Point, bytes: f64) -> Option<Allowance> {
    match point {
        Point::Memory => Some(Allowance::Total(bytes)),
        Point::Cache => Some(Allowance::Cache(bytes)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::super::memory_ceiling::MIB;
    use super::*;
    use crate::host::memory::MemoryStat;
    use crate::overrides::settings::Writer;
    use crate::throttle::example_share as share;

    fn target(dir: &str) -> Arc<Target> {
        Target::new(dir, false, Writer::Agent(0))
    }

    /// `/a/heap` has 300 MiB of anonymous memory, and `/a/scan` 100 of cache.
    fn read(target: &Target) -> Option<MemoryReading> {
        let (current, reclaimable) = if target.dir == "/a/heap" { (300, 0) } else { (100, 100) };
        let stat = MemoryStat {
            current: current << 20,
            reclaimable: reclaimable << 20,
            ..Default::default()
        };
        Some(MemoryReading { stat, ..MemoryReading::default() })
    }

    fn planned(planner: &mut MemoryPlanner, now: Instant) -> Vec<Vec<f64>> {
        let by_target = BTreeMap::from_iter(planner.plan(now).targets);
        by_target.into_values().map(|it| it.into_values().map(|it| it / MIB).collect()).collect()
    }

    #[test]
    fn each_cgroup_gets_what_it_cannot_give_back_before_the_rest_is_shared() {
        let (mut planner, now) = (MemoryPlanner::default(), Instant::now());
        let targets = vec![target("/a/heap"), target("/a/scan")];
        planner.set_limit(share(1, "a", Point::Memory, 400.0 * MIB), targets, vec![], read, now);
        assert_eq!(planned(&mut planner, now), [[350.0], [50.0]]);
        assert_eq!(planner.state_of(1).unwrap().least, 316.0 * MIB);
        planner.remove_limit(1);
        assert_eq!(planned(&mut planner, now), [[0.0; 0]; 2]);
    }

    #[test]
    fn a_protection_reaches_the_ancestors_and_is_lifted_while_the_host_swaps() {
        let (mut planner, now) = (MemoryPlanner::default(), Instant::now());
        let (targets, above) = (vec![target("/a/heap"), target("/a/scan")], vec![target("/a")]);
        planner.set_limit(share(1, "a", Point::MemoryLow, 800.0 * MIB), targets, above, read, now);
        planner.record_host(HostStat::default, now);
        assert_eq!(planned(&mut planner, now), [[800.0], [600.0], [200.0]]);
        let swapping = HostStat { evicted: 1, swapped_in: 50 << 20, ..HostStat::default() };
        planner.record_host(|| swapping, now);
        assert_eq!(planned(&mut planner, now), [[0.0; 0]; 3]);
        planner.record_host(|| swapping, now + std::time::Duration::from_secs(60));
        assert_eq!(planned(&mut planner, now).len(), 3);
    }
}
