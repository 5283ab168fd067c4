//! A master's state as a checkpoint takes it.

use crate::durable::SYNC_EVERY_BYTES;

/// A state that is encoded as it is written, off the runtime's threads.
pub trait Snapshot: Sized + Send + 'static {
    /// Its bytes, in pieces of about a megabyte at most.
    fn pieces(&self) -> impl Iterator<Item = impl AsRef<[u8]>>;

    /// Its bytes, all at once.
    fn into_bytes(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.pieces().for_each(|piece| bytes.extend(piece.as_ref()));
        bytes
    }
}

impl Snapshot for Vec<u8> {
    fn pieces(&self) -> impl Iterator<Item = impl AsRef<[u8]>> {
        self.chunks(SYNC_EVERY_BYTES)
    }

    fn into_bytes(self) -> Vec<u8> {
        self
    }
}
