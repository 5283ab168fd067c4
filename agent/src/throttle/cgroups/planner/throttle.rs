//! One setting of one target: what the limits want of it, what passes it, and when to rewrite it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tenantry_model::LimitId;
use tenantry_policy::Demand;

use crate::throttle::demand_estimator::{DemandEstimator, Reading};

/// Each write lets a fresh period's worth through. So a new rate waits until leaving the old one
/// has cost as much: a tenth of a second, at the full rate.
const COST_OF_A_WRITE: f64 = 0.1;
/// An idle throttle is seldom read. What passed during a longer gap gives no rate.
const MAX_GAP: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Pause {
    Planned,
    Until(Instant),
}

#[derive(Default)]
pub struct Throttle {
    /// The rate that each limit gives it. The least holds.
    pub shares: BTreeMap<LimitId, f64>,
    /// The owner's own limit.
    pub owner: Option<f64>,
    /// What the executor was last asked for, and when.
    applied: Option<(f64, Instant)>,
    /// While requests are paused, a lower rate waits.
    pub pause: Option<Pause>,
    estimator: DemandEstimator,
    last: Option<(Instant, Reading)>,
}

impl Throttle {
    pub fn record(&mut self, reading: Reading, now: Instant) {
        if let Some((at, last)) = self.last.replace((now, reading))
            && now > at + MAX_GAP
            && (last.used, last.waits) != (reading.used, reading.waits)
        {
            self.estimator = DemandEstimator::default();
        }
        self.estimator.record(reading, now);
    }

    /// None until it has been read twice.
    pub fn demand(&self) -> Option<Demand> {
        let demand = self.estimator.demand(self.allowed())?;
        Some(Demand::of(demand.rate().min(self.owner.unwrap_or(f64::INFINITY))))
    }

    /// The rate that has passed if it is busy, and the rate that may.
    pub fn traffic(&self) -> Option<(f64, f64)> {
        Some((self.estimator.used().filter(|used| *used > 0.0)?, self.allowed()))
    }

    pub fn applied(&self) -> Option<f64> {
        self.applied.map(|(rate, _)| rate)
    }

    pub fn apply(&mut self, rate: Option<f64>, now: Instant) {
        self.applied = rate.map(|rate| (rate, now));
    }

    /// Whether to go from the applied rate to this one now.
    pub fn is_due(&self, rate: Option<f64>, is_urgent: bool, now: Instant) -> bool {
        let (Some((old, since)), Some(new)) = (self.applied, rate) else {
            return self.applied() != rate;
        };
        let error = 1.0 - old.min(new) / old.max(new);
        old != new && (is_urgent || error * (now - since).as_secs_f64() >= COST_OF_A_WRITE)
    }

    fn allowed(&self) -> f64 {
        self.applied().into_iter().chain(self.owner).fold(f64::INFINITY, f64::min)
    }
}
