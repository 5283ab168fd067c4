//! Downsampling: the sum of the intervals in one step of a tier.

use std::borrow::Cow;
use std::cmp::Reverse;

use foldhash::HashMap;
use prost::Message;
use tenantry_model::Workflow;
use tenantry_usage::Span;

use super::interval::{Interval, Record, intern};
use super::schema::{Column, MAX_KEYS, Table};

/// Past this many rows in a table, those of new workflows count for `other`. Past twice as many,
/// they are only in the finer tiers.
const MAX_ROWS: usize = 131_072;

pub struct Rollup {
    pub span: Span,
    /// Those of its first and its last interval.
    pub serials: (u64, u64),
    /// The size of the records that have gone into it.
    pub added_bytes: usize,
    sum: Interval,
    /// For each of its tables, where the row with some keys begins.
    rows: Vec<HashMap<[i64; MAX_KEYS], usize>>,
}

impl Rollup {
    /// For the step that is `span`, whose first record will be `first`.
    pub fn new(span: Span, first: &Record) -> Self {
        Self {
            span,
            serials: (first.first, first.last),
            added_bytes: 0,
            sum: Interval::default(),
            rows: Vec::new(),
        }
    }

    pub fn add(&mut self, record: &Record, tables: &[&'static Table]) {
        self.serials.1 = record.last;
        self.added_bytes += record.encoded_len();
        let mut numbers: Vec<Option<i64>> = Vec::new();
        for table in tables {
            let Ok(Some(mut batch)) = record.batch(table) else { continue };
            numbers.resize(batch.names.len(), None);
            let at = self.sum.tables.iter().position(|(known, _)| std::ptr::eq(*known, *table));
            let at = at.unwrap_or_else(|| {
                self.sum.tables.push((table, Vec::new()));
                self.rows.push(HashMap::default());
                self.rows.len() - 1
            });
            let keys = table.keys();
            for row in batch.cells.chunks_exact_mut(table.columns.len()) {
                let is_full = self.rows[at].len() >= MAX_ROWS;
                for (cell, _) in
                    row.iter_mut().zip(table.columns).filter(|it| matches!(it.1, Column::Text(_)))
                {
                    let name = batch.names[*cell as usize];
                    *cell = *numbers[*cell as usize].get_or_insert_with(|| match is_full {
                        true if !self.sum.names.contains(name) => {
                            self.sum.text(Workflow::other().as_str())
                        }
                        _ => self.sum.text(name),
                    });
                }
                self.add_row(at, keys, row);
            }
        }
    }

    fn add_row(&mut self, at: usize, keys: usize, row: &mut [i64]) {
        let ((table, cells), rows) = (&mut self.sum.tables[at], &mut self.rows[at]);
        if table.has_spans {
            return join_span(cells, row);
        }
        let key_of = |row: &[i64]| std::array::from_fn(|at| if at < keys { row[at] } else { 0 });
        if rows.len() >= MAX_ROWS && !rows.contains_key(&key_of(row)) {
            row[0] = intern(&mut self.sum.names, Workflow::other().as_str());
        }
        match rows.get(&key_of(row)) {
            Some(start) => {
                let totals = cells[*start..].iter_mut().zip(&*row).zip(table.columns).skip(keys);
                for ((total, cell), column) in totals {
                    *total = match column {
                        Column::Max(_) => (*total).max(*cell),
                        _ => total.saturating_add(*cell),
                    };
                }
            }
            None if rows.len() < 2 * MAX_ROWS => {
                rows.insert(key_of(row), cells.len());
                cells.extend_from_slice(row);
            }
            None => {}
        }
    }

    pub fn record(&self) -> Record {
        let tables =
            self.sum.tables.iter().map(|(table, cells)| (*table, largest_rows(table, cells)));
        Record::new(self.serials, self.span, &self.sum.names, tables)
    }
}

fn largest_rows<'a>(table: &Table, cells: &'a [i64]) -> Cow<'a, [i64]> {
    let Some(count) = table.largest else { return cells.into() };
    let (mut rows, value) = (Vec::from_iter(cells.chunks_exact(table.columns.len())), table.keys());
    rows.sort_unstable_by_key(|row| (row[0], row[1], Reverse(row[value])));
    let groups = rows.chunk_by(|a, b| a[..2] == b[..2]);
    groups.flat_map(|group| group.iter().take(count).copied().flatten().copied()).collect()
}

/// Extends the last row if this one begins where that ends, and is otherwise equal.
fn join_span(cells: &mut Vec<i64>, row: &[i64]) {
    match cells.rchunks_exact_mut(row.len()).next() {
        Some(last) if last[1] == row[0] && last[2..] == row[2..] => last[1] = row[1],
        _ => cells.extend_from_slice(row),
    }
}
