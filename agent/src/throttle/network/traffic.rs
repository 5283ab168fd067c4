//! What a bucket's counters say of its limit: how much the workflow wants, and whether it is held.

use std::time::{Duration, Instant};

use tenantry_policy::Demand;
use tenantry_probes::NETWORK_BURST;

use super::scheduler::PRIORITY_BURST_BYTES;

/// A bucket with any tokens left admits a whole packet, and segmentation offload makes them large.
const LARGEST_PACKET: f64 = 65_536.0;
/// Demand that falls away is believed after one to two of these; demand that rises, at once.
const DEMAND_PERIOD: Duration = Duration::from_millis(450);
/// Traffic is compared with the limit over periods this long.
const CHECK_PERIOD: Duration = Duration::from_secs(2);
/// So many periods in a row must be above it. The first may hold what was in flight at the start.
const PERIODS_ABOVE: u32 = 2;
const TOLERANCE: f64 = 1.1;

/// How many bytes can pass on top of the rate.
pub fn burst(rate: f64) -> f64 {
    rate * NETWORK_BURST.as_secs_f64() + LARGEST_PACKET + f64::from(PRIORITY_BURST_BYTES)
}

#[derive(Clone, Copy)]
pub struct Reading {
    pub at: Instant,
    /// Bytes so far.
    pub passed: u64,
    /// Packets that have found too few tokens so far.
    pub waits: u64,
    /// Whether a packet would find too few now.
    pub is_exhausted: bool,
}

impl Reading {
    fn rate_since(&self, earlier: &Self) -> Option<f64> {
        let seconds = self.at.duration_since(earlier.at).as_secs_f64();
        (seconds > 0.0).then(|| (self.passed - earlier.passed) as f64 / seconds)
    }
}

pub struct Traffic {
    last: Reading,
    /// The starts of the last period of demand and of this one.
    demand_since: [Reading; 2],
    checked: Reading,
    /// The bytes that the limit has allowed since then.
    allowed: f64,
    periods_above: u32,
}

impl Traffic {
    pub fn new(first: Reading) -> Self {
        Self {
            last: first,
            demand_since: [first; 2],
            checked: first,
            allowed: 0.0,
            periods_above: 0,
        }
    }

    /// Takes a reading, and the rate that was in force since the last.
    pub fn record(&mut self, reading: Reading, rate: f64) {
        self.allowed += rate * reading.at.duration_since(self.last.at).as_secs_f64();
        self.last = reading;
        if reading.at >= self.demand_since[1].at + DEMAND_PERIOD {
            self.demand_since = [self.demand_since[1], reading];
        }
        if reading.at >= self.checked.at + CHECK_PERIOD {
            let passed = (reading.passed - self.checked.passed) as f64;
            let is_above = passed > TOLERANCE * self.allowed + burst(rate);
            self.periods_above = if is_above { self.periods_above + 1 } else { 0 };
            (self.checked, self.allowed) = (reading, 0.0);
        }
    }

    /// Forgets that it has been above the limit.
    pub fn restart_check(&mut self) {
        self.periods_above = 0;
    }

    /// The bytes at the last reading.
    pub fn passed(&self) -> u64 {
        self.last.passed
    }

    pub fn demand(&self, rate: f64) -> Demand {
        let since = &self.demand_since[0];
        let waited = self.last.is_exhausted || self.last.waits > since.waits;
        let used = self.last.rate_since(since);
        used.map_or(Demand::UNBOUNDED, |used| Demand::observed(used, rate, waited))
    }

    /// Whether it has stayed above the limit.
    pub fn is_above_limit(&self) -> bool {
        self.periods_above >= PERIODS_ABOVE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Follows a limit of 1 MB/s through quarters of a second, each with its bytes and waits.
    fn after(quarters: impl IntoIterator<Item = (u64, u64)>) -> Traffic {
        let mut reading = Reading { at: Instant::now(), passed: 0, waits: 0, is_exhausted: false };
        let mut traffic = Traffic::new(reading);
        for (bytes, waits) in quarters {
            reading.at += Duration::from_millis(250);
            reading.passed += bytes;
            reading.waits += waits;
            traffic.record(reading, 1e6);
        }
        traffic
    }

    #[test]
    fn a_wait_shows_at_once_and_is_forgotten_within_a_second() {
        let demand = |quarters: &[_]| after(quarters.iter().copied()).demand(1e6).rate();
        assert_eq!(demand(&[(25_000, 0)]), 120_000.0);
        assert_eq!(demand(&[(25_000, 0), (0, 1)]), f64::INFINITY);
        assert_eq!(demand(&[(25_000, 1), (0, 0), (0, 0), (0, 0)]), 0.0);
    }

    #[test]
    fn only_traffic_that_stays_above_the_limit_fails_it() {
        let [at_limit, above] = [[(250_000, 0); 16], [(350_000, 0); 16]];
        assert!(after(above).is_above_limit());
        assert!(!after([(50_000_000, 0)].into_iter().chain(at_limit)).is_above_limit());
        assert!(!after(above.into_iter().chain(at_limit)).is_above_limit());
    }
}
