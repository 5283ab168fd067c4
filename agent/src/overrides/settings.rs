//! What can be set on a cgroup or a unit. Undo records store these types.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tenantry_model::{Point, Unit};
use tenantry_probes::DeviceNumber;

/// `max` in a cgroup file, and `infinity` or "not set" in systemd.
pub const UNLIMITED: u64 = u64::MAX;
/// The kernel's default, in microseconds.
pub const DEFAULT_CPU_PERIOD: u64 = 100_000;
/// On cgroup v2.
pub const DEFAULT_CPU_WEIGHT: u64 = 100;
/// The block throttle hands out this many seconds' worth at once.
pub const DISK_SLICE: f64 = 0.1;
/// The kernel keeps sizes in pages. This is a multiple of every page size.
const SIZE_ALIGNMENT: u64 = 64 << 10;

/// One number in a cgroup. The order is one in which the kernel accepts lower values: a quota may
/// be neither below the burst nor above the parent's part of a period.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Setting {
    CpuBurst,
    CpuPeriod,
    CpuQuota,
    /// At 0 the cgroup is idle: any other preempts it at once.
    CpuWeight,
    /// The property with which a unit asks systemd for the io controller.
    IoAccounting,
    Disk(DiskLimit, DeviceNumber),
    MemoryHigh,
    /// Ours is added to the owner's. In an ancestor, the owner's is meant for its other children.
    MemoryLow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum DiskLimit {
    ReadBytes,
    WriteBytes,
    Reads,
    Writes,
}

/// Cores, bytes a second or operations a second; or a weight, or bytes. What is missing has no limit.
pub type Rates = BTreeMap<Setting, f64>;

/// What holds settings.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Target {
    /// An `OsString` is stored as bytes, so a name need not be UTF-8.
    pub dir: OsString,
    pub is_v1: bool,
    pub writer: Writer,
}

/// Who writes a target's files.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Writer {
    /// The agent, as long as the directory is the one with this inode.
    Agent(u64),
    /// systemd, for this unit, through all its restarts.
    Systemd(String),
}

impl Setting {
    pub fn unit(self) -> Unit {
        match self {
            Self::Disk(DiskLimit::ReadBytes | DiskLimit::WriteBytes, _) => Unit::Bytes,
            Self::Disk(..) => Unit::Operations,
            Self::MemoryHigh | Self::MemoryLow => Unit::Size,
            _ => Unit::Cores,
        }
    }

    pub fn is_of_memory(self) -> bool {
        self.unit() == Unit::Size
    }

    /// The cgroup file that has it.
    pub fn file(self, is_v1: bool) -> &'static str {
        match (self, is_v1) {
            (Self::CpuBurst, false) => "cpu.max.burst",
            (Self::CpuBurst, true) => "cpu.cfs_burst_us",
            (Self::CpuPeriod | Self::CpuQuota, false) => "cpu.max",
            (Self::CpuPeriod, true) => "cpu.cfs_period_us",
            (Self::CpuQuota, true) => "cpu.cfs_quota_us",
            (Self::CpuWeight, false) => "cpu.weight",
            (Self::CpuWeight, true) => "cpu.shares",
            (Self::Disk(limit, _), true) => limit.v1_file(),
            (Self::Disk(..) | Self::IoAccounting, _) => "io.max",
            (Self::MemoryHigh, _) => "memory.high",
            (Self::MemoryLow, _) => "memory.low",
        }
    }
}

/// Whether one of these could be the other, rounded to pages.
pub fn is_same_size(a: u64, b: u64) -> bool {
    a.abs_diff(b) < SIZE_ALIGNMENT
}

/// A size that the kernel will show as it was written.
pub fn aligned(bytes: f64) -> u64 {
    bytes as u64 / SIZE_ALIGNMENT * SIZE_ALIGNMENT
}

impl DiskLimit {
    pub const ALL: [Self; 4] = [Self::ReadBytes, Self::WriteBytes, Self::Reads, Self::Writes];

    /// Those that share a limit at this point.
    pub fn all_of(point: Point) -> &'static [Self] {
        match point {
            Point::DiskRead => &[Self::ReadBytes],
            Point::DiskWrite => &[Self::WriteBytes],
            Point::DiskIops => &[Self::Reads, Self::Writes],
            _ => &[],
        }
    }

    pub fn is_on_writes(self) -> bool {
        matches!(self, Self::WriteBytes | Self::Writes)
    }

    /// The other limit on the same direction.
    pub fn counterpart(self) -> Self {
        match self {
            Self::ReadBytes => Self::Reads,
            Self::WriteBytes => Self::Writes,
            Self::Reads => Self::ReadBytes,
            Self::Writes => Self::WriteBytes,
        }
    }

    /// Its key in `io.max`.
    pub fn v2_key(self) -> &'static str {
        ["rbps", "wbps", "riops", "wiops"][self as usize]
    }

    pub fn v1_file(self) -> &'static str {
        match self {
            Self::ReadBytes => "blkio.throttle.read_bps_device",
            Self::WriteBytes => "blkio.throttle.write_bps_device",
            Self::Reads => "blkio.throttle.read_iops_device",
            Self::Writes => "blkio.throttle.write_iops_device",
        }
    }
}

impl Target {
    pub fn new(dir: impl Into<OsString>, is_v1: bool, writer: Writer) -> Arc<Self> {
        Arc::new(Self { dir: dir.into(), is_v1, writer })
    }

    pub fn dir(&self) -> &Path {
        self.dir.as_ref()
    }

    pub fn file(&self, setting: Setting) -> PathBuf {
        self.dir().join(setting.file(self.is_v1))
    }

    pub fn unit(&self) -> Option<&str> {
        match &self.writer {
            Writer::Agent(_) => None,
            Writer::Systemd(unit) => Some(unit),
        }
    }
}
