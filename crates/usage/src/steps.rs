//! The even steps of a chart.

use crate::{Span, UnixMs};

const MAX_STEPS: u64 = 144;
/// These fit the steps to which history is downsampled. Longer ones are whole days.
const STEPS_MS: [u64; 8] = [2_000, 5_000, 10_000, 60_000, 300_000, 600_000, 3_600_000, 21_600_000];
const DAY_MS: u64 = 86_400_000;
/// A step that is under way is shown in pieces of this length, as one report more or less would
/// sway a shorter one.
const PIECE_MS: u64 = 10_000;

/// A period, cut into steps. The last may be shorter.
#[derive(Clone, Copy, Debug)]
pub struct Steps {
    /// The period.
    pub whole: Span,
    /// The length of a step, which is not 0.
    pub step_ms: u64,
}

impl Steps {
    /// For a chart of `period`. Steps begin at round times, so they stay put as time passes.
    pub fn of_chart(period: Span, now: UnixMs) -> Self {
        let least = period.length().div_ceil(MAX_STEPS);
        let step_ms = STEPS_MS.into_iter().find(|step| *step >= least);
        let step_ms = step_ms.unwrap_or(least.next_multiple_of(DAY_MS));
        let end = period.end.next_multiple_of(step_ms).min(now - now % step_ms.min(PIECE_MS));
        let earliest = end.next_multiple_of(step_ms).saturating_sub(MAX_STEPS * step_ms);
        let first = Span::step_around(period.start.min(end.saturating_sub(1)), step_ms);
        Self { whole: Span { start: first.start.max(earliest), end }, step_ms }
    }

    /// One step for all of `period`.
    pub fn single(period: Span) -> Self {
        Self { whole: period, step_ms: period.length().max(1) }
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.whole.length().div_ceil(self.step_ms) as usize
    }

    /// The first has the number 0.
    pub fn step(&self, number: usize) -> Span {
        let start = self.whole.start + number as u64 * self.step_ms;
        Span { start, end: self.whole.end.min(start + self.step_ms) }
    }

    /// The steps that a span reaches, each with its part of the span.
    pub fn overlaps(&self, span: Span) -> impl Iterator<Item = (usize, f64)> {
        let first = (span.start.saturating_sub(self.whole.start) / self.step_ms) as usize;
        (first..self.count())
            .map(move |number| (number, span.part_within(self.step(number))))
            .take_while(|(_, part)| *part > 0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_length_has_few_steps() {
        for seconds in [0, 1, 288, 289, 86_400, 86_401, 20_000_000, 3_000_000_000] {
            let now = 1_800_000_012_345;
            let steps = Steps::of_chart(Span::ending_at(now, 1000 * seconds), now).count() as u64;
            assert!((1..=MAX_STEPS).contains(&steps), "{steps} steps for {seconds} s");
        }
    }

    #[test]
    fn the_steps_of_a_past_period_cover_all_of_it() {
        let steps = Steps::of_chart(Span { start: 61_000, end: 65_500 }, 900_000);
        assert_eq!((steps.whole, steps.count()), (Span { start: 60_000, end: 66_000 }, 3));
    }
}
