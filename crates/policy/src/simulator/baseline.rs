//! The three algorithms exactly as in Retro's paper, to compare with. Each yields a factor for each
//! workflow, which scales its rate. They get the benefit of an instance for each host, and of the
//! governor's floors and its test for stale reports.

use std::collections::BTreeMap;

use tenantry_model::{Label, Workflow};

use crate::policies::max_min::{Claim, fill};
use crate::{Kind, Plan, Policy, Resource, Rules, Sample, Throttle, Throttles, User};

/// What the paper leaves open.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tuning {
    /// How hard to cut.
    pub alpha: f64,
    /// How fast to grow.
    pub beta: f64,
    /// The slowdown above which a resource is overloaded.
    pub threshold: f64,
}

impl Tuning {
    /// Those among which the best is sought.
    pub fn candidates(kind: Kind) -> Vec<Self> {
        let thresholds: &[f64] = if kind == Kind::LatencySlo { &[1.0] } else { &[3.0, 8.0] };
        let mut all = Vec::new();
        for alpha in [0.002, 0.01, 0.05, 0.2, 0.5, 0.9] {
            for beta in [0.002, 0.01, 0.05, 0.2, 0.5] {
                all.extend(thresholds.iter().map(|&threshold| Self { alpha, beta, threshold }));
            }
        }
        all
    }
}

pub struct RetroBaseline {
    tuning: Tuning,
    capacities: BTreeMap<Label, f64>,
}

type Factors = BTreeMap<Workflow, f64>;

impl Policy for RetroBaseline {
    fn decide(&mut self, sample: &Sample, active: &Throttles, rules: &Rules) -> Plan {
        let (factors, otherwise) = match rules.kind {
            Kind::BottleneckFair => (self.bottleneck_fair(sample, rules), 1.0 + self.tuning.beta),
            Kind::DominantResourceFair => (self.dominant_resource_fair(sample, rules), 1.0),
            _ => (self.latency_slo(sample, rules), 1.0 + self.tuning.beta),
        };
        let mut plan = Plan::default();
        for resource in &sample.resources {
            for user in resource.users.iter().filter(|user| user.can_be_throttled()) {
                let (key, cut) =
                    ((resource.name.clone(), user.workflow.clone()), factors.get(&user.workflow));
                if let Some(rate) =
                    active.get(&key).map(|active| active.load).or(cut.map(|_| user.load))
                {
                    let load = rate * cut.unwrap_or(&otherwise);
                    plan.throttles.insert(key, Throttle::new(load, String::new()));
                }
            }
        }
        plan
    }
}

fn slowdown(resource: &Resource) -> f64 {
    resource.slowdown().unwrap_or(1.0)
}

impl RetroBaseline {
    pub fn new(tuning: Tuning) -> Self {
        Self { tuning, capacities: BTreeMap::new() }
    }

    fn bottleneck_fair(&self, sample: &Sample, rules: &Rules) -> Factors {
        let worst = sample.resources.iter().max_by(|a, b| slowdown(a).total_cmp(&slowdown(b)));
        let Some(worst) = worst.filter(|worst| slowdown(worst) > self.tuning.threshold) else {
            return Factors::new();
        };
        cuts(std::slice::from_ref(worst), &[(1.0 - self.tuning.alpha) * worst.load()], 1.0, rules)
    }

    fn dominant_resource_fair(&mut self, sample: &Sample, rules: &Rules) -> Factors {
        let estimate = |resource: &Resource| {
            let (capacity, load) =
                (self.capacities.entry(resource.name.clone()).or_default(), resource.load());
            *capacity = match slowdown(resource) > self.tuning.threshold {
                true => capacity.min(load).max(if *capacity > 0.0 { 0.0 } else { load }),
                false => (*capacity * (1.0 + self.tuning.beta)).max(load),
            };
            capacity.max(f64::MIN_POSITIVE)
        };
        let capacities: Vec<_> = sample.resources.iter().map(estimate).collect();
        cuts(&sample.resources, &capacities, 1.0 + self.tuning.alpha, rules)
    }

    fn latency_slo(&self, sample: &Sample, rules: &Rules) -> Factors {
        let ratios = sample.latencies.iter().filter_map(|(workflow, latencies)| {
            let target = rules.spec(workflow).target?;
            Some((workflow, latencies.seconds(target.statistic) / target.seconds))
        });
        let worst = ratios.max_by(|a, b| a.1.total_cmp(&b.1));
        let Some((victim, ratio)) = worst.filter(|(_, ratio)| *ratio > 1.0) else {
            return Factors::new();
        };
        let mut blame = Factors::new();
        for resource in &sample.resources {
            let time = resource.user(victim).map_or(0.0, User::in_flight);
            for user in resource.users.iter().filter(|user| user.can_be_throttled()) {
                *blame.entry(user.workflow.clone()).or_default() +=
                    time * slowdown(resource).ln() * user.load / resource.load();
            }
        }
        let total = blame.values().sum::<f64>().max(f64::MIN_POSITIVE);
        blame
            .values_mut()
            .for_each(|part| *part = 1.0 - self.tuning.alpha * (ratio - 1.0) * *part / total);
        blame
    }
}

/// The part of its demand, `growth` times its load, that each workflow gets, where that is not all.
fn cuts(resources: &[Resource], capacities: &[f64], growth: f64, rules: &Rules) -> Factors {
    let mut claims: BTreeMap<&Workflow, Claim> = BTreeMap::new();
    for (at, resource) in resources.iter().enumerate() {
        for User { workflow, load, .. } in &resource.users {
            let blank = || Claim {
                weight: rules.spec(workflow).weight,
                loads: vec![0.0; resources.len()],
                demand: 1.0,
            };
            claims.entry(workflow).or_insert_with(blank).loads[at] = growth * load;
        }
    }
    let portions = fill(&claims.values().cloned().collect::<Vec<_>>(), capacities, capacities);
    let cut = claims.into_keys().zip(portions).filter(|(_, got)| got.scale < 1.0);
    cut.map(|(workflow, got)| (workflow.clone(), got.scale)).collect()
}
