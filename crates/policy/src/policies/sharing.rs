//! What the two fairness policies have in common: from loads and waits to fair shares, and from
//! those to throttles.
//!
//! What is shared out is the load that a resource carries now, so no capacity need be known. Only
//! those above their share are throttled. Those below it run free and take up all that is left,
//! which keeps the resource full and makes the next round's load a true measure again.

use std::collections::BTreeMap;

use tenantry_model::{Label, Workflow};

use super::appetite::Appetites;
use super::capacity::Capacity;
use super::fill::{Claim, Portion, fill};
use super::{Throttle, Throttles, Verdict, percent};
use crate::{Resource, Rules, Sample, User};

/// How much more is tried out in a round in which nobody who runs free wants more: while the
/// resource is calm, and while it is overloaded.
const GROWTH: f64 = 0.25;
const CAUTIOUS_GROWTH: f64 = 0.05;
/// A resource has room below this part of what it can carry by its nature, and this overload.
const ROOMY: f64 = 0.92;
const SHORT_LINE: f64 = 2.0;
/// The overload at which the line never empties.
const LONG_LINE: f64 = 3.0;
/// A workflow that uses this much of its throttle is held back by it.
const BINDING: f64 = 0.85;
/// A workflow is starved if it has less than this part of its share.
const WORTHWHILE: f64 = 0.92;
/// No throttle begins for a cut to more than this. A small cut can be much to a small neighbour.
const LEAST_CUT: f64 = 0.985;
/// A share that is larger than the load by less than this may be noise.
const RAISE: f64 = 1.03;
/// A share of this much of the whole load needs no throttle.
const NEARLY_ALL: f64 = 0.97;
/// A throttle that holds nothing back is released after so many rounds.
const PATIENCE: u32 = 2;
/// One that is used to this part, at a resource that is still saturated, may seem loose only because
/// the line is seconds long. Without it, the workflow would flood that line again.
const NEARLY_BINDING: f64 = 0.5;
const PATIENCE_WITH_THE_NEARLY_BOUND: u32 = 15;
/// A share this small beside a workflow's dominant one makes it a bystander at that resource.
const INCIDENTAL: f64 = 0.1;
/// With less load and wait than this from the others, a workflow has its resources to itself.
const COMPANY: f64 = 0.03;

#[derive(Default)]
pub struct Sharing {
    known: BTreeMap<Label, (Capacity, Appetites)>,
    slack_rounds: BTreeMap<(Label, Workflow), u32>,
}

/// What a resource has to give this round.
pub struct Offer<'a> {
    resource: &'a Resource,
    pub is_full: bool,
    capacity: f64,
    budget: f64,
    /// The demand of those who wait only for bursts, and for whom the throttled need not make way.
    in_gaps: f64,
    least_load: f64,
    /// The part of each user's wait that stands for unmet demand.
    waits: Vec<f64>,
}

/// One workflow, at all the resources that are shared together.
struct Party<'a> {
    workflow: &'a Workflow,
    uses: Vec<Option<&'a User>>,
    unmet_wait: f64,
    /// The resource at which it is throttled, and the throttle.
    throttle: Option<(usize, &'a Throttle)>,
    is_held_back: bool,
}

impl Sharing {
    /// Call it once a round for each resource.
    pub fn offer<'a>(
        &mut self,
        resource: &'a Resource,
        is_full: bool,
        held: &Throttles,
    ) -> Offer<'a> {
        let throttle_of = |user: &User| held.get(&(resource.name.clone(), user.workflow.clone()));
        let is_throttled = resource.users.iter().any(|user| throttle_of(user).is_some());
        let (load, (known, appetites)) =
            (resource.load(), self.known.entry(resource.name.clone()).or_default());
        if is_throttled && is_crowded(resource) {
            known.learn_from_a_crowd(load);
        } else {
            known.learn(load, is_throttled);
        }
        let waits = appetites.learn(resource, |user| throttle_of(user).is_some());

        let unmet = |(user, wait): (&User, &f64)| match throttle_of(user) {
            Some(throttle) if binds(throttle, user) => 0.0,
            _ if user.hold > 0.0 => user.load * wait / user.hold,
            _ => 0.0,
        };
        let unmet: f64 = resource.users.iter().zip(&waits).map(unmet).sum();
        let capacity = known.estimate(resource, is_full, is_throttled);
        let is_full = is_full || is_throttled;
        let budget = match (is_full, resource.is_overloaded()) {
            (false, _) => capacity.max((1.0 + GROWTH) * load),
            _ if has_room(resource) => ((1.0 + GROWTH) * load).min(resource.least_capacity),
            (true, false) => load + (GROWTH * load - unmet).max(0.0),
            (true, true) if resource.is_saturated() => {
                load + (CAUTIOUS_GROWTH * load - unmet).max(0.0)
            }
            (true, true) => (1.0 + GROWTH) * load,
        };
        let in_gaps = if is_full && has_room(resource) { unmet } else { 0.0 };
        Offer {
            resource,
            is_full,
            capacity,
            budget,
            in_gaps,
            least_load: known.least_load(),
            waits,
        }
    }

    /// Shares these resources together, and adds the outcome to `verdict`.
    pub fn share_out(
        &mut self,
        offers: &[Offer],
        held: &Throttles,
        rules: &Rules,
        verdict: &mut Verdict,
    ) {
        let parties = parties(offers, held);
        let capacities: Vec<_> = offers.iter().map(|offer| offer.capacity).collect();
        let claims: Vec<_> = parties.iter().map(|party| party.claim(rules, &capacities)).collect();
        let portions = portions(offers, &parties, &claims, &capacities);
        let is_starved = |(party, portion): &(&Party, &Portion)| {
            !party.is_held_back && portion.scale * WORTHWHILE > 1.0
        };
        let starved: Vec<_> =
            parties.iter().zip(&portions).filter(is_starved).map(|(party, _)| party).collect();
        for ((party, claim), portion) in parties.iter().zip(&claims).zip(portions) {
            // What will run out first need not be what the others are waiting for now.
            let contested = || {
                let mut candidates = portion.stopped_by.into_iter().chain(0..offers.len());
                candidates.find(|at| offers[*at].is_full && claim.loads[*at] > 0.0)
            };
            let Some(at) = party.throttle.map(|(at, _)| at).or_else(contested) else { continue };
            let (resource, Some(user)) = (offers[at].resource, party.uses[at]) else { continue };
            let key = (resource.name.clone(), party.workflow.clone());
            // A raise that is not taken up adds to the last, so a needless throttle soon shows.
            let raised =
                party.throttle.filter(|_| portion.scale > RAISE).map(|(_, held)| held.load);
            let starves_anybody = || starved.iter().any(|other| other.meets(party, at).is_some());
            let share = || {
                let load = user.load.max(raised.unwrap_or(0.0)) * portion.scale;
                Throttle::new(load, evidence(&offers[at], user, portion.scale, claim, &capacities))
            };
            let is_due_all = offers[at].least_load == 0.0
                && user.load * portion.scale >= NEARLY_ALL * resource.load();
            let has_effect = party.is_held_back && !is_due_all;
            let throttle = match party.throttle {
                None if portion.scale < LEAST_CUT
                    && starves_anybody()
                    && !party.is_alone(&parties)
                    && user.can_be_throttled() =>
                {
                    Ok(share())
                }
                None => continue,
                Some(_) if party.is_alone(&parties) => Err("nobody else is using the resource"),
                Some(_) if has_effect || portion.scale < WORTHWHILE => Ok(share()),
                Some((_, throttle)) => {
                    let rounds = self.slack_rounds.entry(key.clone()).or_default();
                    *rounds += 1;
                    let is_near =
                        resource.is_saturated() && user.load >= NEARLY_BINDING * throttle.load;
                    (*rounds < if is_near { PATIENCE_WITH_THE_NEARLY_BOUND } else { PATIENCE })
                        .then(|| throttle.clone())
                        .ok_or("its share is more than it can use")
                }
            };
            if has_effect {
                self.slack_rounds.remove(&key);
            }
            match throttle {
                Ok(throttle) => _ = verdict.throttles.insert(key, throttle),
                Err(why) => _ = verdict.releases.insert(key, why.into()),
            }
        }
    }

    pub fn forget_all_but(&mut self, sample: &Sample, verdict: &Verdict) {
        self.known.retain(|name, _| sample.resource(name).is_some());
        self.slack_rounds.retain(|key, _| verdict.throttles.contains_key(key));
    }
}

/// Where workflows keep to some CPUs, one of those may be full all the same.
fn has_room(resource: &Resource) -> bool {
    resource.load() < ROOMY * resource.least_capacity
        && resource.overload() < SHORT_LINE
        && resource.users.iter().all(|user| user.cpus.is_any())
}

/// Where the capacity is unknown, the load is too rough a figure to show waste against a long line.
fn is_crowded(resource: &Resource) -> bool {
    resource.known_capacity().is_none()
        && resource.is_saturated()
        && resource.overload() > LONG_LINE
}

fn binds(throttle: &Throttle, user: &User) -> bool {
    user.load >= BINDING * throttle.load
}

fn parties<'a>(offers: &[Offer<'a>], held: &'a Throttles) -> Vec<Party<'a>> {
    let mut parties: BTreeMap<&Workflow, Party> = BTreeMap::new();
    for (at, Offer { resource, waits, .. }) in offers.iter().enumerate() {
        for (user @ User { workflow, .. }, wait) in resource.users.iter().zip(waits) {
            let party = parties.entry(workflow).or_insert_with(|| Party {
                workflow,
                uses: vec![None; offers.len()],
                unmet_wait: 0.0,
                throttle: None,
                is_held_back: false,
            });
            party.uses[at] = Some(user);
            party.unmet_wait += wait;
            if let Some(throttle) = held.get(&(resource.name.clone(), workflow.clone())) {
                (party.throttle, party.is_held_back) =
                    (Some((at, throttle)), binds(throttle, user));
            }
        }
    }
    parties.into_values().collect()
}

/// The fair portions, or larger ones where those would leave a guarded resource idle.
fn portions(
    offers: &[Offer],
    parties: &[Party],
    claims: &[Claim],
    capacities: &[f64],
) -> Vec<Portion> {
    let share = |claims: &[Claim], budget: fn(&Offer) -> f64| {
        let left = |(at, offer): (usize, &Offer)| {
            let incidental =
                offer.resource.load() - claims.iter().map(|claim| claim.loads[at]).sum::<f64>();
            budget(offer) - incidental
        };
        fill(claims, &offers.iter().enumerate().map(left).collect::<Vec<_>>(), capacities)
    };
    // Among several resources, one who seems to wait for bursts may be held up at another.
    let usual: fn(&Offer) -> f64 =
        if offers.len() == 1 { |offer| offer.budget + offer.in_gaps } else { |offer| offer.budget };
    let fair = share(claims, usual);
    if offers.iter().all(|offer| offer.least_load == 0.0) {
        return fair;
    }
    let as_now = |(party, claim): (&Party, &Claim)| Claim {
        appetite: if party.is_held_back { claim.appetite } else { 1.0 },
        ..claim.clone()
    };
    let unchanged: Vec<_> = parties.iter().zip(claims).map(as_now).collect();
    let guarded =
        share(
            &unchanged,
            |offer| if offer.least_load > 0.0 { offer.least_load } else { offer.budget },
        );
    let larger = |((fair, guarded), claim): ((Portion, Portion), &Claim)| {
        let mut uses = offers.iter().zip(&claim.loads);
        let fills_a_guarded_one = uses.any(|(offer, load)| offer.least_load > 0.0 && *load > 0.0);
        Portion {
            scale: fair.scale.max(if fills_a_guarded_one { guarded.scale } else { 0.0 }),
            ..fair
        }
    };
    fair.into_iter().zip(guarded).zip(claims).map(larger).collect()
}

impl Party<'_> {
    /// It would use as much as if it never waited. Behind a throttle there is no telling.
    fn claim(&self, rules: &Rules, capacities: &[f64]) -> Claim {
        let hold: f64 = self.uses.iter().flatten().map(|user| user.hold).sum();
        let slowdown = 1.0 + self.unmet_wait / hold.max(f64::MIN_POSITIVE);
        let mut claim = Claim {
            weight: rules.terms(self.workflow).weight,
            loads: self.uses.iter().map(|user| user.map_or(0.0, |user| user.load)).collect(),
            appetite: if self.is_held_back { f64::INFINITY } else { slowdown },
        };
        let least = INCIDENTAL * claim.dominant_share(capacities);
        for (load, capacity) in claim.loads.iter_mut().zip(capacities) {
            *load = if *load / capacity <= least { 0.0 } else { *load };
        }
        claim
    }

    /// Its use of a resource, if `other` is on some of the same CPUs there.
    fn meets(&self, other: &Self, at: usize) -> Option<&User> {
        let theirs = other.uses[at].filter(|_| other.workflow != self.workflow)?;
        self.uses[at].filter(|ours| ours.cpus.part_shared_with(&theirs.cpus) > 0.0)
    }

    fn is_alone(&self, all: &[Self]) -> bool {
        let met = all
            .iter()
            .flat_map(|other| (0..self.uses.len()).filter_map(|at| other.meets(self, at)));
        met.map(User::presence).sum::<f64>() < COMPANY
    }
}

fn evidence(offer: &Offer, user: &User, scale: f64, claim: &Claim, capacities: &[f64]) -> String {
    let Offer { resource, .. } = offer;
    let dominant = (capacities.len() > 1).then(|| claim.dominant_share(capacities));
    let dominant =
        dominant.map(|share| format!(" and a dominant share of {}", percent(share, 1.0)));
    let others = resource.users.iter().filter(|other| other.workflow != user.workflow);
    let waiter = others.max_by(|a, b| a.wait.total_cmp(&b.wait)).map(|other| {
        format!(
            "; {} has {} and waits {:.2} s a second",
            other.workflow,
            percent(other.load, resource.load()),
            other.wait
        )
    });
    format!(
        "the slowdown is {:.1}; it has {} of the load{}, and is due {} at weight {}{}",
        resource.slowdown().unwrap_or(1.0),
        percent(user.load, resource.load()),
        dominant.unwrap_or_default(),
        percent(user.load * scale, resource.load()),
        claim.weight,
        waiter.unwrap_or_default(),
    )
}
