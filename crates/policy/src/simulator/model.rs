//! One host as a queueing network, solved for its steady state in each round.
//!
//! Each of a workflow's clients visits its resources in turn. A resource serves all who are there
//! at one speed, so more clients take more of it. An operation is stretched by the others' load as
//! in an open queue, and on a full resource by whatever it takes to keep the load within capacity.

use std::collections::BTreeMap;

use tenantry_model::{AnyPoint, Label, Latencies, Workflow};

use crate::{Resource, Sample, Seconds, User};

const THRESHOLD: f64 = 1.5;
/// Keeps the stretch of an open queue finite: at most ten.
const QUEUEING: f64 = 0.9;
const MAX_ITERATIONS: usize = 400;
const TOLERANCE: f64 = 1e-4;
/// Latencies are exponential about their mean, and are reported at these quantiles.
const QUANTILES: [f64; 8] = [0.2, 0.4, 0.5, 0.7, 0.9, 0.95, 0.99, 0.999];

#[derive(Clone)]
pub struct Host {
    pub name: Label,
    resources: Vec<Label>,
    pub capacities: Vec<f64>,
    /// The stretch that keeps each resource within its capacity.
    congestion: Vec<f64>,
    pub tenants: Vec<Tenant>,
}

/// One workflow on one host. Rates are requests a second.
#[derive(Clone)]
pub struct Tenant {
    pub workflow: Workflow,
    pub group: usize,
    clients: f64,
    pub costs: Vec<Seconds>,
    pub offered: f64,
    pub limit: f64,
    pub rate: f64,
    stretches: Vec<f64>,
}

impl Tenant {
    pub fn new(workflow: Workflow, group: usize, clients: f64) -> Self {
        let (costs, stretches) = Default::default();
        Self {
            workflow,
            group,
            clients,
            costs,
            offered: 0.0,
            limit: f64::INFINITY,
            rate: 0.0,
            stretches,
        }
    }

    /// Its rate if it never waited.
    pub fn demand(&self) -> f64 {
        self.offered.min(self.clients / self.costs.iter().sum::<f64>())
    }

    fn mean_latency(&self) -> Seconds {
        self.costs.iter().zip(&self.stretches).map(|(cost, stretch)| cost * stretch).sum()
    }

    /// Its latencies, with their mean off by the factor `error`.
    pub fn latencies(&self, error: f64) -> Latencies {
        let (mut latencies, mut counted) = (Latencies::default(), 0.0);
        for quantile in QUANTILES {
            let microseconds = -(1.0 - quantile).ln() * self.mean_latency() * error * 1e6;
            let count = (quantile * self.rate).ceil() - counted;
            counted += count;
            if count > 0.0 {
                latencies.add(microseconds as u64, count as u64);
            }
        }
        latencies
    }
}

impl Host {
    pub fn new(name: Label, resources: &BTreeMap<Label, u32>) -> Self {
        Self {
            name,
            resources: resources.keys().cloned().collect(),
            capacities: resources.values().map(|all| f64::from(*all)).collect(),
            congestion: vec![1.0; resources.len()],
            tenants: Vec::new(),
        }
    }

    /// Finds the rates under the present limits, starting from the last ones.
    pub fn settle(&mut self) {
        let mut used = vec![0.0; self.capacities.len()];
        for _ in 0..MAX_ITERATIONS {
            let mut change: f64 = 0.0;
            for (at, used) in used.iter_mut().enumerate() {
                *used = self.tenants.iter().map(|one| one.rate * one.costs[at]).sum::<f64>()
                    / self.capacities[at];
                let congestion = (self.congestion[at] * used.clamp(0.5, 2.0).sqrt()).max(1.0);
                change = change.max((congestion / self.congestion[at] - 1.0).abs());
                self.congestion[at] = congestion;
            }
            for tenant in &mut self.tenants {
                tenant.stretches.clear();
                tenant.stretches.extend((0..used.len()).map(|at| {
                    let others = used[at] - tenant.rate * tenant.costs[at] / self.capacities[at];
                    self.congestion[at].max((1.0 - QUEUEING * others.min(1.0)).recip())
                }));
                let rate =
                    tenant.offered.min(tenant.limit).min(tenant.clients / tenant.mean_latency());
                change = change.max((rate - tenant.rate).abs() / rate.max(1.0));
                tenant.rate = if rate > 0.0 { f64::midpoint(tenant.rate, rate) } else { 0.0 };
            }
            if change < TOLERANCE {
                return;
            }
        }
    }

    /// What an agent would report, with each figure off by a factor from `error`.
    pub fn sample(
        &self,
        start: Seconds,
        point: &AnyPoint,
        mut error: impl FnMut() -> f64,
    ) -> Sample {
        let active = || self.tenants.iter().filter(|tenant| tenant.rate > 0.0);
        let mut resource = |(at, name): (usize, &Label)| {
            let user = |tenant: &Tenant| {
                let load = tenant.rate * tenant.costs[at] * error();
                User {
                    hold: load,
                    load,
                    wait: load * (tenant.stretches[at] - 1.0) * error(),
                    flows: [(point.clone(), tenant.rate)].into(),
                    ..User::new(tenant.workflow.clone())
                }
            };
            Resource {
                name: name.clone(),
                threshold: THRESHOLD,
                min_capacity: self.capacities[at],
                min_full_load: 0.0,
                has_priority: false,
                users: active().filter(|tenant| tenant.costs[at] > 0.0).map(user).collect(),
                unwatched: Vec::new(),
            }
        };
        let resources = self.resources.iter().enumerate().map(&mut resource).collect();
        let latencies =
            active().map(|one| (one.workflow.clone(), one.latencies(error()))).collect();
        Sample { resources, latencies, ..Sample::new(self.name.clone(), start, 1.0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_resource_goes_by_clients_and_what_a_limit_frees_is_taken_up() {
        let mut host = Host::new("h".parse().unwrap(), &[("disk".parse().unwrap(), 1)].into());
        for clients in [4.0, 16.0] {
            let tenant = Tenant::new(Workflow::sanitized("w"), 0, clients);
            host.tenants.push(Tenant { costs: vec![0.01], offered: f64::INFINITY, ..tenant });
        }
        let mut rates_under = |limit| {
            host.tenants[1].limit = limit;
            host.settle();
            [0, 1].map(|at| host.tenants[at].rate.round())
        };
        assert_eq!([rates_under(1e9), rates_under(30.0)], [[20.0, 80.0], [70.0, 30.0]]);
    }
}
