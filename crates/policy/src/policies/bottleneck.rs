//! Bottleneck fairness: each saturated resource is shared by weight, whatever happens at the others.

use super::sharing::Sharing;
use super::{Policy, Throttles, Verdict};
use crate::{Rules, Sample};

#[derive(Default)]
pub struct BottleneckFair(Sharing);

impl Policy for BottleneckFair {
    fn decide(&mut self, sample: &Sample, held: &Throttles, rules: &Rules) -> Verdict {
        let mut verdict = Verdict::default();
        for resource in &sample.resources {
            let offer = self.0.offer(resource, resource.is_saturated(), held);
            if offer.is_full {
                self.0.share_out(&[offer], held, rules, &mut verdict);
            }
        }
        self.0.forget_all_but(sample, &verdict);
        verdict
    }
}
