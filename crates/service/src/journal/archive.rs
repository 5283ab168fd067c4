//! A journal as one file, which is the form of both a backup and a checkpoint.
//!
//! It is a line with the format's version, a protobuf message, and the CRC32C of both.

use std::path::Path;

use anyhow::Context;
use prost::Message;

use super::writer::LogSize;
use super::{Index, Master, Replica};
use crate::integrity::{verified, with_checksum};

const MAGIC: &[u8] = b"tenantry journal ";
const FORMAT: &[u8] = b"1\n";

/// A master's whole state.
#[derive(Message)]
pub struct Archive {
    #[prost(string, tag = "1")]
    pub(super) master: String,
    /// The ID of the journal in etcd that `last` counts in.
    #[prost(string, tag = "2")]
    pub(super) journal: String,
    #[prost(uint64, tag = "3")]
    pub(super) last: Index,
    #[prost(bytes, optional, tag = "4")]
    pub(super) snapshot: Option<Vec<u8>>,
    /// Those after the snapshot.
    #[prost(bytes, repeated, tag = "5")]
    pub(super) records: Vec<Vec<u8>>,
}

impl Archive {
    pub(super) fn empty(master: Master) -> Self {
        Self { master: master.name().into(), ..Self::default() }
    }

    /// Whose it is.
    pub fn master(&self) -> anyhow::Result<Master> {
        let master = Master::ALL.into_iter().find(|master| master.name() == self.master);
        master.with_context(|| format!("there is no master called {:?}", self.master))
    }

    /// Reads a file.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let read = || Self::from_bytes(&std::fs::read(path)?);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Checks and decodes a file's contents.
    pub fn from_bytes(bytes: &[u8]) -> anyhow::Result<Self> {
        let rest = bytes.strip_prefix(MAGIC).context("it is no backup or checkpoint")?;
        let rest = rest
            .strip_prefix(FORMAT)
            .context("it has a later format; run the release that wrote it")?;
        let (message, _) = rest.split_last_chunk::<4>().context("it is truncated")?;
        verified(&[], bytes).context("it is damaged or truncated")?;
        Ok(Self::decode(message)?)
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.encoded_len() + 64);
        bytes.extend(MAGIC.iter().chain(FORMAT));
        self.encode(&mut bytes).expect("a vector grows");
        with_checksum(&[], bytes)
    }

    pub(super) fn load_into(self, replica: &mut impl Replica) -> anyhow::Result<LogSize> {
        let mut size = LogSize::default();
        replica.restore(self.snapshot.as_deref()).context("cannot read the last checkpoint")?;
        size.reset(self.snapshot.as_deref().unwrap_or_default());
        for record in self.records {
            replica.apply(&record).context("cannot read the journal")?;
            size.add(record.len());
        }
        Ok(LogSize { last: self.last, ..size })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As it was first written, less its checksum. Never regenerate it: later releases must read it.
    const FORMAT_1: &[u8] =
        b"tenantry journal 1\n\x0a\x0acontroller\x12\x01j\x18\x03\x22\x02ab\x2a\x01c";

    #[test]
    fn format_1_reads_whole_and_no_damage_goes_unseen() {
        let bytes = [FORMAT_1, &crc_fast::crc32_iscsi(FORMAT_1).to_le_bytes()].concat();
        let archive = Archive::from_bytes(&bytes).unwrap();
        assert_eq!((archive.master().unwrap(), archive.last), (Master::Controller, 3));
        assert_eq!(
            (archive.snapshot.as_deref(), &*archive.records[0]),
            (Some(&b"ab"[..]), &b"c"[..])
        );
        assert_eq!(archive.to_bytes(), bytes);
        for at in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1;
            assert!(
                Archive::from_bytes(&flipped).is_err()
                    && Archive::from_bytes(&bytes[..at]).is_err()
            );
        }
    }
}
