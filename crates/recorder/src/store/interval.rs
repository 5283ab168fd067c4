//! The rows of one stretch of time: as they are made, as they are logged, and as they are read.

use anyhow::ensure;
use indexmap::IndexSet;
use prost::Message;
use prost::encoding::{decode_varint, encode_varint};
use tenantry_usage::Span;

use super::schema::{Column, Table};

pub type NameTable = IndexSet<Box<str>, foldhash::fast::RandomState>;

/// The number of the empty text in every table of names.
pub const ABSENT: i64 = 0;

/// The number of a name, which is added if it is new.
pub fn intern(names: &mut NameTable, name: &str) -> i64 {
    if names.is_empty() {
        names.insert("".into());
    }
    // Comparing empty texts is slow on some processors, since their addresses are not mapped.
    if name.is_empty() {
        return ABSENT;
    }
    names.get_index_of(name).unwrap_or_else(|| names.insert_full(name.into()).0) as i64
}

/// Rows that are being made.
#[derive(Default)]
pub struct Interval {
    pub(super) names: NameTable,
    pub(super) tables: Vec<(&'static Table, Vec<i64>)>,
}

impl Interval {
    /// The cell for a text, which has no line break. An absent one is empty.
    pub fn text(&mut self, name: &str) -> i64 {
        intern(&mut self.names, name)
    }

    /// Adds a row, with a cell for each column.
    pub fn push(&mut self, table: &'static Table, row: &[i64]) {
        debug_assert_eq!(row.len(), table.columns.len(), "a row of {}", table.name);
        match self.tables.iter_mut().find(|(known, _)| std::ptr::eq(*known, table)) {
            Some((_, cells)) => cells.extend_from_slice(row),
            None => self.tables.push((table, row.to_vec())),
        }
    }
}

/// An interval in the write-ahead log, and in memory until it is in a segment.
#[derive(Clone, Message)]
pub struct Record {
    /// The intervals of a store are numbered from 1, whatever the clock does. This has those from
    /// `first` to `last`.
    #[prost(uint64, tag = 1)]
    pub first: u64,
    #[prost(uint64, tag = 2)]
    pub last: u64,
    #[prost(uint64, tag = 3)]
    start: u64,
    #[prost(uint64, tag = 4)]
    end: u64,
    /// One on each line.
    #[prost(string, tag = 5)]
    names: String,
    #[prost(message, repeated, tag = 6)]
    tables: Vec<RecordTable>,
}

#[derive(Clone, Message)]
struct RecordTable {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(uint32, tag = 2)]
    width: u32,
    /// Varints, row by row.
    #[prost(bytes, tag = 3)]
    cells: Vec<u8>,
}

/// Some rows of one table, as they are read.
#[derive(Default)]
pub struct Batch<'a> {
    pub names: Vec<&'a str>,
    /// For each row, that of its interval.
    pub spans: Vec<Span>,
    /// Row by row.
    pub cells: Vec<i64>,
}

impl Record {
    /// `serials` are those of the first and the last appended interval that it has.
    pub fn new(
        (first, last): (u64, u64),
        Span { start, end }: Span,
        names: &NameTable,
        tables: impl Iterator<Item = (&'static Table, impl AsRef<[i64]>)>,
    ) -> Self {
        let tables = tables.map(|(table, cells)| {
            let mut bytes = Vec::with_capacity(2 * cells.as_ref().len());
            // One more, so that the unknown value takes one byte.
            cells
                .as_ref()
                .iter()
                .for_each(|cell| encode_varint(cell.wrapping_add(1) as u64, &mut bytes));
            bytes.shrink_to_fit();
            RecordTable { name: table.name.into(), width: table.columns.len() as u32, cells: bytes }
        });
        let names = Vec::from_iter(names.iter().map(Box::as_ref)).join("\n");
        Self { first, last, start, end, names, tables: tables.collect() }
    }

    pub fn span(&self) -> Span {
        Span { start: self.start, end: self.end }
    }

    /// Its rows of `table`, if it has any.
    pub fn batch(&self, table: &Table) -> anyhow::Result<Option<Batch<'_>>> {
        let Some(stored) = self.tables.iter().find(|it| it.name == table.name) else {
            return Ok(None);
        };
        let (width, mut bytes) = (stored.width as usize, &stored.cells[..]);
        ensure!(width >= table.keys().max(1), "{} lacks a key", table.name);
        let mut batch = Batch { names: self.names.split('\n').collect(), ..Batch::default() };
        while !bytes.is_empty() {
            let start = batch.cells.len();
            for _ in 0..width {
                batch.cells.push((decode_varint(&mut bytes)? as i64).wrapping_sub(1));
            }
            batch.cells.truncate(start + table.columns.len());
            batch.cells.extend(table.columns.iter().skip(width).map(|it| it.default_cell()));
            batch.spans.push(self.span());
        }
        for (at, _) in table.columns.iter().enumerate().filter(|it| matches!(it.1, Column::Text(_)))
        {
            let mut cells = batch.cells.iter().skip(at).step_by(table.columns.len());
            ensure!(cells.all(|cell| (*cell as usize) < batch.names.len()), "a name is missing");
        }
        Ok(Some(batch))
    }
}
