//! Usage that is not on disk yet.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tenantry_usage::{Rows, Span};

use super::cursor::{Cursor, Epoch};

/// While writes to disk fail, usage waits in memory in at most this many spans.
const MAX_SPANS: usize = 600;

/// Usage and the cursors that account for it, to be stored together.
#[derive(Default)]
pub struct Batch {
    pub spans: BTreeMap<Span, Rows>,
    /// `None` removes a cursor.
    pub cursors: HashMap<Epoch, Option<Arc<Cursor>>>,
}

impl Batch {
    pub fn add(&mut self, span: Span, rows: &Rows) {
        if rows.is_empty() {
            return;
        }
        let is_full = self.spans.len() >= MAX_SPANS && !self.spans.contains_key(&span);
        let span = self.spans.keys().next_back().filter(|_| is_full).copied().unwrap_or(span);
        self.spans.entry(span).or_default().add_part(rows, 1.0);
    }

    pub fn append(&mut self, later: Self) {
        later.spans.iter().for_each(|(span, rows)| self.add(*span, rows));
        self.cursors.extend(later.cursors);
    }
}

#[cfg(test)]
mod tests {
    use tenantry_usage::rows::examples::*;

    use super::*;
    use crate::usage::span_of_report;

    #[test]
    fn a_long_wait_for_the_disk_takes_bounded_memory_and_loses_nothing() {
        let (mut batch, mut rows) = (Batch::default(), Rows::default());
        (0..100).for_each(|job| rows.add(&key(&job.to_string(), "a1"), &cpu(1)));
        (0..1100).for_each(|second| batch.add(span_of_report(second * 1000, 1000), &rows));
        assert_eq!(batch.spans.len(), MAX_SPANS);
        assert_eq!(batch.spans.values().map(total_cpu).sum::<u64>(), 110_000);
    }
}
