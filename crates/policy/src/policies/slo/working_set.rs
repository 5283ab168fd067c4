//! Gives a workflow with a target its working set back.
//!
//! The evictor's cache is halved until the evictions end, which costs a scan nothing and touches
//! nobody else. Where that is not allowed or not enough, the victim's memory is protected. Nothing is
//! given back meanwhile, since one wrong raise costs minutes of reading. Both end when the evictor rests.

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
/// An evictor rests once it has charged less than this part of its peak for so long.
const RESTING: f64 = 0.1;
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
    needed_at: Seconds,
}

impl WorkingSets {
    /// Takes the next step for a workflow that misses its target. Says whether it waits for memory
    /// that has been taken from it, and is being helped with that.
    pub fn help(&mut self, reading: &Reading, sample: &Sample, rules: &Rules) -> bool {
        let (victim, memory, now) = (reading.victim, &sample.memory, sample.end());
        let mut blame: BTreeMap<Workflow, f64> = BTreeMap::new();
        for (name, wait) in memory.resources.iter().flat_map(|it| sample.blame_beyond(victim, it)) {
            *blame.entry(name).or_default() += wait;
        }
        let holders = holders(victim, sample);
        blame.retain(|name, _| !holders.contains(name));
        let wait: f64 = blame.values().sum();
        if wait == 0.0 || !reading.is_material(wait) {
            return false;
        }
        for (evictor, behind) in blame.iter().filter(|(_, behind)| **behind >= MIN_SHARE * wait) {
            let MemoryUse { cache, evicting, .. } = memory.use_of(evictor);
            let floor = MIN_CAP.max(rules.spec(evictor).floor_among(1) * memory.total);
            let key = (Label::cache(), evictor.clone());
            let cap = self.0.get_mut(&key).map(|step| {
                step.victims.insert(victim.clone());
                (step.bytes, now - step.changed_at)
            });
            let has_come_down = cap.is_none_or(|(bytes, _)| cache <= ABOVE_CAP * bytes);
            let patience = if has_come_down { SETTLING } else { LOWERING };
            if evicting == 0.0 || cap.is_some_and(|(_, age)| age < patience) {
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
                (step.changed_at, step.needed_at) = (now, now);
                step.victims.insert(victim.clone());
                step.evictors.entry(evictor.clone()).or_default();
            };
            if memory.can_be_capped(evictor) && has_come_down && held > ABOVE_CAP * floor {
                take(key, Point::Cache, (held / 2.0).max(floor), &reason);
                continue;
            }
            // Where nobody else has any cache to lose, a protection could only force swapping.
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

    /// Ends the steps whose victims are `gone`, each for its reason, and those whose evictors rest.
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
                let charged = sample.memory.use_of(evictor).charged;
                *peak = peak.max(charged);
                step.needed_at = if charged > RESTING * *peak { now } else { step.needed_at };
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

    /// Protections follow their workflows as those read their data back.
    pub fn throttles(&mut self, memory: &Memory, active: &Throttles) -> Throttles {
        let count = self.0.values().filter(|step| step.point == Point::MemoryLow).count();
        let throttle = |(key, step): (&Key, &mut Step)| {
            if step.point == Point::MemoryLow {
                let earlier =
                    active.get(key).and_then(|it| it.size).map_or(0.0, |(_, bytes)| bytes);
                let wanted = memory.uses.get(&key.1).map_or(earlier, |own| {
                    let needed = PROTECTED_MARGIN * own.cache + GROWTH_AHEAD * own.charged;
                    own.pinned + needed.min(MAX_PROTECTED * memory.available / count as f64)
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
        let (bytes, reason, victims, evictors, changed_at, needed_at) = Default::default();
        Self { point, bytes, total, reason, victims, evictors, changed_at, needed_at }
    }
}

/// Those that hold the memory that a workflow and its backends wait for. A tenant's is its server's.
fn holders(victim: &Workflow, sample: &Sample) -> BTreeSet<Workflow> {
    let holder = |member: &Workflow| {
        let known = member.lineage().filter_map(|name| sample.memory.uses.get_key_value(name));
        let holding = known.filter(|(_, own)| own.cache + own.pinned > 0.0);
        holding.last().map(|(name, _)| name.clone())
    };
    let waits = |member: &&Workflow| {
        let mut users = sample.memory.resources.iter().filter_map(|it| it.user(member));
        users.any(|user| user.wait > 0.0)
    };
    sample.with_backends(victim).filter(waits).filter_map(holder).collect()
}
