//! Comparing costs in many short slices, on a machine whose speed drifts by far more than they differ.

use std::fmt;
use std::time::{Duration, Instant};

/// Of the rounds, at each end. An interruption makes an outlier of a slice, whatever its state.
const TRIMMED: f64 = 0.2;

/// Each round has one cost for each of `N` states.
pub struct Rounds<const N: usize>(Vec<[f64; N]>);

/// A percentage, and half the width of its 95% confidence interval.
#[derive(Clone, Copy)]
pub struct Estimate {
    pub percent: f64,
    pub margin: f64,
}

impl<const N: usize> Rounds<N> {
    /// Has `cost` measure each state once in a round, in a new order each time.
    pub fn measure(period: Duration, mut cost: impl FnMut(usize) -> f64) -> Self {
        let (began, mut rng, mut rounds) =
            (Instant::now(), fastrand::Rng::with_seed(1), Vec::new());
        while began.elapsed() < period {
            let (mut order, mut costs): ([usize; N], _) = (std::array::from_fn(|at| at), [0.0; N]);
            rng.shuffle(&mut order);
            order.into_iter().for_each(|state| costs[state] = cost(state));
            // A slice in which no work has ended has no cost.
            rounds.extend(Some(costs).filter(|costs| costs.iter().all(|cost| cost.is_normal())));
        }
        assert!(!rounds.is_empty(), "the workload has done no work");
        Self(rounds)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// How much more `state` costs than the mean of the `references`, as a trimmed mean of the rounds.
    pub fn excess(&self, state: usize, references: &[usize]) -> Estimate {
        let log_ratio = |costs: &[f64; N]| {
            let reference: f64 = references.iter().map(|at| costs[*at].ln()).sum();
            costs[state].ln() - reference / references.len() as f64
        };
        let mut ratios: Vec<_> = self.0.iter().map(log_ratio).collect();
        ratios.sort_by(f64::total_cmp);
        let cut = (TRIMMED * ratios.len() as f64) as usize;
        let kept = &ratios[cut..ratios.len() - cut];
        let mean = |all: &[f64]| all.iter().sum::<f64>() / all.len() as f64;
        // Tukey and McLaughlin's standard error, from the variance of the winsorised sample.
        let clamped =
            Vec::from_iter(ratios.iter().map(|it| it.clamp(kept[0], kept[kept.len() - 1])));
        let centre = mean(&clamped);
        let variance = mean(&Vec::from_iter(clamped.iter().map(|it| (it - centre).powi(2))));
        let error = (variance / ratios.len() as f64).sqrt() / (1.0 - 2.0 * TRIMMED);
        Estimate { percent: 100.0 * mean(kept).exp_m1(), margin: 196.0 * error }
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:.2} ± {:.2}%", self.percent, self.margin)
    }
}
