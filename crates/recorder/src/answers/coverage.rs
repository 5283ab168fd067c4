//! Which parts of a period were recorded.

use tenantry_api::v1::{MissingSpan, RecordedTime};
use tenantry_model::Usage;
use tenantry_usage::Span;

use crate::store::Reader;
use crate::tables::COVERAGE;

const MAX_GAPS: usize = 100;

pub struct Coverage {
    /// For each step, the milliseconds that its rows are from, and what was measured in those.
    times: Vec<(f64, Usage)>,
    spans: Vec<Span>,
}

impl Coverage {
    pub fn read(reader: &mut Reader) -> anyhow::Result<Self> {
        let steps = reader.steps;
        let (mut times, mut spans) =
            (vec![(0.0, Usage::default()); steps.count()], Vec::<Span>::new());
        reader.scan(&COVERAGE, &mut |batch, placement| {
            for (interval, &[from, to, measured]) in
                batch.spans.iter().zip(batch.cells.as_chunks().0)
            {
                let Some((placed, part)) = placement.of(*interval) else { continue };
                let span = Span { start: from as u64, end: to as u64 };
                for (step, share) in steps.overlaps(placed) {
                    times[step].0 += span.length() as f64 * part * share;
                    times[step].1 += &Usage::from_words(&[measured as u64]);
                }
                match spans.last_mut() {
                    Some(last) if last.end == span.start => last.end = span.end,
                    _ => spans.push(span),
                }
            }
            Ok(())
        })?;
        Ok(Self { times, spans })
    }

    /// For the rows that the reader has read so far. A step has no time if it lies in a gap, even
    /// where proration has given it rows. Nor has a chart's step if any of it is damaged.
    pub fn times(&self, reader: &Reader) -> Vec<RecordedTime> {
        let intact =
            self.spans.iter().flat_map(|span| span.without(reader.damaged.iter().copied()));
        let (intact, is_chart) = (Vec::from_iter(intact), self.times.len() > 1);
        let time = |(number, (milliseconds, zero)): (usize, &(f64, Usage))| {
            let meets = |spans: &[Span]| {
                spans.iter().any(|it| it.intersection(reader.steps.step(number)).is_some())
            };
            match meets(&intact) && !(is_chart && meets(&reader.damaged)) {
                true => RecordedTime { milliseconds: *milliseconds, zero_usage: zero.to_words() },
                false => RecordedTime::default(),
            }
        };
        self.times.iter().enumerate().map(time).collect()
    }

    /// The longest gaps, moved by `shift`.
    pub fn missing(self, reader: &Reader, shift: i64) -> Vec<MissingSpan> {
        let whole = reader.steps.whole;
        let unrecorded =
            whole.without(self.spans.into_iter().chain(reader.damaged.iter().copied()));
        let unrecorded =
            unrecorded.into_iter().filter(|gap| gap.length() >= Span::MIN_GAP_MS || *gap == whole);
        let damaged = whole.without(whole.without(reader.damaged.iter().copied()));
        let mut gaps: Vec<_> = unrecorded
            .map(|gap| (gap, "the agent has no record of that time"))
            .chain(damaged.into_iter().map(|gap| (gap, "a segment of the recorder is damaged")))
            .collect();
        gaps.sort_by_key(|(gap, _)| std::cmp::Reverse(gap.length()));
        let describe = |(gap, reason): (Span, &str)| {
            let Span { start, end } = gap.shifted(shift);
            MissingSpan { from_ms: start, to_ms: end, reason: reason.into() }
        };
        gaps.into_iter().take(MAX_GAPS).map(describe).collect()
    }
}
