//! The shapes of a store: its tables, and the tiers in which it keeps them.

/// The most keys that a table has.
pub const MAX_KEYS: usize = 4;
/// The value of a [`Column::Max`] that was not measured.
pub const UNKNOWN: i64 = -1;

/// A column by its name. In memory every cell is an integer, and a text is the number of a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    /// A key.
    Text(&'static str),
    /// A key.
    Number(&'static str),
    /// A value that adds up when rows are merged.
    Sum(&'static str),
    /// A value of which the largest is kept.
    Max(&'static str),
}

impl Column {
    pub fn name(self) -> &'static str {
        let (Self::Text(name) | Self::Number(name) | Self::Sum(name) | Self::Max(name)) = self;
        name
    }

    /// Its cell in rows that were stored before it existed.
    pub fn default_cell(self) -> i64 {
        if matches!(self, Self::Max(_)) { UNKNOWN } else { 0 }
    }
}

/// Rows with equal keys can be merged.
#[derive(Debug)]
pub struct Table {
    pub name: &'static str,
    /// The keys come first. New values go at the end.
    pub columns: &'static [Column],
    /// Whether its first two keys are a span, which is joined with one that follows it.
    pub has_spans: bool,
    /// Of the rows that share their first two keys, a downsampled interval keeps this many: those
    /// with the largest first value.
    pub largest: Option<usize>,
    /// Its memory in an open step of an hour or more, if that is above the usual.
    pub long_step_bytes: Option<usize>,
}

impl Table {
    pub const fn new(name: &'static str, columns: &'static [Column]) -> Self {
        Self { name, columns, has_spans: false, largest: None, long_step_bytes: None }
    }

    pub fn keys(&self) -> usize {
        self.columns.partition_point(|it| matches!(it, Column::Text(_) | Column::Number(_)))
    }
}

/// One resolution.
#[derive(Debug)]
pub struct Tier {
    /// Its folder.
    pub name: &'static str,
    /// The length of its intervals, a multiple of the previous tier's. The first keeps them as they come.
    pub step_ms: u64,
    /// How much time goes into a segment, unless that is full sooner.
    pub segment_ms: u64,
    pub retention_ms: u64,
    /// Its share of a full store, relative to the other tiers' weights.
    pub weight: u64,
}

/// What a store keeps.
#[derive(Debug)]
pub struct Schema {
    pub tables: &'static [&'static Table],
    /// Finest first.
    pub tiers: &'static [Tier],
}
