//! The demand at one throttle, from its counters.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tenantry_policy::Demand;

/// Long enough to span the pause of a TCP connection after a drop, or that between two large disk
/// requests. Demand that falls away is believed after this long; demand that rises, at once.
const WINDOW: Duration = Duration::from_millis(450);
const MIN_STEP: Duration = Duration::from_millis(100);

/// Running totals.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// What has passed, in the limit's unit times seconds.
    pub used: f64,
    /// How often something was held back, where the kernel says.
    pub waits: u64,
}

#[derive(Default)]
pub struct DemandEstimator(VecDeque<(Instant, Reading)>);

impl DemandEstimator {
    pub fn record(&mut self, reading: Reading, now: Instant) {
        if self.0.back().is_none_or(|(last, _)| now >= *last + MIN_STEP) {
            self.0.push_back((now, reading));
        }
        while self.0.get(1).is_some_and(|(second, _)| *second + WINDOW <= now) {
            self.0.pop_front();
        }
    }

    /// The rate that has passed. It takes two readings to tell.
    pub fn used(&self) -> Option<f64> {
        let ((start, first), (end, last)) = (self.0.front()?, self.0.back()?);
        (end > start).then(|| (last.used - first.used) / end.duration_since(*start).as_secs_f64())
    }

    /// The demand under a throttle of `rate`.
    pub fn demand(&self, rate: f64) -> Option<Demand> {
        let waited = self.0.back()?.1.waits > self.0.front()?.1.waits;
        Some(Demand::observed(self.used()?, rate, waited))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_shows_at_once_and_is_forgotten_after_the_window() {
        let (mut estimator, start) = (DemandEstimator::default(), Instant::now());
        let mut step = |ms, used, waits| {
            estimator.record(Reading { used, waits }, start + Duration::from_millis(ms));
            estimator.demand(100.0).map(Demand::rate)
        };
        assert_eq!(step(0, 0.0, 0), None);
        assert_eq!(step(250, 2.5, 0), Some(12.0));
        assert_eq!(step(500, 5.0, 1), Some(f64::INFINITY));
        assert_eq!(step(750, 5.0, 1), Some(f64::INFINITY));
        assert_eq!(step(1000, 5.0, 1), Some(0.0));
    }
}
