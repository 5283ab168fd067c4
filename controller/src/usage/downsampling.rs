//! Downsampling: which spans of history to merge as they age.
//!
//! No step reaches across midnight, in UTC or in the controller's time zone. So the totals of a
//! calendar month stay exact in both.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use tenantry_usage::{Span, UnixMs};

const SECOND: u64 = 1000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;
/// Stands for a calendar month.
const MONTH: u64 = 32 * DAY;
/// A span that begins no more than this before midnight is merged with the day after.
const OVERLAP: u64 = 2 * MINUTE;

/// History older than the first figure is kept in steps of the second.
const STEPS: [(u64, u64); 5] = [
    (14 * DAY, DAY),
    (DAY, HOUR),
    (3 * HOUR, 10 * MINUTE),
    (20 * MINUTE, MINUTE),
    (2 * MINUTE, 10 * SECOND),
];

/// How hard to downsample.
#[derive(Clone, Copy)]
pub enum Pace {
    /// History ages so many times as fast as usual.
    Times(u64),
    /// Calendar months that have ended become one step each.
    Months,
}

/// Where to store usage that took `duration_ms` up to `end`. An ordinary report goes whole into
/// one second. One that makes up for an outage is spread over it.
pub fn span_of_report(end: UnixMs, duration_ms: u64) -> Span {
    match duration_ms > 3 * SECOND {
        true => span_covering(end, duration_ms),
        false => Span::step_around(end, SECOND),
    }
}

/// The whole seconds that hold `duration_ms` up to `end`.
pub fn span_covering(end: UnixMs, duration_ms: u64) -> Span {
    let start = end.saturating_sub(duration_ms) / SECOND * SECOND;
    Span { start, ..Span::step_around(end, SECOND) }
}

/// The spans to merge, under the span that replaces them.
pub fn plan(
    spans: impl Iterator<Item = Span>,
    now: UnixMs,
    pace: Pace,
    zone: &TimeZone,
) -> BTreeMap<Span, Vec<Span>> {
    let steps = match pace {
        Pace::Times(speedup) => STEPS.map(|(age, step)| (age / speedup, step)).to_vec(),
        Pace::Months => vec![(0, MONTH)],
    };
    let mut merges: BTreeMap<Span, Vec<Span>> = BTreeMap::new();
    for span in spans {
        let (last, is_month) = (span.end - 1, matches!(pace, Pace::Months));
        let [local, utc] = [zone, &TimeZone::UTC].map(|zone| calendar_span(last, zone, is_month));
        let Some(calendar) = local.zip(utc).and_then(|(local, utc)| local.intersection(utc)) else {
            continue;
        };
        let due = |&(age, step): &(u64, u64)| {
            let wider = if is_month {
                calendar
            } else {
                Span::step_around(last, step).intersection(calendar)?
            };
            (wider.end + age <= now && span.length() < step).then_some(wider)
        };
        let wider = steps.iter().find_map(due).filter(|wider| *wider != span);
        if let Some(wider) = wider.filter(|_| span.start + OVERLAP >= calendar.start) {
            merges.entry(wider).or_default().push(span);
        }
    }
    merges
}

/// The day or the month that has `time`.
fn calendar_span(time: UnixMs, zone: &TimeZone, is_month: bool) -> Option<Span> {
    let date = zone.to_datetime(Timestamp::from_millisecond(time.try_into().ok()?).ok()?).date();
    let (first, length) =
        if is_month { (date.first_of_month(), 1.month()) } else { (date, 1.day()) };
    let [start, end] = [first, first.checked_add(length).ok()?]
        .map(|date| Some(zone.to_timestamp(date.into()).ok()?.as_millisecond().max(0) as u64));
    Some(Span { start: start?, end: end? })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn downsample(spans: &mut BTreeSet<Span>, now: UnixMs, pace: Pace, zone: &TimeZone) {
        for (wider, merged) in plan(spans.clone().into_iter(), now, pace, zone) {
            merged.iter().for_each(|span| assert!(spans.remove(span)));
            spans.insert(wider);
        }
        assert!(plan(spans.iter().copied(), now, pace, zone).is_empty());
    }

    #[test]
    fn a_month_downsamples_to_about_a_thousand_spans_and_stays_so() {
        let now = 30 * DAY;
        let mut spans = (0..now).step_by(10_000).map(|at| span_of_report(at, SECOND)).collect();
        downsample(&mut spans, now, Pace::Times(1), &TimeZone::UTC);
        assert!((700..1100).contains(&spans.len()), "{}", spans.len());
        assert_eq!(spans.last(), Some(&span_of_report(now - 10_000, SECOND)));
    }

    #[test]
    fn no_step_reaches_across_the_start_of_a_month_in_utc_or_in_the_local_zone() {
        for (rule, offset) in [("NPT-5:45", "+05:45"), ("CET-1CEST,M3.5.0,M10.5.0/3", "+02:00")] {
            let zone = TimeZone::posix(rule).unwrap();
            let at = |text: &str| tenantry_api::time::unix_ms(text).unwrap();
            let april = [at(&format!("2026-04-01T00:00:00{offset}")), at("2026-04-01T00:00:00Z")];
            let reports = (april[1] - 9 * DAY..april[1] + 9 * DAY).step_by(5 * MINUTE as usize);
            let mut spans = reports.map(|at| span_of_report(at, SECOND)).collect();
            for (pace, most) in [(Pace::Times(1), 40), (Pace::Months, 3)] {
                downsample(&mut spans, april[1] + 390 * DAY, pace, &zone);
                assert!(spans.len() <= most, "{}", spans.len());
                assert!(april.iter().all(|first| spans.iter().any(|span| span.start == *first)));
            }
        }
    }

    #[test]
    fn usage_from_an_outage_is_spread_over_it() {
        let span = span_of_report(99_500, 39_500);
        let part_after = |start| span.part_within(Span { start, ..Span::ALL });
        assert_eq!([0, 90_000, 100_000].map(part_after), [1.0, 0.25, 0.0]);
    }
}
