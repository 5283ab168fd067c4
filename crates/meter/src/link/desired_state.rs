//! Turns the agent's desired state into throttles.

use std::collections::BTreeMap;
use std::sync::Arc;

use tenantry_meter_link::messages::{DesiredState, Share};
use tenantry_model::{LimitId, Workflow as Name};

use crate::registry::{self, Rules};
use crate::throttle::Throttle;

#[derive(Default)]
pub struct AppliedState {
    pub serial: u64,
    pub throttles: BTreeMap<LimitId, (Name, Arc<Throttle>)>,
    protected: Vec<String>,
}

impl AppliedState {
    /// A limit that stays keeps its bucket, and so its debts and its waiters.
    pub fn apply(&mut self, desired: DesiredState) {
        let throttle_for = |share: &Share| {
            let Share { limit, rate, burst, .. } = *share;
            (rate.is_normal() && rate > 0.0 && burst >= 0.0).then_some(())?;
            if let Some(held) = self.throttles.get(&limit) {
                held.1.set(rate, burst);
                return Some((limit, held.clone()));
            }
            let throttle = Throttle::new(share.point.parse().ok()?, share.device, rate, burst);
            Some((limit, (share.workflow.parse().ok()?, throttle.into())))
        };
        let throttles: BTreeMap<_, _> = desired.shares.iter().filter_map(throttle_for).collect();
        if !throttles.keys().eq(self.throttles.keys()) || desired.protected != self.protected {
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
