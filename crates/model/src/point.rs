//! Places where a workflow can be made to wait.

use std::fmt;
use std::str::FromStr;

use crate::{Counter, Resource, Unit, Usage};

/// A control point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Point {
    /// Time on a CPU.
    Cpu,
    /// Bytes read from block devices.
    DiskRead,
    /// Bytes written to block devices.
    DiskWrite,
    /// Reads and writes together.
    DiskIops,
    /// Bytes sent.
    NetOut,
    /// Bytes received.
    NetIn,
}

/// A name that no control point has.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no point {0:?}; the points are {all}", all = Point::ALL.map(Point::name).join(", "))]
pub struct UnknownPoint(String);

impl Point {
    /// Every point.
    pub const ALL: [Self; 6] =
        [Self::Cpu, Self::DiskRead, Self::DiskWrite, Self::DiskIops, Self::NetOut, Self::NetIn];

    /// The name in flags and in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::DiskRead => "disk-read",
            Self::DiskWrite => "disk-write",
            Self::DiskIops => "disk-iops",
            Self::NetOut => "net-out",
            Self::NetIn => "net-in",
        }
    }

    /// What rates at this point count.
    pub fn unit(self) -> Unit {
        match self {
            Self::Cpu => Unit::Cores,
            Self::DiskIops => Unit::Operations,
            Self::DiskRead | Self::DiskWrite | Self::NetOut | Self::NetIn => Unit::Bytes,
        }
    }

    /// The resource behind this point.
    pub fn resource(self) -> Resource {
        match self {
            Self::Cpu => Resource::Cpu,
            Self::DiskRead | Self::DiskWrite | Self::DiskIops => Resource::Disk,
            Self::NetOut | Self::NetIn => Resource::Network,
        }
    }

    /// How much of `usage` passed this point, in its unit times seconds.
    pub fn share_of(self, usage: &Usage) -> Option<f64> {
        let count = |counter| usage.get(counter).map(|count| count as f64);
        match self {
            Self::Cpu => usage.seconds(Counter::CpuTime),
            Self::DiskRead => count(Counter::DiskReadBytes),
            Self::DiskWrite => count(Counter::DiskWriteBytes),
            Self::DiskIops => Some(count(Counter::DiskReads)? + count(Counter::DiskWrites)?),
            Self::NetOut => count(Counter::NetSentBytes),
            Self::NetIn => count(Counter::NetReceivedBytes),
        }
    }
}

impl FromStr for Point {
    type Err = UnknownPoint;

    fn from_str(name: &str) -> Result<Self, UnknownPoint> {
        let known = Self::ALL.into_iter().find(|point| point.name().eq_ignore_ascii_case(name));
        known.ok_or_else(|| UnknownPoint(name.chars().take(64).collect()))
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}
