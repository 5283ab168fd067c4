//! Lines as Hadoop reads them: LF, CR and CRLF each end one.

use std::io::BufRead;

use anyhow::{Result, ensure};

/// A task holds a few copies of its longest record.
const MAX_LINE_BYTES: usize = 32 << 20;

pub struct Lines<R> {
    input: R,
    line: Vec<u8>,
    /// The bytes of all lines so far, with their ends.
    pub consumed: u64,
}

impl<R: BufRead> Lines<R> {
    pub fn new(input: R) -> Self {
        Self { input, line: Vec::new(), consumed: 0 }
    }

    pub fn next(&mut self) -> Result<Option<&[u8]>> {
        self.line.clear();
        loop {
            let buffer = self.input.fill_buf()?;
            if buffer.is_empty() {
                return Ok(Some(&self.line[..]).filter(|line| !line.is_empty()));
            }
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            let (text, ending) = (&buffer[..end.unwrap_or(buffer.len())], end.map(|at| buffer[at]));
            ensure!(self.line.len() + text.len() <= MAX_LINE_BYTES, "a line is longer than 32 MiB");
            self.line.extend_from_slice(text);
            let taken = text.len() + usize::from(ending.is_some());
            self.take(taken);
            if ending == Some(b'\r') && self.input.fill_buf()?.first() == Some(&b'\n') {
                self.take(1);
            }
            if ending.is_some() {
                return Ok(Some(&self.line));
            }
        }
    }

    fn take(&mut self, bytes: usize) {
        self.input.consume(bytes);
        self.consumed += bytes as u64;
    }
}
