//! Checksums on what is stored, and the error for a file that fails one.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use crc_fast::{CrcAlgorithm, Digest};

/// A stored file is not as it was written.
#[derive(Debug, thiserror::Error)]
#[error("{} is damaged: {why}; see \"A file is corrupt\" in the troubleshooting guide", .path.display())]
pub struct Damaged {
    path: PathBuf,
    why: String,
}

impl Damaged {
    /// With what is wrong, and any advice.
    pub fn new(path: &Path, why: impl Display) -> Self {
        Self { path: path.into(), why: format!("{why:#}") }
    }
}

/// The message for something stored whose format this release does not read.
pub fn unknown_format(what: impl Display, found: impl Display, known: impl Display) -> String {
    format!(
        "{what} has format {found} and this Tenantry reads {known}; run the release that wrote it"
    )
}

/// The CRC32C of the `parts`, one after another.
pub fn checksum(parts: &[&[u8]]) -> u32 {
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    parts.iter().for_each(|part| digest.update(part));
    digest.finalize() as u32
}

/// Appends a checksum that also covers the `key` under which the value is stored.
pub fn with_checksum(key: &[u8], mut value: Vec<u8>) -> Vec<u8> {
    value.extend(checksum(&[key, &value]).to_le_bytes());
    value
}

/// The value that [`with_checksum`] was given, if neither it nor its key has changed.
pub fn verified<'a>(key: &[u8], stored: &'a [u8]) -> Option<&'a [u8]> {
    let (value, sum) = stored.split_last_chunk()?;
    (checksum(&[key, value]) == u32::from_le_bytes(*sum)).then_some(value)
}
