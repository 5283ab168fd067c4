//! The right rates, worked out from the model's true costs and capacities, which no policy sees.

use super::model::{Host, Tenant};
use crate::policies::max_min::{Claim, fill};
use crate::{Kind, Rules};

const ITERATIONS: usize = 30;
/// A weight that makes all others negligible.
const TOP_WEIGHT: f64 = 1e12;

/// For each of the host's tenants.
pub fn right_rates(host: &Host, rules: &Rules) -> Vec<f64> {
    let within_targets = rules.kind.has_targets().then(|| most_within_targets(host.clone(), rules));
    let claim = |(at, tenant): (usize, &Tenant)| {
        let spec = rules.spec(&tenant.workflow);
        let (weight, demand) = match &within_targets {
            Some(within) if spec.target.is_some() => (TOP_WEIGHT, within.tenants[at].rate),
            Some(within) => (spec.weight, tenant.demand().min(within.tenants[at].limit)),
            None => (spec.weight, tenant.demand()),
        };
        Claim { weight, loads: tenant.costs.clone(), demand }
    };
    let claims: Vec<_> = host.tenants.iter().enumerate().map(claim).collect();
    match rules.kind.fair_part() {
        Some(Kind::BottleneckFair) => fair_at_each_resource(&claims, &host.capacities),
        Some(_) => {
            fill(&claims, &host.capacities, &host.capacities).iter().map(|got| got.scale).collect()
        }
        None => within_targets.iter().flat_map(|host| &host.tenants).map(|one| one.rate).collect(),
    }
}

/// Each resource is shared by weight among demands that the other resources have already capped.
fn fair_at_each_resource(claims: &[Claim], capacities: &[f64]) -> Vec<f64> {
    let mut caps = vec![vec![f64::INFINITY; capacities.len()]; claims.len()];
    let least = |claim: &Claim, caps: &[f64]| caps.iter().copied().fold(claim.demand, f64::min);
    for at in (0..capacities.len()).cycle().take(ITERATIONS * capacities.len()) {
        caps.iter_mut().for_each(|caps| caps[at] = f64::INFINITY);
        let here = |(claim, caps): (&Claim, &Vec<f64>)| Claim {
            weight: claim.weight,
            loads: vec![claim.loads[at]],
            demand: least(claim, caps),
        };
        let portions = fill(
            &claims.iter().zip(&caps).map(here).collect::<Vec<_>>(),
            &capacities[at..=at],
            &[1.0],
        );
        for (caps, got) in caps.iter_mut().zip(portions).filter(|(_, got)| got.stopped_by.is_some())
        {
            caps[at] = got.scale;
        }
    }
    claims.iter().zip(&caps).map(|(claim, caps)| least(claim, caps)).collect()
}

/// At the resource where it spends longest, each workflow with a target gets the highest level on
/// the others' loads that still meets it.
fn most_within_targets(mut host: Host, rules: &Rules) -> Host {
    let mut levels = vec![f64::INFINITY; host.capacities.len()];
    let apply = |host: &mut Host, levels: &[f64]| {
        for tenant in &mut host.tenants {
            let weight = rules.spec(&tenant.workflow).weight;
            let limits =
                levels.iter().zip(&tenant.costs).map(|(level, cost)| level * weight / cost);
            let limit = limits.fold(f64::INFINITY, f64::min);
            tenant.limit = if rules.may_throttle(&tenant.workflow) { limit } else { f64::INFINITY };
        }
        host.settle();
    };
    apply(&mut host, &levels);
    for victim in (0..host.tenants.len()).chain(0..host.tenants.len()) {
        let Tenant { workflow, costs, offered, .. } = &host.tenants[victim];
        let Some(target) = rules.spec(workflow).target.filter(|_| *offered > 0.0) else {
            continue;
        };
        let at = (0..costs.len()).max_by(|a, b| costs[*a].total_cmp(&costs[*b])).unwrap_or(0);
        let is_met = |host: &Host| {
            host.tenants[victim].latencies(1.0).seconds(target.statistic) <= target.seconds
        };
        if is_met(&host) {
            continue;
        }
        let (mut meets, mut misses) = (0.0, levels[at].min(1e3 * host.capacities[at]));
        for _ in 0..ITERATIONS {
            levels[at] = f64::midpoint(meets, misses);
            apply(&mut host, &levels);
            *if is_met(&host) { &mut meets } else { &mut misses } = levels[at];
        }
        // A target that cannot be met is no reason to throttle.
        levels[at] = if meets > 0.0 { meets } else { f64::INFINITY };
        apply(&mut host, &levels);
    }
    host
}
