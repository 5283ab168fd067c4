//! The times by which tests tell their periods apart.

use std::time::{SystemTime, UNIX_EPOCH};

/// The present, as replies have it. Such times sort as text.
pub fn now() -> String {
    seconds_ago(0.0)
}

pub fn seconds_ago(seconds: f64) -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).expect("a clock past 1970");
    tenantry_api::time::format((1e3 * (now.as_secs_f64() - seconds)) as u64)
}
