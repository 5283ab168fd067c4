//! The period that a query asks about, and what its answer says that it covers.

use clap::Args;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use tenantry_api::time::{self, TimeError};
use tenantry_api::v1::{Gap, Period};
use tenantry_model::Label;

use crate::output::Failure;

/// The JSON has more.
const MAX_GAPS: usize = 5;

/// Each command adds its own `--since`, whose default differs.
#[derive(Args)]
pub struct Selection {
    /// The start of the period: RFC 3339, a local date or time such as 2026-11-01 or 03:12, or an age such as "10m ago"
    #[arg(long, value_name = "TIME", conflicts_with = "since")]
    from: Option<String>,
    /// The end of the period, from which --since counts back [default: now]
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Only this host
    #[arg(long)]
    host: Option<Label>,
}

impl Selection {
    /// `from`, `to` and `host`, as a request has them.
    pub fn fields(&self) -> Result<[Option<String>; 3], Failure> {
        let [from, to] =
            time::for_request(self.from.as_deref(), self.to.as_deref(), &ZonedDateTime::now())?;
        Ok([from, to, self.host.as_ref().map(ToString::to_string)])
    }

    /// Whether the period is only a length, which ends now.
    pub fn is_latest(&self) -> bool {
        self.from.is_none() && self.ends_now()
    }

    pub fn ends_now(&self) -> bool {
        self.to.is_none()
    }
}

impl From<TimeError> for Failure {
    fn from(error: TimeError) -> Self {
        Self::BadUsage(error.to_string())
    }
}

/// Says which period an answer covers, and what is missing from it.
pub fn report(period: Option<&Period>) {
    let Some(period) = period else { return };
    say!("period: {}", show_span(&period.from, &period.to));
    if period.prorated_seconds > 1.0 {
        let interval = show_length(period.prorated_seconds);
        say!("note: the period cuts a stored interval of {interval}, which is prorated");
    }
    report_missing(period);
}

pub fn report_missing(period: &Period) {
    let shown = period.missing.len().min(MAX_GAPS);
    period.missing[..shown].iter().for_each(|gap| say!("{}", show_gap(gap)));
    match (period.missing_count as usize).saturating_sub(shown) {
        0 => {}
        more => say!("missing: {more} more; --json lists up to 100"),
    }
}

/// What to say in place of an empty table: `nothing`, unless that is not known.
pub fn report_empty(period: Option<&Period>, nothing: &str) {
    match period.is_some_and(|period| !period.measured) {
        true => say!("nothing was recorded in this period, so what happened in it is not known"),
        false => say!("{nothing}"),
    }
}

pub fn show_gap(Gap { host, from, to, reason }: &Gap) -> String {
    let host = host.as_deref().unwrap_or("all hosts");
    format!("missing: {host}, {}: {reason}", show_span(from, to))
}

/// Two times of a reply, in local time.
pub fn show_span(from: &str, to: &str) -> String {
    span_in(from, to, &TimeZone::system())
}

fn span_in(from: &str, to: &str, zone: &TimeZone) -> String {
    let Some((start, end)) = local(from, zone).zip(local(to, zone)) else {
        return format!("{from} to {to}");
    };
    let start_format = if start.offset() == end.offset() { "%F %T" } else { "%F %T %:z" };
    let end_format = if start.date() == end.date() { "%T %:z" } else { "%F %T %:z" };
    format!("{} to {}", start.strftime(start_format), end.strftime(end_format))
}

/// A time of a reply, in local time.
pub fn show_local(time: &str) -> String {
    local(time, &TimeZone::system()).map_or(time.into(), |it| it.strftime("%F %T %:z").to_string())
}

/// A time of a reply as one word, which `--from` and `--to` accept: RFC 3339 in local time.
pub fn show_rfc3339(time: &str) -> String {
    let show = |it: ZonedDateTime| {
        time::with_offset(it.timestamp(), it.time_zone()).replace("+00:00", "Z")
    };
    local(time, &TimeZone::system()).map_or(time.into(), show)
}

pub fn seconds_between(from: &str, to: &str) -> Option<f64> {
    let [from, to] = [from, to].map(|time| time.parse::<Timestamp>().ok());
    Some(to?.duration_since(from?).as_secs_f64())
}

/// A length in its largest unit and the next, such as "45 s", "5 min" or "2 h 30 min".
pub fn show_length(seconds: f64) -> String {
    let seconds = seconds.round() as u64;
    let ((large, unit), (small, subunit)) = match seconds {
        0..120 => return format!("{seconds} s"),
        120..3600 => ((seconds / 60, "min"), (seconds % 60, "s")),
        3600..86_400 => ((seconds / 3600, "h"), (seconds % 3600 / 60, "min")),
        _ => ((seconds / 86_400, "d"), (seconds % 86_400 / 3600, "h")),
    };
    if small == 0 { format!("{large} {unit}") } else { format!("{large} {unit} {small} {subunit}") }
}

fn local(time: &str, zone: &TimeZone) -> Option<ZonedDateTime> {
    Some(time.parse::<Timestamp>().ok()?.to_zoned_datetime(zone.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_repeats_the_date_and_the_offset_only_where_they_change() {
        let zone = TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").unwrap();
        let from_one = |to| span_in("2026-11-01T05:00:00.000Z", to, &zone);
        assert_eq!(from_one("2026-11-01T05:10:00Z"), "2026-11-01 01:00:00 to 01:10:00 -04:00");
        assert_eq!(
            from_one("2026-11-02T06:00:00Z"),
            "2026-11-01 01:00:00 -04:00 to 2026-11-02 01:00:00 -05:00"
        );
    }

    #[test]
    fn a_length_has_two_units_at_most() {
        let shown = [9.6, 60.0, 300.0, 9001.0, 604_800.0].map(show_length);
        assert_eq!(shown, ["10 s", "60 s", "5 min", "2 h 30 min", "7 d"]);
    }
}
