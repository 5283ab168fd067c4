//! The throttles at one resource, for all the workflows with targets that wait there.
//!
//! Each culprit may have a low priority. Their rates are one number, the *level*: each may have its
//! weight times that load. So the heaviest are cut first, and what is allowed is shared by weight.

use std::collections::{BTreeMap, BTreeSet};

use tenantry_model::{Label, LowPriority, Workflow};

use super::culprit::{Culprit, IN_USE};
use super::reading::{Contention, Reading};
use super::search::Search;
use crate::policies::max_min::{Claim, fill};
use crate::{Resource, Rules, Sample, Seconds, Throttle, Throttles};

/// The part of their load that a deep cut leaves the culprits.
const DEEP_CUT: f64 = 0.125;
/// A cut to more than this part is no step.
const MIN_CUT: f64 = 0.9;
/// Of a load that has not filled the resource, a deep cut may leave up to this part.
const SHALLOWEST_DEEP_CUT: f64 = 0.25;
/// A device whose service times vary has a long queue from this part of its capacity on.
const USABLE: f64 = 0.93;
/// Others have taken the room that a cut made if the load is still this part of what it was.
const REFILLED: f64 = 0.7;
/// Of the load in an early report, the resource has carried at least this part. The rest may have
/// gone into its queue.
const CARRIED: f64 = 0.8;
/// A rate on top of a low priority is dropped once less than this part of it is used.
const SPARE: f64 = 0.7;
/// A throttle that holds nothing back ends after this long, or sooner if its processes have ended.
const RELEASE_AFTER: Seconds = 60.0;
const RELEASE_AFTER_EXIT: Seconds = 3.0;

#[derive(Clone)]
pub struct Control {
    pub resource: Label,
    /// The workflows that it protects.
    pub victims: BTreeSet<Workflow>,
    pub reason: String,
    culprits: BTreeMap<Workflow, Culprit>,
    /// The protected workflows at the resource, with when each was last seen there.
    protected: BTreeMap<Workflow, Seconds>,
    /// Its level is infinite while priority does the job.
    search: Search,
    /// Everybody's load at the first cut. When more culprits join, it is the best guess of the missed
    /// load, since an early report is too short to measure that closely.
    load_at_cut: f64,
}

/// How far a miss calls for a cut.
#[derive(Clone, Copy)]
pub struct Cut {
    /// The factor for a rate that is in force.
    pub trim: f64,
    /// The resource's highest load in the other misses that it has caused lately. It can carry that.
    pub earlier_load: Option<f64>,
    /// Whether the wait behind others has grown with the miss, or the miss has lasted.
    pub is_evident: bool,
}

impl Control {
    pub fn new(resource: &Resource) -> Self {
        Self {
            resource: resource.name.clone(),
            victims: BTreeSet::new(),
            reason: String::new(),
            culprits: BTreeMap::new(),
            protected: BTreeMap::new(),
            search: Search::NONE,
            load_at_cut: 0.0,
        }
    }

    /// Takes the next step against these culprits, and says whether there was one. With no `cut`
    /// that can only be a low priority.
    pub fn tighten(
        &mut self,
        reading: &Reading,
        contention: &Contention,
        cut: Option<Cut>,
        now: Seconds,
        rules: &Rules,
    ) -> bool {
        let resource = contention.resource;
        let new = self.add_culprits(reading, contention, now, rules);
        let has_new = !new.is_empty();
        if has_new && new.iter().all(|name| self.culprits[*name].has_low_priority) {
            return true;
        }
        let Some(cut) = cut else { return false };
        let is_repeated = cut.earlier_load.is_some();
        let is_called_for = match self.has_rate() {
            true => true,
            // The blame for any stall falls on those who fill the CPU, whatever their priority.
            false if self.is_all_low() => is_repeated && cut.is_evident,
            // A second that a surge has filled only in part does not show an unknown capacity.
            false => {
                is_repeated
                    || reading.is_shadow
                    || (!resource.has_priority && resource.known_capacity().is_some())
            }
        };
        is_called_for && !contention.is_minor && (self.cut(cut, resource, rules, now) || has_new)
    }

    /// Extends the level to those who have taken the room that it made. Says whether any have.
    pub fn extend(
        &mut self,
        reading: &Reading,
        contention: &Contention,
        now: Seconds,
        rules: &Rules,
    ) -> bool {
        let resource = contention.resource;
        let is_new = |(name, _): &&(Workflow, f64)| !self.culprits.contains_key(name);
        let new = contention.culprits.iter().filter(is_new);
        let taken: f64 = new.map(|(name, _)| load_of(resource, name)).sum();
        let limited = self.load(resource);
        let is_refilled = |missed: f64| taken > limited && taken + limited > REFILLED * missed;
        self.search.missed_load().is_some_and(is_refilled)
            && !self.add_culprits(reading, contention, now, rules).is_empty()
    }

    /// Makes these culprits its own. Returns those who are new, or exempt no longer.
    fn add_culprits<'a>(
        &mut self,
        reading: &Reading,
        contention: &'a Contention,
        now: Seconds,
        rules: &Rules,
    ) -> Vec<&'a Workflow> {
        let (resource, mut new) = (contention.resource, Vec::new());
        for (name, wait) in &contention.culprits {
            let Some(user) = resource.user(name) else { continue };
            let is_new = !self.culprits.contains_key(name);
            let culprit = self.culprits.entry(name.clone()).or_insert_with(|| {
                Culprit::new(resource, user, rules.spec(name), wait / contention.wait, now)
            });
            let was_exempt = std::mem::take(&mut culprit.min_level) > self.search.level();
            new.extend((is_new || was_exempt).then_some(name));
        }
        // The load of the miss was theirs too.
        let reported = self.load(resource);
        let load = self.load_at_cut.clamp(CARRIED * reported, reported);
        if self.search.missed_load().is_some_and(|missed| !new.is_empty() && load > missed) {
            self.search.note_miss(load, now);
        }
        self.note_protected(resource, now);
        self.victims.insert(reading.victim.clone());
        self.reason = contention.evidence(reading);
        new
    }

    /// Lowers the level from what the culprits use, and not from what they may.
    fn cut(&mut self, cut: Cut, resource: &Resource, rules: &Rules, now: Seconds) -> bool {
        let before = self.search.level();
        let claim = |name| Claim {
            weight: rules.spec(name).weight,
            loads: vec![self.culprits[name].load(resource.user(name))],
            demand: 1.0,
        };
        let can_be_cut = |name: &&Workflow| self.culprits[*name].min_level < before;
        let claims: Vec<_> = self.limited().filter(can_be_cut).map(claim).collect();
        let load: f64 = claims.iter().map(|claim| claim.loads[0]).sum();
        // A surge may have begun late in the second.
        let capacity = resource.known_capacity().or(cut.earlier_load).unwrap_or(0.0);
        let left_by_others = capacity - (resource.load() - load);
        let whole = if resource.has_priority { load } else { load.max(left_by_others) };
        let allowed = match self.has_rate() {
            true => cut.trim.clamp(DEEP_CUT, MIN_CUT) * load,
            false => (DEEP_CUT * whole).min(SHALLOWEST_DEEP_CUT * load),
        };
        let portions = claims.iter().zip(fill(&claims, &[allowed], &[1.0]));
        let levels = portions.map(|(claim, got)| claim.loads[0] * got.scale / claim.weight);
        let level = levels.fold(0.0, f64::max).min(MIN_CUT * before);
        let level = level.max(self.lowest_level(rules));
        if load == 0.0 || level > MIN_CUT * before {
            return false;
        }
        if self.search.was_raised() {
            self.search.note_miss(self.possible_load(rules), now);
        } else if !self.has_rate() && !resource.has_priority {
            let usable = resource.known_capacity().map_or(1.0, |_| USABLE);
            self.search.note_miss(usable * whole, now);
            self.load_at_cut = usable * resource.load().max(whole);
        }
        self.search.cut_to(level);
        true
    }

    /// Keeps later cuts from these workflows, until they are culprits again.
    pub fn exempt<'a>(&mut self, workflows: impl Iterator<Item = &'a Workflow>) {
        for name in workflows {
            if let Some(culprit) = self.culprits.get_mut(name) {
                culprit.min_level = culprit.min_level.max(self.search.level());
            }
        }
    }

    /// Adds the step that was taken for another victim of the same sample.
    pub fn merge(&mut self, other: Option<Self>) {
        let Some(other) = other else { return };
        self.victims.extend(other.victims);
        for (name, theirs) in other.culprits {
            let min_level = theirs.min_level;
            let ours = self.culprits.entry(name).or_insert(theirs);
            ours.min_level = ours.min_level.min(min_level);
        }
        if other.search.level() < self.search.level() {
            (self.search, self.reason) = (other.search, other.reason);
            self.load_at_cut = other.load_at_cut;
        }
    }

    /// Follows `room`, the factor by which the excess of `reading`'s latency may grow. `delay` is the
    /// most that the wait here adds to any victim's. Returns the factor by which the level has
    /// changed, if it has.
    pub fn adjust(
        &mut self,
        (room, reading): (f64, &Reading),
        delay: f64,
        resource: &Resource,
        rules: &Rules,
        now: Seconds,
    ) -> Option<f64> {
        let before = self.search.level();
        let part_used = |name: &Workflow, culprit: &Culprit| {
            culprit.load(resource.user(name)) / (before * rules.spec(name).weight)
        };
        for (name, culprit) in &mut self.culprits {
            culprit.note_use(part_used(name, culprit));
        }
        let used = self.at_level().map(|name| part_used(name, &self.culprits[name]));
        let used = used.fold(0.0, f64::max);
        if used < SPARE && self.is_all_low() {
            self.search = Search::NONE;
        } else if used >= IN_USE && (room > 1.0 || !reading.lies_elsewhere()) {
            self.search.follow(room, delay, self.possible_load(rules), now);
        }
        let level = self.search.level();
        if level != before {
            let room = if level > before { "which leaves room" } else { "which is close" };
            self.reason = format!("{}, {room}", reading.evidence());
        }
        (level != before).then_some(level / before)
    }

    /// Records a sample. Releases the culprits that it no longer holds back, each with the reason.
    pub fn observe(
        &mut self,
        sample: &Sample,
        active: &Throttles,
        rules: &Rules,
    ) -> Vec<((Label, Workflow), String)> {
        let (resource, now) = (sample.resource(&self.resource), sample.end());
        let had_normal_priority = !self.is_all_low();
        resource.into_iter().for_each(|resource| self.note_protected(resource, now));
        // What the governor has refused or ended is no throttle.
        self.culprits.retain(|name, _| active.contains_key(&(self.resource.clone(), name.clone())));

        let throttled = self.culprits.len();
        for (name, culprit) in &mut self.culprits {
            let seen = resource.and_then(|resource| Some((resource, resource.user(name)?)));
            culprit.observe(seen, self.search.level(), rules.spec(name), throttled, now);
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
            self.search = Search::NONE;
        }
        released
    }

    fn note_protected(&mut self, resource: &Resource, now: Seconds) {
        self.protected.retain(|_, seen_at| now < *seen_at + RELEASE_AFTER);
        let users = resource.users.iter().filter(|user| resource.has_priority && user.is_protected);
        self.protected.extend(users.map(|user| (user.workflow.clone(), now)));
    }

    pub fn has_rate(&self) -> bool {
        self.search.level().is_finite()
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
        let protected: Vec<_> = self.protected.keys().cloned().collect();
        let limited: BTreeSet<_> = self.limited().collect();
        self.culprits.iter().map(move |(name, culprit)| {
            let level = if limited.contains(name) { self.level_of(name) } else { f64::INFINITY };
            let load = level * rules.spec(name).weight;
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
                        spared: protected.iter().filter(|one| !one.covers(name)).cloned().collect(),
                    }),
                    ..Throttle::new(load, self.reason.clone())
                },
                None => Throttle { cost: culprit.cost, ..Throttle::new(load, self.reason.clone()) },
            };
            ((self.resource.clone(), name.clone()), throttle)
        })
    }

    /// Those to whom the level applies. While any has normal priority, the others delay nobody.
    fn limited(&self) -> impl Iterator<Item = &Workflow> {
        let is_all_low = self.is_all_low();
        let limited =
            self.culprits.iter().filter(move |(_, one)| is_all_low || !one.has_low_priority);
        limited.map(|(name, _)| name)
    }

    /// Those of them who have no higher level of their own.
    fn at_level(&self) -> impl Iterator<Item = &Workflow> {
        self.limited().filter(|name| self.culprits[*name].min_level <= self.search.level())
    }

    /// Of those to whom the level applies.
    fn load(&self, resource: &Resource) -> f64 {
        self.limited().map(|name| self.culprits[name].load(resource.user(name))).sum()
    }

    /// Their load if all were as busy at once as each has been lately, or any one used all it may.
    fn possible_load(&self, rules: &Rules) -> f64 {
        let weight = |name| rules.spec(name).weight;
        let together =
            self.at_level().map(|name| self.culprits[name].peak_use * weight(name)).sum();
        self.search.level() * self.at_level().map(weight).fold(together, f64::max)
    }

    fn is_all_low(&self) -> bool {
        self.culprits.values().all(|one| one.has_low_priority)
    }

    fn level_of(&self, culprit: &Workflow) -> f64 {
        self.search.level().max(self.culprits[culprit].min_level)
    }

    fn floor(&self, culprit: &Workflow, rules: &Rules) -> f64 {
        self.culprits[culprit].floor(rules.spec(culprit), self.culprits.len())
    }

    /// At this level, every culprit is down to its floor.
    fn lowest_level(&self, rules: &Rules) -> f64 {
        let level = |name| self.floor(name, rules) / rules.spec(name).weight;
        self.limited().map(level).fold(f64::INFINITY, f64::min)
    }
}

fn load_of(resource: &Resource, workflow: &Workflow) -> f64 {
    resource.user(workflow).map_or(0.0, |user| user.load)
}
