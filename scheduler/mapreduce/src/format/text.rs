//! Text files.

use std::io::{self, BufRead, Write};

use anyhow::Result;

use super::{Input, InputFormat, Lines, OutputFormat, Record, Records};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Lines, in any encoding. As input, the value is a line and the key its offset, in eight bytes with
/// the highest first. As output, a line is the key, a separator and the value.
#[derive(Clone, Debug)]
pub struct Text {
    separator: Vec<u8>,
}

impl Text {
    /// With something else than a tab between key and value.
    pub fn separated_by(separator: impl Into<Vec<u8>>) -> Self {
        Self { separator: separator.into() }
    }
}

impl Default for Text {
    fn default() -> Self {
        Self::separated_by("\t")
    }
}

impl OutputFormat for Text {
    fn write(&self, file: &mut dyn Write, key: &[u8], value: &[u8]) -> io::Result<()> {
        [key, &self.separator, value, b"\n"].iter().try_for_each(|part| file.write_all(part))
    }
}

impl InputFormat for Text {
    fn open(&self, input: &Input) -> Result<Box<dyn Records>> {
        let end = if input.is_compressed() { u64::MAX } else { input.split.end() };
        Ok(Box::new(SplitLines::new(input.bytes()?, input.split.offset, end)?))
    }
}

/// The lines that start after a split's first byte and no later than just after its last. The first
/// split has the file's first line too.
struct SplitLines<R> {
    lines: Lines<R>,
    start: u64,
    end: u64,
    key: [u8; 8],
}

impl<R: BufRead> SplitLines<R> {
    fn new(bytes: R, start: u64, end: u64) -> Result<Self> {
        let mut lines = Lines::new(bytes);
        if start > 0 {
            lines.next()?;
        }
        Ok(Self { lines, start, end, key: [0; 8] })
    }
}

impl<R: BufRead + Send> Records for SplitLines<R> {
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        let offset = self.start + self.lines.consumed;
        self.key = offset.to_be_bytes();
        let line = if offset <= self.end { self.lines.next()? } else { None };
        let line = line
            .map(|line| line.strip_prefix(BYTE_ORDER_MARK).filter(|_| offset == 0).unwrap_or(line));
        Ok(line.map(|line| (&self.key[..], line)))
    }
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use super::*;

    fn lines(text: &[u8], start: usize, end: usize) -> Vec<Vec<u8>> {
        let bytes = BufReader::with_capacity(3, &text[start..]);
        let mut split = SplitLines::new(bytes, start as u64, end as u64).unwrap();
        std::iter::from_fn(|| split.next().unwrap().map(|(_, line)| line.to_vec())).collect()
    }

    #[test]
    fn wherever_a_file_is_cut_each_line_is_in_one_split() {
        let text = b"\xef\xbb\xbfone\r\n\r\ntwo\rthree\n\n\xff\r\rlast";
        let whole = lines(text, 0, text.len());
        assert_eq!(whole, [&b"one"[..], b"", b"two", b"three", b"", b"\xff", b"", b"last"]);
        for first in 1..text.len() {
            for second in first + 1..text.len() {
                let parts = [(0, first), (first, second), (second, text.len())];
                assert_eq!(parts.map(|(start, end)| lines(text, start, end)).concat(), whole);
            }
        }
    }
}
