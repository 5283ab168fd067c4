//! The throttles at one resource, for all the workflows with targets that wait there.
//!
//! Each culprit may have a low priority. Their rates are one number, the *level*: each may have its
//! weight times that load. So the heaviest are cut first, and what is allowed is shared by weight.

use std::collections::{BTreeMap, BTreeSet};

use tenantry_model::{Label, LowPriority, Workflow};

use super::reading::{Contention, Reading};
use crate::policies::fill::{Claim, fill};
use crate::{Resource, Rules, Sample, Seconds, Throttle, Throttles, User};

/// The part of their load that a deep cut leaves the culprits.
const DEEP_CUT: f64 = 0.125;
/// A cut to more than this part is no step.
const LEAST_CUT: f64 = 0.9;
const STEEPEST_RAISE: f64 = 3.0;
/// The part of the room that a raise takes when there is next to none. With more it takes more.
const LEAST_GAIN: f64 = 0.25;
/// The load stays below this part of the one at which the target was missed. A queue can be short
/// right up to the load at which it never empties, so the latency alone gives no warning.
const CEILING: f64 = 0.88;
/// After this long the ceiling is back at that load. It rises with the cube of the time.
const CEILING_MEMORY: Seconds = 90.0;
/// What is left of the peak of the culprits' load after each reading.
const PEAK_DECAY: f64 = 0.9;
/// A rate holds a culprit back, at least in its bursts, if it uses this part of it.
const IN_USE: f64 = 0.25;
/// A low priority does, if the culprit has this many threads runnable.
const RUNNABLE: f64 = 0.05;
/// A rate on top of a low priority is dropped once less than this part of it is used.
const SPARE: f64 = 0.7;
/// A throttle that holds nothing back ends after this long, or sooner if its processes have ended.
const RELEASE_AFTER: Seconds = 60.0;
const RELEASE_AFTER_EXIT: Seconds = 3.0;
/// A culprit that gets less than its floor, and waits this long in each second, is starved. It then
/// has normal priority for a while.
const STARVED_WAIT: f64 = 0.5;
const STARVED_FOR: Seconds = 10.0;

#[derive(Clone)]
pub struct Control {
    pub resource: Label,
    /// Those for whose sake it is there.
    pub victims: BTreeSet<Workflow>,
    pub reason: String,
    culprits: BTreeMap<Workflow, Culprit>,
    /// The protected workflows at the resource, with when each was last seen there.
    protected: BTreeMap<Workflow, Seconds>,
    /// Infinite while priority does the job.
    level: f64,
    /// The culprits' load when the target was last missed, and when that was.
    missed: Option<(f64, Seconds)>,
    peak_load: f64,
    /// Only a raise is taken back while the target is met, since nothing checks that this helps.
    was_raised: bool,
}

#[derive(Clone)]
struct Culprit {
    has_low_priority: bool,
    /// Until when it has normal priority and only its floor.
    starved_until: Option<Seconds>,
    /// The part of the wait that it caused.
    blame: f64,
    held_back_at: Seconds,
    /// The most load seen beside it, of which its floor is a part.
    reference: f64,
    /// Its level stays above this, since a lower one has done harm.
    least_level: f64,
}

/// How far a miss calls for a cut.
#[derive(Clone, Copy)]
pub struct Cut {
    /// The factor for a rate under which the target was met just before.
    pub trim: Option<f64>,
    /// Whether there has been another miss lately.
    pub is_repeated: bool,
    pub now: Seconds,
}

impl Control {
    pub fn new(resource: &Resource) -> Self {
        Self {
            resource: resource.name.clone(),
            victims: BTreeSet::new(),
            reason: String::new(),
            culprits: BTreeMap::new(),
            protected: BTreeMap::new(),
            level: f64::INFINITY,
            missed: None,
            peak_load: 0.0,
            was_raised: false,
        }
    }

    /// Takes the next step against these culprits, and says whether there was one.
    pub fn tighten(
        &mut self,
        reading: &Reading,
        contention: &Contention,
        cut: Cut,
        rules: &Rules,
    ) -> bool {
        let (resource, mut has_new, mut needs_rate) = (contention.resource, false, false);
        for (name, wait) in &contention.culprits {
            let culprit = self.culprits.entry(name.clone()).or_insert_with(|| {
                // At a low priority a workflow can be promised nothing.
                let has_low_priority = resource.can_defer && rules.terms(name).floor.is_none();
                (has_new, needs_rate) = (true, needs_rate || !has_low_priority);
                Culprit {
                    has_low_priority,
                    starved_until: None,
                    blame: wait / contention.wait,
                    held_back_at: cut.now,
                    reference: resource.user(name).map_or(0.0, |user| resource.load_near(user)),
                    least_level: 0.0,
                }
            });
            // It is exempt no longer.
            has_new |= std::mem::take(&mut culprit.least_level) > self.level;
        }
        self.note_protected(resource, cut.now);
        self.victims.insert(reading.victim.clone());
        self.reason = contention.evidence(reading);
        if has_new && !needs_rate {
            return true;
        }
        // A second that a surge has filled only in part does not show what an unknown resource can
        // carry. And what a low priority lets through once is no reason for a quota.
        let is_certain = !resource.can_defer && resource.least_capacity > 0.0;
        let may_cut = !contention.is_minor && (self.has_rate() || cut.is_repeated || is_certain);
        may_cut && (self.cut(cut, resource, rules) || has_new)
    }

    /// Lowers the level from what the culprits use, and not from what they may.
    fn cut(&mut self, Cut { trim, now, .. }: Cut, resource: &Resource, rules: &Rules) -> bool {
        let trim = trim.filter(|_| self.has_rate());
        let claim = |name| Claim {
            weight: rules.terms(name).weight,
            loads: vec![load_of(resource, name)],
            appetite: 1.0,
        };
        let can_be_cut = |name: &&Workflow| self.culprits[*name].least_level < self.level;
        let claims: Vec<_> = self.limited().filter(can_be_cut).map(claim).collect();
        let load: f64 = claims.iter().map(|claim| claim.loads[0]).sum();
        let factor = trim.map_or(DEEP_CUT, |trim| trim.clamp(DEEP_CUT, LEAST_CUT));
        let portions = claims.iter().zip(fill(&claims, &[factor * load], &[1.0]));
        let levels = portions.map(|(claim, got)| claim.loads[0] * got.scale / claim.weight);
        let level = levels.fold(0.0, f64::max).min(LEAST_CUT * self.level);
        let level = level.max(self.lowest_level(rules));
        if load == 0.0 || level > LEAST_CUT * self.level {
            return false;
        }
        // A miss that follows a cut with no raise in between does not show where the limit lies.
        if trim.is_some() && self.was_raised {
            self.missed = Some((load.max(self.peak_load), now));
        } else if !self.has_rate() && !resource.can_defer {
            let left_by_others = resource.least_capacity - (resource.load() - load);
            self.missed = Some((load.max(left_by_others), now));
        }
        (self.level, self.peak_load, self.was_raised) = (level, 0.0, false);
        true
    }

    /// Keeps later cuts from these workflows, until they are culprits again.
    pub fn exempt<'a>(&mut self, workflows: impl Iterator<Item = &'a Workflow>) {
        for name in workflows {
            if let Some(culprit) = self.culprits.get_mut(name) {
                culprit.least_level = culprit.least_level.max(self.level);
            }
        }
    }

    /// Adds the step that was taken for another victim of the same sample.
    pub fn merge(&mut self, other: Option<Self>) {
        let Some(other) = other else { return };
        self.victims.extend(other.victims);
        self.culprits.extend(other.culprits);
        if other.level < self.level {
            (self.level, self.missed, self.reason) = (other.level, other.missed, other.reason);
        }
    }

    /// Follows `room`, the factor by which the latency may grow. Says whether the level has changed.
    pub fn adjust(
        &mut self,
        room: f64,
        reading: &Reading,
        resource: &Resource,
        rules: &Rules,
        now: Seconds,
    ) -> bool {
        let weight = |name: &Workflow| rules.terms(name).weight;
        let load: f64 = self.at_level().map(|name| load_of(resource, name)).sum();
        let uses = self.at_level().map(|name| load_of(resource, name) / weight(name));
        let used = uses.fold(0.0, f64::max) / self.level;
        self.peak_load = load.max(PEAK_DECAY * self.peak_load);
        let before = self.level;
        if used < SPARE && self.is_all_low() {
            self.level = f64::INFINITY;
        } else if used >= IN_USE && room < 1.0 {
            if std::mem::take(&mut self.was_raised) {
                self.level = (self.level * room).max(self.lowest_level(rules));
            }
        } else if used >= IN_USE {
            let ceiling = self.missed.map_or(f64::INFINITY, |(load, at)| {
                load * (CEILING + (1.0 - CEILING) * ((now - at) / CEILING_MEMORY).powi(3))
            });
            let gain = (LEAST_GAIN + room - 1.0).min(1.0);
            let halfway = f64::midpoint(1.0, ceiling / self.peak_load);
            let factor = (1.0 + gain * (room - 1.0)).min(halfway).min(STEEPEST_RAISE);
            let heaviest = self.at_level().map(weight).fold(0.0, f64::max);
            self.level = (self.level * factor).min(ceiling / heaviest).max(self.level);
            self.was_raised |= self.level > before;
        }
        if self.level != before {
            let room = if self.level > before { "which leaves room" } else { "which is close" };
            self.reason = format!("{}, {room}", reading.evidence());
        }
        self.level != before
    }

    /// Takes in a sample. Releases the culprits that it no longer holds back, each with the reason.
    pub fn observe(
        &mut self,
        sample: &Sample,
        held: &Throttles,
        rules: &Rules,
    ) -> Vec<((Label, Workflow), String)> {
        let (resource, now) = (sample.resource(&self.resource), sample.end());
        let had_normal_priority = !self.is_all_low();
        resource.into_iter().for_each(|resource| self.note_protected(resource, now));
        // What the governor has refused or ended is no throttle.
        self.culprits.retain(|name, _| held.contains_key(&(self.resource.clone(), name.clone())));

        let crowd = self.culprits.len();
        for (name, culprit) in &mut self.culprits {
            let user = resource.and_then(|resource| resource.user(name));
            let near = resource.zip(user).map_or(0.0, |(resource, user)| resource.load_near(user));
            culprit.reference = culprit.reference.max(near);
            let floor = rules.terms(name).floor_among(crowd) * culprit.reference;
            let [load, presence] = user.map_or([0.0; 2], |user| [user.load, User::presence(user)]);
            let is_held_back = load >= IN_USE * self.level * rules.terms(name).weight
                || (culprit.has_low_priority && presence >= RUNNABLE)
                || culprit.starved_until.is_some();
            if is_held_back {
                culprit.held_back_at = now;
            }
            let was_starved = culprit.starved_until.take_if(|until| now >= *until).is_some();
            let is_starved = load < floor && presence - load > STARVED_WAIT;
            if culprit.has_low_priority && is_starved && !was_starved {
                culprit.starved_until.get_or_insert(now + STARVED_FOR);
            }
        }

        let is_over = |name: &Workflow, culprit: &mut Culprit| {
            let is_running = sample.running.iter().any(|running| name.covers(running));
            let after = if is_running { RELEASE_AFTER } else { RELEASE_AFTER_EXIT };
            now >= culprit.held_back_at + after
        };
        let released = self.culprits.extract_if(.., is_over);
        let why = "the throttle no longer holds anything back";
        let released =
            released.map(|(name, _)| ((self.resource.clone(), name), why.to_owned())).collect();
        if had_normal_priority && self.is_all_low() {
            // The level was not for those who remain.
            (self.level, self.missed) = (f64::INFINITY, None);
        }
        released
    }

    fn note_protected(&mut self, resource: &Resource, now: Seconds) {
        self.protected.retain(|_, seen_at| now < *seen_at + RELEASE_AFTER);
        let users = resource.users.iter().filter(|user| resource.can_defer && user.is_protected);
        self.protected.extend(users.map(|user| (user.workflow.clone(), now)));
    }

    pub fn has_rate(&self) -> bool {
        self.level.is_finite()
    }

    pub fn is_empty(&self) -> bool {
        self.culprits.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = (Label, Workflow)> {
        self.culprits.keys().map(|name| (self.resource.clone(), name.clone()))
    }

    /// The culprits that `earlier` holds less tightly or not at all, each with its part of the blame.
    pub fn tighter_than(&self, earlier: Option<&Self>) -> impl Iterator<Item = (&Workflow, f64)> {
        let is_as_tight = move |name: &Workflow| {
            earlier.is_some_and(|old| {
                old.culprits.contains_key(name) && old.level_of(name) <= self.level_of(name)
            })
        };
        let tighter = self.culprits.iter().filter(move |(name, _)| !is_as_tight(name));
        tighter.map(|(name, culprit)| (name, culprit.blame))
    }

    pub fn throttles(
        &self,
        sample: &Sample,
        rules: &Rules,
    ) -> impl Iterator<Item = ((Label, Workflow), Throttle)> {
        let ahead = self.victims.iter().flat_map(|victim| sample.with_backends(victim));
        let ahead: Vec<_> = ahead.collect::<BTreeSet<_>>().into_iter().cloned().collect();
        let spares: Vec<_> = self.protected.keys().cloned().collect();
        let limited: BTreeSet<_> = self.limited().collect();
        self.culprits.iter().map(move |(name, culprit)| {
            let level = if limited.contains(name) { self.level_of(name) } else { f64::INFINITY };
            let load = level * rules.terms(name).weight;
            let throttle = match culprit.starved_until {
                Some(_) => Throttle::new(
                    self.floor(name, rules),
                    "at a low priority it got less than its floor, so it has that as a quota"
                        .into(),
                ),
                None if culprit.has_low_priority => Throttle {
                    low_priority: Some(LowPriority {
                        behind: ahead.clone(),
                        // A parent is protected too where its children stand for themselves.
                        spared: spares.iter().filter(|one| !one.covers(name)).cloned().collect(),
                    }),
                    ..Throttle::new(load, self.reason.clone())
                },
                None => Throttle::new(load, self.reason.clone()),
            };
            ((self.resource.clone(), name.clone()), throttle)
        })
    }

    /// Those to whom the level applies. While any has normal priority, the others are in nobody's way.
    fn limited(&self) -> impl Iterator<Item = &Workflow> {
        let is_all_low = self.is_all_low();
        let limited =
            self.culprits.iter().filter(move |(_, one)| is_all_low || !one.has_low_priority);
        limited.map(|(name, _)| name)
    }

    /// Those of them who have no higher level of their own.
    fn at_level(&self) -> impl Iterator<Item = &Workflow> {
        self.limited().filter(|name| self.culprits[*name].least_level <= self.level)
    }

    fn is_all_low(&self) -> bool {
        self.culprits.values().all(|one| one.has_low_priority)
    }

    fn level_of(&self, culprit: &Workflow) -> f64 {
        self.level.max(self.culprits[culprit].least_level)
    }

    fn floor(&self, culprit: &Workflow, rules: &Rules) -> f64 {
        rules.terms(culprit).floor_among(self.culprits.len()) * self.culprits[culprit].reference
    }

    /// At this level, every culprit is down to its floor.
    fn lowest_level(&self, rules: &Rules) -> f64 {
        let level = |name| self.floor(name, rules) / rules.terms(name).weight;
        self.limited().map(level).fold(f64::INFINITY, f64::min)
    }
}

fn load_of(resource: &Resource, workflow: &Workflow) -> f64 {
    resource.user(workflow).map_or(0.0, |user| user.load)
}
