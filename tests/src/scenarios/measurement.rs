//! How the server and the hogs fared in a period, by the client's clock and the kernel's counters.

use std::fmt;

/// The seconds that a policy has, from the start of the hogs.
pub const GRACE: usize = 3;
/// The part of the seconds after that in which a target has to be met.
const REQUIRED: f64 = 0.97;

/// One period.
#[derive(Clone, Debug, Default)]
pub struct Measurement {
    /// The client's p99 in each second. It is infinite if no request ended.
    pub p99s: Vec<f64>,
    /// After the grace, in cores or bytes a second: of each hog, by group.
    pub hogs: Vec<Vec<f64>>,
    /// The server's cores, likewise.
    pub server_cores: f64,
}

impl Measurement {
    /// The rate of one group of hogs.
    pub fn rate(&self, group: usize) -> f64 {
        self.hogs[group].iter().sum()
    }

    /// The median of the seconds' p99s.
    pub fn median_p99(&self) -> f64 {
        quantile(self.p99s.clone(), 0.5)
    }

    /// The part of the seconds after the grace in which the p99 was within `target`.
    pub fn met(&self, target: f64) -> f64 {
        let judged = &self.p99s[GRACE..];
        judged.iter().filter(|p99| **p99 <= target).count() as f64 / judged.len() as f64
    }

    /// Whether the target was met by the end of the grace, and in nearly all seconds from then on.
    pub fn holds(&self, target: f64) -> bool {
        self.p99s[GRACE - 1..=GRACE].iter().any(|p99| *p99 <= target)
            && self.met(target) >= REQUIRED
    }

    /// Whether its mean p99 is above that of `other` by more than twice the standard error.
    pub fn is_worse_than(&self, other: &Self) -> bool {
        let [(ours, our_variance), (theirs, their_variance)] = [self, other].map(|measurement| {
            // A second with no answer stands for a latency of a second.
            let p99s =
                || measurement.p99s.iter().map(|p99| if p99.is_finite() { *p99 } else { 1.0 });
            let count = measurement.p99s.len() as f64;
            let mean = p99s().sum::<f64>() / count;
            (mean, p99s().map(|p99| (p99 - mean).powi(2)).sum::<f64>() / (count - 1.0) / count)
        });
        ours - theirs > 2.0 * (our_variance + their_variance).sqrt()
    }
}

/// The time that this part of them do not exceed. It is infinite if there are none.
pub fn quantile(mut times: Vec<f64>, part: f64) -> f64 {
    times.sort_by(f64::total_cmp);
    let rank = (part * times.len() as f64).ceil() as usize;
    times.get(rank.max(1) - 1).copied().unwrap_or(f64::INFINITY)
}

impl fmt::Display for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let p99s: Vec<_> = self.p99s.iter().map(|p99| format!("{:.1}", 1e3 * p99)).collect();
        let rates: Vec<_> =
            (0..self.hogs.len()).map(|at| format!("{:.3e}", self.rate(at))).collect();
        write!(f, "p99s of {} ms, and hogs at {}", p99s.join(" "), rates.join(" and "))
    }
}
