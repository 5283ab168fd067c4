//! CPU and memory, which are granted together.

use std::ops::{Add, Sub};

use bytesize::ByteSize;
use derive_more::{Display, Sum};
use serde::{Deserialize, Serialize};

/// What a node has, or a container holds. The arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, Sum)]
#[display("{cores} core{} and {}", if *cores == 1 { "" } else { "s" }, ByteSize(*memory_bytes))]
pub struct Resources {
    /// None for a container that mostly waits, such as a master.
    pub cores: u32,
    /// A container is killed if it uses more.
    pub memory_bytes: u64,
}

impl Resources {
    /// Enough for a master that only keeps track of its containers.
    pub const MASTER: Self = Self { cores: 0, memory_bytes: 256 << 20 };
    /// Stands for the largest container while the nodes are not known.
    pub const UNLIMITED: Self = Self { cores: 1024, memory_bytes: 1 << 40 };

    /// With the memory rounded up to whole GiB as YARN does, but not beyond the `largest`
    /// container. Java's defaults count on what that adds.
    pub fn rounded_up(self, largest: Self) -> Self {
        let whole = self.memory_bytes.max(1).div_ceil(1 << 30).saturating_mul(1 << 30);
        Self { memory_bytes: whole.min(largest.memory_bytes).max(self.memory_bytes), ..self }
    }

    /// Of several, the one with most memory, and then with most cores.
    pub fn largest(all: impl Iterator<Item = Self>) -> Option<Self> {
        all.max_by_key(|it| (it.memory_bytes, it.cores))
    }

    /// Whether there is `room` for this much.
    pub fn fits(self, room: Self) -> bool {
        self.cores <= room.cores && self.memory_bytes <= room.memory_bytes
    }

    /// The larger of its two shares of the `total`.
    pub fn dominant_share(self, total: Self) -> f64 {
        let cores = f64::from(self.cores) / f64::from(total.cores.max(1));
        cores.max(self.memory_bytes as f64 / total.memory_bytes.max(1) as f64)
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            cores: self.cores.saturating_add(other.cores),
            memory_bytes: self.memory_bytes.saturating_add(other.memory_bytes),
        }
    }
}

impl Sub for Resources {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            cores: self.cores.saturating_sub(other.cores),
            memory_bytes: self.memory_bytes.saturating_sub(other.memory_bytes),
        }
    }
}
