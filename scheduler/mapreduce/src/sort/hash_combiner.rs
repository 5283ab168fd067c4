//! Combines a map's records before they are sorted. Where keys repeat, as words do, a hash table
//! groups them in a fraction of the time of a sort.

use anyhow::Result;
use foldhash::HashMap;
use smallvec::SmallVec;

use super::Combine;
use crate::format::Sink;
use crate::{Record, Records};

/// Small enough for a processor's cache.
const MAX_BYTES: usize = 8 << 20;
/// With fewer records than this for a key, the table costs more than it saves.
const MIN_RECORDS_PER_KEY: usize = 2;

type Bytes = SmallVec<[u8; 24]>;

pub struct HashCombiner<'a> {
    /// Each key's values in their order, and each of those after its length.
    groups: HashMap<Bytes, Bytes>,
    records: usize,
    bytes: usize,
    /// 0 once the keys have turned out to be too many.
    max_bytes: usize,
    combine: Combine<'a>,
    next: &'a mut dyn Sink,
}

impl<'a> HashCombiner<'a> {
    /// It takes a part of the size of the sort buffer that is `next`, on top of that.
    pub fn new(combine: Combine<'a>, buffer_bytes: usize, next: &'a mut dyn Sink) -> Self {
        let max_bytes = MAX_BYTES.min(buffer_bytes / 8);
        Self { groups: HashMap::default(), records: 0, bytes: 0, max_bytes, combine, next }
    }

    /// Combines and passes on what it holds.
    pub fn flush(&mut self) -> Result<()> {
        if self.records == 0 {
            return Ok(());
        } else if self.records < MIN_RECORDS_PER_KEY * self.groups.len() {
            self.max_bytes = 0;
        }
        let groups = self.groups.iter().map(|(key, values)| (&key[..], &values[..]));
        (self.combine)(&mut Grouped { groups, key: &[], values: &[] }, self.next)?;
        self.groups.clear();
        (self.records, self.bytes) = (0, 0);
        Ok(())
    }
}

impl Sink for HashCombiner<'_> {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        if self.bytes + key.len() + value.len() >= self.max_bytes {
            self.flush()?;
            if key.len() + value.len() >= self.max_bytes {
                return self.next.put(key, value);
            }
        }
        let values = match self.groups.get_mut(key) {
            Some(values) => values,
            None => {
                self.bytes += size_of::<(Bytes, Bytes)>() + key.len();
                self.groups.entry(key.into()).or_default()
            }
        };
        values.extend_from_slice(&(value.len() as u32).to_le_bytes());
        values.extend_from_slice(value);
        self.records += 1;
        self.bytes += size_of::<u32>() + value.len();
        Ok(())
    }
}

struct Grouped<'a, I> {
    groups: I,
    key: &'a [u8],
    values: &'a [u8],
}

impl<'a, I: Iterator<Item = Record<'a>> + Send> Records for Grouped<'a, I> {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        if self.values.is_empty() {
            (self.key, self.values) = self.groups.next().unwrap_or_default();
        }
        let Some((length, rest)) = self.values.split_first_chunk() else { return Ok(None) };
        let value;
        (value, self.values) = rest.split_at(u32::from_le_bytes(*length) as usize);
        Ok(Some((self.key, value)))
    }
}

#[test]
fn each_keys_values_come_out_in_their_order_and_in_fewer_records_if_keys_repeat() {
    type Values = std::collections::BTreeMap<Vec<u8>, Vec<u8>>;
    let concatenate = |records: &mut dyn Records, sink: &mut dyn Sink| {
        let mut all = Values::new();
        while let Some((key, value)) = records.next()? {
            all.entry(key.into()).or_default().extend(value);
        }
        all.iter().try_for_each(|(key, value)| sink.put(key, value))
    };
    for (keys, expected_records) in [(5, 100..2000), (100_000, 9900..10_001)] {
        let (mut sent, mut received, mut records) = (Values::new(), Values::new(), 0);
        let mut receive = |key: &[u8], value: &[u8]| {
            received.entry(key.into()).or_default().extend(value);
            records += 1;
            Ok(())
        };
        let mut combiner = HashCombiner::new(&concatenate, 16_000, &mut receive);
        let mut random = fastrand::Rng::with_seed(1);
        for number in 0..10_000 {
            let key = random.u32(..keys).to_string().replace('0', "").into_bytes();
            let value = vec![number as u8; if number % 999 == 998 { 3000 } else { number % 3 }];
            sent.entry(key.clone()).or_default().extend(&value);
            combiner.put(&key, &value).unwrap();
        }
        combiner.flush().unwrap();
        drop(combiner);
        assert!(received == sent && expected_records.contains(&records), "{records}");
    }
}
