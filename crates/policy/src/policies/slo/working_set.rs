//! Gives a workflow with a target its working set back.
//!
//! The evictor's cache is halved until the evictions end, which costs a scan nothing and touches
//! nobody else. Where that is not allowed or not enough, the victim's memory is protected. A cap is
//! raised only into free memory, since one wrong raise costs minutes of reading. Both end when the
//! evictor is idle.

use std::collections::{BTreeMap, BTreeSet};

use tenantry_model::{Label, Point, Workflow, show_time};

use super::reading::Reading;
use crate::policies::percent;
use crate::{Memory, MemoryUse, Plan, Rules, Sample, Seconds, Throttle, Throttles};

/// In bytes. A smaller cache would slow readahead and writeback.
const MIN_CAP: f64 = 32.0 * 1_048_576.0;
/// A workflow with less of the wait than this is a bystander.
const MIN_SHARE: f64 = 0.15;
/// How long a cap has to show its effect, and how long the agent has to bring the cache down to it.
const SETTLING: Seconds = 2.0;
const LOWERING: Seconds = 15.0;
/// A cache this far above its cap has yet to come down.
const ABOVE_CAP: f64 = 1.25;
/// A protection covers this many times the victim's cache, and what it reads in so long.
const PROTECTED_MARGIN: f64 = 1.25;
const GROWTH_AHEAD: Seconds = 10.0;
/// All protections together leave the others a quarter of what can be reclaimed without swap.
const MAX_PROTECTED: f64 = 0.75;
/// A protection is changed when it is off by this part.
const MIN_CHANGE: f64 = 0.15;
/// An evictor that reads its own data again gets half of the free memory beyond this part of the
/// host's, when no victim has needed help for so long.
const KEPT_FREE: f64 = 0.05;
const RAISE_EVERY: Seconds = 10.0;
/// An evictor is idle once it has charged less than this part of its peak for so long. The peak fades
/// with each sample, so one that has only been slowed is not.
const IDLE: f64 = 0.02;
const PEAK_DECAY: f64 = 0.95;
const RELEASE_AFTER: Seconds = 30.0;

type Key = (Label, Workflow);

/// Caps are at the resource `cache`, and protections at `memory`.
#[derive(Default)]
pub struct WorkingSets(BTreeMap<Key, Step>);

struct Step {
    point: Point,
    bytes: f64,
    /// The host's, when the step was taken.
    total: f64,
    reason: String,
    victims: BTreeSet<Workflow>,
    /// Each with the most that it has charged in a second.
    evictors: BTreeMap<Workflow, f64>,
    changed_at: Seconds,
    /// When a victim last missed its target for want of memory.
    missed_at: Seconds,
    /// When an evictor last evicted anybody, and when one was last busy.
    evicted_at: Seconds,
    needed_at: Seconds,
}

impl WorkingSets {
    /// Takes the next step for a workflow that misses its target. Says whether it waits for memory
    /// that has been taken from it, and is being helped with that.
    pub fn help(
        &mut self,
        reading: &Reading,
        sample: &Sample,
        rules: &Rules,
        is_exempt: impl Fn(&Workflow) -> bool,
    ) -> bool {
        if !reading.waits_for_memory {
            return false;
        }
        let (victim, memory, now) = (reading.victim, &sample.memory, sample.end());
        let (blame, holders) = (evictors(victim, sample), holders(victim, sample));
        let wait: f64 = blame.values().sum();
        for (evictor, behind) in blame.iter().filter(|(_, behind)| **behind >= MIN_SHARE * wait) {
            let MemoryUse { cache, unreclaimable, charged, evicting, .. } = memory.use_of(evictor);
            let floor = MIN_CAP.max(rules.spec(evictor).floor_among(1) * memory.total);
            let key = (Label::cache(), evictor.clone());
            let cap = self.0.get_mut(&key).map(|step| {
                step.victims.insert(victim.clone());
                step.missed_at = now;
                (step.bytes, now - step.changed_at)
            });
            // Evictions come in bursts, and the miss comes after them.
            let is_evicting = match self.0.get(&key) {
                Some(step) => step.evicted_at >= step.changed_at + SETTLING,
                None => charged + evicting > 0.0,
            };
            let has_come_down = cap.is_none_or(|(bytes, _)| cache <= ABOVE_CAP * bytes);
            let timeout = if has_come_down { SETTLING } else { LOWERING };
            if !is_evicting || cap.is_some_and(|(_, age)| age < timeout) {
                continue;
            }
            let reason = format!(
                "{}; it waits {} a second for memory and cache, behind {evictor} ({})",
                reading.evidence(),
                show_time(wait),
                percent(*behind, wait)
            );
            let held = cap.map_or(cache, |(bytes, _)| bytes.min(cache));
            let mut take = |key: Key, point, bytes, reason: &str| {
                let step = self.0.entry(key).or_insert_with(|| Step::new(point, memory.total));
                (step.bytes, step.reason) = (bytes, reason.into());
                (step.changed_at, step.missed_at, step.needed_at) = (now, now, now);
                step.victims.insert(victim.clone());
                step.evictors.entry(evictor.clone()).or_default();
            };
            let may_cap = memory.can_be_capped(evictor) && !is_exempt(evictor);
            if may_cap && has_come_down && held > ABOVE_CAP * floor {
                take(key, Point::Cache, (held / 2.0).max(floor), &reason);
                continue;
            }
            // Against a heap, or where nobody else has any cache to lose, a protection could only
            // force swapping.
            if unreclaimable > cache && held <= ABOVE_CAP * floor {
                continue;
            }
            let reason = format!("{reason}, so its memory is protected");
            let can_gain =
                |it: &&Workflow| memory.use_of(it).cache < MAX_PROTECTED * memory.available;
            for holder in holders.iter().filter(can_gain) {
                take((Label::memory(), holder.clone()), Point::MemoryLow, 0.0, &reason);
            }
        }
        self.serves(victim)
    }

    pub fn serves(&self, victim: &Workflow) -> bool {
        self.0.values().any(|step| step.victims.contains(victim))
    }

    /// Ends the steps whose victims are `gone`, each for its reason, and those whose evictors are idle.
    pub fn release(
        &mut self,
        gone: &BTreeMap<Workflow, String>,
        sample: &Sample,
        active: &Throttles,
        to: &mut Plan,
    ) {
        let now = sample.end();
        self.0.retain(|key, step| {
            for (evictor, peak) in &mut step.evictors {
                let MemoryUse { charged, evicting, .. } = sample.memory.use_of(evictor);
                step.evicted_at = if evicting > 0.0 { now } else { step.evicted_at };
                *peak = charged.max(PEAK_DECAY * *peak);
                step.needed_at = if charged > IDLE * *peak { now } else { step.needed_at };
            }
            let left = step.victims.extract_if(.., |victim| gone.contains_key(victim)).last();
            let why = match left {
                Some(left) if step.victims.is_empty() => gone[&left].clone(),
                _ if now >= step.needed_at + RELEASE_AFTER => {
                    "the workflow that was evicting has stopped taking memory".into()
                }
                _ => return active.contains_key(key),
            };
            to.releases.insert(key.clone(), why);
            false
        });
    }

    /// Raises one cap, if memory lies unused that its workflow would gain from.
    pub fn relax(&mut self, memory: &Memory, now: Seconds) {
        let spare = (memory.free - KEPT_FREE * memory.total) / 2.0;
        let is_calm =
            self.0.values().all(|it| now >= it.changed_at.max(it.missed_at) + RAISE_EVERY);
        let gains = |((_, name), step): &(&Key, &mut Step)| {
            let MemoryUse { charged, refaulted, .. } = memory.use_of(name);
            step.point == Point::Cache
                && refaulted > charged / 2.0
                && spare > MIN_CHANGE * step.bytes
        };
        if let Some((_, step)) = self.0.iter_mut().filter(|_| is_calm).find(gains) {
            (step.bytes, step.changed_at) = (step.bytes + spare, now);
            step.reason = "it reads its own data again, and the host has free memory".into();
        }
    }

    /// Protections follow their workflows as those read their data back.
    pub fn throttles(&mut self, memory: &Memory, active: &Throttles) -> Throttles {
        let count = self.0.values().filter(|step| step.point == Point::MemoryLow).count();
        let throttle = |(key, step): (&Key, &mut Step)| {
            if step.point == Point::MemoryLow {
                let earlier =
                    active.get(key).and_then(|it| it.size).map_or(0.0, |(_, bytes)| bytes);
                let wanted = memory.uses.get(&key.1).map_or(earlier, |own| {
                    let needed = PROTECTED_MARGIN * own.cache + GROWTH_AHEAD * own.charged;
                    own.unreclaimable + needed.min(MAX_PROTECTED * memory.available / count as f64)
                });
                let is_near = (wanted - earlier).abs() < MIN_CHANGE * earlier;
                step.bytes = if is_near { earlier } else { wanted };
            }
            let throttle = Throttle::new(step.bytes / step.total, step.reason.clone());
            (key.clone(), Throttle { size: Some((step.point, step.bytes)), ..throttle })
        };
        self.0.iter_mut().map(throttle).collect()
    }
}

impl Step {
    fn new(point: Point, total: f64) -> Self {
        let (bytes, reason, victims, evictors, changed_at, missed_at, evicted_at, needed_at) =
            Default::default();
        Self {
            point,
            bytes,
            total,
            reason,
            victims,
            evictors,
            changed_at,
            missed_at,
            evicted_at,
            needed_at,
        }
    }
}

/// The others for whose growth a workflow and its backends wait, each with that wait.
pub fn evictors(victim: &Workflow, sample: &Sample) -> BTreeMap<Workflow, f64> {
    let mut blame: BTreeMap<Workflow, f64> = BTreeMap::new();
    for resource in &sample.memory.resources {
        for (name, wait) in sample.blame_beyond(victim, resource) {
            *blame.entry(name).or_default() += wait;
        }
    }
    holders(victim, sample).iter().for_each(|holder| _ = blame.remove(holder));
    blame
}

/// Those that hold the memory that a workflow and its backends wait for. A tenant's is its server's.
fn holders(victim: &Workflow, sample: &Sample) -> BTreeSet<Workflow> {
    let holder = |member: &Workflow| {
        let known = member.lineage().filter_map(|name| sample.memory.uses.get_key_value(name));
        let mut holding = known.filter(|(_, own)| own.cache + own.unreclaimable > 0.0);
        holding.next_back().map(|(name, _)| name.clone())
    };
    let waits = |member: &&Workflow| {
        let mut users = sample.memory.resources.iter().filter_map(|it| it.user(member));
        users.any(|user| user.wait > 0.0)
    };
    sample.with_backends(victim).filter(waits).filter_map(holder).collect()
}

#[cfg(test)]
mod tests {
    use tenantry_model::Latencies;

    use super::*;
    use crate::sample::examples::sample;
    use crate::{CallGraph, Governor};

    const GIB: f64 = 1_073_741_824.0;

    /// A host of 16 GiB. `db` misses its target behind `scan` while that has more cache than it `tolerates`.
    struct Host {
        governor: Governor,
        second: f64,
        tolerates: f64,
        scan: MemoryUse,
        free: f64,
    }

    impl Host {
        fn new(more_rules: &str, tolerates: f64) -> Self {
            let rules = format!("kind = 'latency-slo'\nworkflow.db.latency = '10ms'\n{more_rules}");
            let governor = Governor::new(toml::from_str(&rules).unwrap(), false);
            let scan = MemoryUse { cache: 12.0 * GIB, charged: 1e8, ..MemoryUse::default() };
            Self { governor, second: 0.0, tolerates, scan, free: 0.0 }
        }

        /// Returns the limits after so many seconds.
        fn run(&mut self, seconds: u32) -> Vec<String> {
            let [db, scan] = ["db", "scan"].map(Workflow::sanitized);
            for _ in 0..seconds {
                let is_evicted = self.scan.cache > self.tolerates * GIB && self.scan.charged > 0.0;
                let wait = if is_evicted { 0.5 } else { 0.0 };
                let mut sample = sample(self.second, &[("db", 0.0, wait), ("scan", 0.5, 0.0)]);
                let mut cache = sample.resources.remove(0);
                (cache.name, cache.users[0].behind) = (Label::cache(), vec![(scan.clone(), wait)]);
                let uses = [
                    (db.clone(), MemoryUse { cache: 2.0 * GIB, ..MemoryUse::default() }),
                    (scan.clone(), MemoryUse { evicting: wait, ..self.scan }),
                ];
                let (total, free, available) = (16.0 * GIB, self.free * GIB, 14.0 * GIB);
                sample.memory =
                    Memory { resources: vec![cache], uses: uses.into(), total, free, available };
                let latencies: &mut Latencies = sample.latencies.entry(db.clone()).or_default();
                (0..100).for_each(|_| latencies.record(0.002 + wait / 10.0));
                self.second += 1.0;
                self.governor.on_report(&sample, &CallGraph::default(), self.second);
                let sizes =
                    self.governor.throttles_on(&sample.host).filter_map(|(_, it)| it.throttle.size);
                for (_, bytes) in sizes.filter(|(point, _)| *point == Point::Cache) {
                    self.scan.cache = bytes;
                }
            }
            let host = "a1".parse().unwrap();
            let throttles = self.governor.throttles_on(&host);
            throttles
                .map(|((_, name), it)| format!("{name} {} {}", it.rates[0].0, it.rates[0].1))
                .collect()
        }
    }

    #[test]
    fn a_cache_is_halved_until_the_evictions_end_and_released_when_the_scan_does() {
        let mut host = Host::new("", 4.0);
        assert_eq!(host.run(120), ["scan cache 3.0 GiB"]);
        host.scan.charged /= 100.0;
        assert_eq!(host.run(120), ["scan cache 3.0 GiB"], "it has only been slowed");
        host.scan.charged = 0.0;
        assert_eq!((host.run(25).len(), host.run(10).len()), (1, 0));
    }

    #[test]
    fn the_victim_is_protected_where_no_cap_is_allowed_or_the_floor_is_not_enough() {
        assert_eq!(
            Host::new("workflow.scan.protected = true", 4.0).run(20),
            ["db memory-low 2.5 GiB"]
        );
        let at_floor = Host::new("workflow.scan.floor = '50%'", 4.0).run(20);
        assert_eq!(at_floor, ["scan cache 8.0 GiB", "db memory-low 2.5 GiB"]);
    }

    #[test]
    fn nothing_is_done_against_a_heap() {
        let mut host = Host::new("", 0.0);
        host.scan = MemoryUse { cache: 0.1 * GIB, unreclaimable: 12.0 * GIB, ..host.scan };
        assert_eq!(host.run(20), [""; 0]);
    }

    #[test]
    fn an_evictor_that_thrashes_under_its_cap_gets_memory_that_lies_free() {
        let mut host = Host::new("", 5.5);
        host.run(20);
        host.free = 4.8;
        assert_eq!(host.run(20), ["scan cache 3.0 GiB"], "a scan gains nothing");
        host.scan.refaulted = host.scan.charged;
        assert_eq!(host.run(5), ["scan cache 5.0 GiB"]);
    }
}
