//! What the two fairness policies have in common: from loads and waits to fair shares, and from
//! those to throttles.
//!
//! What is shared out is the load that a resource carries now, so no capacity need be known. Only
//! those above their share are throttled. Those below it are unthrottled and take up the rest,
//! which keeps the resource full and makes the next round's load a true measure again.

use std::collections::BTreeMap;

use tenantry_model::{Label, Workflow};

use super::capacity::Capacity;
use super::max_min::{Allocation, Claim, fill};
use super::unmet_demand::DemandEstimator;
use super::{Plan, Throttle, Throttles, percent};
use crate::{Resource, Rules, Sample, User};

/// How much more is tried out in a round in which no unthrottled workflow wants more: while the
/// resource is not overloaded, and while it is.
const GROWTH: f64 = 0.25;
const CAUTIOUS_GROWTH: f64 = 0.05;
/// A resource has room below this part of what it can carry by design, and this overload.
const UNDERUSED: f64 = 0.92;
const SHORT_QUEUE: f64 = 2.0;
/// The overload at which the queue never empties.
const LONG_QUEUE: f64 = 3.0;
/// A workflow that uses this much of its throttle is held back by it.
const BINDING: f64 = 0.85;
/// A workflow is starved if it has less than this part of its share.
const STARVED_BELOW: f64 = 0.92;
/// No throttle begins for a cut to more than this. A small cut can be much to a small neighbour.
const MIN_CUT: f64 = 0.985;
/// A share that is larger than the load by less than this may be noise.
const RAISE: f64 = 1.03;
/// A share of this much of the whole load needs no throttle.
const NEARLY_ALL: f64 = 0.97;
/// A throttle that holds nothing back is released after so many rounds.
const RELEASE_ROUNDS: u32 = 2;
/// One that is used to this part, at a resource that is still saturated, may seem loose only because
/// the queue is seconds long. Without it, the workflow would flood that queue again.
const NEARLY_BINDING: f64 = 0.5;
const NEARLY_BINDING_RELEASE_ROUNDS: u32 = 15;
/// A share this small beside a workflow's dominant one makes it a bystander at that resource.
const INCIDENTAL: f64 = 0.1;
/// With less load and wait than this from the others, a workflow has its resources to itself.
const MIN_OTHERS_IN_FLIGHT: f64 = 0.03;

#[derive(Default)]
pub struct Sharing {
    known: BTreeMap<Label, (Capacity, DemandEstimator)>,
    slack_rounds: BTreeMap<(Label, Workflow), u32>,
}

/// A resource's capacity and budget in this round.
pub struct ResourceBudget<'a> {
    resource: &'a Resource,
    pub is_full: bool,
    capacity: f64,
    budget: f64,
    /// The demand of those who wait only for bursts, and for whom the throttled need not make way.
    in_gaps: f64,
    min_load: f64,
    /// The part of each user's wait that stands for unmet demand.
    waits: Vec<f64>,
}

/// One workflow, at all the resources that are shared together.
struct Tenant<'a> {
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
        active: &Throttles,
    ) -> ResourceBudget<'a> {
        let throttle_of = |user: &User| active.get(&(resource.name.clone(), user.workflow.clone()));
        let is_throttled = resource.users.iter().any(|user| throttle_of(user).is_some());
        let (load, (known, estimator)) =
            (resource.load(), self.known.entry(resource.name.clone()).or_default());
        if is_throttled && is_congested(resource) {
            known.learn_when_congested(load);
        } else {
            known.learn(load, is_throttled);
        }
        let waits = estimator.learn(resource, |user| throttle_of(user).is_some());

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
            _ if has_room(resource) => ((1.0 + GROWTH) * load).min(resource.min_capacity),
            (true, false) => load + (GROWTH * load - unmet).max(0.0),
            (true, true) if resource.is_saturated() => {
                load + (CAUTIOUS_GROWTH * load - unmet).max(0.0)
            }
            (true, true) => (1.0 + GROWTH) * load,
        };
        let in_gaps = if is_full && has_room(resource) { unmet } else { 0.0 };
        ResourceBudget {
            resource,
            is_full,
            capacity,
            budget,
            in_gaps,
            min_load: known.min_load(),
            waits,
        }
    }

    /// Shares these resources together, and adds the outcome to `plan`.
    pub fn allocate(
        &mut self,
        offers: &[ResourceBudget],
        active: &Throttles,
        rules: &Rules,
        plan: &mut Plan,
    ) {
        let tenants = tenants(offers, active);
        let capacities: Vec<_> = offers.iter().map(|offer| offer.capacity).collect();
        let claims: Vec<_> =
            tenants.iter().map(|tenant| tenant.claim(rules, &capacities)).collect();
        let portions = portions(offers, &tenants, &claims, &capacities);
        let is_starved = |(tenant, portion): &(&Tenant, &Allocation)| {
            !tenant.is_held_back && portion.scale * STARVED_BELOW > 1.0
        };
        let starved: Vec<_> =
            tenants.iter().zip(&portions).filter(is_starved).map(|(tenant, _)| tenant).collect();
        for ((tenant, claim), portion) in tenants.iter().zip(&claims).zip(portions) {
            // What will run out first need not be what the others are waiting for now.
            let contested = || {
                let mut candidates = portion.stopped_by.into_iter().chain(0..offers.len());
                candidates.find(|at| offers[*at].is_full && claim.loads[*at] > 0.0)
            };
            let Some(at) = tenant.throttle.map(|(at, _)| at).or_else(contested) else { continue };
            let (resource, Some(user)) = (offers[at].resource, tenant.uses[at]) else {
                continue;
            };
            let key = (resource.name.clone(), tenant.workflow.clone());
            // A raise that is not taken up adds to the last, so a needless throttle soon shows.
            let raised =
                tenant.throttle.filter(|_| portion.scale > RAISE).map(|(_, active)| active.load);
            let starves_anybody = || starved.iter().any(|other| other.meets(tenant, at).is_some());
            let share = || {
                let load = user.load.max(raised.unwrap_or(0.0)) * portion.scale;
                Throttle::new(load, evidence(&offers[at], user, portion.scale, claim, &capacities))
            };
            let is_due_all = offers[at].min_load == 0.0
                && user.load * portion.scale >= NEARLY_ALL * resource.load();
            let has_effect = tenant.is_held_back && !is_due_all;
            let throttle = match tenant.throttle {
                None if portion.scale < MIN_CUT
                    && starves_anybody()
                    && !tenant.is_alone(&tenants)
                    && user.can_be_throttled() =>
                {
                    Ok(share())
                }
                None => continue,
                Some(_) if tenant.is_alone(&tenants) => Err("nobody else is using the resource"),
                Some(_) if has_effect || portion.scale < STARVED_BELOW => Ok(share()),
                Some((_, throttle)) => {
                    let rounds = self.slack_rounds.entry(key.clone()).or_default();
                    *rounds += 1;
                    let is_near =
                        resource.is_saturated() && user.load >= NEARLY_BINDING * throttle.load;
                    (*rounds < if is_near { NEARLY_BINDING_RELEASE_ROUNDS } else { RELEASE_ROUNDS })
                        .then(|| throttle.clone())
                        .ok_or("its share is more than it can use")
                }
            };
            if has_effect {
                self.slack_rounds.remove(&key);
            }
            match throttle {
                Ok(throttle) => _ = plan.throttles.insert(key, throttle),
                Err(why) => _ = plan.releases.insert(key, why.into()),
            }
        }
    }

    pub fn forget_all_but(&mut self, sample: &Sample, plan: &Plan) {
        self.known.retain(|name, _| sample.resource(name).is_some());
        self.slack_rounds.retain(|key, _| plan.throttles.contains_key(key));
    }
}

/// Where workflows keep to some CPUs, one of those may be full all the same.
fn has_room(resource: &Resource) -> bool {
    resource.load() < UNDERUSED * resource.min_capacity
        && resource.overload() < SHORT_QUEUE
        && resource.users.iter().all(|user| user.cpus.is_any())
}

/// Where the capacity is unknown, the load is too rough to show waste against a long queue.
fn is_congested(resource: &Resource) -> bool {
    resource.known_capacity().is_none()
        && resource.is_saturated()
        && resource.overload() > LONG_QUEUE
}

fn binds(throttle: &Throttle, user: &User) -> bool {
    user.load >= BINDING * throttle.load
}

fn tenants<'a>(offers: &[ResourceBudget<'a>], active: &'a Throttles) -> Vec<Tenant<'a>> {
    let mut tenants: BTreeMap<&Workflow, Tenant> = BTreeMap::new();
    for (at, ResourceBudget { resource, waits, .. }) in offers.iter().enumerate() {
        for (user @ User { workflow, .. }, wait) in resource.users.iter().zip(waits) {
            let tenant = tenants.entry(workflow).or_insert_with(|| Tenant {
                workflow,
                uses: vec![None; offers.len()],
                unmet_wait: 0.0,
                throttle: None,
                is_held_back: false,
            });
            tenant.uses[at] = Some(user);
            tenant.unmet_wait += wait;
            if let Some(throttle) = active.get(&(resource.name.clone(), workflow.clone())) {
                (tenant.throttle, tenant.is_held_back) =
                    (Some((at, throttle)), binds(throttle, user));
            }
        }
    }
    tenants.into_values().collect()
}

/// The fair portions, or larger ones where those would leave a guarded resource idle.
fn portions(
    offers: &[ResourceBudget],
    tenants: &[Tenant],
    claims: &[Claim],
    capacities: &[f64],
) -> Vec<Allocation> {
    let share = |claims: &[Claim], budget: fn(&ResourceBudget) -> f64| {
        let left = |(at, offer): (usize, &ResourceBudget)| {
            let incidental =
                offer.resource.load() - claims.iter().map(|claim| claim.loads[at]).sum::<f64>();
            budget(offer) - incidental
        };
        fill(claims, &offers.iter().enumerate().map(left).collect::<Vec<_>>(), capacities)
    };
    // Among several resources, one who seems to wait for bursts may be held up at another.
    let usual: fn(&ResourceBudget) -> f64 =
        if offers.len() == 1 { |offer| offer.budget + offer.in_gaps } else { |offer| offer.budget };
    let fair = share(claims, usual);
    if offers.iter().all(|offer| offer.min_load == 0.0) {
        return fair;
    }
    let as_now = |(tenant, claim): (&Tenant, &Claim)| Claim {
        demand: if tenant.is_held_back { claim.demand } else { 1.0 },
        ..claim.clone()
    };
    let unchanged: Vec<_> = tenants.iter().zip(claims).map(as_now).collect();
    let guarded =
        share(&unchanged, |offer| if offer.min_load > 0.0 { offer.min_load } else { offer.budget });
    let larger = |((fair, guarded), claim): ((Allocation, Allocation), &Claim)| {
        let mut uses = offers.iter().zip(&claim.loads);
        let fills_a_guarded_one = uses.any(|(offer, load)| offer.min_load > 0.0 && *load > 0.0);
        Allocation {
            scale: fair.scale.max(if fills_a_guarded_one { guarded.scale } else { 0.0 }),
            ..fair
        }
    };
    fair.into_iter().zip(guarded).zip(claims).map(larger).collect()
}

impl Tenant<'_> {
    /// It would use as much as if it never waited. Behind a throttle there is no telling.
    fn claim(&self, rules: &Rules, capacities: &[f64]) -> Claim {
        let hold: f64 = self.uses.iter().flatten().map(|user| user.hold).sum();
        let slowdown = 1.0 + self.unmet_wait / hold.max(f64::MIN_POSITIVE);
        let mut claim = Claim {
            weight: rules.spec(self.workflow).weight,
            loads: self.uses.iter().map(|user| user.map_or(0.0, |user| user.load)).collect(),
            demand: if self.is_held_back { f64::INFINITY } else { slowdown },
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
        met.map(User::in_flight).sum::<f64>() < MIN_OTHERS_IN_FLIGHT
    }
}

fn evidence(
    offer: &ResourceBudget,
    user: &User,
    scale: f64,
    claim: &Claim,
    capacities: &[f64],
) -> String {
    let ResourceBudget { resource, .. } = offer;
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
