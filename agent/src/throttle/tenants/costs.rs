//! What a request under each limit has cost lately, on average.

use std::time::Duration;

use foldhash::HashMap;
use tenantry_probes::{LimitIndex, LimitTotals, TenantLimits};

const UPDATE_EVERY: Duration = Duration::from_millis(50);
/// The weight that an update leaves to those before it.
const DECAY: f64 = 0.7;

struct Cost {
    last: LimitTotals,
    updated_at: Duration,
    /// Sums that fade with each update.
    used: f64,
    requests: f64,
}

/// It has an entry for each index at most.
#[derive(Default)]
pub struct Costs(HashMap<LimitIndex, Cost>);

impl Costs {
    /// As the time that the limit takes to allow it.
    pub fn of(&mut self, limit: LimitIndex, kernel: &TenantLimits, now: Duration) -> Duration {
        let totals = kernel.totals(limit);
        let (used, requests) = (totals.used as f64, totals.requests as f64);
        let first = || Cost { last: totals, updated_at: now, used, requests };
        let cost = self.0.entry(limit).or_insert_with(first);
        if totals.requests < cost.last.requests {
            // The index is another limit's now.
            *cost = first();
        } else if now >= cost.updated_at + UPDATE_EVERY && totals.requests > cost.last.requests {
            *cost = Cost {
                used: DECAY * cost.used + used - cost.last.used as f64,
                requests: DECAY * cost.requests + requests - cost.last.requests as f64,
                ..first()
            };
        }
        kernel.time_for(limit, cost.used / cost.requests.max(1.0))
    }
}
