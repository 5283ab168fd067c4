//! Times and stretches of time, by the wall clock.

use std::time::{SystemTime, UNIX_EPOCH};

/// Milliseconds since 1970.
pub type UnixMs = u64;

/// A time before 1970 counts as 0.
pub fn unix_ms(time: SystemTime) -> UnixMs {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

/// A stretch of time. Spans sort by their end, so all that reach past some time are one range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    /// The first moment after it.
    pub end: UnixMs,
    /// Its first moment.
    pub start: UnixMs,
}

impl Span {
    /// A shorter gap in what was recorded is the second under way, or a report that came late.
    pub const MIN_GAP_MS: u64 = 2500;

    /// All times that there are.
    pub const ALL: Self = Self { start: 0, end: i64::MAX as u64 };

    /// The `length` up to `end`.
    pub fn ending_at(end: UnixMs, length: u64) -> Self {
        Self { start: end.saturating_sub(length), end }
    }

    /// The one that has `time`, among even steps from 1970 on.
    pub fn step_around(time: UnixMs, step: u64) -> Self {
        let start = time / step * step;
        Self { start, end: start + step }
    }

    /// In milliseconds.
    pub fn length(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    /// Its length.
    pub fn seconds(self) -> f64 {
        self.length() as f64 / 1e3
    }

    /// The time that is in both, if there is any.
    pub fn intersection(self, other: Self) -> Option<Self> {
        let both = Self { start: self.start.max(other.start), end: self.end.min(other.end) };
        (both.start < both.end).then_some(both)
    }

    /// The shortest span that has both.
    pub fn hull(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    /// The part of this span, from 0 to 1, that lies within `other`.
    pub fn part_within(self, other: Self) -> f64 {
        self.intersection(other).map_or(0.0, |both| both.length() as f64 / self.length() as f64)
    }

    /// So many milliseconds later.
    pub fn shifted(self, by: i64) -> Self {
        let [start, end] = [self.start, self.end].map(|time| time.saturating_add_signed(by));
        Self { start, end }
    }

    /// The parts of this span that are in none of `others`, in order.
    pub fn without(self, others: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut others: Vec<_> =
            others.into_iter().filter_map(|it| it.intersection(self)).collect();
        others.sort_unstable_by_key(|other| other.start);
        let (mut rest, mut start) = (Vec::new(), self.start);
        for other in others.into_iter().chain([Self { start: self.end, ..self }]) {
            rest.extend((start < other.start).then_some(Self { start, end: other.start }));
            start = start.max(other.end);
        }
        rest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_that_overlap_and_are_out_of_order_leave_only_the_gaps() {
        let span = |(start, end)| Span { start, end };
        let rest = span((10, 90)).without([(50, 70), (0, 20), (55, 60), (30, 50)].map(span));
        assert_eq!(rest, [(20, 30), (70, 90)].map(span));
    }
}
