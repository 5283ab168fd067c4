//! How far a task has come, as its threads note it and its reporter reads it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use tenantry_yarn::status::Counters;

use crate::definition::Sink;
use crate::{Record, Records};

/// The group of the engine's own counters.
pub const FIGURES: &str = "Map-Reduce Framework";
pub const MAX_COUNTERS: usize = 1000;
const MAX_NAME_BYTES: usize = 96;
const MAX_STATUS_BYTES: usize = 256;

/// The engine's own counters.
#[derive(Clone, Copy)]
pub enum Figure {
    MapInput,
    MapOutput,
    MapOutputBytes,
    CombineInput,
    CombineOutput,
    Spills,
    SpilledBytes,
    ShuffledMaps,
    ShuffledBytes,
    ReduceInput,
    ReduceInputBytes,
    ReduceOutput,
    /// No counter: signs of life that leave no other trace.
    Stirrings,
}

/// In the order of [`Figure`], and with Hadoop's names where it has them.
const NAMES: [&str; Figure::Stirrings as usize] = [
    "Map input records",
    "Map output records",
    "Map output bytes",
    "Combine input records",
    "Combine output records",
    "Map spills",
    "Spilled bytes",
    "Shuffled Maps",
    "Reduce shuffle bytes",
    "Reduce input records",
    "Reduce input bytes",
    "Reduce output records",
];

#[derive(Default)]
pub struct Tally {
    figures: [AtomicU64; Figure::Stirrings as usize + 1],
    /// The bytes of the input.
    pub fetched: Arc<AtomicU64>,
    own: Mutex<Counters>,
    status: Mutex<Option<String>>,
}

impl Tally {
    #[inline]
    pub fn add(&self, figure: Figure, amount: u64) {
        self.figures[figure as usize].fetch_add(amount, Ordering::Relaxed);
    }

    pub fn get(&self, figure: Figure) -> u64 {
        self.figures[figure as usize].load(Ordering::Relaxed)
    }

    pub fn count(&self, group: &str, name: &str, amount: i64) -> Result<()> {
        self.add(Figure::Stirrings, 1);
        let [group, name] =
            [group, name].map(|text| &text[..text.floor_char_boundary(MAX_NAME_BYTES)]);
        let mut own = self.own.lock();
        if let Some(count) = own.get_mut(group).and_then(|names| names.get_mut(name)) {
            *count = count.wrapping_add(amount);
            return Ok(());
        }
        ensure!(
            own.values().map(|names| names.len()).sum::<usize>() < MAX_COUNTERS,
            "a job may have {MAX_COUNTERS} counters"
        );
        own.entry(group.into()).or_default().insert(name.into(), amount);
        Ok(())
    }

    pub fn set_status(&self, status: &str) {
        self.add(Figure::Stirrings, 1);
        *self.status.lock() = Some(status[..status.floor_char_boundary(MAX_STATUS_BYTES)].into());
    }

    pub fn status(&self) -> Option<String> {
        self.status.lock().clone()
    }

    pub fn activity(&self) -> u64 {
        self.figures.iter().map(|figure| figure.load(Ordering::Relaxed)).sum()
    }

    pub fn counters(&self) -> Counters {
        let named =
            NAMES.into_iter().zip(&self.figures).chain([("Map input bytes", &*self.fetched)]);
        let figures = named
            .map(|(name, figure)| (name.to_owned(), figure.load(Ordering::Relaxed).cast_signed()));
        let mut counters = self.own.lock().clone();
        counters.insert(FIGURES.into(), figures.filter(|(_, count)| *count > 0).collect());
        counters
    }

    /// Counts the records that are read, and with a second figure their bytes.
    pub fn reading<'a>(
        &'a self,
        records: &'a mut dyn Records,
        figures: (Figure, Option<Figure>),
    ) -> impl Records {
        Counted { tally: self, records, figures }
    }

    /// Likewise those that are written.
    pub fn writing<'a>(
        &'a self,
        sink: &'a mut dyn Sink,
        figures: (Figure, Option<Figure>),
    ) -> impl Sink {
        move |key: &[u8], value: &[u8]| {
            self.note((key, value), figures);
            sink.put(key, value)
        }
    }

    /// Each of these figures has one writer at a time, which spares every record a locked addition.
    #[inline]
    fn note(&self, (key, value): Record, (records, bytes): (Figure, Option<Figure>)) {
        let add = |figure: Figure, amount: u64| {
            self.figures[figure as usize].store(self.get(figure) + amount, Ordering::Relaxed);
        };
        add(records, 1);
        if let Some(bytes) = bytes {
            add(bytes, (key.len() + value.len()) as u64);
        }
    }
}

struct Counted<'a> {
    tally: &'a Tally,
    records: &'a mut dyn Records,
    figures: (Figure, Option<Figure>),
}

impl Records for Counted<'_> {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        Ok(self.records.next()?.inspect(|record| self.tally.note(*record, self.figures)))
    }
}
