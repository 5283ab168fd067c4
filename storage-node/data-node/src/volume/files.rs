//! A replica on disk: `ID`, which is the block's bytes and nothing else, and beside it
//! `ID_STAMP.PHASE`, with a header and the checksums. So one rename changes a replica's stamp and
//! phase together.
//!
//! The checksum of a growing chunk is overwritten in place, and a power cut can leave it ahead of
//! its data. An open replica is therefore validated by the [`Watermark`]s in its header.

use std::fs::{self, File};
use std::io;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};
use crc_fast::{CrcAlgorithm, Digest};
use tenantry_hdfs::wire::Checksums;
use tenantry_hdfs::{Kind, Result, Scheme};
use tenantry_service::sync_folder;

pub const FOLDERS: u64 = 256;
/// The folder of copies that are not whole yet.
pub const INCOMING: &str = "incoming";

/// The last byte is the format's version.
const MAGIC: [u8; 8] = *b"tenblk\0\x01";
const HEADER_BYTES: u64 = size_of::<Header>() as u64;

/// A length, and the CRC32C of all the data up to there. Both are little-endian.
#[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Watermark {
    length: [u8; 8],
    crc: [u8; 4],
}

impl Watermark {
    pub fn length(self) -> u64 {
        u64::from_le_bytes(self.length)
    }

    pub fn after(self, data: &[u8]) -> Self {
        // The state of a CRC32C is the complement of its value.
        let state = !u32::from_le_bytes(self.crc);
        let mut crc = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, state.into());
        crc.update(data);
        Self {
            length: (self.length() + data.len() as u64).to_le_bytes(),
            crc: (crc.finalize() as u32).to_le_bytes(),
        }
    }
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    magic: [u8; 8],
    algorithm: [u8; 4],
    chunk_size: [u8; 4],
    /// Moves with every packet, and so survives the death of the process.
    pub written: Watermark,
    /// Moves only when its data is on the disk, and so survives that of the machine.
    pub synced: Watermark,
}

impl Header {
    pub fn scheme(&self) -> Result<Scheme> {
        let algorithm = i32::from_le_bytes(self.algorithm);
        let said = Checksums { algorithm, chunk_size: u32::from_le_bytes(self.chunk_size) };
        let scheme = Scheme::try_from(said).ok().filter(|_| self.magic == MAGIC);
        scheme.ok_or_else(|| Kind::Checksum.because("the header of its checksums is damaged"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// A copy on its way, under this number.
    Incoming(u64),
    /// Being written, and never synced. It may come through a power cut in any state.
    New,
    /// Being written, and synced at least once.
    Open,
    Finished,
    /// Finished, and then found corrupt. The next start checks it again.
    Suspect,
}

const EXTENSIONS: [(Phase, &str); 4] = [
    (Phase::New, "new"),
    (Phase::Open, "open"),
    (Phase::Finished, "sums"),
    (Phase::Suspect, "bad"),
];

/// What a replica's files are called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name {
    pub block: u64,
    pub stamp: u64,
    pub phase: Phase,
}

impl Name {
    /// Reads the name of a file of checksums.
    pub fn parse(name: &str) -> Option<Self> {
        let (block, rest) = name.split_once('_')?;
        let (stamp, extension) = rest.split_once('.')?;
        let phase = EXTENSIONS.iter().find(|(_, known)| *known == extension)?.0;
        Some(Self { block: block.parse().ok()?, stamp: stamp.parse().ok()?, phase })
    }

    pub fn is_finished(self) -> bool {
        matches!(self.phase, Phase::Finished | Phase::Suspect)
    }

    pub fn data(self, root: &Path) -> PathBuf {
        match self.phase {
            Phase::Incoming(number) => root.join(INCOMING).join(number.to_string()),
            _ => folder(root, self.block).join(self.block.to_string()),
        }
    }

    pub fn sums(self, root: &Path) -> PathBuf {
        let extension =
            EXTENSIONS.iter().find(|(phase, _)| *phase == self.phase).map_or("part", |it| it.1);
        let mut path = self.data(root).into_os_string();
        path.push(format!("_{}.{extension}", self.stamp));
        path.into()
    }

    /// Renames it. That is durable only after [`Self::sync`].
    pub fn change(&mut self, root: &Path, stamp: u64, phase: Phase) -> io::Result<()> {
        let new = Self { stamp, phase, ..*self };
        fs::rename(self.sums(root), new.sums(root)).map(|()| *self = new)
    }

    /// Makes the names in its folder durable.
    pub fn sync(self, root: &Path) -> Result<()> {
        sync_folder(&folder(root, self.block))
            .map_err(|why| Kind::Io.because(format!("{:#}", anyhow::Error::from(why))))
    }

    /// The checksums go last, so that what a crash leaves is still a replica, and is removed again.
    pub fn remove(self, root: &Path) -> io::Result<()> {
        [self.data(root), self.sums(root)].iter().try_for_each(|file| match fs::remove_file(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        })
    }
}

pub fn folder(root: &Path, block: u64) -> PathBuf {
    root.join(format!("{:02x}", block % FOLDERS))
}

/// A replica's two files.
pub struct Files {
    pub data: File,
    sums: File,
}

impl Files {
    pub fn create(root: &Path, name: Name, scheme: Scheme) -> io::Result<Self> {
        let create =
            |path| File::options().read(true).write(true).create(true).truncate(true).open(path);
        let files = Self { sums: create(name.sums(root))?, data: create(name.data(root))? };
        let Checksums { algorithm, chunk_size } = scheme.into();
        let (algorithm, chunk_size) = (algorithm.to_le_bytes(), chunk_size.to_le_bytes());
        let header = Header { magic: MAGIC, algorithm, chunk_size, ..Header::default() };
        files.sums.write_all_at(bytes_of(&header), 0)?;
        Ok(files)
    }

    pub fn open(root: &Path, name: Name, for_writing: bool) -> Result<Self> {
        let open =
            |path| File::options().read(true).write(for_writing).open(path).map_err(read_error);
        Ok(Self { data: open(name.data(root))?, sums: open(name.sums(root))? })
    }

    pub fn header(&self) -> Result<Header> {
        let mut header = Header::default();
        self.sums.read_exact_at(bytes_of_mut(&mut header), 0).map_err(read_error)?;
        Ok(header)
    }

    pub fn read_data(&self, data: &mut [u8], offset: u64) -> Result<()> {
        self.data.read_exact_at(data, offset).map_err(read_error)
    }

    /// The checksums of the chunks from `offset` on.
    pub fn read_sums(&self, sums: &mut [u8], scheme: Scheme, offset: u64) -> Result<()> {
        self.sums.read_exact_at(sums, HEADER_BYTES + scheme.sums_size(offset)).map_err(read_error)
    }

    pub fn write_sums(&self, sums: &[u8], scheme: Scheme, offset: u64) -> io::Result<()> {
        self.sums.write_all_at(sums, HEADER_BYTES + scheme.sums_size(offset))
    }

    /// Stores the checksums of `data`, which is at `offset`.
    pub fn write_sums_of(&self, data: &[u8], scheme: Scheme, offset: u64) -> io::Result<()> {
        self.write_sums(Vec::from_iter(scheme.sums(data)).as_flattened(), scheme, offset)
    }

    pub fn mark_written(&self, mark: Watermark) -> io::Result<()> {
        self.sums.write_all_at(bytes_of(&mark), offset_of!(Header, written) as u64)
    }

    /// Makes everything up to `mark` durable.
    pub fn sync(&self, mark: Watermark) -> io::Result<()> {
        self.data.sync_data()?;
        self.sums.write_all_at(bytes_of(&[mark; 2]), offset_of!(Header, written) as u64)?;
        self.sums.sync_data()
    }

    /// Drops what is beyond `length`.
    pub fn truncate(&self, scheme: Scheme, length: u64) -> io::Result<()> {
        self.data.set_len(length)?;
        self.sums.set_len(HEADER_BYTES + scheme.sums_size(length))
    }
}

/// Tells what is wrong with a replica from a transient error, such as a lack of memory.
pub fn read_error(error: io::Error) -> tenantry_hdfs::Exception {
    let is_lost = matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof)
        || rustix::io::Errno::from_io_error(&error) == Some(rustix::io::Errno::IO);
    if is_lost { Kind::Checksum } else { Kind::Io }.because(error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_that_has_moved_in_steps_has_the_published_check_value() {
        let mark = Watermark::default().after(b"1234").after(b"").after(b"56789");
        assert_eq!((mark.length(), u32::from_le_bytes(mark.crc)), (9, 0xe306_9283));
    }
}
