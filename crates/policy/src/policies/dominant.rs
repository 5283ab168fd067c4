//! Dominant resource fairness: a host's resources are shared together, so that each workflow has the
//! same share, by weight, of the resource that it needs most.

use super::sharing::Sharing;
use super::{Plan, Policy, Throttles};
use crate::{Resource, Rules, Sample, User};

/// Bursts can slow a resource that has room to spare, and taking it for full would waste that room.
const NEARLY_FULL: f64 = 0.8;
const FAR_OVERLOADED: f64 = 3.0;
/// With less load and wait than this from all but one, that one waits behind its own bursts.
const MIN_OTHERS_IN_FLIGHT: f64 = 0.1;

#[derive(Default)]
pub struct DominantResourceFair(Sharing);

impl Policy for DominantResourceFair {
    fn decide(&mut self, sample: &Sample, active: &Throttles, rules: &Rules) -> Plan {
        let offer = |resource| self.0.offer(resource, is_full(resource), active);
        let offers: Vec<_> = sample.resources.iter().map(offer).collect();
        let mut plan = Plan::default();
        if offers.iter().any(|offer| offer.is_full) {
            self.0.allocate(&offers, active, rules, &mut plan);
        }
        self.0.forget_all_but(sample, &plan);
        plan
    }
}

fn is_full(resource: &Resource) -> bool {
    let most = resource.users.iter().map(User::in_flight).fold(0.0, f64::max);
    let is_shared = resource.total(User::in_flight) - most >= MIN_OTHERS_IN_FLIGHT;
    let has_little_room = match resource.min_capacity {
        0.0 => is_shared || resource.total(|user| user.hold) >= NEARLY_FULL,
        known => resource.load() >= NEARLY_FULL * known,
    };
    resource.is_saturated()
        && (has_little_room || (is_shared && resource.overload() > FAR_OVERLOADED))
}
