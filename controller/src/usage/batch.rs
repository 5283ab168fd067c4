//! Usage that is not on disk yet.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::cursor::{Cursor, Epoch};
use super::downsampling::Span;
use super::rows::{MAX_ROWS, Rows};

/// While writes to disk fail, usage waits in memory in at most this many spans.
const MAX_SPANS: usize = 600;

/// Usage and the cursors that account for it, to be stored together.
#[derive(Default)]
pub struct Batch {
    spans: BTreeMap<Span, SpanReports>,
    /// `None` removes a cursor.
    pub cursors: HashMap<Epoch, Option<Arc<Cursor>>>,
}

/// The reports of one span, as they came. Hosts share no row, so merging them would save nothing.
#[derive(Default)]
struct SpanReports {
    reports: Vec<Arc<Rows>>,
    rows: usize,
}

impl Batch {
    pub fn add(&mut self, span: Span, rows: Arc<Rows>) {
        if rows.is_empty() {
            return;
        }
        let is_full = self.spans.len() >= MAX_SPANS && !self.spans.contains_key(&span);
        let span = self.spans.keys().next_back().filter(|_| is_full).copied().unwrap_or(span);
        let entry = self.spans.entry(span).or_default();
        entry.rows += rows.len();
        entry.reports.push(rows);
        if entry.rows > 2 * MAX_ROWS {
            let mut merged = Rows::default();
            entry.reports.iter().for_each(|rows| merged.add_part(rows, 1.0));
            *entry = SpanReports { rows: merged.len(), reports: vec![merged.into()] };
        }
    }

    pub fn append(&mut self, later: Self) {
        for (span, entry) in later.spans {
            entry.reports.into_iter().for_each(|rows| self.add(span, rows));
        }
        self.cursors.extend(later.cursors);
    }

    pub fn spans(&self) -> impl Iterator<Item = (Span, &[Arc<Rows>])> {
        self.spans.iter().map(|(span, entry)| (*span, &*entry.reports))
    }

    pub fn reports(&self) -> impl Iterator<Item = (Span, &Rows)> {
        self.spans().flat_map(|(span, reports)| reports.iter().map(move |rows| (span, &**rows)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::usage::rows::examples::*;

    #[test]
    fn a_long_wait_for_the_disk_takes_bounded_memory_and_loses_nothing() {
        let (mut batch, mut rows) = (Batch::default(), Rows::default());
        (0..1000).for_each(|job| rows.add(&key(&job.to_string(), "a1"), &cpu(1)));
        let rows = Arc::new(rows);
        (0..1100).for_each(|second| batch.add(Span::of_report(second * 1000, 1000), rows.clone()));
        assert_eq!(batch.spans.len(), MAX_SPANS);
        assert!(batch.spans.values().all(|entry| entry.reports.len() * 1000 <= 2 * MAX_ROWS));
        assert_eq!(batch.reports().map(|(_, rows)| total_cpu(rows)).sum::<u64>(), 1_100_000);
    }
}
