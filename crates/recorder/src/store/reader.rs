//! Reading a period: its middle from the coarsest tier that fits, and its ends from finer ones.

use std::sync::Arc;
use std::time::Instant;

use anyhow::ensure;
use tenantry_usage::{Span, Steps, UnixMs};

use super::interval::{Batch, Record};
use super::schema::{Table, Tier};
use super::segment::Segment;
use super::{Store, TierState, parquet_file};

/// Where a clock offset shifts the steps against a tier's intervals, a step has at least so many of those.
const MIN_UNALIGNED: u64 = 5;

/// What a store had of a period when this was made.
pub struct Reader {
    /// The period, and the steps by which it is added up.
    pub steps: Steps,
    deadline: Instant,
    pieces: Vec<Piece>,
    /// What could not be read so far.
    pub damaged: Vec<Span>,
    /// The longest interval that an end of the period has cut so far.
    pub prorated_ms: u64,
}

/// A part of the period, and one tier's data for it.
struct Piece {
    span: Span,
    is_first_tier: bool,
    segments: Vec<Arc<Segment>>,
    records: Vec<Arc<Record>>,
}

/// Which of a batch's intervals count, and for which time.
#[derive(Clone, Copy)]
pub struct Placement {
    piece: Span,
    is_first_tier: bool,
}

impl Placement {
    /// The time to which an interval's rows belong, and the part of them that does.
    pub fn of(self, interval: Span) -> Option<(Span, f64)> {
        let interval = if self.is_first_tier { Span::ending_at(interval.end, 1) } else { interval };
        Some((interval.intersection(self.piece)?, interval.part_within(self.piece)))
    }
}

impl Store {
    /// Reading fails after the `deadline`.
    pub fn reader(&self, steps: Steps, deadline: Instant) -> Reader {
        let memory = self.memory.lock();
        let complete_from: Vec<_> =
            (1..=memory.tiers.len()).map(|count| complete_from(&memory.tiers[..count])).collect();
        let mut plan = Vec::new();
        divide(steps.whole, steps, self.schema.tiers, &complete_from, &mut plan);
        let piece = |(tier, span): (usize, Span)| {
            let state = &memory.tiers[tier];
            let meets = |other: Span| other.intersection(span).is_some();
            // A tier's open step lacks what is in those of the finer tiers.
            let open = memory.tiers[..=tier].iter().filter_map(|it| it.open.as_ref());
            let open = open.filter(|open| meets(open.span)).map(|open| open.record().into());
            Piece {
                span,
                is_first_tier: tier == 0,
                segments: state.segments.iter().filter(|it| meets(it.span)).cloned().collect(),
                records: state
                    .head
                    .iter()
                    .filter(|it| meets(it.span()))
                    .cloned()
                    .chain(open)
                    .collect(),
            }
        };
        let pieces = plan.into_iter().map(piece).collect();
        Reader { steps, deadline, pieces, damaged: Vec::new(), prorated_ms: 0 }
    }
}

/// The time before which retention has deleted some of the last of these tiers.
fn complete_from(tiers: &[TierState]) -> UnixMs {
    let last = tiers.last().into_iter();
    let segments = last.clone().flat_map(|it| &it.segments).map(|it| (it.first, it.span.start));
    let head = last.flat_map(|it| &it.head).map(|it| (it.first, it.span().start));
    let open =
        tiers.iter().filter_map(|it| it.open.as_ref()).map(|it| (it.serials.0, it.span.start));
    match segments.chain(head).chain(open).reduce(|a, b| (a.0.min(b.0), a.1.min(b.1))) {
        Some((1, _)) => 0,
        Some((_, start)) => start,
        None => Span::ALL.end,
    }
}

/// Gives each part of `span` to one of the `tiers`.
fn divide(
    span: Span,
    steps: Steps,
    tiers: &[Tier],
    complete_from: &[UnixMs],
    plan: &mut Vec<(usize, Span)>,
) {
    let Some((tier, finer)) = tiers.split_last().filter(|_| span.length() > 0) else { return };
    let Some(finer_from) = complete_from[..finer.len()].iter().copied().min() else {
        return plan.push((0, span));
    };
    let is_lost = span.start < finer_from;
    let mut start = if is_lost { span.start } else { span.start.next_multiple_of(tier.step_ms) };
    // A full store can keep a finer tier for longer than this one.
    let own_from = complete_from[finer.len()];
    if finer_from < own_from {
        start = start.max(own_from.next_multiple_of(tier.step_ms));
    }
    let is_aligned =
        [steps.whole.start, steps.step_ms].iter().all(|it| it.is_multiple_of(tier.step_ms));
    let fits = steps.count() == 1 || is_aligned || steps.step_ms >= MIN_UNALIGNED * tier.step_ms;
    let whole_until = if fits { span.end - span.end % tier.step_ms } else { 0 };
    let lost_until = if is_lost { finer_from.next_multiple_of(tier.step_ms) } else { 0 };
    let end = whole_until.max(lost_until).min(span.end);
    if start >= end {
        return divide(span, steps, finer, complete_from, plan);
    }
    divide(Span { end: start, ..span }, steps, finer, complete_from, plan);
    plan.push((finer.len(), Span { start, end }));
    divide(Span { start: end, ..span }, steps, finer, complete_from, plan);
}

impl Reader {
    /// Shows the `visitor` batches that have all rows of a table in the period, and some others.
    pub(crate) fn scan(
        &mut self,
        table: &Table,
        visitor: &mut dyn FnMut(&Batch, Placement) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        for Piece { span, is_first_tier, segments, records } in &self.pieces {
            let placement = Placement { piece: *span, is_first_tier: *is_first_tier };
            let mut visit = |batch: &Batch| {
                ensure!(
                    Instant::now() < self.deadline,
                    "it took too long; ask for a shorter period"
                );
                for interval in batch.spans.chunk_by(PartialEq::eq).map(|rows| rows[0]) {
                    if placement.of(interval).is_some_and(|(_, part)| part < 1.0) {
                        self.prorated_ms = self.prorated_ms.max(interval.length());
                    }
                }
                visitor(batch, placement)
            };
            for segment in segments {
                match segment.load(table) {
                    Ok(Some(file)) => {
                        parquet_file::read(
                            table,
                            file,
                            |it| it.intersection(*span).is_some(),
                            &mut visit,
                        )?;
                    }
                    Ok(None) => {}
                    Err(error) => {
                        tracing::debug!("cannot read {}: {error:#}", segment.path.display());
                        let lost = segment.span.intersection(*span);
                        self.damaged.extend(lost.filter(|lost| !self.damaged.contains(lost)));
                    }
                }
            }
            for record in records {
                record.batch(table)?.map(|batch| visit(&batch)).transpose()?;
            }
        }
        Ok(())
    }
}
