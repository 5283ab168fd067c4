//! What a request under each limit has cost lately, on average.

use std::collections::HashMap;
use std::time::Duration;

use tenantry_probes::{LimitIndex, LimitTotals, TenantLimits};

const UPDATE_EVERY: Duration = Duration::from_millis(50);
/// The weight that an update leaves to those before it.
const DECAY: f64 = 0.7;

struct Price {
    last: LimitTotals,
    updated_at: Duration,
    /// Sums that fade with each update.
    used: f64,
    requests: f64,
}

/// It has an entry for each index at most.
#[derive(Default)]
pub struct Prices(HashMap<LimitIndex, Price>);

impl Prices {
    /// As the time that the limit takes to allow it.
    pub fn of(&mut self, limit: LimitIndex, kernel: &TenantLimits, now: Duration) -> Duration {
        let totals = kernel.totals(limit);
        let (used, requests) = (totals.used as f64, totals.requests as f64);
        let first = || Price { last: totals, updated_at: now, used, requests };
        let price = self.0.entry(limit).or_insert_with(first);
        if totals.requests < price.last.requests {
            // The index is another limit's now.
            *price = first();
        } else if now >= price.updated_at + UPDATE_EVERY && totals.requests > price.last.requests {
            *price = Price {
                used: DECAY * price.used + used - price.last.used as f64,
                requests: DECAY * price.requests + requests - price.last.requests as f64,
                ..first()
            };
        }
        kernel.time_for(limit, price.used / price.requests.max(1.0))
    }
}
