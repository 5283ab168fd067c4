//! Files of sorted records.
//!
//! A run begins with a table that has an entry for each partition: its offset, length and CRC32C. A
//! record is the lengths of its key and value and the number of its map, as varints, and then the
//! key and the value. No run outlives its job, and one program writes and reads it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use crc_fast::{CrcAlgorithm, Digest};
use tempfile::{NamedTempFile, TempPath};

use super::Source;

/// Written at once, after one wait at the control point.
const CHUNK_BYTES: usize = 1 << 20;

/// Where a task spills to.
pub struct Disk<'a> {
    pub folder: PathBuf,
    /// Returns when so many bytes may be written.
    pub permit: &'a (dyn Fn(usize) + Sync),
}

/// One partition's part of a run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Segment {
    pub offset: u64,
    pub length: u64,
    pub checksum: u32,
}

impl Segment {
    /// In the table.
    pub const BYTES: usize = 20;

    /// For its checksum.
    pub fn digest() -> Digest {
        Digest::new(CrcAlgorithm::Crc32Iscsi)
    }

    fn encode(&self) -> Vec<u8> {
        [&self.offset.to_le_bytes()[..], &self.length.to_le_bytes(), &self.checksum.to_le_bytes()]
            .concat()
    }

    pub fn decode(bytes: &[u8; Self::BYTES]) -> Result<Self> {
        Ok(Self {
            offset: u64::from_le_bytes(bytes[..8].try_into()?),
            length: u64::from_le_bytes(bytes[8..16].try_into()?),
            checksum: u32::from_le_bytes(bytes[16..].try_into()?),
        })
    }
}

/// Its file goes when this does, unless it is another task's.
pub struct Run {
    path: TempPath,
    segments: Vec<Segment>,
}

impl Run {
    /// One segment of another task's run, once it has passed its checksum. The `permit` returns when so
    /// many bytes may be read.
    pub fn in_place(path: &Path, segment: Segment, permit: impl Fn(usize)) -> Result<Self> {
        let mut path = TempPath::try_from_path(path)?;
        path.disable_cleanup(true);
        let run = Self { path, segments: vec![segment] };
        let (mut checked, mut buffer) = (run.read(0)?, vec![0; CHUNK_BYTES]);
        loop {
            permit(CHUNK_BYTES.min(checked.file.limit() as usize));
            if checked.read(&mut buffer)? == 0 {
                return Ok(run);
            }
        }
    }

    pub fn length(&self, partition: u32) -> u64 {
        self.segments[partition as usize].length
    }

    pub fn open(&self, partition: u32) -> Result<Source> {
        self.read(partition).map(Source::reading)
    }

    fn read(&self, partition: u32) -> Result<Checked> {
        let (segment, mut file) = (self.segments[partition as usize], File::open(&self.path)?);
        file.seek(SeekFrom::Start(segment.offset))?;
        let (so_far, expected) = (Segment::digest(), segment.checksum);
        Ok(Checked { file: file.take(segment.length), so_far, expected })
    }

    pub fn keep_as(self, path: &Path) -> Result<()> {
        Ok(self.path.persist(path)?)
    }
}

/// Fails at the end if the disk has changed anything.
struct Checked {
    file: io::Take<File>,
    so_far: Digest,
    expected: u32,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.file.read(buffer)?;
        self.so_far.update(&buffer[..bytes]);
        let is_corrupt = bytes == 0 && self.so_far.finalize() != u64::from(self.expected);
        if is_corrupt {
            Err(io::Error::other("a spill has failed its checksum"))
        } else {
            Ok(bytes)
        }
    }
}

pub struct RunWriter<'a> {
    disk: &'a Disk<'a>,
    file: NamedTempFile,
    pending: Vec<u8>,
    /// How much of `pending` the current segment accounts for.
    summed: usize,
    segments: Vec<Segment>,
    current: Segment,
    checksum: Digest,
}

impl<'a> RunWriter<'a> {
    pub fn new(disk: &'a Disk<'a>, partitions: u32) -> Result<Self> {
        let file = NamedTempFile::with_prefix_in(".spill", &disk.folder).context("cannot spill")?;
        let summed = partitions as usize * Segment::BYTES;
        let current = Segment { offset: summed as u64, ..Segment::default() };
        let (pending, checksum) = (vec![0; summed], Segment::digest());
        Ok(Self { disk, file, pending, summed, segments: Vec::new(), current, checksum })
    }

    pub fn put(&mut self, map: u32, key: &[u8], value: &[u8]) -> Result<()> {
        for mut number in [key.len(), value.len(), map as usize] {
            while number >= 0x80 {
                self.pending.push(number as u8 | 0x80);
                number >>= 7;
            }
            self.pending.push(number as u8);
        }
        self.pending.extend_from_slice(key);
        self.put_encoded(value)
    }

    /// Adds records as they are in another run.
    pub fn put_encoded(&mut self, bytes: &[u8]) -> Result<()> {
        self.pending.extend_from_slice(bytes);
        if self.pending.len() >= CHUNK_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn end_partition(&mut self) {
        self.sum();
        self.current.checksum = self.checksum.finalize_reset() as u32;
        let next =
            Segment { offset: self.current.offset + self.current.length, ..Segment::default() };
        self.segments.push(std::mem::replace(&mut self.current, next));
    }

    pub fn finish(mut self) -> Result<Run> {
        self.flush()?;
        let table: Vec<u8> = self.segments.iter().flat_map(Segment::encode).collect();
        self.file.as_file().write_all_at(&table, 0).context("cannot spill")?;
        Ok(Run { path: self.file.into_temp_path(), segments: self.segments })
    }

    fn sum(&mut self) {
        let fresh = &self.pending[self.summed..];
        self.checksum.update(fresh);
        self.current.length += fresh.len() as u64;
        self.summed = self.pending.len();
    }

    fn flush(&mut self) -> Result<()> {
        self.sum();
        for chunk in self.pending.chunks(2 * CHUNK_BYTES) {
            (self.disk.permit)(chunk.len());
            self.file.write_all(chunk).context("cannot spill")?;
        }
        self.pending.clear();
        self.summed = 0;
        Ok(())
    }
}
