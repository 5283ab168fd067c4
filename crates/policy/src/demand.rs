//! What an instance would use without a limit, judged from what it did use.

use std::iter::Sum;

/// A satisfied instance is given this much more than it uses, so that it can be seen to grow.
const HEADROOM: f64 = 1.2;

/// An instance that uses this much of its share is taken to be held back by it.
const SATURATED: f64 = 0.9;

/// The rate that an instance wants: 0 if it is idle, infinite if there is no telling.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Demand(f64);

impl Demand {
    /// Wants nothing.
    pub const IDLE: Self = Self(0.0);
    /// Is held back, and might use any amount.
    pub const UNBOUNDED: Self = Self(f64::INFINITY);

    /// Wants `rate`. Anything that is not a positive number is no demand.
    pub fn of(rate: f64) -> Self {
        if rate > 0.0 { Self(rate) } else { Self::IDLE }
    }

    /// The demand of an instance that `used` a rate under its `share`. Use alone would starve one
    /// whose share is too small for a single request, hence `waited`.
    pub fn observed(used: f64, share: f64, waited: bool) -> Self {
        if waited || (used > 0.0 && used >= share * SATURATED) {
            return Self::UNBOUNDED;
        }
        Self::of(used * HEADROOM)
    }

    /// Whether `share` holds it back. Its demand is finite all the same if a looser limit is further in.
    pub fn exceeds(self, share: f64) -> bool {
        self.0 >= share * SATURATED * HEADROOM
    }

    /// The rate wanted.
    pub fn rate(self) -> f64 {
        self.0
    }
}

impl Sum for Demand {
    fn sum<I: Iterator<Item = Self>>(demands: I) -> Self {
        Self::of(demands.map(Self::rate).sum())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_that_waits_or_fills_its_share_wants_more() {
        assert_eq!(Demand::observed(0.0, 1.0, true), Demand::UNBOUNDED);
        assert_eq!(Demand::observed(95.0, 100.0, false), Demand::UNBOUNDED);
        assert_eq!(Demand::observed(0.0, 0.0, false), Demand::IDLE);
    }

    #[test]
    fn an_instance_that_gets_its_demand_keeps_the_same_demand() {
        let demand = Demand::observed(50.0, 100.0, false);
        assert_eq!(Demand::observed(50.0, demand.rate(), false), demand);
    }
}
