//! Files of records that have one length and nothing between them.

use std::io::{self, BufRead, Read, Write};

use anyhow::{Context, Result, ensure};

use super::{Input, InputFormat, OutputFormat, Record, Records};

/// Reads records that are a key of so many bytes, and then a value of so many.
#[derive(Clone, Copy, Debug)]
pub struct FixedLength {
    /// The length of a key.
    pub key: usize,
    /// The length of a value.
    pub value: usize,
}

/// Writes the key and the value, and nothing else.
#[derive(Clone, Copy, Debug)]
pub struct Raw;

impl OutputFormat for Raw {
    fn write(&self, file: &mut dyn Write, key: &[u8], value: &[u8]) -> io::Result<()> {
        file.write_all(key).and_then(|()| file.write_all(value))
    }
}

impl InputFormat for FixedLength {
    fn open(&self, input: &Input) -> Result<Box<dyn Records>> {
        let (split, size) = (&input.split, (self.key + self.value) as u64);
        ensure!(size > 0, "a record cannot be empty");
        let (mut bytes, first) = (input.bytes()?, split.offset.div_ceil(size));
        io::copy(&mut bytes.by_ref().take(first * size - split.offset), &mut io::sink())?;
        let left =
            if input.is_compressed() { u64::MAX } else { split.end().div_ceil(size) - first };
        Ok(Box::new(Fixed { bytes, left, key: self.key, record: vec![0; size as usize] }))
    }
}

/// The records that start in a split.
struct Fixed {
    bytes: Box<dyn BufRead + Send>,
    left: u64,
    key: usize,
    record: Vec<u8>,
}

impl Records for Fixed {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        if self.left == 0 || self.bytes.fill_buf()?.is_empty() {
            return Ok(None);
        }
        self.left -= 1;
        let size = self.record.len();
        self.bytes
            .read_exact(&mut self.record)
            .with_context(|| format!("cannot read a whole record of {size} bytes"))?;
        Ok(Some(self.record.split_at(self.key)))
    }
}
