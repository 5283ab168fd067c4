//! Tables of rows over time, in tiers of growing steps.
//!
//! An interval goes to the *head* of the first tier, which is in memory, and is added to the open
//! step of the next. When a step closes, it goes to its tier's head in turn. Neither this nor a
//! reader waits for a write: `writer` logs the heads, and moves them into segments.

mod interval;
mod parquet_file;
mod reader;
mod rollup;
pub mod schema;
mod segment;
mod totals;
mod wal;
mod writer;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use prost::Message;
use tenantry_usage::Span;

pub use self::interval::Interval;
use self::interval::Record;
pub use self::reader::Reader;
use self::rollup::Rollup;
use self::schema::Schema;
use self::segment::Segment;
pub use self::totals::Row;
use self::wal::Wal;
pub use self::writer::SyncLoop;

/// The folder of this format, beside which a later one would have its own.
const FORMAT: &str = "v1";
/// While it cannot be written, a head loses its oldest records past this size.
const MAX_HEAD_BYTES: usize = 16 << 20;

/// A store. Any number of threads may use it.
pub struct Store {
    folder: PathBuf,
    schema: &'static Schema,
    max_bytes: u64,
    memory: Mutex<Memory>,
    /// Only a writer takes this lock.
    files: Mutex<Files>,
    problem: Mutex<Option<String>>,
}

struct Files {
    /// One for each tier.
    wals: Vec<Wal>,
    /// The store's size when its file system became nearly full, for as long as that lasts.
    nearly_full_cap: Option<u64>,
}

#[derive(Default)]
struct Memory {
    tiers: Vec<TierState>,
    last_serial: u64,
}

#[derive(Default)]
struct TierState {
    segments: VecDeque<Arc<Segment>>,
    head: VecDeque<Arc<Record>>,
    head_bytes: usize,
    open: Option<Rollup>,
}

impl Store {
    /// Reads what is in `folder`, and writes nothing yet. What is damaged is left out.
    pub fn open(folder: &Path, schema: &'static Schema, max_bytes: u64) -> Self {
        let folder = folder.join(FORMAT);
        let (mut memory, mut wals) = (Memory::default(), Vec::new());
        for tier in schema.tiers {
            let segments = Segment::list(&folder.join(tier.name)).into_iter().map(Arc::new);
            let mut state = TierState { segments: segments.collect(), ..TierState::default() };
            let (mut wal, records) = Wal::open(folder.join(format!("{}.wal", tier.name)));
            let sealed = state.last_serial();
            records.into_iter().filter(|it| it.last > sealed).for_each(|it| state.push(it.into()));
            wal.synced = wal.synced.max(sealed);
            memory.last_serial = memory.last_serial.max(wal.synced);
            memory.tiers.push(state);
            wals.push(wal);
        }
        // The open steps are made again. A record stays in its head until its step is logged.
        for tier in (1..schema.tiers.len()).rev() {
            let closed = memory.tiers[tier].last_serial();
            let finer = memory.tiers[tier - 1].head.iter().filter(|record| record.last > closed);
            for record in finer.cloned().collect::<Vec<_>>() {
                memory.roll_up(schema, tier, &record);
            }
        }
        Self {
            folder,
            schema,
            max_bytes,
            memory: memory.into(),
            files: Files { wals, nearly_full_cap: None }.into(),
            problem: None.into(),
        }
    }

    /// Adds the rows of `span`, which is not empty. It belongs to the steps in which it ends.
    pub fn append(&self, span: Span, interval: &Interval) {
        let mut memory = self.memory.lock();
        memory.last_serial += 1;
        let record = Record::new(
            (memory.last_serial, memory.last_serial),
            span,
            &interval.names,
            interval.tables.iter().map(|(table, cells)| (*table, cells)),
        );
        memory.push(self.schema, 0, record);
    }

    /// Its size on disk, with what is about to be written.
    pub fn bytes(&self) -> u64 {
        self.memory.lock().tiers.iter().map(TierState::bytes).sum()
    }

    /// Why the last write has failed, if it has.
    pub fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }
}

impl Memory {
    fn push(&mut self, schema: &Schema, tier: usize, record: Record) {
        if tier + 1 < schema.tiers.len() {
            self.roll_up(schema, tier + 1, &record);
        }
        self.tiers[tier].push(record.into());
    }

    fn roll_up(&mut self, schema: &Schema, tier: usize, record: &Record) {
        let step =
            Span::step_around(record.span().end.saturating_sub(1), schema.tiers[tier].step_ms);
        if self.tiers[tier].open.as_ref().is_some_and(|open| open.span != step) {
            self.close(schema, tier);
        }
        let open = self.tiers[tier].open.get_or_insert_with(|| Rollup::new(step, record));
        open.add(record, schema.tables);
        // Its records cannot leave their head before it is closed.
        if open.added_bytes >= MAX_HEAD_BYTES / 2 {
            self.close(schema, tier);
        }
    }

    /// A step may be closed twice, as when the clock goes back. Its two records then add up.
    fn close(&mut self, schema: &Schema, tier: usize) {
        if let Some(open) = self.tiers.get_mut(tier).and_then(|state| state.open.take()) {
            self.push(schema, tier, open.record());
        }
    }
}

impl TierState {
    fn push(&mut self, record: Arc<Record>) {
        self.head_bytes += record.encoded_len();
        self.head.push_back(record);
        while self.head_bytes > MAX_HEAD_BYTES && self.head.len() > 1 {
            self.pop();
        }
    }

    fn pop(&mut self) {
        self.head_bytes -= self.head.pop_front().map_or(0, |record| record.encoded_len());
    }

    fn last_serial(&self) -> u64 {
        let sealed = self.segments.back().map(|segment| segment.last);
        self.head.back().map(|record| record.last).or(sealed).unwrap_or(0)
    }

    fn bytes(&self) -> u64 {
        self.head_bytes as u64 + self.segments.iter().map(|segment| segment.bytes).sum::<u64>()
    }
}

#[cfg(test)]
mod tests;
