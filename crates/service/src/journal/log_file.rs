//! An append-only file of checksummed frames, with disk space set aside for more.
//!
//! | bytes | |
//! |---|---|
//! | 0 to 35 | the format's name and version, a random salt, the committed length, and their CRC32C |
//! | from 512 | frames: a length, the CRC32C of salt, offset and payload, and the payload |
//! | to the end | zeros |
//!
//! The committed length moves after each sync. A bad frame below it is damage. A bad frame above it
//! is a write that was interrupted, and so never acknowledged.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tempfile::TempPath;

use crate::dir::open_private;
use crate::durable::{new_draft, sync_folder};
use crate::integrity::{checksum, verified, with_checksum};

const MAGIC: &[u8; 16] = b"tenantry log 2\n\0";
const HEADER_BYTES: usize = MAGIC.len() + 8 + 8 + 4;
/// The header is rewritten in place, so it has a sector to itself.
pub const FIRST_FRAME: u64 = 512;
const FRAME_HEAD_BYTES: usize = 8;
/// Written ahead as zeros. A full disk then stops no append, and a sync changes no metadata.
const RESERVE_BYTES: u64 = 2 << 20;
const GROW_BY_BYTES: usize = 256 << 10;

/// A payload, after its frame's offset in the file.
pub type Frame = (u64, Vec<u8>);

/// What is wrong with a file's contents.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Corrupt(String);

pub struct LogFile {
    file: File,
    salt: u64,
    /// Of the last frame.
    end: u64,
    length: u64,
    /// Its folder, until the file's name is durable there.
    unsynced_folder: Option<PathBuf>,
}

/// A file that is to replace the one at some path. It is removed if it is dropped before that.
pub struct Draft {
    log: LogFile,
    temporary: TempPath,
    path: PathBuf,
}

impl Draft {
    pub fn new(path: &Path) -> anyhow::Result<Self> {
        let folder = path.parent().unwrap_or(path);
        let (file, temporary) = new_draft(path)?.into_parts();
        let (salt, unsynced_folder) = (getrandom::u64()?, Some(folder.into()));
        let log = LogFile { file, salt, end: FIRST_FRAME, length: FIRST_FRAME, unsynced_folder };
        Ok(Self { log, temporary, path: path.into() })
    }

    /// Returns the frame's offset.
    pub fn push(&mut self, payload: &[u8]) -> anyhow::Result<u64> {
        let end = self.log.write_frame(payload)?;
        Ok(std::mem::replace(&mut self.log.end, end))
    }

    /// Leaves [`Self::persist`] only what is pushed from now on to write.
    pub fn sync(&mut self) -> io::Result<()> {
        self.log.write_header()?;
        self.log.fill_reserve()?;
        self.log.file.sync_all()
    }

    /// Replaces the other file, in one step.
    pub fn persist(mut self) -> anyhow::Result<LogFile> {
        self.sync()?;
        self.temporary.persist(self.path)?;
        Ok(self.log)
    }
}

impl LogFile {
    /// Opens a file, and returns its frames too.
    pub fn open(path: &Path) -> anyhow::Result<(Self, Vec<Frame>)> {
        let (mut file, mut bytes) = (open_private(path)?, Vec::new());
        file.read_to_end(&mut bytes)?;
        let (magic, salt, committed) = parse_header(&bytes).ok_or_else(|| {
            Corrupt(if bytes.is_empty() { "it is empty" } else { "its header is invalid" }.into())
        })?;
        ensure!(magic == MAGIC, "it has a later format; run the release that wrote it");
        let length = bytes.len() as u64;
        let mut log = Self { file, salt, end: FIRST_FRAME, length, unsynced_folder: None };
        let rest = bytes.get(FIRST_FRAME as usize..).unwrap_or_default();
        let frames;
        (frames, log.end) = log.parse(rest, FIRST_FRAME, committed)?;
        // After a failed sync, Linux keeps pages that the disk lacks and takes them for clean.
        let uncommitted = bytes.get(committed as usize..log.end as usize).unwrap_or_default();
        log.file.write_all_at(uncommitted, committed)?;
        Ok((log, frames))
    }

    /// Where the next frame will be.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// For reading the frames so far while more are appended.
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { file: self.file.try_clone()?, unsynced_folder: None, ..*self })
    }

    pub fn into_file(self) -> File {
        self.file
    }

    /// Reads and checks the frames from the one at `offset` on.
    pub fn frames_from(&self, offset: u64) -> anyhow::Result<Vec<Frame>> {
        let mut bytes = vec![0; (self.end - offset) as usize];
        self.file.read_exact_at(&mut bytes, offset).context("cannot read it")?;
        Ok(self.parse(&bytes, offset, self.end)?.0)
    }

    /// Returns the frame's offset once it is durable. After a failure, the next takes its place.
    pub fn append(&mut self, payload: &[u8]) -> anyhow::Result<u64> {
        self.sync_name()?;
        let end = self.write_frame(payload)?;
        self.file.sync_data()?;
        let offset = std::mem::replace(&mut self.end, end);
        // Neither is needed for this frame. They reach the disk with the next.
        self.write_header().ok();
        self.fill_reserve().ok();
        Ok(offset)
    }

    /// Makes the rename of [`Draft::persist`] durable.
    pub fn sync_name(&mut self) -> anyhow::Result<()> {
        self.unsynced_folder.as_deref().map(sync_folder).transpose()?;
        self.unsynced_folder = None;
        Ok(())
    }

    pub fn fill_reserve(&mut self) -> io::Result<()> {
        while self.length < self.end + RESERVE_BYTES {
            self.file.write_all_at(&vec![0; GROW_BY_BYTES], self.length)?;
            self.length += GROW_BY_BYTES as u64;
        }
        Ok(())
    }

    /// Whether half of the reserve has been used.
    pub fn is_full(&self) -> bool {
        self.length < self.end + RESERVE_BYTES / 2
    }

    /// Returns where it ends.
    fn write_frame(&mut self, payload: &[u8]) -> anyhow::Result<u64> {
        let length = u32::try_from(payload.len()).context("a record may have 4 GiB")?;
        let head = [length, self.checksum(self.end, payload)].map(u32::to_le_bytes);
        self.file.write_all_at(&[head.as_flattened(), payload].concat(), self.end)?;
        let end = self.end + (FRAME_HEAD_BYTES + payload.len()) as u64;
        self.length = self.length.max(end);
        Ok(end)
    }

    fn write_header(&self) -> io::Result<()> {
        let fields = [&MAGIC[..], &self.salt.to_le_bytes(), &self.end.to_le_bytes()].concat();
        self.file.write_all_at(&with_checksum(&[], fields), 0)
    }

    /// With the salt, no payload can pass for a frame after an interrupted write.
    fn checksum(&self, offset: u64, payload: &[u8]) -> u32 {
        checksum(&[&self.salt.to_le_bytes(), &offset.to_le_bytes(), payload])
    }

    /// The valid frames in `bytes`, which are at `offset`, and where they end. They must reach `committed`.
    fn parse(
        &self,
        mut bytes: &[u8],
        mut offset: u64,
        committed: u64,
    ) -> Result<(Vec<Frame>, u64), Corrupt> {
        let mut frames = Vec::new();
        while let Some((length, rest)) = bytes.split_first_chunk()
            && let Some((sum, rest)) = rest.split_first_chunk()
            && let Some((payload, rest)) =
                rest.split_at_checked(u32::from_le_bytes(*length) as usize)
            && !payload.is_empty()
            && self.checksum(offset, payload) == u32::from_le_bytes(*sum)
        {
            frames.push((offset, payload.to_vec()));
            (bytes, offset) = (rest, offset + (FRAME_HEAD_BYTES + payload.len()) as u64);
        }
        if offset < committed {
            return Err(Corrupt(format!(
                "the record at byte {offset} of {committed} is truncated or fails its checksum"
            )));
        }
        Ok((frames, offset))
    }
}

/// The format's name, the salt and the committed length.
fn parse_header(bytes: &[u8]) -> Option<(&[u8; 16], u64, u64)> {
    let (magic, rest) = verified(&[], bytes.get(..HEADER_BYTES)?)?.split_first_chunk()?;
    let (salt, committed) = rest.split_first_chunk()?;
    Some((magic, u64::from_le_bytes(*salt), u64::from_le_bytes(committed.try_into().ok()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_first_frame(path: &Path) -> LogFile {
        let mut draft = Draft::new(path).unwrap();
        draft.push(b"first").unwrap();
        draft.persist().unwrap()
    }

    fn payloads(path: &Path) -> anyhow::Result<Vec<Vec<u8>>> {
        Ok(LogFile::open(path)?.1.into_iter().map(|(_, payload)| payload).collect())
    }

    #[test]
    fn an_interrupted_append_is_dropped_and_an_acknowledged_one_never() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let mut log = with_first_frame(&path);
        let end = log.write_frame(b"interrupted").unwrap();
        log.file.write_all_at(b"x", end - 1).unwrap();
        assert_eq!(payloads(&path).unwrap(), [b"first"]);

        let offset = log.append(b"later").unwrap();
        assert_eq!(payloads(&path).unwrap(), [b"first", b"later"]);
        log.file.write_all_at(b"x", offset + FRAME_HEAD_BYTES as u64).unwrap();
        assert!(payloads(&path).unwrap_err().is::<Corrupt>());
    }

    #[test]
    fn a_frame_that_was_synced_before_its_header_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let mut log = with_first_frame(&path);
        log.write_frame(b"later").unwrap();
        assert_eq!(payloads(&path).unwrap(), [b"first", b"later"]);
    }
}
