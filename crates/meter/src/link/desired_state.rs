//! Turns the agent's desired state into throttles.

use std::collections::BTreeMap;
use std::sync::Arc;

use tenantry_meter_link::messages::{DesiredState, Share};
use tenantry_model::{LimitId, Workflow as Name};

use crate::registry::{self, Rules};
use crate::throttle::Throttle;

type Throttles = BTreeMap<LimitId, (Name, Arc<Throttle>)>;

#[derive(Default)]
pub struct AppliedState {
    pub serial: u64,
    pub throttles: Throttles,
    protected: Vec<String>,
}

impl AppliedState {
    /// A limit that stays keeps its bucket, and so its debts and its waiters. Its workflow may
    /// change, if it was set on an alias.
    pub fn apply(&mut self, desired: DesiredState) {
        let throttle_for = |share: &Share| {
            let Share { limit, rate, burst, .. } = *share;
            (rate.is_normal() && rate > 0.0 && burst >= 0.0).then_some(())?;
            let workflow: Name = share.workflow.parse().ok()?;
            if let Some((_, throttle)) = self.throttles.get(&limit) {
                throttle.set(rate, burst);
                return Some((limit, (workflow, throttle.clone())));
            }
            let throttle = Throttle::new(share.point.parse().ok()?, share.device, rate, burst);
            Some((limit, (workflow, Arc::new(throttle))))
        };
        let throttles: Throttles = desired.shares.iter().filter_map(throttle_for).collect();
        if !workflows(&throttles).eq(workflows(&self.throttles))
            || desired.protected != self.protected
        {
            let protected = desired.protected.iter().flat_map(|name| name.parse()).collect();
            let mut rules = Rules { protected, ..Rules::default() };
            for (workflow, throttle) in throttles.values() {
                rules.throttles.entry(workflow.clone()).or_default().push(throttle.clone());
            }
            registry::set_rules(rules);
        }
        *self = Self { serial: desired.serial, throttles, protected: desired.protected };
    }
}

fn workflows(throttles: &Throttles) -> impl Iterator<Item = (&LimitId, &Name)> {
    throttles.iter().map(|(limit, (workflow, _))| (limit, workflow))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Workflow;

    #[test]
    fn a_limit_moves_to_the_workflow_that_its_share_names() {
        let names = ["renamed/old", "renamed/new"];
        let workflows = names.map(|name| Workflow::new(name).unwrap());
        let mut applied = AppliedState::default();
        for name in names {
            let (workflow, point) = (name.to_owned(), "cpu".to_owned());
            let share = Share { limit: 1, workflow, point, device: 0, rate: 1.0, burst: 1.0 };
            applied.apply(DesiredState { shares: vec![share], ..DesiredState::default() });
        }
        assert_eq!(workflows.map(|it| it.account().unwrap().is_limited()), [false, true]);
    }
}
