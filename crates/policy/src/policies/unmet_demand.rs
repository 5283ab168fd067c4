//! How much more of a resource its users would take, learned from what they have taken.
//!
//! A workflow with so many operations at the resource could have them all in service, at most. One
//! that sends at a fixed rate has many only while the queue is long, and would leave a share of
//! that size empty. So what counts is the fewest that it has had lately.

use std::collections::BTreeMap;

use tenantry_model::Workflow;

use crate::{Resource, User};

/// In rounds.
const WINDOW_ROUNDS: u32 = 30;
/// Whoever waits may try for this much more, whatever has been seen of it.
const HEADROOM: f64 = 1.2;
/// A load that exceeds what was thought possible, by this part of everybody's too, shows a change.
const NOISE: f64 = 0.03;

/// At one resource: each user's fewest operations in flight, and how many rounds ago that was.
#[derive(Default)]
pub struct DemandEstimator(BTreeMap<Workflow, (f64, u32)>);

impl DemandEstimator {
    /// Records a round. Returns, for each user, the part of its wait that stands for unmet demand.
    pub fn learn(&mut self, resource: &Resource, is_throttled: impl Fn(&User) -> bool) -> Vec<f64> {
        self.0.retain(|_, (_, age)| {
            *age += 1;
            *age < WINDOW_ROUNDS
        });
        let noise = NOISE * resource.total(|user| user.hold);
        let unmet = |user: &User| {
            if is_throttled(user) {
                self.0.remove(&user.workflow);
                return user.wait;
            }
            let now = (user.in_flight(), 0);
            let Some(least) = self.0.get_mut(&user.workflow) else {
                // It may have come only as this round ended.
                self.0.insert(user.workflow.clone(), (f64::INFINITY, 0));
                return user.wait;
            };
            if now.0 <= least.0 || user.hold > HEADROOM * least.0 + noise {
                *least = now;
            }
            user.wait.min(least.0.max(HEADROOM * user.hold) - user.hold)
        };
        resource.users.iter().map(unmet).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sample::examples::sample;

    /// In percent, after each round with this load and wait.
    fn unmet<const N: usize>(rounds: [(f64, f64); N]) -> [f64; N] {
        let mut demands = DemandEstimator::default();
        rounds.map(|(load, wait)| {
            let disk = &sample(0.0, &[("web", load, wait), ("etl", 0.8, 9.0)]).resources[0];
            (100.0 * demands.learn(disk, |_| false)[0]).round()
        })
    }

    #[test]
    fn a_long_queue_shows_no_unmet_demand_in_a_satisfied_user_until_it_takes_more() {
        let rounds = [(0.05, 0.0), (0.05, 0.0), (0.05, 4.0), (0.2, 4.0)];
        assert_eq!(unmet(rounds), [0.0, 0.0, 1.0, 400.0]);
    }

    #[test]
    fn a_user_that_starts_late_in_a_round_does_not_count_as_satisfied() {
        assert_eq!(unmet([(0.005, 0.075), (0.06, 0.94)])[1], 94.0);
    }
}
