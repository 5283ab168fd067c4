//! The governor and its policies on a queueing model. The same scenario always gives the same run.

mod baseline;
mod model;
mod oracle;
mod scenario;

use std::collections::BTreeMap;

use serde::Serialize;
use tenantry_model::{AnyPoint, Workflow};

use self::baseline::RetroBaseline;
pub use self::baseline::Tuning;
use self::model::Host;
pub use self::scenario::Scenario;
use crate::{CallGraph, Governor, Rules, Sample, Seconds};

/// A rate counts as right within this part.
pub const TOLERANCE: f64 = 0.1;

/// The cluster's results in one round.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Round {
    /// For each group, its requests a second on all hosts...
    pub rates: Vec<f64>,
    /// ...and what they should be.
    pub right_rates: Vec<f64>,
    /// How far any workflow's rate, over all its hosts, is from the right one.
    pub worst_error: f64,
    /// The mean of that over workflows.
    pub mean_error: f64,
    /// The part of the workflows on hosts whose rate there is within the tolerance.
    pub right_on_host: f64,
}

/// Every round. The first is from before the policy's first decision.
#[derive(Clone, Debug, PartialEq)]
pub struct Run(pub Vec<Round>);

impl Run {
    /// The round from which every workflow's rate stays right to the end.
    pub fn settled_at(&self) -> Option<usize> {
        let wrong = self.0.iter().rposition(|round| round.worst_error > TOLERANCE);
        Some(wrong.map_or(0, |last| last + 1)).filter(|first| *first < self.0.len())
    }

    /// The mean error over all rounds.
    pub fn mean_error(&self) -> f64 {
        self.0.iter().map(|round| round.mean_error).sum::<f64>() / self.0.len() as f64
    }
}

/// Runs the scenario's policy.
pub fn run(scenario: &Scenario) -> Run {
    simulate(scenario, |rules| Governor::new(rules, false))
}

/// Runs the paper's algorithm for the same goal.
pub fn run_baseline(scenario: &Scenario, tuning: Tuning) -> Run {
    let make = move || Some(Box::new(RetroBaseline::new(tuning)) as _);
    simulate(scenario, |rules| Governor::with(rules, Box::new(make)))
}

fn simulate(scenario: &Scenario, govern: impl Fn(Rules) -> Governor) -> Run {
    let mut governor = govern(scenario.rules(0));
    let (written, mut random) = (&scenario.0, fastrand::Rng::with_seed(scenario.0.seed));
    let point: AnyPoint = "simulated.request".parse().expect("a name with a dot");
    let no_calls = CallGraph::default();
    let mut hosts = scenario.place(&mut random);
    let mut right = vec![Vec::new(); hosts.len()];
    let (mut rounds, mut late) = (Vec::new(), Vec::<Sample>::new());
    for round in 0..written.rounds {
        let (start, end) = (round as Seconds, (round + 1) as Seconds);
        let mut reports = std::mem::take(&mut late);
        // As in the controller, a policy that is applied again starts afresh.
        let is_reweighted = written.reweight.iter().any(|change| change.from == round);
        if is_reweighted {
            governor = govern(scenario.rules(round));
        }
        for (at, host) in hosts.iter_mut().enumerate() {
            if scenario.arrange(at, host, round) || is_reweighted {
                right[at] = oracle::right_rates(host, governor.rules());
            }
            apply_throttles(host, &governor);
            let sample =
                host.sample(start, &point, || 1.0 + written.noise * (2.0 * random.f64() - 1.0));
            match random.f64() {
                draw if draw < written.lost_reports => {}
                draw if draw < written.lost_reports + written.late_reports => late.push(sample),
                _ => reports.push(sample),
            }
        }
        rounds.push(score(&hosts, &right, written.group.len()));
        reports.iter().for_each(|sample| drop(governor.on_report(sample, &no_calls, end)));
        governor.expire(end);
    }
    Run(rounds)
}

fn apply_throttles(host: &mut Host, governor: &Governor) {
    for tenant in &mut host.tenants {
        let own = governor
            .throttles_on(&host.name)
            .filter(|((_, workflow), _)| *workflow == tenant.workflow);
        let rates = own.flat_map(|(_, active)| &active.rates).map(|(_, rate)| rate.per_second());
        tenant.limit = rates.fold(f64::INFINITY, f64::min);
    }
    host.settle();
}

fn score(hosts: &[Host], right: &[Vec<f64>], groups: usize) -> Round {
    let error = |rate: f64, right: f64| if right > 0.0 { (rate / right - 1.0).abs() } else { 0.0 };
    let (mut rates, mut right_rates) = (vec![0.0; groups], vec![0.0; groups]);
    let mut workflows: BTreeMap<&Workflow, (f64, f64)> = BTreeMap::new();
    let (mut tenants, mut are_right) = (0.0, 0.0);
    for (tenant, right) in
        hosts.iter().zip(right).flat_map(|(host, right)| host.tenants.iter().zip(right))
    {
        rates[tenant.group] += tenant.rate;
        right_rates[tenant.group] += right;
        let totals = workflows.entry(&tenant.workflow).or_default();
        *totals = (totals.0 + tenant.rate, totals.1 + right);
        tenants += 1.0;
        are_right += f64::from(error(tenant.rate, *right) <= TOLERANCE);
    }
    let errors = || workflows.values().map(|(rate, right)| error(*rate, *right));
    Round {
        rates,
        right_rates,
        worst_error: errors().fold(0.0, f64::max),
        mean_error: errors().sum::<f64>() / workflows.len() as f64,
        right_on_host: are_right / tenants,
    }
}
