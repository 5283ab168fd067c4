//! From the agent's orders to throttles.

use std::collections::BTreeMap;
use std::sync::Arc;

use tenantry_meter_link::messages::{Orders, Share};
use tenantry_model::{LimitId, Workflow as Name};

use crate::registry::{self, Rules};
use crate::throttle::Throttle;

#[derive(Default)]
pub struct InForce {
    pub serial: u64,
    pub throttles: BTreeMap<LimitId, (Name, Arc<Throttle>)>,
    protected: Vec<String>,
}

impl InForce {
    /// A limit that stays keeps its bucket, and so its debts and its line.
    pub fn obey(&mut self, orders: Orders) {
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
        let throttles: BTreeMap<_, _> = orders.shares.iter().filter_map(throttle_for).collect();
        if !throttles.keys().eq(self.throttles.keys()) || orders.protected != self.protected {
            let protected = orders.protected.iter().flat_map(|name| name.parse()).collect();
            let mut rules = Rules { protected, ..Rules::default() };
            for (workflow, throttle) in throttles.values() {
                rules.throttles.entry(workflow.clone()).or_default().push(throttle.clone());
            }
            registry::set_rules(rules);
        }
        *self = Self { serial: orders.serial, throttles, protected: orders.protected };
    }
}
