//! Dominant resource fairness: a host's resources are shared together, so that each workflow has the
//! same share, by weight, of the resource that it needs most.

use super::sharing::Sharing;
use super::{Policy, Throttles, Verdict};
use crate::{Resource, Rules, Sample, User};

/// Bursts can slow a resource that has room to spare, and taking it for full would waste that room.
const NEARLY_FULL: f64 = 0.8;
const FAR_OVERLOADED: f64 = 3.0;
/// With less load and wait than this from all but one, that one waits behind its own bursts.
const COMPANY: f64 = 0.1;

#[derive(Default)]
pub struct DominantResourceFair(Sharing);

impl Policy for DominantResourceFair {
    fn decide(&mut self, sample: &Sample, held: &Throttles, rules: &Rules) -> Verdict {
        let offer = |resource| self.0.offer(resource, is_full(resource), held);
        let offers: Vec<_> = sample.resources.iter().map(offer).collect();
        let mut verdict = Verdict::default();
        if offers.iter().any(|offer| offer.is_full) {
            self.0.share_out(&offers, held, rules, &mut verdict);
        }
        self.0.forget_all_but(sample, &verdict);
        verdict
    }
}

fn is_full(resource: &Resource) -> bool {
    let most = resource.users.iter().map(User::presence).fold(0.0, f64::max);
    let is_shared = resource.total(User::presence) - most >= COMPANY;
    let has_little_room = match resource.least_capacity {
        0.0 => is_shared || resource.total(|user| user.hold) >= NEARLY_FULL,
        known => resource.load() >= NEARLY_FULL * known,
    };
    resource.is_saturated()
        && (has_little_room || (is_shared && resource.overload() > FAR_OVERLOADED))
}
