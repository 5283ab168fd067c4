//! What has passed a target's throttles, by the cgroup's own counters.

use std::path::{Path, PathBuf};

use super::super::planner::memory_ceiling::MemoryReading;
use crate::host::cgroupfs;
use crate::host::memory::{self, MemoryStat};
use crate::overrides::files::by_device;
use crate::overrides::settings::{DiskLimit, Setting, Target};
use crate::throttle::demand_estimator::Reading;

/// With more v2 cgroups than this behind one v1 quota, their CPU time is not added up.
const MAX_SOURCES: usize = 32;

/// Reads each of a target's files once at most.
pub struct Counters<'a> {
    target: &'a Target,
    /// The v2 dirs of the processes behind it. A v1 `cpu` cgroup does not count their time.
    sources: &'a [PathBuf],
    read: Vec<(&'static str, String)>,
}

impl<'a> Counters<'a> {
    pub fn new(target: &'a Target, sources: &'a [PathBuf]) -> Self {
        Self { target, sources, read: Vec::new() }
    }

    pub fn of(&mut self, setting: Setting) -> Reading {
        let Setting::Disk(limit, device) = setting else { return self.of_cpu() };
        let (file, key) = match (limit, self.target.is_v1) {
            (DiskLimit::ReadBytes, false) => ("io.stat", "rbytes="),
            (DiskLimit::WriteBytes, false) => ("io.stat", "wbytes="),
            (DiskLimit::Reads, false) => ("io.stat", "rios="),
            (DiskLimit::Writes, false) => ("io.stat", "wios="),
            (DiskLimit::ReadBytes, true) => ("blkio.throttle.io_service_bytes", "Read "),
            (DiskLimit::WriteBytes, true) => ("blkio.throttle.io_service_bytes", "Write "),
            (DiskLimit::Reads, true) => ("blkio.throttle.io_serviced", "Read "),
            (DiskLimit::Writes, true) => ("blkio.throttle.io_serviced", "Write "),
        };
        let used = by_device(self.text(file), device, key).and_then(|count| count.parse().ok());
        Reading { used: used.unwrap_or(0.0), waits: 0 }
    }

    /// The bytes that the cgroup has written to the page cache and that have yet to reach a disk.
    /// None if their writeback is not charged to it.
    pub fn unwritten(&mut self) -> Option<u64> {
        let stat = if self.target.is_v1 { "" } else { self.text("memory.stat") };
        Some(cgroupfs::field(stat, "file_dirty")? + cgroupfs::field(stat, "file_writeback")?)
    }

    /// None if the cgroup lacks the memory controller, or is not there.
    pub fn memory(&self) -> Option<MemoryReading> {
        let dir = self.target.dir();
        let (stat, high) = (MemoryStat::read(dir)?, memory::number(&dir.join("memory.high")));
        Some(MemoryReading { stat, swap_room: memory::swap_room(dir), high })
    }

    fn of_cpu(&mut self) -> Reading {
        // Periods are counted only while the cgroup runs. One that does may then want any amount.
        let is_summed = self.sources.len() <= MAX_SOURCES;
        let waits = cgroupfs::field(
            self.text("cpu.stat"),
            if is_summed { "nr_throttled" } else { "nr_periods" },
        );
        let usage = |dir: &PathBuf| cgroupfs::field(&text(dir, "cpu.stat"), "usage_usec");
        let used: u64 = self.sources.iter().filter(|_| is_summed).filter_map(usage).sum();
        Reading { used: used as f64 / 1e6, waits: waits.unwrap_or(0) }
    }

    fn text(&mut self, file: &'static str) -> &str {
        let at = self.read.iter().position(|(name, _)| *name == file).unwrap_or_else(|| {
            self.read.push((file, text(self.target.dir(), file)));
            self.read.len() - 1
        });
        &self.read[at].1
    }
}

fn text(dir: &Path, file: &str) -> String {
    cgroupfs::read(&dir.join(file)).unwrap_or_default()
}
