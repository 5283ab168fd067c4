//! The wait of a server's replies in a link's queue, which comes after they have been timed.

use tenantry_model::{Latencies, Statistic};

use crate::Seconds;

/// Higher percentiles count as this one.
const HIGHEST_PERCENTILE: f64 = 99.9;

/// The length of the queue during one sample.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueueDelay {
    /// Its mean.
    pub mean: Seconds,
    /// Its standard deviation.
    pub deviation: Seconds,
}

impl QueueDelay {
    /// What it adds to a statistic of these latencies. The queue is seldom at its longest just for
    /// the requests that were the slowest anyway, so the two tails do not add up.
    pub fn added_to(self, latencies: &Latencies, statistic: Statistic) -> Seconds {
        let Statistic::Percentile(percent) = statistic else { return self.mean };
        let percent = percent.clamp(50.0, HIGHEST_PERCENTILE);
        // The logistic curve's approximation of the normal distribution's quantile.
        let deviations = (percent / (100.0 - percent)).ln() / 2.0;
        let own_tail = (latencies.seconds(statistic) - latencies.seconds(Statistic::Mean)).max(0.0);
        self.mean + own_tail.hypot(deviations * self.deviation) - own_tail
    }
}
