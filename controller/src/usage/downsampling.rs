//! Downsampling: which spans of history to merge as they age.

use std::collections::BTreeMap;

use super::UnixMs;

const SECOND: u64 = 1000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;

/// History older than the first figure is kept in steps of the second.
const STEPS: [(u64, u64); 5] = [
    (14 * DAY, DAY),
    (DAY, HOUR),
    (3 * HOUR, 10 * MINUTE),
    (20 * MINUTE, MINUTE),
    (2 * MINUTE, 10 * SECOND),
];

/// A stretch of time. Spans sort by their end, so all that reach past some time are one range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub end: UnixMs,
    pub start: UnixMs,
}

impl Span {
    /// Where to file usage that took `duration_ms` up to `end`. An ordinary report goes whole into
    /// one second. One that makes up for an outage is spread over it.
    pub fn of_report(end: UnixMs, duration_ms: u64) -> Self {
        let second = Self::step_around(end, SECOND);
        let start = end.saturating_sub(duration_ms) / SECOND * SECOND;
        if duration_ms > 3 * SECOND { Self { start, ..second } } else { second }
    }

    /// The part of the span, from 0 to 1, that lies after `time`.
    pub fn part_after(self, time: UnixMs) -> f64 {
        self.end.saturating_sub(time.max(self.start)) as f64 / (self.end - self.start) as f64
    }

    fn step_around(time: UnixMs, step: u64) -> Self {
        let start = time / step * step;
        Self { start, end: start + step }
    }
}

/// The spans to merge, under the span that replaces them. `speedup` makes history age faster.
pub fn plan(
    spans: impl Iterator<Item = Span>,
    now: UnixMs,
    speedup: u64,
) -> BTreeMap<Span, Vec<Span>> {
    let mut merges: BTreeMap<Span, Vec<Span>> = BTreeMap::new();
    for span in spans {
        let due = |(age, step): (u64, u64)| {
            let wider = Span::step_around(span.end - 1, step);
            (wider.end + age / speedup <= now && span.end - span.start < step).then_some(wider)
        };
        if let Some(wider) = STEPS.into_iter().find_map(due) {
            merges.entry(wider).or_default().push(span);
        }
    }
    merges
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_month_downsamples_to_about_a_thousand_spans_and_stays_so() {
        let now = 30 * DAY;
        let mut spans: BTreeSet<_> =
            (0..now).step_by(5000).map(|at| Span::of_report(at, SECOND)).collect();
        for (wider, merged) in plan(spans.clone().into_iter(), now, 1) {
            merged.iter().for_each(|span| assert!(spans.remove(span)));
            spans.insert(wider);
        }
        assert!((700..1100).contains(&spans.len()), "{}", spans.len());
        assert_eq!(spans.last(), Some(&Span::of_report(now - 5000, SECOND)));
        assert!(plan(spans.into_iter(), now, 1).is_empty());
    }

    #[test]
    fn usage_from_an_outage_is_spread_over_it() {
        let span = Span::of_report(99_500, 39_500);
        assert_eq!([0, 90_000, 100_000].map(|time| span.part_after(time)), [1.0, 0.25, 0.0]);
    }
}
