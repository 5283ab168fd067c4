//! The period that a request asks for, and what its answer lacks of that.

use std::time::Duration;

use jiff::{Timestamp, ZonedDateTime};
use tenantry_api::time;
use tenantry_api::v1::{Gap, Period};
use tenantry_model::Label;
use tenantry_usage::{Span, UnixMs};
use tonic::Status;

use crate::validate::duration;

const MAX_GAPS: usize = 100;

/// A request's period.
#[derive(Clone, Copy)]
pub struct Asked {
    pub span: Span,
    pub now: UnixMs,
}

impl Asked {
    /// It is as long as `default` unless the request says, and else goes back to 1970.
    pub fn new(
        (from, to, since_seconds): (&Option<String>, &Option<String>, Option<f64>),
        default: Option<Duration>,
    ) -> Result<Self, Status> {
        let since = since_seconds.map(|seconds| duration("since_seconds", seconds)).transpose()?;
        let (since, now) = (since.or(default.filter(|_| from.is_none())), ZonedDateTime::now());
        let (start, end) =
            time::resolve(from.as_deref(), to.as_deref(), since, &now).map_err(invalid_time)?;
        let span = Span { start: start.map_or(0, unix_ms), end: unix_ms(end) };
        Ok(Self { span, now: unix_ms(now.timestamp()) })
    }

    /// The `length_ms` up to a request's `at`.
    pub fn ending_at(at: &str, length_ms: u64) -> Result<Self, Status> {
        let now = ZonedDateTime::now();
        let end = time::parse_past(at, &now).map_err(|why| invalid_time(why.in_field("at")))?;
        Ok(Self { span: Span::ending_at(unix_ms(end), length_ms), now: unix_ms(now.timestamp()) })
    }

    /// The `length` up to now.
    pub fn last(length: Duration) -> Self {
        let now = unix_ms(Timestamp::now());
        Self { span: Span::ending_at(now, length.as_millis() as u64), now }
    }

    pub fn ends_now(self) -> bool {
        self.span.end >= self.now
    }
}

fn invalid_time(why: time::TimeError) -> Status {
    Status::invalid_argument(why.to_string())
}

fn unix_ms(time: Timestamp) -> UnixMs {
    time.as_millisecond().max(0) as u64
}

/// What an answer covers, as it is put together.
pub struct Coverage {
    pub span: Span,
    pub prorated_ms: u64,
    pub is_measured: bool,
    gaps: Vec<(Option<Label>, Span, String)>,
}

impl Coverage {
    pub fn new(span: Span) -> Self {
        Self { span, prorated_ms: 0, is_measured: false, gaps: Vec::new() }
    }

    /// Only its part within the period counts.
    pub fn add_gap(&mut self, host: Option<&Label>, gap: Span, reason: impl Into<String>) {
        self.gaps
            .extend(gap.intersection(self.span).map(|gap| (host.cloned(), gap, reason.into())));
    }

    /// For segments of the controller's own records.
    pub fn add_damaged(&mut self, damaged: Vec<Span>) {
        damaged.into_iter().for_each(|gap| {
            self.add_gap(None, gap, "a segment of the controller's records is damaged")
        });
    }

    pub fn finish(mut self) -> Option<Period> {
        if !self.is_measured && self.gaps.is_empty() {
            self.add_gap(None, self.span, "no agent has reported on that time");
        }
        self.gaps.sort_by(|a, b| b.1.length().cmp(&a.1.length()).then_with(|| a.cmp(b)));
        self.gaps.dedup();
        let missing_count = self.gaps.len() as u32;
        let gap = |(host, span, reason): (Option<Label>, Span, String)| Gap {
            host: host.map(|host| host.to_string()),
            from: time::format(span.start),
            to: time::format(span.end),
            reason,
        };
        Some(Period {
            from: time::format(self.span.start),
            to: time::format(self.span.end),
            prorated_seconds: self.prorated_ms as f64 / 1e3,
            missing: self.gaps.into_iter().take(MAX_GAPS).map(gap).collect(),
            missing_count,
            measured: self.is_measured,
        })
    }
}
