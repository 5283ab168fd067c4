//! What the clients have measured, and how it is shown.

use std::fmt;
use std::ops::AddAssign;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Serialize;
use tenantry_model::{Latencies, Statistic, Unit, show_time};

use crate::output::or_unknown;

#[derive(Default)]
pub struct Period {
    pub length: Duration,
    /// Of the requests that have succeeded in it.
    pub latencies: Latencies,
    /// Counted as they move, and not when their request ends.
    pub bytes: u64,
    pub errors: u64,
    pub first_error: Option<String>,
}

impl Period {
    pub fn fail(&mut self, why: impl ToString) {
        self.errors += 1;
        self.first_error.get_or_insert_with(|| why.to_string());
    }
}

impl AddAssign<&Self> for Period {
    fn add_assign(&mut self, next: &Self) {
        self.length += next.length;
        self.latencies += &next.latencies;
        self.bytes += next.bytes;
        self.errors += next.errors;
        self.first_error = self.first_error.take().or_else(|| next.first_error.clone());
    }
}

#[derive(Serialize)]
pub struct Line {
    is_total: bool,
    /// Since 1970.
    end_ms: u128,
    elapsed_seconds: f64,
    seconds: f64,
    requests: u64,
    bytes: u64,
    errors: u64,
    backlog: Option<u64>,
    mean_seconds: Option<f64>,
    p50_seconds: Option<f64>,
    p99_seconds: Option<f64>,
    max_seconds: Option<f64>,
}

impl Line {
    pub const HEADINGS: &str =
        "   TIME    REQUESTS          BYTES         P50         P99         MAX  BACKLOG  ERRORS";

    pub fn second(second: &Period, so_far: &Period, backlog: Option<u64>) -> Self {
        let elapsed_seconds = so_far.length.as_secs_f64();
        Self { is_total: false, elapsed_seconds, ..Self::total(second, backlog) }
    }

    pub fn total(period: &Period, backlog: Option<u64>) -> Self {
        let Period { latencies, bytes, errors, .. } = period;
        let latency = |statistic| (latencies.requests() > 0).then(|| latencies.seconds(statistic));
        let [p50_seconds, p99_seconds, max_seconds] =
            [50.0, 99.0, 100.0].map(Statistic::Percentile).map(latency);
        Self {
            is_total: true,
            end_ms: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis(),
            elapsed_seconds: period.length.as_secs_f64(),
            seconds: period.length.as_secs_f64(),
            requests: latencies.requests(),
            bytes: *bytes,
            errors: *errors,
            backlog,
            mean_seconds: latency(Statistic::Mean),
            p50_seconds,
            p99_seconds,
            max_seconds,
        }
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let time =
            if self.is_total { "total".into() } else { format!("{:.1} s", self.elapsed_seconds) };
        let requests = format!("{:.1}/s", self.requests as f64 / self.seconds);
        let bytes = Unit::Bytes.show(self.bytes as f64 / self.seconds);
        let [p50, p99, max] = [self.p50_seconds, self.p99_seconds, self.max_seconds]
            .map(|latency| or_unknown(latency, show_time));
        let (backlog, errors) = (or_unknown(self.backlog, |count| count.to_string()), self.errors);
        write!(
            f,
            "{time:>7} {requests:>11} {bytes:>14} {p50:>11} {p99:>11} {max:>11} {backlog:>8} {errors:>7}"
        )
    }
}
