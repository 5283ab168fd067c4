//! One scenario with no control, with the best static limits, and with the policy.

use super::{GRACE, Measurement, Testbed};

/// In seconds, as are all lengths here. One of the judged seconds may miss, which leaves 97%.
const RUN: usize = GRACE + 34;
const UNCONTROLLED: usize = 15;
const ALONE: usize = 6;
/// A target is this far above its multiple of the p99, so that it is not lost in a timer's noise.
const MARGIN: f64 = 0.002;
/// The search for a limit halves the gap, on a logarithmic scale, between all that a group gets and
/// this part of an even share of it, until the gap is this small.
const LEAST_PART: f64 = 0.02;
const PRECISION: f64 = 1.12;
/// A limit passes the search if it misses in none of so many seconds, after the first.
const PROBE: usize = 7;
/// Limits that then fail a whole run are lowered by this factor, a few times.
const BACKOFF: f64 = 0.8;
const ATTEMPTS: usize = 4;

/// The runs of one scenario.
pub struct Comparison {
    /// For the p99.
    pub target: f64,
    /// With no control.
    pub free: Measurement,
    /// Under the best static limits, if any meet the target.
    pub fixed: Option<Measurement>,
    /// Under the policy.
    pub under_policy: Measurement,
}

impl Comparison {
    /// Runs all three.
    pub fn run(testbed: &Testbed) -> Self {
        let target = testbed.target();
        let free = testbed.measure(UNCONTROLLED);
        let fixed = testbed.best_static_run(&free, target);
        Self { target, free, fixed, under_policy: testbed.measure_under_policy(target) }
    }

    /// The part of what the static limits allow that the policy allows, on average over the groups.
    /// Each counts as the whole at most, so that none makes up for another.
    pub fn kept(&self) -> Option<f64> {
        let fixed = self.fixed.as_ref()?;
        let parts =
            (0..fixed.hogs.len()).map(|group| self.under_policy.rate(group) / fixed.rate(group));
        Some(parts.map(|part| part.min(1.0)).sum::<f64>() / fixed.hogs.len() as f64)
    }
}

impl Testbed {
    /// Measures the server alone, and returns the scenario's target for it.
    pub fn target(&self) -> f64 {
        let (alone, slack) = (self.measure_alone(ALONE).median_p99(), self.scenario.slack);
        slack * alone + if slack > 1.0 { MARGIN } else { 0.0 }
    }

    /// A whole run, in which the hogs start under a `latency-slo` policy with default settings.
    pub fn measure_under_policy(&self, target: f64) -> Measurement {
        self.limit(&[]);
        // What those limits held back is on its way now.
        self.freeze_hogs();
        self.protect("'latency-slo'", target, "");
        self.measure(RUN)
    }

    /// A whole run under the highest limits that meet the target, as a policy has to.
    pub fn best_static_run(&self, free: &Measurement, target: f64) -> Option<Measurement> {
        let search = |group| self.best_limit(group, free, target);
        let mut rates = (0..free.hogs.len()).map(search).collect::<Option<Vec<_>>>()?;
        for _ in 0..ATTEMPTS {
            self.limit(&rates);
            let is_lost =
                |p99s: &[f64]| p99s.iter().skip(GRACE).filter(|p99| **p99 > target).count() > 1;
            let measurement = self.measure_until(RUN, |_| true, is_lost);
            if measurement.holds(target) {
                return Some(measurement);
            }
            // Groups that do no harm one by one may do so together.
            let are_all_free = rates.iter().all(|rate| rate.is_infinite());
            for (group, rate) in rates.iter_mut().enumerate() {
                let most = free.hogs[group].iter().copied().fold(0.0, f64::max);
                *rate = BACKOFF * if are_all_free { most } else { *rate };
            }
        }
        None
    }

    /// For each workflow of one group, while the others rest. It is infinite if they need none.
    fn best_limit(&self, group: usize, free: &Measurement, target: f64) -> Option<f64> {
        let holds = |rate: f64| {
            let rates: Vec<_> =
                (0..=group).map(|at| if at == group { rate } else { f64::INFINITY }).collect();
            self.limit(&rates);
            let has_missed = |p99s: &[f64]| p99s.iter().skip(1).any(|p99| *p99 > target);
            !has_missed(&self.measure_until(1 + PROBE, |at| at == group, has_missed).p99s)
        };
        if holds(f64::INFINITY) {
            return Some(f64::INFINITY);
        }
        let workflows = self.workflows(group).len() as f64;
        let is_bursty = self.scenario.hogs[group].is_bursty;
        let even = free.rate(group) / workflows;
        let (least, mut high) = (LEAST_PART * even, if is_bursty { 3.0 * even } else { even });
        let (mut low, mut best) = (least, None);
        while high / low > PRECISION {
            let rate = (low * high).sqrt();
            match holds(rate) {
                true => (low, best) = (rate, Some(rate)),
                false => high = rate,
            }
        }
        best
    }
}
