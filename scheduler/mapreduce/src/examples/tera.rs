//! TeraGen, TeraSort and TeraValidate: records of 100 bytes, the first ten of which are a random key.
//!
//! The first and the last count the sum of the records' checksums. If the two agree, the sort has
//! lost and changed nothing.

use anyhow::ensure;
use crc_fast::CrcAlgorithm::Crc32Iscsi;
use crc_fast::Digest;

use crate::{
    Emitter, FixedLength, Input, InputFile, InputFormat, Job, Output, Plan, Raw, Record, Records,
    Result, Settings, Split, Values,
};

const FORMAT: FixedLength = FixedLength { key: 10, value: 90 };
const RECORD_BYTES: u64 = 100;

#[derive(Clone, Default)]
struct Checksum(i64);

impl Checksum {
    fn add(&mut self, key: &[u8], value: &[u8]) {
        let mut sum = Digest::new(Crc32Iscsi);
        [key, value].into_iter().for_each(|part| sum.update(part));
        self.0 = self.0.wrapping_add(sum.finalize().cast_signed());
    }

    fn count(&self, out: &Output) -> Result<()> {
        out.count("Tera", "Checksum", self.0)
    }
}

/// Each record depends only on its number, so a map that runs again writes the same.
struct Rows {
    left: std::ops::Range<u64>,
    record: [u8; RECORD_BYTES as usize],
}

impl Records for Rows {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        Ok(self.left.next().map(|row| {
            fastrand::Rng::with_seed(row).fill(&mut self.record);
            self.record.split_at(FORMAT.key)
        }))
    }
}

struct Random;

impl InputFormat for Random {
    fn splits(&self, _: &[InputFile], settings: &Settings) -> Result<Vec<Split>> {
        let (rows, maps): (u64, u64) =
            (settings.parsed("rows", 0)?, settings.parsed("mapreduce.job.maps", 2)?);
        ensure!(
            (1..=1 << 40).contains(&rows),
            "say how many records to write with -D rows=N, up to 2^40"
        );
        ensure!((1..=100_000).contains(&maps), "mapreduce.job.maps must be from 1 to 100000");
        let start = |map: u64| map * rows / maps * RECORD_BYTES;
        Ok((0..maps).map(|map| Split::generated(start(map)..start(map + 1))).collect())
    }

    fn open(&self, input: &Input) -> Result<Box<dyn Records>> {
        let left = input.split().offset / RECORD_BYTES..input.split().end() / RECORD_BYTES;
        Ok(Box::new(Rows { left, record: [0; _] }))
    }
}

#[derive(Clone, Default)]
pub struct Generate(Checksum);

impl Job for Generate {
    type Key = Vec<u8>;
    type Value = Vec<u8>;

    fn plan(&self, _: &Settings) -> Result<Plan> {
        Ok(Plan::default().generating(Random).writing(Raw))
    }

    fn map(&mut self, key: &[u8], value: &[u8], out: &mut Emitter<Self>) -> Result<()> {
        self.0.add(key, value);
        out.emit(&key.into(), &value.into())
    }

    fn end_map(&mut self, out: &mut Emitter<Self>) -> Result<()> {
        self.0.count(out)
    }

    fn reduce(&mut self, key: Vec<u8>, values: &mut Values<Self>, out: &mut Output) -> Result<()> {
        values.try_for_each(|value| out.write(&key, value))
    }
}

/// It keeps the buffers of one record for the next.
#[derive(Clone, Default)]
pub struct Sort(Vec<u8>, Vec<u8>);

impl Job for Sort {
    type Key = Vec<u8>;
    type Value = Vec<u8>;

    fn plan(&self, settings: &Settings) -> Result<Plan> {
        Plan::default().reading(FORMAT).writing(Raw).totally_ordered(settings)
    }

    fn map(&mut self, key: &[u8], value: &[u8], out: &mut Emitter<Self>) -> Result<()> {
        key.clone_into(&mut self.0);
        value.clone_into(&mut self.1);
        out.emit(&self.0, &self.1)
    }

    fn reduce(&mut self, key: Vec<u8>, values: &mut Values<Self>, out: &mut Output) -> Result<()> {
        values.try_for_each(|value| out.write(&key, value))
    }
}

/// A map checks one whole file, and the one reducer the boundaries between the files.
#[derive(Clone, Default)]
pub struct Validate {
    checksum: Checksum,
    first: Option<Vec<u8>>,
    last: Vec<u8>,
}

impl Job for Validate {
    /// A file.
    type Key = String;
    /// Its first key and its last.
    type Value = (Vec<u8>, Vec<u8>);

    fn plan(&self, _: &Settings) -> Result<Plan> {
        Ok(Plan::default().reading(FORMAT))
    }

    fn map(&mut self, key: &[u8], value: &[u8], _: &mut Emitter<Self>) -> Result<()> {
        ensure!(
            *self.last <= *key,
            "the key {} comes after {}",
            hex::encode(key),
            hex::encode(&self.last)
        );
        self.checksum.add(key, value);
        self.first.get_or_insert_with(|| key.into());
        key.clone_into(&mut self.last);
        Ok(())
    }

    fn end_map(&mut self, out: &mut Emitter<Self>) -> Result<()> {
        let Some(first) = self.first.take() else { return Ok(()) };
        self.checksum.count(out)?;
        out.emit(&out.file().unwrap_or_default().into(), &(first, self.last.clone()))
    }

    fn reduce(&mut self, file: String, ranges: &mut Values<Self>, out: &mut Output) -> Result<()> {
        for (first, last) in ranges {
            ensure!(self.last <= first, "{file} begins before the file before it ends");
            out.write(&file, format!("{} to {}", hex::encode(first), hex::encode(&last)))?;
            self.last = last;
        }
        Ok(())
    }
}
