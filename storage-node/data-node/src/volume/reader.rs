//! Reading a replica as it was at one moment. No byte leaves here that has not passed its checksum.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use tenantry_hdfs::transfer::PACKET_BYTES;
use tenantry_hdfs::wire::Block;
use tenantry_hdfs::{Result, SUM_BYTES, Scheme};

use super::files::Files;
use super::{Replica, Slot, Volume, cache};

/// Splits a range that starts with a chunk into packets' worth of whole chunks.
pub fn pieces(scheme: Scheme, range: Range<u64>) -> impl Iterator<Item = Range<u64>> + use<> {
    let (size, end) = (scheme.chunk_start(PACKET_BYTES as u64).max(scheme.chunk_size()), range.end);
    range.step_by(size as usize).map(move |start| start..end.min(start + size))
}

/// Data only grows, and so stays valid without the replica's lock. The last checksum does not.
pub struct Snapshot {
    files: Files,
    pub scheme: Scheme,
    pub length: u64,
    last_sum: [u8; SUM_BYTES],
    data: Vec<u8>,
    sums: Vec<u8>,
}

impl Snapshot {
    pub(super) fn take(volume: &Volume, replica: &Replica) -> Result<Self> {
        let (files, length) = (Files::open(&volume.root, replica.name, false)?, replica.length);
        let scheme = files.header()?.scheme()?;
        let mut last_sum = [0; SUM_BYTES];
        match replica.progress.as_ref().and_then(|progress| scheme.sums(&progress.tail).next()) {
            Some(sum) => last_sum = sum,
            None if length > 0 => {
                files.read_sums(&mut last_sum, scheme, scheme.chunk_start(length - 1))?
            }
            None => {}
        }
        Ok(Self { files, scheme, length, last_sum, data: Vec::new(), sums: Vec::new() })
    }

    /// The pieces of whole chunks that cover a range.
    pub fn pieces(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> + use<> {
        let end = range.end.next_multiple_of(self.scheme.chunk_size()).min(self.length);
        pieces(
            self.scheme,
            self.scheme.chunk_start(range.start)..if range.is_empty() { 0 } else { end },
        )
    }

    /// The checksums and the data of a piece.
    pub(super) fn read(&mut self, piece: Range<u64>) -> Result<(&[u8], &[u8])> {
        self.data.resize((piece.end - piece.start) as usize, 0);
        self.sums.resize(self.scheme.sums_size(piece.end - piece.start) as usize, 0);
        self.files.read_data(&mut self.data, piece.start)?;
        self.files.read_sums(&mut self.sums, self.scheme, piece.start)?;
        if let Some(last) = self.sums.last_chunk_mut().filter(|_| piece.end == self.length) {
            *last = self.last_sum;
        }
        self.scheme.verify(&self.data, &self.sums, piece.start)?;
        Ok((&self.sums, &self.data))
    }

    /// The checksums of the last piece, and the file that has its data.
    pub fn source(&self) -> (&[u8], &File) {
        (&self.sums, &self.files.data)
    }
}

/// A snapshot whose damage is reported to the volume.
#[derive(derive_more::Deref)]
pub struct Reader<'a> {
    pub stamp: u64,
    pub is_finished: bool,
    volume: &'a Volume,
    slot: Arc<Slot>,
    epoch: u64,
    #[deref]
    snapshot: Snapshot,
}

impl Volume {
    pub fn read(&self, block: &Block) -> Result<Reader<'_>> {
        let slot = self.slot(block.id)?;
        let mut replica = slot.replica.lock();
        replica.check(block)?;
        let snapshot =
            Snapshot::take(self, &replica).map_err(|why| self.on_error(&mut replica, why))?;
        let (name, epoch) = (replica.name, replica.epoch);
        drop(replica);
        Ok(Reader {
            stamp: name.stamp,
            is_finished: name.is_finished(),
            volume: self,
            slot,
            epoch,
            snapshot,
        })
    }
}

impl Reader<'_> {
    /// The checksums and the data of a piece.
    pub fn read(&mut self, piece: Range<u64>) -> Result<(&[u8], &[u8])> {
        self.snapshot.read(piece).map_err(|why| {
            let mut replica = self.slot.replica.lock();
            // In a later epoch it may have been truncated meanwhile.
            if replica.epoch == self.epoch { self.volume.on_error(&mut replica, why) } else { why }
        })
    }

    /// Whether the kernel can send a piece from the file, once it has passed. It holds the pages
    /// until the reader has them. So they must not be truncated, as an open replica's can be, or dropped.
    pub fn can_splice(&self) -> bool {
        self.is_finished && !self.volume.drops_cache
    }
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        if self.volume.drops_cache {
            cache::drop_pages(&self.snapshot.files.data);
        }
    }
}
