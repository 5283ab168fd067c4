//! Free space on a file system, and the part of it that tenants must leave to the daemons.

use std::io;
use std::path::Path;

const MAX_RESERVE_BYTES: u64 = 4 << 30;

/// A file system's statistics.
#[derive(Clone, Copy, Debug, Default)]
pub struct Space {
    /// In bytes.
    pub capacity: u64,
    /// The bytes that a user other than root can still write.
    pub available: u64,
    /// How many files it can hold, or 0 if there is no fixed number.
    pub inodes: u64,
    /// How many more.
    pub available_inodes: u64,
}

impl Space {
    /// Of the one that has `path`.
    pub fn of(path: &Path) -> io::Result<Self> {
        let stats = rustix::fs::statvfs(path)?;
        Ok(Self {
            capacity: stats.f_blocks.saturating_mul(stats.f_frsize),
            available: stats.f_bavail.saturating_mul(stats.f_frsize),
            inodes: stats.f_files,
            available_inodes: stats.f_favail,
        })
    }

    /// The bytes that a data node leaves free: 5%, and 4 GiB at most. Jobs may use half of those.
    pub fn reserve(self) -> u64 {
        (self.capacity / 20).min(MAX_RESERVE_BYTES)
    }
}
