//! How long requests took.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

/// Counts of requests by microseconds, as some histogram has rounded them. Histograms are added up;
/// their percentiles never are.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Latencies(BTreeMap<u64, u64>);

/// One figure that stands for many latencies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistic {
    /// Their mean.
    Mean,
    /// The least that so many percent of them do not exceed.
    Percentile(f64),
}

impl Latencies {
    /// Adds `count` requests that took so long.
    pub fn add(&mut self, microseconds: u64, count: u64) {
        let total = self.0.entry(microseconds).or_default();
        *total = total.saturating_add(count);
    }

    /// Adds one request, to three significant digits.
    pub fn record(&mut self, seconds: f64) {
        let microseconds = (seconds * 1e6).round() as u64;
        let step = 10u64.pow(microseconds.max(1).ilog10().saturating_sub(2));
        self.add(microseconds.saturating_add(step / 2) / step * step, 1);
    }

    /// How many requests there were.
    pub fn requests(&self) -> u64 {
        self.0.values().copied().fold(0, u64::saturating_add)
    }

    /// How many different times they took.
    pub fn buckets(&self) -> usize {
        self.0.len()
    }

    /// In seconds, and 0 if there were no requests.
    pub fn seconds(&self, statistic: Statistic) -> f64 {
        let requests = self.requests().max(1) as f64;
        let mut buckets =
            self.0.iter().map(|(micros, count)| (*micros as f64 / 1e6, *count as f64));
        let Statistic::Percentile(percent) = statistic else {
            return buckets.map(|(seconds, count)| seconds * count).sum::<f64>() / requests;
        };
        let mut seen = 0.0;
        let reached = buckets.find(|(_, count)| {
            seen += count;
            100.0 * seen >= percent * requests
        });
        reached.map_or(0.0, |(seconds, _)| seconds)
    }
}

impl AddAssign<&Self> for Latencies {
    fn add_assign(&mut self, other: &Self) {
        other.0.iter().for_each(|(microseconds, count)| self.add(*microseconds, *count));
    }
}

impl fmt::Display for Statistic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Mean => write!(f, "mean"),
            Self::Percentile(percent) => write!(f, "p{percent}"),
        }
    }
}

/// A length of time, rounded for reading.
pub fn show_time(seconds: f64) -> String {
    if seconds < 1.0 { format!("{:.2} ms", seconds * 1e3) } else { format!("{seconds:.2} s") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_a_time_that_some_request_took() {
        let mut latencies = Latencies::default();
        latencies.add(1000, 99);
        latencies.record(0.12345);
        let figures = [Statistic::Percentile(99.0), Statistic::Percentile(99.1), Statistic::Mean];
        let micros = figures.map(|figure| (latencies.seconds(figure) * 1e6).round());
        assert_eq!(micros, [1000.0, 123_000.0, 2220.0]);
    }
}
