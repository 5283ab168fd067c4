//! Settings that are properties of a systemd unit.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tenantry_service::write_atomically;

use super::settings::Setting::{self, *};
use super::settings::{Rates, Target, UNLIMITED, is_same_size};
use super::unit::{Change, Configured, DropIn, Property, Snapshot, UnitOverrides};
use super::{Backend, files};
use crate::host::systemd::manager::{self, LoadedUnit};
use crate::host::systemd::unit_files::{self, last_assignment};
use crate::host::{cgroupfs, memory, runtime};

/// Before it, and on cgroup v1, the least weight has to do in place of `CPUWeight=idle`.
const FIRST_VERSION_WITH_IDLE: u32 = 252;

/// After a change to any property, systemd writes all of these anew. Each has its property, and the
/// value that it has without one.
const MEMORY_FILES: [(&str, Option<&str>, &str); 6] = [
    ("memory.min", Some("MemoryMin"), "0"),
    ("memory.low", Some("MemoryLow"), "0"),
    ("memory.high", Some("MemoryHigh"), "max"),
    ("memory.max", Some("MemoryMax"), "max"),
    ("memory.swap.max", Some("MemorySwapMax"), "max"),
    ("memory.oom.group", None, "0"),
];

pub struct Unit<'a> {
    target: &'a Target,
    name: &'a str,
    is_transient: bool,
    /// Those of the files above that somebody has written directly, each with its text.
    written_directly: Vec<(&'static str, String)>,
}

impl<'a> Unit<'a> {
    pub fn new(target: &'a Target) -> Self {
        let name = target.unit().unwrap_or_default();
        Self { target, name, is_transient: false, written_directly: Vec::new() }
    }

    fn find_direct_writes(&mut self, unit: &LoadedUnit) -> anyhow::Result<()> {
        self.written_directly.clear();
        for (file, property, default) in MEMORY_FILES.into_iter().filter(|_| !self.target.is_v1) {
            let text = cgroupfs::read(&self.target.dir().join(file))?.trim().to_owned();
            let Some(size) = text.parse().ok().filter(|_| text != default) else { continue };
            let loaded = property.map(|name| unit.get(name)).transpose()?;
            if loaded.is_none_or(|loaded| !is_same_size(loaded, size)) {
                self.written_directly.push((file, text));
            }
        }
        Ok(())
    }

    fn set(&self, setting: Setting, value: u64) -> anyhow::Result<()> {
        match setting {
            IoAccounting => manager::set(self.name, key(setting), value != 0)?,
            _ => manager::set(self.name, property(setting), value)?,
        }
        let mut others =
            self.written_directly.iter().filter(|(file, _)| *file != setting.file(false));
        others.try_for_each(|(file, text)| {
            cgroupfs::unless_gone(cgroupfs::write(&self.target.dir().join(file), text))
        })
    }

    fn drop_in(&self, setting: Setting) -> PathBuf {
        unit_files::runtime_drop_in(self.name, key(setting), self.is_transient)
    }

    fn property(&self, unit: &LoadedUnit, setting: Setting) -> anyhow::Result<Property> {
        let loaded = match setting {
            IoAccounting => unit.get::<bool>(key(setting))?.into(),
            _ => unit.get(property(setting))?,
        };
        let in_kernel = match setting {
            CpuQuota => {
                files::read(self.target, CpuQuota)?.zip(files::read(self.target, CpuPeriod)?)
            }
            _ => None,
        };
        let size = if setting.is_of_memory() { files::read(self.target, setting)? } else { None };
        let has_weight = setting == CpuWeight && !self.target.is_v1;
        let weight = if has_weight { files::read(self.target, setting)? } else { None };
        let cgroup = files::inode(self.target).filter(|_| in_kernel.is_some() || size.is_some());
        let ceiling = (setting == CpuQuota).then(|| files::ceiling(self.target)).flatten();
        let drop_in = self.drop_in(setting);
        let configured =
            unit_files::assignments(unit, &drop_in, key(setting)).and_then(|(below, above)| {
                Some(Configured {
                    below: parse(setting, &below.unwrap_or_default())?,
                    above: above.map_or(Some(None), |text| parse(setting, &text).map(Some))?,
                })
            });
        let lacks_idle = setting == CpuWeight
            && (self.target.is_v1 || manager::version()? < FIRST_VERSION_WITH_IDLE);
        Ok(Property {
            size,
            weight,
            least: lacks_idle.into(),
            loaded,
            drop_in: read_drop_in(&drop_in, setting)?,
            configured,
            in_kernel,
            ceiling,
            cgroup,
        })
    }
}

impl Backend<UnitOverrides> for Unit<'_> {
    fn read(&mut self, desired: &Rates, overrides: &UnitOverrides) -> anyhow::Result<Snapshot> {
        let Some(unit) = manager::load(self.name)? else {
            // systemd removes a transient unit's drop-ins with it, but not those of a unit that is
            // masked or whose file is gone. They would throttle the next unit of that name.
            for one in &overrides.0 {
                let found = read_drop_in(&self.drop_in(one.setting), one.setting)?;
                if found.is_some_and(|found| one.ours.contains(&found.value)) {
                    self.write(&Change::DropIn(
                        one.setting,
                        one.owner_drop_in.clone().map(|file| file.text),
                    ))?;
                }
            }
            ensure!(
                desired.is_empty()
                    || !cgroupfs::is_populated(self.target.dir())
                        && cgroupfs::processes(self.target.dir()).is_empty(),
                "systemd cannot load {}, which may be masked",
                self.name
            );
            return Ok(Snapshot::new());
        };
        self.is_transient = unit.is_transient;
        self.find_direct_writes(&unit)?;
        let settings: BTreeSet<_> = desired.keys().copied().chain(overrides.settings()).collect();
        settings.into_iter().map(|setting| Ok((setting, self.property(&unit, setting)?))).collect()
    }

    fn write(&mut self, change: &Change) -> anyhow::Result<()> {
        // After a change to any property, systemd replaces the cgroup's device filter. A runtime that
        // is replacing it too then fails, and the container does not start.
        ensure!(
            !matches!(change, Change::Property(..)) || !runtime::is_starting(self.target.dir()),
            "the container in {} is still starting",
            self.name
        );
        match change {
            Change::Property(setting, value) => self.set(*setting, *value),
            Change::DropIn(setting, Some(text)) => {
                Ok(write_atomically(&self.drop_in(*setting), text.as_bytes(), 0o644)?)
            }
            Change::DropIn(setting, None) => unit_files::remove_drop_in(&self.drop_in(*setting)),
            Change::File(setting, value) => files::write(self.target, *setting, *value),
        }
    }

    fn explain(&self, change: &Change) -> String {
        match change {
            Change::Property(CpuQuota, _) => format!(
                "systemd has accepted {}'s CPUQuota, but {:?} does not have it; the kernel refuses a quota \
                 below the cgroup's burst, and on cgroup v1 one below a child's",
                self.name,
                self.target.file(CpuQuota)
            ),
            _ => format!("systemd did not take the change to {}", self.name),
        }
    }
}

/// Its name in unit files.
pub fn key(setting: Setting) -> &'static str {
    match setting {
        CpuBurst | CpuPeriod | CpuQuota => "CPUQuota",
        CpuWeight => "CPUWeight",
        IoAccounting | Disk(..) => "IOAccounting",
        MemoryHigh => "MemoryHigh",
        MemoryLow => "MemoryLow",
    }
}

/// Its name on the bus.
fn property(setting: Setting) -> &'static str {
    if setting == CpuQuota { "CPUQuotaPerSecUSec" } else { key(setting) }
}

/// From a unit file's text to the property's value.
pub fn parse(setting: Setting, text: &str) -> Option<u64> {
    match (setting, text) {
        (IoAccounting, _) => {
            Some(["1", "yes", "y", "true", "t", "on"].contains(&&*text.to_lowercase()).into())
        }
        (MemoryLow, "") => Some(0),
        (_, "" | "infinity") => Some(UNLIMITED),
        (MemoryHigh | MemoryLow, _) => parse_size(text),
        (CpuWeight, "idle") => Some(0),
        (CpuWeight, _) => text.parse().ok(),
        _ => Some((text.strip_suffix('%')?.parse::<f64>().ok()? * 1e4).round() as u64),
    }
}

/// systemd's suffixes are powers of 1024, and a percentage is of the host's pages.
fn parse_size(text: &str) -> Option<u64> {
    let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    if let Some(percent) = number.strip_suffix('%') {
        let (page, total) = (rustix::param::page_size() as u64, memory::total_ram());
        let permyriad = (percent.parse::<f64>().ok()? * 100.0).round() as u64;
        return Some(total / page * permyriad / 10_000 * page);
    }
    let power = ["B", "K", "M", "G", "T", "P", "E"].iter().position(|known| *known == suffix);
    let power = power.or(suffix.is_empty().then_some(0))?;
    Some((number.trim().parse::<f64>().ok()? * 1024f64.powi(power as i32)) as u64)
}

fn read_drop_in(file: &Path, setting: Setting) -> anyhow::Result<Option<DropIn>> {
    let Some(text) = cgroupfs::read_if_there(file)? else { return Ok(None) };
    let value = last_assignment(&text, key(setting)).and_then(|text| parse(setting, text));
    // systemd replaces the file whole, so each write has an inode of its own.
    let version =
        fs::metadata(file).map_or(0, |file| file.ino() ^ file.mtime_nsec().cast_unsigned() << 32);
    Ok(Some(DropIn {
        value: value.with_context(|| format!("cannot understand {file:?}"))?,
        text,
        version,
    }))
}
