//! Input files, their splits, and a map's way to its bytes.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use flate2::bufread::MultiGzDecoder;
use serde::{Deserialize, Serialize};
use tenantry_yarn::store::{Entry, Store};

use crate::Settings;
use crate::settings::{MAPS, MAX_TASKS};

const BUFFER_BYTES: usize = 64 << 10;
/// As in Hadoop, a file's last split may be this much larger than the others.
const SPLIT_SLOP: f64 = 1.1;
const OTHER_CODECS: [&str; 6] = [".bz2", ".deflate", ".lz4", ".lzo", ".snappy", ".zst"];

/// One file of a job's input.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InputFile {
    /// Where it is.
    pub url: String,
    /// In bytes.
    pub length: u64,
    /// Likewise.
    pub block_size: u64,
    /// Where each block starts, and the hosts that have it.
    blocks: Vec<(u64, Vec<String>)>,
}

/// The work of one map.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Split {
    /// The URL of its file, if it has one.
    pub file: Option<String>,
    /// Its first byte.
    pub offset: u64,
    /// How many follow.
    pub length: u64,
    /// Where it had best run.
    pub hosts: Vec<String>,
}

impl Split {
    /// One that stands for a `range` of bytes which are yet to be made up.
    pub fn generated(range: Range<u64>) -> Self {
        Self { offset: range.start, length: range.end - range.start, ..Self::default() }
    }

    /// The byte after its last.
    pub fn end(&self) -> u64 {
        self.offset + self.length
    }
}

impl InputFile {
    pub(crate) fn of(Entry { url, status }: Entry) -> Self {
        let located = status.locations.iter().flat_map(|locations| &locations.blocks);
        let blocks = located.map(|block| {
            let names = block.nodes.iter().flat_map(|node| [&node.address.ip, &node.address.host]);
            let mut hosts: Vec<_> = names.cloned().collect();
            hosts.dedup();
            (block.offset, hosts)
        });
        Self {
            url: url.to_string(),
            length: status.length,
            block_size: status.block_size(),
            blocks: blocks.collect(),
        }
    }

    /// The split for a `range` of it, which had best run where the middle of that is.
    pub fn split(&self, range: Range<u64>) -> Split {
        let middle = range.start.midpoint(range.end);
        let before = &self.blocks[..self.blocks.partition_point(|(offset, _)| *offset <= middle)];
        let hosts = before.last().map(|(_, hosts)| hosts.clone()).unwrap_or_default();
        Split { file: Some(self.url.clone()), hosts, ..Split::generated(range) }
    }
}

fn is_gzip(url: &str) -> bool {
    url.ends_with(".gz")
}

/// Cuts as Hadoop Streaming does, so that a job with no reducer has the same part files.
pub(super) fn by_blocks(files: &[InputFile], settings: &Settings) -> Result<Vec<Split>> {
    let total: u64 = files.iter().map(|file| file.length).sum();
    let goal = total / u64::from(settings.within(MAPS, 2, 1..=MAX_TASKS)?);
    let least = settings.parsed("mapreduce.input.fileinputformat.split.minsize", 1_u64)?.max(1);
    let mut splits = Vec::new();
    for file in files {
        let url = &file.url;
        ensure!(
            !OTHER_CODECS.iter().any(|it| url.ends_with(it)),
            "cannot read {url}: of the compressed formats, only gzip is supported"
        );
        let (size, mut offset) = (goal.min(file.block_size).max(least), 0);
        while !is_gzip(url)
            && (file.length - offset) as f64 / size as f64 > SPLIT_SLOP
            && splits.len() <= MAX_TASKS as usize
        {
            splits.push(file.split(offset..offset + size));
            offset += size;
        }
        splits.push(file.split(offset..file.length));
    }
    Ok(splits)
}

/// What an [`InputFormat`](crate::InputFormat) reads one split from.
pub struct Input {
    pub(crate) split: Split,
    pub(crate) store: Store,
    /// The bytes that have come from the store.
    pub(crate) fetched: Arc<AtomicU64>,
}

impl Input {
    /// Which split it is.
    pub fn split(&self) -> &Split {
        &self.split
    }

    /// Whether the file is compressed. Then the split is all of it, and offsets mean nothing.
    pub fn is_compressed(&self) -> bool {
        self.split.file.as_deref().is_some_and(is_gzip)
    }

    /// The file from the split's start, unpacked. It goes on past the split's end, for the last record.
    pub fn bytes(&self) -> Result<Box<dyn BufRead + Send>> {
        let url = self.split.file.as_deref().context("this split has no file")?.parse()?;
        // In two parts, or a data node would send on for as long as the sockets had room.
        let likely = self
            .store
            .open(&url)?
            .part(self.split.offset, self.split.length + BUFFER_BYTES as u64)?;
        let rest = self.store.open(&url)?.part(self.split.offset + likely.remaining(), u64::MAX)?;
        let bytes = BufReader::with_capacity(
            BUFFER_BYTES,
            Counted(likely.chain(rest), self.fetched.clone()),
        );
        Ok(match self.is_compressed() && self.split.length > 0 {
            true => Box::new(BufReader::with_capacity(BUFFER_BYTES, MultiGzDecoder::new(bytes))),
            false => Box::new(bytes),
        })
    }
}

struct Counted<R>(R, Arc<AtomicU64>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|bytes| _ = self.1.fetch_add(*bytes as u64, Ordering::Relaxed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(url: &str, length: u64) -> InputFile {
        let blocks = (0..length).step_by(100).map(|offset| (offset, vec![format!("h{offset}")]));
        InputFile { url: url.into(), length, block_size: 100, blocks: blocks.collect() }
    }

    #[test]
    fn a_split_is_a_block_a_short_tail_joins_the_last_and_gzip_stays_whole() {
        let splits =
            by_blocks(&[file("a", 305), file("b.gz", 300), file("c", 0)], &Settings::default());
        let cuts: Vec<_> =
            splits.unwrap().iter().map(|it| (it.offset, it.length, it.hosts.concat())).collect();
        let expected =
            [(0, 100, "h0"), (100, 100, "h100"), (200, 105, "h200"), (0, 300, "h100"), (0, 0, "")];
        assert_eq!(cuts, expected.map(|(offset, length, host)| (offset, length, host.to_owned())));
    }
}
