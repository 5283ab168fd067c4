//! What the agent can change on a host, and how each change is taken back.

mod format1;

use std::ffi::OsString;
use std::path::Path;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use tenantry_service::json_file;

use self::format1::{Format1, UnitDiskLimits};
use crate::host::{cgroupfs, threaded};
use crate::overrides::cgroup::CgroupOverrides;
use crate::overrides::files::Files;
use crate::overrides::properties::Unit;
use crate::overrides::restore;
use crate::overrides::settings::Target;
use crate::overrides::unit::UnitOverrides;

const FORMAT: u32 = 2;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// A cgroup's files were written.
    Cgroup(Target, CgroupOverrides),
    /// A unit's properties were set.
    Unit(Target, UnitOverrides),
    UnitDiskLimits(UnitDiskLimits),
    /// A v1 cgroup was made, and filled from its parent.
    V1Child {
        dir: OsString,
    },
    /// A v2 controller was turned on for the children of `dir`.
    Controller {
        dir: OsString,
        name: String,
    },
    /// A network namespace was given a queue.
    NetworkQueue(super::NetworkQueue),
    /// A threaded cgroup was made, to freeze a thread in.
    ThreadedChild {
        dir: OsString,
    },
    /// The probes were allowed to stop a server's backends.
    StoppedBackends(super::StoppedBackends),
}

impl Record {
    pub fn save(&self, file: &Path) -> anyhow::Result<()> {
        json_file::save(file, FORMAT, self)
    }

    pub fn load(file: &Path) -> anyhow::Result<Self> {
        match json_file::format_of(file)? {
            1 => json_file::load::<Format1>(file, 1).map(Self::from),
            _ => json_file::load(file, FORMAT),
        }
    }

    /// Records are undone by stage. On v1, a cgroup's own quota may fit only once that of the unit
    /// above it is back.
    pub fn stage(&self) -> u8 {
        match self {
            Self::NetworkQueue(_)
            | Self::StoppedBackends(_)
            | Self::ThreadedChild { .. }
            | Self::V1Child { .. } => 0,
            Self::Unit(..) | Self::UnitDiskLimits(_) => 1,
            Self::Cgroup(..) => 2,
            Self::Controller { .. } => 3,
        }
    }

    /// `file` is where it is stored.
    pub fn undo(&self, file: &Path) -> anyhow::Result<()> {
        match self {
            Self::Cgroup(target, overrides) => {
                restore(overrides, Files::new(target, false), |left| {
                    Self::Cgroup(target.clone(), left).save(file)
                })
            }
            Self::Unit(target, overrides) => restore(overrides, Unit::new(target), |left| {
                Self::Unit(target.clone(), left).save(file)
            }),
            Self::UnitDiskLimits(limits) => limits.undo(),
            Self::V1Child { dir } => {
                let child = Path::new(dir);
                // The kernel frees a removed cgroup's real-time runtime only much later.
                cgroupfs::write(&child.join("cpu.rt_runtime_us"), "0").ok();
                cgroupfs::evacuate(child, child.parent().context("a child cgroup has no parent")?)
            }
            Self::Controller { dir, name } => disable(dir.as_ref(), name),
            Self::NetworkQueue(queue) => queue.undo(),
            Self::ThreadedChild { dir } => threaded::remove(dir.as_ref()),
            Self::StoppedBackends(backends) => backends.undo(),
        }
    }
}

/// Turning a controller off wipes the children's settings, so it stays on if anybody has made one.
fn disable(dir: &Path, controller: &str) -> anyhow::Result<()> {
    const DEFAULTS: [(&str, &str); 9] = [
        ("cpu.max", "max"),
        ("cpu.weight", "100"),
        ("io.max", ""),
        ("io.latency", ""),
        ("memory.max", "max"),
        ("memory.high", "max"),
        ("memory.low", "0"),
        ("memory.min", "0"),
        ("memory.swap.max", "max"),
    ];
    let relies_on_it = |child: &Path| {
        let is_set = |(file, default): &(&str, &str)| {
            let text = cgroupfs::read(&child.join(file)).unwrap_or_default();
            file.starts_with(controller)
                && text.split_whitespace().next().is_some_and(|value| value != *default)
        };
        cgroupfs::lists(&child.join("cgroup.subtree_control"), controller)
            || DEFAULTS.iter().any(is_set)
    };
    if cgroupfs::children(dir).any(|child| relies_on_it(&child.path())) {
        return Ok(());
    }
    cgroupfs::unless_gone(cgroupfs::write(
        &dir.join("cgroup.subtree_control"),
        &format!("-{controller}"),
    ))
}
