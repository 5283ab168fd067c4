//! Downsampling: the sum of the intervals in one step of a tier.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use prost::Message;
use tenantry_model::Workflow;
use tenantry_usage::Span;

use super::interval::{Interval, Record, intern};
use super::schema::{Column, Table};

/// Once a table takes this much memory, with the names that it has brought, its new rows count for `other`.
const FULL_BYTES: usize = 6 << 20;
/// With this much more, they are only in the finer tiers.
const OTHER_BYTES: usize = 1 << 20;
const LONG_STEP_MS: u64 = 3_600_000;
/// What a row and a name take beside their contents.
const ROW_BYTES: usize = 10;
const NAME_BYTES: usize = 64;

pub struct Rollup {
    pub span: Span,
    /// Those of its first and its last interval.
    pub serials: (u64, u64),
    /// The size of the records that have gone into it.
    pub added_bytes: usize,
    sum: Interval,
    /// One for each of its tables.
    indexes: Vec<Index>,
    hasher: RandomState,
}

struct Index {
    /// Where each row begins, by the hash of its keys.
    rows: HashTable<u32>,
    /// About how much memory the table takes.
    bytes: usize,
    full_bytes: usize,
}

impl Rollup {
    /// For the step that is `span`, whose first record will be `first`.
    pub fn new(span: Span, first: &Record) -> Self {
        Self {
            span,
            serials: (first.first, first.last),
            added_bytes: 0,
            sum: Interval::default(),
            indexes: Vec::new(),
            hasher: RandomState::default(),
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
                let is_long = self.span.length() >= LONG_STEP_MS;
                let full_bytes = table.long_step_bytes.filter(|_| is_long).unwrap_or(FULL_BYTES);
                self.indexes.push(Index { rows: HashTable::new(), bytes: 0, full_bytes });
                self.indexes.len() - 1
            });
            let keys = table.keys();
            for row in batch.cells.chunks_exact_mut(table.columns.len()) {
                for (cell, _) in
                    row.iter_mut().zip(table.columns).filter(|it| matches!(it.1, Column::Text(_)))
                {
                    let name = batch.names[*cell as usize];
                    let number = &mut numbers[*cell as usize];
                    *number = number.or_else(|| self.number_of(name, at));
                    *cell = number.unwrap_or_else(|| self.sum.text(Workflow::other().as_str()));
                }
                self.add_row(at, keys, row);
            }
        }
    }

    /// None if the name is new, and the table `at` has no room for it.
    fn number_of(&mut self, name: &str, at: usize) -> Option<i64> {
        if !name.is_empty() && !self.sum.names.contains(name) {
            let index = Some(&mut self.indexes[at]).filter(|it| it.bytes < it.full_bytes)?;
            index.bytes += NAME_BYTES + name.len();
        }
        Some(self.sum.text(name))
    }

    fn add_row(&mut self, at: usize, keys: usize, row: &mut [i64]) {
        let ((table, cells), Index { rows, bytes, full_bytes }) =
            (&mut self.sum.tables[at], &mut self.indexes[at]);
        if table.has_spans {
            return join_span(cells, row);
        }
        let find = |row: &[i64]| {
            let has_keys = |start: &u32| cells[*start as usize..].starts_with(&row[..keys]);
            rows.find(self.hasher.hash_one(&row[..keys]), has_keys).map(|start| *start as usize)
        };
        let mut found = find(row);
        if found.is_none() && bytes >= full_bytes {
            row[0] = intern(&mut self.sum.names, Workflow::other().as_str());
            found = find(row);
        }
        match found {
            Some(start) => {
                let totals = cells[start..].iter_mut().zip(&*row).zip(table.columns).skip(keys);
                for ((total, cell), column) in totals {
                    *total = match column {
                        Column::Max(_) => (*total).max(*cell),
                        _ => total.saturating_add(*cell),
                    };
                }
            }
            None if *bytes < *full_bytes + OTHER_BYTES => {
                let start = cells.len() as u32;
                cells.extend_from_slice(row);
                let hash = |start: &u32| self.hasher.hash_one(&cells[*start as usize..][..keys]);
                rows.insert_unique(hash(&start), start, hash);
                *bytes += ROW_BYTES + size_of_val(row);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tables::{PENDING, STALLS, USAGE};

    fn record(fill: impl Fn(&mut Interval)) -> Record {
        let mut interval = Interval::default();
        fill(&mut interval);
        let tables = interval.tables.iter().map(|(table, cells)| (*table, cells));
        Record::new((1, 1), Span { start: 0, end: 1 }, &interval.names, tables)
    }

    #[test]
    fn a_flood_of_names_in_one_table_counts_for_other_there_and_leaves_the_rest_alone() {
        let flood = record(|to| {
            for number in 0..100_000 {
                let name = to.text(&number.to_string());
                to.push(&PENDING, &[name, 1]);
            }
        });
        let late = record(|to| {
            let name = to.text("late");
            to.push(&PENDING, &[name, 1]);
            to.push(&STALLS, &[name, 0, 0, 1]);
        });
        let mut rollup = Rollup::new(flood.span(), &flood);
        [flood, late].iter().for_each(|record| rollup.add(record, &[&PENDING, &STALLS]));
        assert!(rollup.indexes[0].bytes < FULL_BYTES + OTHER_BYTES);
        let sum = rollup.record();
        let last_names = [&PENDING, &STALLS].map(|table| {
            let batch = sum.batch(table).unwrap().unwrap();
            batch.names[batch.cells[batch.cells.len() - table.columns.len()] as usize]
        });
        assert_eq!(last_names, ["other", "late"]);
    }

    #[test]
    fn a_day_keeps_the_usage_of_130_000_jobs_by_name() {
        let jobs = record(|to| {
            for number in 0..130_000 {
                let mut row = vec![1; USAGE.columns.len()];
                (row[0], row[1]) =
                    (to.text(&format!("ci/job_1798761600000_{number}")), to.text(""));
                to.push(&USAGE, &row);
            }
        });
        let mut rollup = Rollup::new(Span { start: 0, end: 24 * LONG_STEP_MS }, &jobs);
        rollup.add(&jobs, &[&USAGE]);
        assert_eq!(rollup.indexes[0].rows.len(), 130_000);
        assert!(!rollup.sum.names.contains("other"));
    }
}
