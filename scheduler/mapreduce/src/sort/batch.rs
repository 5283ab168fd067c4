//! Records in memory, which are sorted by moving small entries that stand for them.

use anyhow::{Context, Result};

use crate::{Plan, Record, Records};

const PREFIX_BYTES: usize = size_of::<u64>();

struct Entry {
    /// The key's first bytes, which settle most comparisons without a look at the record.
    prefix: u64,
    partition: u32,
    offset: u32,
    key_length: u32,
    value_length: u32,
}

pub struct Batch {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

impl Batch {
    /// The memory that a record takes in a batch.
    pub fn cost(key: &[u8], value: &[u8]) -> usize {
        key.len() + value.len() + size_of::<Entry>()
    }

    /// One that never has to move. Pages cost nothing until they are used.
    pub fn with_room(bytes: usize) -> Self {
        Self {
            bytes: Vec::with_capacity(bytes),
            entries: Vec::with_capacity(bytes / size_of::<Entry>()),
        }
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + self.entries.len() * size_of::<Entry>()
    }

    pub fn push(&mut self, partition: u32, key: &[u8], value: &[u8]) -> Result<()> {
        let offset = self.bytes.len();
        u32::try_from(offset + key.len() + value.len()).context("a record is too large to sort")?;
        let (mut prefix, known) = ([0; PREFIX_BYTES], key.len().min(PREFIX_BYTES));
        prefix[..known].copy_from_slice(&key[..known]);
        self.entries.push(Entry {
            prefix: u64::from_be_bytes(prefix),
            partition,
            offset: offset as u32,
            key_length: key.len() as u32,
            value_length: value.len() as u32,
        });
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
        Ok(())
    }

    /// By partition and key. Equal keys keep their order, with no second buffer.
    pub fn sort(&mut self, plan: &Plan) {
        let key = |entry: &Entry| entry.record(&self.bytes).0;
        // An empty record has the offset of the next.
        let arrival = |entry: &Entry| (entry.offset, entry.key_length + entry.value_length);
        match &plan.sort {
            None => self.entries.sort_unstable_by(|a, b| {
                let coarse = (a.partition, a.prefix).cmp(&(b.partition, b.prefix));
                // A key that is all in its prefix is then the start of the other.
                let fine = || match a.key_length.min(b.key_length) as usize {
                    ..=PREFIX_BYTES => a.key_length.cmp(&b.key_length),
                    _ => key(a).cmp(key(b)),
                };
                coarse.then_with(fine).then_with(|| arrival(a).cmp(&arrival(b)))
            }),
            Some(compare) => self.entries.sort_unstable_by(|a, b| {
                let coarse = a.partition.cmp(&b.partition);
                coarse
                    .then_with(|| compare(key(a), key(b)))
                    .then_with(|| arrival(a).cmp(&arrival(b)))
            }),
        }
    }

    /// The records of one partition, once they are sorted.
    pub fn partition(&self, partition: u32) -> Option<impl Records> {
        let [start, end] = [partition, partition + 1]
            .map(|it| self.entries.partition_point(|entry| entry.partition < it));
        (start < end)
            .then(|| Sorted { bytes: &self.bytes, entries: self.entries[start..end].iter() })
    }
}

impl Entry {
    #[inline]
    fn record<'a>(&self, bytes: &'a [u8]) -> Record<'a> {
        let (key, rest) = bytes[self.offset as usize..].split_at(self.key_length as usize);
        (key, &rest[..self.value_length as usize])
    }
}

struct Sorted<'a> {
    bytes: &'a [u8],
    entries: std::slice::Iter<'a, Entry>,
}

impl Records for Sorted<'_> {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        Ok(self.entries.next().map(|entry| entry.record(self.bytes)))
    }
}
