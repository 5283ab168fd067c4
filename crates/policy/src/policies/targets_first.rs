//! Latency targets and fair shares together: the targets come first, and the rest is shared.

use std::collections::BTreeSet;
use std::collections::btree_map::Entry;

use tenantry_model::{Label, Workflow};

use super::slo::LatencySlo;
use super::{Plan, Policy, Throttle, Throttles};
use crate::{Rules, Sample, User};

pub struct TargetsFirst {
    slo: LatencySlo,
    fair: Box<dyn Policy>,
    /// The fair policy knows only its own.
    fair_throttles: Throttles,
}

impl TargetsFirst {
    pub fn new(fair: Box<dyn Policy>) -> Self {
        Self { slo: LatencySlo::default(), fair, fair_throttles: Throttles::new() }
    }

    /// The host without the workflows that have targets, and without their backends.
    fn rest_of(&self, sample: &Sample, rules: &Rules) -> Sample {
        let backends: BTreeSet<_> = sample.backends.values().flatten().collect();
        let comes_first = |user: &mut User| {
            backends.contains(&user.workflow) || rules.spec(&user.workflow).target.is_some()
        };
        let mut rest = Sample::new(sample.host.clone(), sample.start, sample.length);
        rest.resources = sample.resources.clone();
        for resource in &mut rest.resources {
            let taken: f64 = resource.users.extract_if(.., comes_first).map(|user| user.load).sum();
            resource.min_capacity = (resource.min_capacity - taken).max(0.0);
            resource.min_full_load = (resource.min_full_load - taken).max(0.0);
            for user in &mut resource.users {
                user.is_protected |= self.slo.is_exempt(&user.workflow);
            }
        }
        rest
    }
}

impl Policy for TargetsFirst {
    fn decide(&mut self, sample: &Sample, active: &Throttles, rules: &Rules) -> Plan {
        let mut plan = self.slo.decide(sample, active, rules);
        self.fair_throttles
            .retain(|key, _| active.contains_key(key) && !self.slo.is_exempt(&key.1));
        let fair = self.fair.decide(&self.rest_of(sample, rules), &self.fair_throttles, rules);
        for (key, share) in &fair.throttles {
            match plan.throttles.entry(key.clone()) {
                Entry::Vacant(place) => _ = place.insert(share.clone()),
                Entry::Occupied(mut both)
                    if share.load < measured_load(both.get(), key, sample) =>
                {
                    let both = both.get_mut();
                    (both.load, both.cost, both.reason) = (share.load, None, share.reason.clone());
                }
                Entry::Occupied(_) => {}
            }
        }
        for (key, why) in fair.releases {
            plan.releases.entry(key).or_insert(why);
        }
        self.fair_throttles = fair.throttles;
        plan
    }
}

/// The load that a throttle comes to at the cost that is measured now.
fn measured_load(throttle: &Throttle, (at, name): &(Label, Workflow), sample: &Sample) -> f64 {
    let user = sample.resource(at).and_then(|resource| resource.user(name));
    match throttle.cost.zip(user.and_then(User::cost)) {
        Some((assumed, measured)) => throttle.load / assumed * measured,
        None => throttle.load,
    }
}
