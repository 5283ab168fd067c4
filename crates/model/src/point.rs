//! Places where a workflow can be made to wait.

use std::fmt;
use std::str::FromStr;

use crate::{Counter, Label, Levels, Resource, Unit, Usage};

/// A control point of the kernel's.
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
    /// Bytes of memory held, with the page cache.
    Memory,
    /// Those of them that can be reclaimed without swap. Only a policy limits these.
    Cache,
    /// Bytes of memory that are reclaimed last. This is a policy's protection, and holds nothing back.
    MemoryLow,
}

/// Any control point.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AnyPoint {
    /// One that every host has.
    Kernel(Point),
    /// One that daemons declare. Its name has a dot, so that a misspelt kernel point is not taken
    /// for one.
    Daemon(Label),
}

/// A name that no control point can have.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "there is no point {0:?}; the kernel's are {all}, and a daemon's have a dot, like store.rpc",
    all = Point::FOR_OPERATORS.map(Point::name).join(", ")
)]
pub struct UnknownPoint(String);

impl Point {
    /// Those at which an operator can set a limit.
    pub const FOR_OPERATORS: [Self; 7] = [
        Self::Cpu,
        Self::DiskRead,
        Self::DiskWrite,
        Self::DiskIops,
        Self::NetOut,
        Self::NetIn,
        Self::Memory,
    ];
    const FOR_POLICIES: [Self; 2] = [Self::Cache, Self::MemoryLow];

    /// The name in flags and in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::DiskRead => "disk-read",
            Self::DiskWrite => "disk-write",
            Self::DiskIops => "disk-iops",
            Self::NetOut => "net-out",
            Self::NetIn => "net-in",
            Self::Memory => "memory",
            Self::Cache => "cache",
            Self::MemoryLow => "memory-low",
        }
    }

    /// What rates at this point count.
    pub fn unit(self) -> Unit {
        match self {
            Self::Cpu => Unit::Cores,
            Self::DiskIops => Unit::Operations,
            Self::DiskRead | Self::DiskWrite | Self::NetOut | Self::NetIn => Unit::Bytes,
            Self::Memory | Self::Cache | Self::MemoryLow => Unit::Size,
        }
    }

    /// The resource behind this point.
    pub fn resource(self) -> Resource {
        match self {
            Self::Cpu => Resource::Cpu,
            Self::DiskRead | Self::DiskWrite | Self::DiskIops => Resource::Disk,
            Self::NetOut | Self::NetIn => Resource::Network,
            Self::Memory | Self::Cache | Self::MemoryLow => Resource::Memory,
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
            Self::Memory | Self::Cache | Self::MemoryLow => None,
        }
    }

    /// The bytes of `levels` that count at this point, if it is one of memory.
    pub fn size_of(self, levels: &Levels) -> Option<u64> {
        match self {
            Self::Memory | Self::MemoryLow => levels.memory_bytes,
            Self::Cache => levels.reclaimable_bytes,
            _ => None,
        }
    }
}

impl AnyPoint {
    /// The kernel's point, if it is one.
    pub fn kernel(&self) -> Option<Point> {
        if let Self::Kernel(point) = self { Some(*point) } else { None }
    }

    /// The name in flags and in JSON.
    pub fn name(&self) -> &str {
        match self {
            Self::Kernel(point) => point.name(),
            Self::Daemon(name) => name.as_str(),
        }
    }

    /// What rates at this point count.
    pub fn unit(&self) -> Unit {
        self.kernel().map_or(Unit::Declared, Point::unit)
    }

    /// Whether it is one of the kernel's points for disks.
    pub fn is_disk(&self) -> bool {
        self.kernel().is_some_and(|point| point.resource() == Resource::Disk)
    }

    /// Whether it is one of those for memory.
    pub fn is_memory(&self) -> bool {
        self.kernel().is_some_and(|point| point.resource() == Resource::Memory)
    }

    /// Reads the name of a point at which an operator can set a limit.
    pub fn for_operator(name: &str) -> Result<Self, UnknownPoint> {
        match name.parse()? {
            Self::Kernel(point) if Point::FOR_POLICIES.contains(&point) => {
                Err(UnknownPoint(name.into()))
            }
            point => Ok(point),
        }
    }
}

impl From<Point> for AnyPoint {
    fn from(point: Point) -> Self {
        Self::Kernel(point)
    }
}

impl FromStr for AnyPoint {
    type Err = UnknownPoint;

    fn from_str(name: &str) -> Result<Self, UnknownPoint> {
        let mut all = Point::FOR_OPERATORS.into_iter().chain(Point::FOR_POLICIES);
        let known = all.find(|point| point.name().eq_ignore_ascii_case(name));
        match name.to_ascii_lowercase().parse() {
            Ok(label) if name.trim_matches('.').contains('.') => Ok(Self::Daemon(label)),
            _ => {
                known.map(Self::Kernel).ok_or_else(|| UnknownPoint(name.chars().take(64).collect()))
            }
        }
    }
}

impl fmt::Display for AnyPoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dot_marks_a_daemons_point_and_letter_case_does_not_matter() {
        assert_eq!("CPU".parse(), Ok(AnyPoint::Kernel(Point::Cpu)));
        assert_eq!("Store.RPC".parse::<AnyPoint>().unwrap().name(), "store.rpc");
        for name in ["cpus", "cpu.", "store .rpc", ""] {
            assert!(name.parse::<AnyPoint>().is_err(), "{name}");
        }
    }
}
