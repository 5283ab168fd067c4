//! Settings in a cgroup's own files, in the syntax of cgroup v2 or of v1.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, ensure};
use tenantry_probes::DeviceNumber;

use super::Backend;
use super::cgroup::{CgroupOverrides, Snapshot};
use super::settings::Setting::{self, *};
use super::settings::{DEFAULT_CPU_WEIGHT, Rates, Target, UNLIMITED, Writer};
use crate::host::cgroupfs;

pub struct Files<'a> {
    target: &'a Target,
    /// Whether somebody else has written the quota's file since it was last read.
    is_quota_rewritten: bool,
    /// Those of devices that have gone.
    absent: BTreeSet<Setting>,
    /// Whether anything has been written.
    pub has_written: bool,
}

impl<'a> Files<'a> {
    pub fn new(target: &'a Target, is_quota_rewritten: bool) -> Self {
        Self { target, is_quota_rewritten, absent: BTreeSet::new(), has_written: false }
    }
}

impl Backend<CgroupOverrides> for Files<'_> {
    fn read(&mut self, desired: &Rates, overrides: &CgroupOverrides) -> anyhow::Result<Snapshot> {
        let target = self.target;
        let mut settings: BTreeSet<_> =
            desired.keys().copied().chain(overrides.settings()).collect();
        let has_quota =
            settings.iter().any(|setting| matches!(setting, CpuBurst | CpuPeriod | CpuQuota));
        settings.extend([CpuBurst, CpuPeriod, CpuQuota].into_iter().filter(|_| has_quota));

        let mut values = BTreeMap::new();
        for &setting in settings.difference(&self.absent) {
            values.extend(read(target, setting)?.map(|value| (setting, value)));
        }
        // Checked last, so that all of the values are of this very cgroup.
        if !exists(target) {
            return Ok(Snapshot::default());
        }
        for setting in desired.keys().filter(|setting| !self.absent.contains(setting)) {
            ensure!(values.contains_key(setting), "there is no {:?}", target.file(*setting));
        }
        Ok(Snapshot {
            values,
            is_quota_rewritten: std::mem::take(&mut self.is_quota_rewritten),
            ceiling: has_quota.then(|| ceiling(target)).flatten(),
            default_weight: if target.is_v1 { 1024 } else { DEFAULT_CPU_WEIGHT },
        })
    }

    fn write(&mut self, &(setting, value): &(Setting, u64)) -> anyhow::Result<()> {
        self.has_written = true;
        let written = write(self.target, setting, value);
        if matches!(setting, Disk(..)) && written.as_ref().is_err_and(cgroupfs::is_gone) {
            self.absent.insert(setting);
        }
        written
    }

    fn explain(&self, (setting, _): &(Setting, u64)) -> String {
        format!("{:?} did not take the limit", self.target.file(*setting))
    }
}

/// Whether the target's cgroup is there, and is not another one at the same path.
pub fn exists(target: &Target) -> bool {
    let is_it = |found: u64| !matches!(target.writer, Writer::Agent(inode) if inode != found);
    inode(target).is_some_and(is_it)
}

/// Of the directory that is at the target's path now.
pub fn inode(target: &Target) -> Option<u64> {
    target.dir().metadata().ok().map(|dir| dir.ino())
}

/// None if there is no such file.
pub fn read(target: &Target, setting: Setting) -> anyhow::Result<Option<u64>> {
    let file = target.file(setting);
    let Some(text) = cgroupfs::read_if_there(&file)? else { return Ok(None) };
    let word = match (setting, target.is_v1) {
        (Disk(_, device), true) => by_device(&text, device, ""),
        (Disk(limit, device), false) => by_device(&text, device, &format!("{}=", limit.v2_key())),
        (CpuWeight, _) if cgroupfs::read(&target.dir().join("cpu.idle"))?.trim() == "1" => {
            Some("0")
        }
        (CpuPeriod, false) => text.split_whitespace().nth(1),
        _ => text.split_whitespace().next(),
    };
    Ok(Some(match word {
        None | Some("max" | "-1") => UNLIMITED,
        Some(number) => number.parse().with_context(|| format!("{file:?} has {number:?}"))?,
    }))
}

pub fn write(target: &Target, setting: Setting, value: u64) -> anyhow::Result<()> {
    let or = |value: u64, unlimited: &str| match value {
        UNLIMITED => unlimited.to_owned(),
        _ => value.to_string(),
    };
    let text = match (setting, target.is_v1) {
        (Disk(_, device), true) => format!("{device} {}", or(value, "0")),
        (Disk(limit, device), false) => format!("{device} {}={}", limit.v2_key(), or(value, "max")),
        (CpuPeriod, false) => {
            format!("{} {value}", or(read(target, CpuQuota)?.unwrap_or(UNLIMITED), "max"))
        }
        (CpuWeight, _) => {
            cgroupfs::write(&target.dir().join("cpu.idle"), if value == 0 { "1" } else { "0" })?;
            if value == 0 {
                return Ok(());
            }
            value.to_string()
        }
        (_, true) => or(value, "-1"),
        (_, false) => or(value, "max"),
    };
    cgroupfs::write(&target.file(setting), &text)
}

/// The least quota among a v1 cgroup's ancestors, in cores.
pub fn ceiling(target: &Target) -> Option<f64> {
    target.is_v1.then_some(())?;
    let quota_of = |dir: &Path| {
        let above = Target { dir: dir.into(), ..target.clone() };
        read(&above, CpuQuota).ok().flatten().zip(read(&above, CpuPeriod).ok().flatten())
    };
    let quotas = target.dir().ancestors().skip(1).filter_map(quota_of);
    let limited = quotas.filter(|(quota, _)| *quota != UNLIMITED);
    limited.map(|(quota, period)| quota as f64 / period as f64).reduce(f64::min)
}

/// The word after `key`, on the first of a device's lines that has it.
pub fn by_device<'a>(text: &'a str, device: DeviceNumber, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| {
        let (first, rest) = line.split_once(' ')?;
        (DeviceNumber::parse(first)? == device)
            .then_some(rest)?
            .split_once(key)?
            .1
            .split(' ')
            .next()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_versions_of_the_disk_files_are_read() {
        let sda = DeviceNumber::parse("8:0").unwrap();
        let io_max =
            "7:1 rbps=5 wbps=7 riops=max wiops=max\n8:0 rbps=max wbps=1000 riops=max wiops=max\n";
        assert_eq!(by_device(io_max, sda, "wbps="), Some("1000"));
        assert_eq!(by_device("8:0 1000\n", sda, ""), Some("1000"));
        assert_eq!(
            by_device("8:0 Read 3\n8:0 Write 4\n8:0 Total 7\nTotal 7\n", sda, "Write "),
            Some("4")
        );
        assert_eq!(by_device("8:16 1000\n", sda, ""), None);
    }
}
