//! A task's counters and status, which its threads update and its reporter reads.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use tenantry_yarn::status::Counters;

use crate::format::Sink;
use crate::{Record, Records};

/// The group of the engine's own counters.
pub const FRAMEWORK_GROUP: &str = "Map-Reduce Framework";
pub const MAX_COUNTERS: usize = 1000;
const MAX_NAME_BYTES: usize = 96;
const MAX_STATUS_BYTES: usize = 256;

/// The engine's own counters.
#[derive(Clone, Copy)]
pub enum TaskCounter {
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
    /// Not reported: activity that no other counter shows, which keeps the task from timing out.
    KeepAlive,
}

/// In the order of [`TaskCounter`], and with Hadoop's names where it has them.
const NAMES: [&str; TaskCounter::KeepAlive as usize] = [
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
pub struct TaskCounters {
    framework: [AtomicU64; TaskCounter::KeepAlive as usize + 1],
    /// The bytes of the input.
    pub fetched: Arc<AtomicU64>,
    own: Mutex<Counters>,
    status: Mutex<Option<String>>,
}

impl TaskCounters {
    #[inline]
    pub fn add(&self, counter: TaskCounter, amount: u64) {
        self.framework[counter as usize].fetch_add(amount, Ordering::Relaxed);
    }

    pub fn get(&self, counter: TaskCounter) -> u64 {
        self.framework[counter as usize].load(Ordering::Relaxed)
    }

    pub fn count(&self, group: &str, name: &str, amount: i64) -> Result<()> {
        self.add(TaskCounter::KeepAlive, 1);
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
        self.add(TaskCounter::KeepAlive, 1);
        *self.status.lock() = Some(status[..status.floor_char_boundary(MAX_STATUS_BYTES)].into());
    }

    pub fn status(&self) -> Option<String> {
        self.status.lock().clone()
    }

    pub fn activity(&self) -> u64 {
        self.framework.iter().map(|counter| counter.load(Ordering::Relaxed)).sum()
    }

    pub fn snapshot(&self) -> Counters {
        let named =
            NAMES.into_iter().zip(&self.framework).chain([("Map input bytes", &*self.fetched)]);
        let framework = named.map(|(name, counter)| {
            (name.to_owned(), counter.load(Ordering::Relaxed).cast_signed())
        });
        let mut counters = self.own.lock().clone();
        counters
            .insert(FRAMEWORK_GROUP.into(), framework.filter(|(_, count)| *count > 0).collect());
        counters
    }

    /// Counts the records that are read.
    pub fn reading<'a>(
        &'a self,
        records: &'a mut dyn Records,
        counter: TaskCounter,
    ) -> impl Records {
        Counted { counters: self, records, counter }
    }

    /// Likewise those that are written.
    pub fn writing<'a>(&'a self, sink: &'a mut dyn Sink, counter: TaskCounter) -> impl Sink {
        move |key: &[u8], value: &[u8]| {
            self.count_record((key, value), counter);
            sink.put(key, value)
        }
    }

    /// Each of these counters has one writer at a time, which spares every record a locked addition.
    #[inline]
    fn count_record(&self, (key, value): Record, records: TaskCounter) {
        let add = |counter: TaskCounter, amount: u64| {
            self.framework[counter as usize].store(self.get(counter) + amount, Ordering::Relaxed);
        };
        add(records, 1);
        let bytes = (key.len() + value.len()) as u64;
        match records {
            TaskCounter::MapOutput => add(TaskCounter::MapOutputBytes, bytes),
            TaskCounter::ReduceInput => add(TaskCounter::ReduceInputBytes, bytes),
            _ => {}
        }
    }
}

struct Counted<'a> {
    counters: &'a TaskCounters,
    records: &'a mut dyn Records,
    counter: TaskCounter,
}

impl Records for Counted<'_> {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        Ok(self.records.next()?.inspect(|record| self.counters.count_record(*record, self.counter)))
    }
}
