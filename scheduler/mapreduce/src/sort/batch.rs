//! Records in memory, which are sorted by moving a number that stands for each.
//!
//! A record that equals the last one with its key is only counted, and is repeated after the sort.
//! So a job that counts words sorts each of them about once.

use std::cmp::Ordering;
use std::hash::BuildHasher;

use anyhow::{Context, Result};
use foldhash::fast::FixedState;

use super::prefix;
use crate::{Plan, Record, Records};

/// A record is the lengths of its key and its value, in 32 bits each, and then the two.
const HEAD_BYTES: usize = 8;
/// While repeats are counted, their number comes before that.
const COUNT_BYTES: usize = size_of::<u32>();
/// The table that finds them has a slot for so many bytes of the batch.
const BYTES_PER_SLOT: usize = 128;
/// After each so many records, the table is dropped unless they have half as many repeats.
const CHECK_EVERY: usize = 1 << 16;
/// So many sorted records are fetched into the cache at once, so that their misses overlap.
const LOOK_AHEAD: usize = 32;

/// From the highest bits: the partition, the key's prefix, and where the record is. So entries sort
/// without a branch, and equal keys keep their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry(u128);

impl Entry {
    fn new(partition: u32, key: &[u8], offset: u32) -> Self {
        let rank = u128::from(partition) << prefix::BITS | prefix::of(key);
        Self(rank << u32::BITS | u128::from(offset))
    }

    /// The partition and the prefix.
    fn rank(self) -> u128 {
        self.0 >> u32::BITS
    }

    fn partition(self) -> u32 {
        (self.rank() >> prefix::BITS) as u32
    }

    fn offset(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline]
    fn record(self, bytes: &[u8]) -> Record<'_> {
        record_at(bytes, self.offset())
    }
}

#[inline]
fn record_at(bytes: &[u8], offset: usize) -> Record<'_> {
    let (head, rest) = bytes[offset..].split_first_chunk().expect("a record");
    let lengths = u64::from_le_bytes(*head);
    let (key, rest) = rest.split_at(lengths as u32 as usize);
    (key, &rest[..(lengths >> u32::BITS) as usize])
}

#[inline]
fn repeats_at(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(*bytes[..offset].last_chunk().expect("a count"))
}

pub struct Batch {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    /// The offset of the last record with a key of each hash, or 0. Empty if repeats are not counted.
    latest: Vec<u32>,
    /// The records before this offset have a count.
    counted_end: usize,
    repeats: usize,
}

impl Batch {
    /// The memory that a record would take.
    pub fn cost(&self, key: &[u8], value: &[u8]) -> usize {
        let count_bytes = if self.latest.is_empty() { 0 } else { COUNT_BYTES };
        size_of::<Entry>() + count_bytes + HEAD_BYTES + key.len() + value.len()
    }

    /// One that never has to move. Pages cost nothing until they are used.
    pub fn with_room(bytes: usize, plan: &Plan) -> Self {
        // In a job's own order, keys with other bytes may be equal, and have to keep their places.
        let slots = if plan.sort.is_none() { bytes / BYTES_PER_SLOT } else { 0 };
        Self {
            bytes: Vec::with_capacity(bytes),
            entries: Vec::with_capacity(bytes / (size_of::<Entry>() + HEAD_BYTES)),
            latest: vec![0; slots],
            counted_end: 0,
            repeats: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.entries) + size_of_val(&*self.latest)
    }

    /// Counts the record if it is a repeat, and says whether it was.
    #[inline]
    pub fn repeat(&mut self, key: &[u8], value: &[u8]) -> bool {
        let offset = self.latest_of(key).map_or(0, |offset| *offset as usize);
        if offset == 0 || record_at(&self.bytes, offset) != (key, value) {
            return false;
        }
        let Some(repeats) = repeats_at(&self.bytes, offset).checked_add(1) else { return false };
        self.bytes[offset - COUNT_BYTES..offset].copy_from_slice(&repeats.to_le_bytes());
        self.repeats += 1;
        true
    }

    pub fn push(&mut self, partition: u32, key: &[u8], value: &[u8]) -> Result<()> {
        let mut offset = self.bytes.len();
        u32::try_from(offset + self.cost(key, value)).context("a record is too large to sort")?;
        if let Some(latest) = self.latest_of(key) {
            offset += COUNT_BYTES;
            *latest = offset as u32;
            self.bytes.extend_from_slice(&[0; COUNT_BYTES]);
            self.counted_end = offset + HEAD_BYTES;
        }
        self.entries.push(Entry::new(partition, key, offset as u32));
        let lengths = (value.len() as u64) << u32::BITS | key.len() as u64;
        self.bytes.extend_from_slice(&lengths.to_le_bytes());
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
        if self.entries.len().is_multiple_of(CHECK_EVERY) && 2 * self.repeats < self.entries.len() {
            self.latest = Vec::new();
        }
        Ok(())
    }

    #[inline]
    fn latest_of(&mut self, key: &[u8]) -> Option<&mut u32> {
        let slots = Some(self.latest.len() as u128).filter(|slots| *slots > 0)?;
        let slot = (u128::from(FixedState::default().hash_one(key)) * slots) >> u64::BITS;
        self.latest.get_mut(slot as usize)
    }

    /// By partition and key. Equal keys keep their order, with no second buffer.
    pub fn sort(&mut self, plan: &Plan) {
        let key = |entry: &Entry| entry.record(&self.bytes).0;
        let in_full = |a: &Entry, b: &Entry| -> Ordering {
            let by_key = || plan.compare(key(a), key(b));
            a.partition().cmp(&b.partition()).then_with(by_key).then(a.offset().cmp(&b.offset()))
        };
        if plan.sort.is_some() {
            return self.entries.sort_unstable_by(in_full);
        }
        self.entries.sort_unstable();
        self.entries
            .chunk_by_mut(|a, b| a.rank() == b.rank())
            .filter(|tied| !prefix::is_whole(tied[0].rank()))
            .for_each(|tied| tied.sort_unstable_by(in_full));
    }

    /// The records of one partition, once they are sorted.
    pub fn partition(&self, partition: u32) -> Option<impl Records> {
        let [start, end] = [partition, partition + 1]
            .map(|it| self.entries.partition_point(|entry| entry.partition() < it));
        let left = &self.entries[start..end];
        (start < end).then(|| Sorted { batch: self, left, last: Record::default(), repeats: 0 })
    }
}

struct Sorted<'a> {
    batch: &'a Batch,
    left: &'a [Entry],
    /// The record that came last, and how often it has yet to come.
    last: Record<'a>,
    repeats: u32,
}

impl Records for Sorted<'_> {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        if self.repeats > 0 {
            self.repeats -= 1;
            return Ok(Some(self.last));
        }
        let Batch { bytes, counted_end, .. } = self.batch;
        if self.left.len().is_multiple_of(LOOK_AHEAD) {
            let values = self.left.iter().take(LOOK_AHEAD).map(|it| it.record(bytes).1);
            std::hint::black_box(values.flat_map(<[u8]>::last).fold(0, |all, byte| all ^ byte));
        }
        let Some(entry) = self.left.split_off_first() else { return Ok(None) };
        if entry.offset() < *counted_end {
            self.repeats = repeats_at(bytes, entry.offset());
        }
        self.last = entry.record(bytes);
        Ok(Some(self.last))
    }
}

#[test]
fn repeats_take_no_room_and_come_out_in_their_places() {
    let (plan, mut random) = (Plan::default(), fastrand::Rng::with_seed(1));
    // Few keys whose values seldom change, then too many keys for the table, then the few again.
    let keys = [(50, 20_000), (1 << 30, 2 * CHECK_EVERY), (50, 1000)];
    let mut batch = Batch::with_room(8 << 20, &plan);
    let (mut records, mut stored) = (Vec::new(), Vec::new());
    for (distinct, count) in keys {
        let before = batch.entries.len();
        for _ in 0..count {
            let key = random.u32(..distinct).to_string().replace('0', "").into_bytes();
            let value = vec![7; usize::from(random.u8(..50) == 0)];
            if !batch.repeat(&key, &value) {
                batch.push(0, &key, &value).unwrap();
            }
            records.push((key, value));
        }
        stored.push(batch.entries.len() - before);
    }
    assert!(stored[0] < 1000 && stored[2] == 1000, "{stored:?}");

    batch.sort(&plan);
    records.sort_by(|a, b| a.0.cmp(&b.0));
    let mut sorted = batch.partition(0).unwrap();
    for (key, value) in &records {
        assert_eq!(sorted.next().unwrap(), Some((&key[..], &value[..])));
    }
    assert_eq!(sorted.next().unwrap(), None);
}
