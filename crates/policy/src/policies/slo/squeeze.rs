//! The throttles on those who are in one workflow's way at one resource.
//!
//! They are one number, the *level*: each culprit may have its weight times that. So the heaviest
//! are cut first. The level is searched for between the last one that missed and the last that met.

use std::collections::BTreeMap;

use tenantry_model::{Label, Workflow};

use crate::policies::fill::{Claim, fill};
use crate::{Resource, Rules, Throttle, Throttles, User};

/// On a full resource, latency says little of how far to cut, so the first cut is at most this.
const DEEPEST_FIRST_CUT: f64 = 0.5;
/// One miss among many hits may be a hiccup.
const DEEPEST_CUT_AFTER_A_HIT: f64 = 0.8;
const DEEPEST_CUT: f64 = 0.2;
const STEEPEST_RAISE: f64 = 1.5;
/// How near the level may come to one that has missed, and to one that has missed by far.
const NEAREST: f64 = 0.95;
const NEAREST_TO_A_CLIFF: f64 = 0.85;
/// And to all that the resource has carried in the surge, which leaves no room for a hiccup.
const NEAREST_TO_FULL: f64 = 0.7;
/// A miss straight after this much room to spare is the edge of a cliff too, however slight.
const AMPLE: f64 = 2.0;
/// How far it may pass one that has missed while the cuts were still under way.
const DOUBT: f64 = 1.1;
/// A miss is forgotten by this much a round, times the square of the room to spare...
const FORGETTING: f64 = 0.1;
/// ...once it is so many rounds old, and by the cube of its age until then. A line can be short
/// right up to the level at which it never empties, and each step over that costs a miss or two.
const MEMORY: f64 = 120.0;
/// A raise by this factor may be the cause of the next miss.
const NOTICEABLE: f64 = 1.02;
/// The level stays within this factor of what the culprits use, so that the next cut bites.
const SLACK: f64 = 1.5;
/// Cut to this part of their load, culprits must have shown whether they matter.
const DEEP: f64 = 0.2;
/// A culprit that has been out of the way for so many rounds is let go.
const PATIENCE: u32 = 3;
/// One that still uses this part of its throttle may only be between bursts, or held back elsewhere.
const ACTIVE: f64 = 0.1;
const PATIENCE_WITH_THE_ACTIVE: u32 = 30;
/// One that defers may be out of the way only because it does, and trying without costs a miss. So
/// that waits longer, unless the resource is down to this part of its load.
const PATIENCE_WITH_THE_DEFERRING: u32 = 300;
const CALM: f64 = 0.5;
const NEAR_THE_FLOOR: f64 = 2.0;

pub struct Squeeze {
    resource: Label,
    defers: bool,
    /// The resource's load at the start, of which floors are a part.
    reference: f64,
    culprits: BTreeMap<Workflow, Culprit>,
    level: f64,
    first_level: Option<f64>,
    /// Just below the last level that missed, and the rounds since.
    ceiling: f64,
    age: f64,
    is_rising: bool,
    had_ample_room: bool,
    evidence: String,
}

struct Culprit {
    free_load: f64,
    /// In which it has not come near its throttle, and has not even been active.
    idle_rounds: u32,
    quiet_rounds: u32,
}

impl Squeeze {
    pub fn new(resource: &Resource) -> Self {
        Self {
            resource: resource.name.clone(),
            defers: resource.can_defer,
            reference: resource.load(),
            culprits: BTreeMap::new(),
            level: f64::INFINITY,
            first_level: None,
            ceiling: f64::INFINITY,
            age: 0.0,
            is_rising: false,
            had_ample_room: false,
            evidence: String::new(),
        }
    }

    pub fn enlist(&mut self, resource: &Resource, culprits: impl Iterator<Item = Workflow>) {
        for name in culprits {
            let free_load = load_of(Some(resource), &name);
            self.culprits.entry(name).or_insert(Culprit {
                free_load,
                idle_rounds: 0,
                quiet_rounds: 0,
            });
        }
    }

    /// Lowers the culprits' load by about `factor`, from what they use and not from what they may.
    pub fn cut(
        &mut self,
        factor: f64,
        was_met: bool,
        resource: &Resource,
        rules: &Rules,
        evidence: String,
    ) {
        let used = self.level_in_use(Some(resource), rules).min(self.level);
        let is_first = self.first_level.is_none();
        self.first_level.get_or_insert(used);
        self.evidence = evidence;
        // Letting the victim go first costs the others next to nothing, so that is tried alone.
        if is_first && self.defers {
            self.level = SLACK * used;
            return;
        }
        let deepest = match (is_first, was_met) {
            (true, _) => DEEPEST_FIRST_CUT,
            (false, true) => DEEPEST_CUT_AFTER_A_HIT,
            (false, false) => DEEPEST_CUT,
        };
        let claim = |name| Claim {
            weight: rules.terms(name).weight,
            loads: vec![load_of(Some(resource), name)],
            appetite: 1.0,
        };
        let claims: Vec<_> = self.culprits.keys().map(claim).collect();
        let budget = factor.max(deepest) * claims.iter().map(|claim| claim.loads[0]).sum::<f64>();
        let portions = claims.iter().zip(fill(&claims, &[budget], &[1.0]));
        let level = portions
            .map(|(claim, got)| claim.loads[0] * got.scale / claim.weight)
            .fold(0.0, f64::max);
        let nearest = if self.had_ample_room { NEAREST_TO_A_CLIFF } else { NEAREST };
        self.level = level.min(nearest * used).max(self.lowest_level(rules));
        self.ceiling = match (factor < DEEPEST_FIRST_CUT, is_first, was_met) {
            (false, ..) => nearest * used,
            // The surge may have filled the resource for only a part of this round.
            (true, true, true) if resource.least_capacity == 0.0 => f64::INFINITY,
            (true, true, _) => {
                NEAREST_TO_FULL * used * (resource.least_capacity / resource.load()).max(1.0)
            }
            // It is as full as ever, so the miss is no leftover.
            (true, false, false) if resource.load() >= NEAREST * self.reference => {
                self.ceiling.min(DOUBT * used)
            }
            // The line may still be from before the last cut, and then says nothing of this level.
            (true, false, false) if self.ceiling.is_finite() => self.ceiling,
            (true, false, _) => NEAREST_TO_A_CLIFF * used,
        };
        (self.age, self.is_rising, self.had_ample_room) = (0.0, false, false);
    }

    /// Takes back what the last cut has concluded about the level that misses.
    pub fn lift_ceiling(&mut self) {
        self.ceiling = f64::INFINITY;
    }

    /// Raises the level if the victim has `room`, the factor by which its latency may grow.
    pub fn ease(&mut self, room: f64, resource: Option<&Resource>, rules: &Rules, evidence: &str) {
        let room = room.min(1.0 + STEEPEST_RAISE);
        let most = (SLACK * self.level_in_use(resource, rules)).max(self.lowest_level(rules));
        let before = self.level;
        self.age = MEMORY.min(self.age + 1.0);
        if room > 1.0 && self.level < most {
            self.ceiling *= 1.0 + FORGETTING * (room - 1.0).powi(2) * (self.age / MEMORY).powi(3);
            let halfway = f64::midpoint(self.level, self.ceiling);
            self.level =
                (self.level * room.min(STEEPEST_RAISE)).min(halfway).min(most).max(self.level);
            self.evidence = format!("{evidence}, which leaves room");
        }
        self.is_rising = self.level > NOTICEABLE * before;
        self.had_ample_room = room >= AMPLE;
    }

    /// Whoever defers gets only what all others leave. If that comes near a culprit's floor, they
    /// all stop deferring, and rates have to do.
    pub fn check_floors(&mut self, resource: &Resource, rules: &Rules) {
        let is_starved = |user: &&User| {
            let floor = rules.terms(&user.workflow).least_of(self.reference);
            user.load < NEAR_THE_FLOOR * floor && user.wait > floor
        };
        let starved = self.culprits.keys().filter_map(|name| resource.user(name)).find(is_starved);
        if let Some(user) = starved.filter(|_| self.defers) {
            self.defers = false;
            self.evidence = format!("{} was left next to nothing behind all others", user.workflow);
        }
    }

    /// Lets those go whom the throttle has not touched for a while, and names them.
    pub fn dismiss_idle(&mut self, resource: Option<&Resource>, rules: &Rules) -> Vec<Workflow> {
        let is_calm = resource.map_or(0.0, |all| all.total(User::presence)) < CALM * self.reference;
        let is_idle = |name: &Workflow, culprit: &mut Culprit| {
            let (load, allowed) = (load_of(resource, name), self.level * rules.terms(name).weight);
            culprit.idle_rounds =
                if load * SLACK.sqrt() < allowed { culprit.idle_rounds + 1 } else { 0 };
            let wanted = resource.and_then(|all| all.user(name)).map_or(0.0, User::presence);
            let is_busy = self.defers && !is_calm && wanted > DEEP * culprit.free_load;
            culprit.quiet_rounds =
                if load < ACTIVE * allowed { culprit.quiet_rounds + 1 } else { 0 };
            match is_busy {
                true => culprit.idle_rounds >= PATIENCE_WITH_THE_DEFERRING,
                false if self.defers => culprit.idle_rounds >= PATIENCE,
                false => {
                    culprit.quiet_rounds >= PATIENCE
                        || culprit.idle_rounds >= PATIENCE_WITH_THE_ACTIVE
                }
            }
        };
        self.culprits.extract_if(.., is_idle).map(|(name, _)| name).collect()
    }

    pub fn is_rising(&self) -> bool {
        self.is_rising
    }

    pub fn is_empty(&self) -> bool {
        self.culprits.is_empty()
    }

    pub fn is_deep(&self) -> bool {
        self.first_level.is_some_and(|first| self.level <= DEEP * first)
    }

    pub fn is_at_floor(&self, rules: &Rules) -> bool {
        self.level <= self.lowest_level(rules)
    }

    pub fn is_among(&self, held: &Throttles) -> bool {
        self.keys().any(|key| held.contains_key(&key))
    }

    pub fn keys(&self) -> impl Iterator<Item = (Label, Workflow)> {
        self.culprits.keys().map(|name| (self.resource.clone(), name.clone()))
    }

    pub fn throttles(&self, rules: &Rules) -> impl Iterator<Item = ((Label, Workflow), Throttle)> {
        self.keys().map(|key| {
            let load = self.level * rules.terms(&key.1).weight;
            (key, Throttle { load, defers: self.defers, reason: self.evidence.clone() })
        })
    }

    fn level_in_use(&self, resource: Option<&Resource>, rules: &Rules) -> f64 {
        let level = |name| load_of(resource, name) / rules.terms(name).weight;
        self.culprits.keys().map(level).fold(0.0, f64::max)
    }

    /// At this level, every culprit is down to its floor.
    fn lowest_level(&self, rules: &Rules) -> f64 {
        let terms = self.culprits.keys().map(|name| rules.terms(name));
        terms
            .map(|terms| terms.least_of(self.reference) / terms.weight)
            .fold(f64::INFINITY, f64::min)
    }
}

fn load_of(resource: Option<&Resource>, workflow: &Workflow) -> f64 {
    resource.and_then(|resource| resource.user(workflow)).map_or(0.0, |user| user.load)
}
