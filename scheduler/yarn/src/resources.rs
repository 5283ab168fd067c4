//! CPU and memory, which are granted together.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, Sub};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

/// What a node has, or a container holds. The arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    /// None for a container that mostly waits, such as a master.
    pub cores: u32,
    /// A container is killed if it uses more.
    pub memory_bytes: u64,
}

impl Resources {
    /// Enough for a master that only keeps track of its containers.
    pub const MASTER: Self = Self { cores: 0, memory_bytes: 256 << 20 };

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

impl Sum for Resources {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let cores = if self.cores == 1 { "core" } else { "cores" };
        write!(f, "{} {cores} and {}", self.cores, ByteSize(self.memory_bytes))
    }
}
