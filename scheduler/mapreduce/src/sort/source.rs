//! One segment of a run as it is read. Its records are handed out from the buffer, with no copy.

use std::io::Read;
use std::ops::Range;

use anyhow::{Result, ensure};

const READ_BYTES: usize = 64 << 10;
const MAX_VARINT_BYTES: usize = 5;

/// A cursor over a segment's records.
#[derive(Default)]
pub struct Source {
    pub map: u32,
    buffer: Vec<u8>,
    /// Where the record is in the buffer.
    key: Range<usize>,
    end: usize,
    /// What comes after the buffer.
    rest: Option<Box<dyn Read + Send>>,
}

impl Source {
    pub fn reading(segment: impl Read + Send + 'static) -> Self {
        Self { rest: Some(Box::new(segment)), ..Self::default() }
    }

    pub fn in_memory(segment: Vec<u8>) -> Self {
        Self { buffer: segment, ..Self::default() }
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.buffer[self.key.clone()]
    }

    #[inline]
    pub fn value(&self) -> &[u8] {
        &self.buffer[self.key.end..self.end]
    }

    /// Returns false at the end.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        while self.take_record().is_none() {
            if !self.read_more()? {
                ensure!(self.end == self.buffer.len(), "a spill is damaged");
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// None unless the buffer has all of the next one.
    #[inline]
    fn take_record(&mut self) -> Option<()> {
        let mut at = self.end;
        let mut number = || varint(&self.buffer, &mut at);
        let (key_length, value_length, map) = (number()?, number()?, number()?);
        let end = Some(at + key_length + value_length).filter(|end| *end <= self.buffer.len())?;
        (self.map, self.key, self.end) = (map as u32, at..at + key_length, end);
        Some(())
    }

    #[cold]
    fn read_more(&mut self) -> Result<bool> {
        let Some(rest) = &mut self.rest else { return Ok(false) };
        self.buffer.drain(..std::mem::take(&mut self.end));
        let kept = self.buffer.len();
        self.buffer.resize(kept + READ_BYTES, 0);
        let fresh = rest.read(&mut self.buffer[kept..])?;
        self.buffer.truncate(kept + fresh);
        Ok(fresh > 0)
    }
}

#[inline]
fn varint(bytes: &[u8], at: &mut usize) -> Option<usize> {
    let mut number = 0;
    for place in 0..MAX_VARINT_BYTES {
        let byte = *bytes.get(*at)?;
        (*at, number) = (*at + 1, number | usize::from(byte & 0x7f) << (7 * place));
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_cross_the_buffers_end_and_a_torn_one_is_an_error() {
        let record = [&[1, 0x80, 0x80, 0x08, 7, b'k'][..], &[b'v'; 2 * READ_BYTES]].concat();
        let segment = [&record[..], &record, &record[..100]].concat();
        let from_disk = Source::reading(std::io::Cursor::new(segment.clone()));
        for mut source in [from_disk, Source::in_memory(segment)] {
            for _ in 0..2 {
                assert!(source.advance().unwrap());
                assert_eq!(
                    (source.map, source.key(), source.value()),
                    (7, &b"k"[..], &record[6..])
                );
            }
            assert!(source.advance().is_err());
        }
    }
}
