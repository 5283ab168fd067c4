//! Bottleneck fairness: each saturated resource is shared by weight, whatever happens at the others.

use super::sharing::Sharing;
use super::{Plan, Policy, Throttles};
use crate::{Rules, Sample};

#[derive(Default)]
pub struct BottleneckFair(Sharing);

impl Policy for BottleneckFair {
    fn decide(&mut self, sample: &Sample, active: &Throttles, rules: &Rules) -> Plan {
        let mut plan = Plan::default();
        for resource in &sample.resources {
            let offer = self.0.offer(resource, resource.is_saturated(), active);
            if offer.is_full {
                self.0.allocate(&[offer], active, rules, &mut plan);
            }
        }
        self.0.forget_all_but(sample, &plan);
        plan
    }
}
