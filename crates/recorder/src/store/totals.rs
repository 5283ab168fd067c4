//! A table's rows, added up by step and by their keys.

use std::borrow::Cow;

use anyhow::ensure;
use indexmap::IndexSet;
use tenantry_usage::Span;

use super::Reader;
use super::interval::{Batch, NameTable, intern};
use super::reader::Placement;
use super::schema::{Column, MAX_KEYS, Table, UNKNOWN};

const MAX_ROWS: usize = 1_000_000;
/// In place of the number of a name whose rows are left out.
const SKIPPED: i64 = -1;

/// The sums, in no order.
pub struct Totals {
    table: &'static Table,
    keys: usize,
    names: NameTable,
    rows: IndexSet<(u32, [i64; MAX_KEYS]), foldhash::fast::RandomState>,
    values: Vec<f64>,
}

/// One of them.
pub struct Row<'a> {
    /// The number of its step.
    pub step: u32,
    keys: &'a [i64],
    names: &'a NameTable,
    /// Those of the columns after the keys.
    pub values: &'a [f64],
}

impl<'a> Row<'a> {
    /// The first keys, which are texts.
    pub fn texts<const N: usize>(&self) -> [&'a str; N] {
        std::array::from_fn(|at| &*self.names[self.keys[at] as usize])
    }

    /// A key that is a number.
    pub fn number(&self, key: usize) -> i64 {
        self.keys[key]
    }

    /// The first values.
    pub fn values<const N: usize>(&self) -> [f64; N] {
        std::array::from_fn(|at| self.values[at])
    }
}

impl Reader {
    /// All rows of a table.
    pub fn totals(&mut self, table: &'static Table) -> anyhow::Result<Totals> {
        self.grouped(table, &|name| Some(name.into()))
    }

    /// With the text in the first column as `rename` has it. Rows for which it has none are left out.
    pub fn grouped(
        &mut self,
        table: &'static Table,
        rename: &dyn Fn(&str) -> Option<Cow<str>>,
    ) -> anyhow::Result<Totals> {
        let (names, rows, values) = Default::default();
        let (mut totals, steps) =
            (Totals { table, keys: table.keys(), names, rows, values }, self.steps);
        self.scan(table, &mut |batch, placement: Placement| {
            let parts_of = |interval: Span| {
                let Some((span, part)) = placement.of(interval) else { return Vec::new() };
                steps.overlaps(span).map(|(step, share)| (step as u32, part * share)).collect()
            };
            totals.add(batch, parts_of, rename);
            ensure!(totals.rows.len() <= MAX_ROWS, "it has too many rows; name a workflow");
            Ok(())
        })?;
        Ok(totals)
    }
}

impl Totals {
    /// Each row.
    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let width = self.table.columns.len() - self.keys;
        self.rows.iter().enumerate().map(move |(at, (step, keys))| Row {
            step: *step,
            keys,
            names: &self.names,
            values: &self.values[at * width..][..width],
        })
    }

    fn add(
        &mut self,
        batch: &Batch,
        parts_of: impl Fn(Span) -> Vec<(u32, f64)>,
        rename: &dyn Fn(&str) -> Option<Cow<str>>,
    ) {
        let (key_columns, value_columns) = self.table.columns.split_at(self.keys);
        // For each name of the batch, its number here: in the first column, and in any other.
        let mut numbers = vec![[None; 2]; batch.names.len()];
        let (mut interval, mut parts) = (None, Vec::new());
        'rows: for (span, row) in
            batch.spans.iter().zip(batch.cells.chunks_exact(self.table.columns.len()))
        {
            if interval.replace(*span) != Some(*span) {
                parts = parts_of(*span);
            }
            if parts.is_empty() {
                continue;
            }
            let mut keys = [0; MAX_KEYS];
            for (at, column) in key_columns.iter().enumerate() {
                keys[at] = row[at];
                if let Column::Text(_) = column {
                    let name = batch.names[row[at] as usize];
                    keys[at] = *numbers[row[at] as usize][at.min(1)].get_or_insert_with(|| {
                        let name = if at == 0 { rename(name) } else { Some(name.into()) };
                        name.map_or(SKIPPED, |name| intern(&mut self.names, &name))
                    });
                    if keys[at] == SKIPPED {
                        continue 'rows;
                    }
                }
            }
            for (step, part) in &parts {
                let (at, is_new) = self.rows.insert_full((*step, keys));
                if is_new {
                    self.values.extend(value_columns.iter().map(|it| it.default_cell() as f64));
                }
                let totals = self.values[at * value_columns.len()..].iter_mut();
                for ((total, cell), column) in totals.zip(&row[self.keys..]).zip(value_columns) {
                    match column {
                        Column::Max(_) if *cell == UNKNOWN => {}
                        Column::Max(_) => *total = total.max(*cell as f64),
                        _ => *total += *cell as f64 * part,
                    }
                }
            }
        }
    }
}
