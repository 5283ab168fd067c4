//! A limit's status, in words for the operator.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use tenantry_api::v1::Enforcement;
use tenantry_model::{LimitId, Point, Resource};

use super::applier::{Applier, State};
use super::planner::allocation::{Allocation, is_rate};
use super::planner::memory::MemoryPlanner;
use super::planner::yields::{Yield, Yields};
use super::targets::{Limit, Targets};
use super::waiters::is_among;
use crate::overrides::settings::{DISK_SLICE, Setting, Target};

/// The least that the kernel hands out at once, in core-seconds.
const MIN_CPU_BURST: f64 = 0.001;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    /// All but whether the workflow is present.
    pub enforcement: Enforcement,
    /// The likely cause, should the workflow be measured above the limit.
    pub bypass: Option<String>,
    /// The bytes in the page cache whose writeback the limit will hold.
    pub unwritten: u64,
}

/// All that bears on a status.
pub struct Inputs<'a> {
    pub targets: &'a Targets,
    pub allocation: &'a Allocation,
    pub memory: &'a MemoryPlanner,
    pub applier: &'a Applier,
    pub yields: &'a Yields,
    /// By target, where writeback is held.
    pub unwritten: &'a HashMap<Arc<Target>, u64>,
    pub zfs_mount: Option<&'a Path>,
}

impl Inputs<'_> {
    pub fn is_pending(&self, id: LimitId) -> bool {
        self.allocation.is_pausing()
            || self.allocation.throttles_of(id).any(|(target, ..)| self.applier.is_pending(target))
            || self.memory.parts_of(id).any(|(target, ..)| self.applier.is_pending(target))
    }

    pub fn status(&self, id: LimitId, now: Instant) -> Option<Status> {
        let limit = self.targets.limit(id)?;
        if limit.share.point.resource() == Resource::Memory {
            return self.memory_status(limit);
        }
        let (demand, failure) = self.allocation.state_of(id)?;
        let mut throttles: Vec<_> = (self.allocation.throttles_of(id))
            .filter_map(|(target, setting, rate)| {
                Some((&**target, setting, rate, self.applier.state(target)?))
            })
            .collect();
        // Units first, since the other failures follow from theirs.
        throttles.sort_by_key(|&(target, setting, ..)| (target.unit().is_none(), target, setting));

        let last_yield = self.last_yield(limit);
        let lifted =
            last_yield.filter(|last| last.holds_off(now)).map(|Yield { waiter, .. }| {
                format!(
                    "it is lifted for a moment, since {waiter} keeps waiting behind its requests"
                )
            });
        let yielded = last_yield.map(|last| {
            format!("it has yielded briefly, since {} was waiting behind it", last.waiter)
        });
        let failed = throttles.iter().find_map(|(.., state)| state.failure.clone());
        let is_on_all_disks = limit.share.point != Point::Cpu && limit.share.device.is_none();
        let zfs = self.zfs_mount.filter(|_| is_on_all_disks).map(|mount| {
            format!("it cannot hold I/O to {mount:?}, which ZFS issues from threads of its own; name the other disks with --path")
        });
        let owners = throttles
            .iter()
            .find_map(|&(target, setting, rate, state)| of_owner(target, setting, rate, state));
        let writeback = self.escaping_writeback(limit);
        let refused = limit.targets.keys().any(|target| self.targets.refuses_real_time(target));
        let refused = refused.then(|| {
            "real-time scheduling is refused under it, since no cpu.rt_runtime_us is left".into()
        });
        let real_time = (limit.share.point == Point::Cpu && self.targets.has_real_time(limit))
            .then(|| "it has real-time tasks, which a CPU quota does not hold".into());

        let is_held = |(_, setting, _, state): &&(_, Setting, _, &State)| {
            *setting != Setting::CpuWeight || state.failure.is_none()
        };
        let mechanisms: BTreeSet<_> = throttles
            .iter()
            .filter(is_held)
            .filter_map(|&(target, setting, ..)| mechanism(target, setting))
            .collect();
        let burst = |&(_, setting, _, state): &(_, Setting, _, &State)| match setting {
            Setting::CpuQuota => {
                (limit.share.rate * state.cpu_period as f64 / 1e6).max(MIN_CPU_BURST)
            }
            Setting::Disk(..) => limit.share.rate * DISK_SLICE,
            _ => 0.0,
        };
        let enforcement = Enforcement {
            limit: id,
            demand: demand.rate(),
            failure: failure.or(limit.failure.as_ref()).cloned().or(failed).or(lifted).or(zfs),
            caveat: joined(
                [owners, writeback.clone(), refused, yielded.clone()].into_iter().flatten(),
                "; ",
            ),
            mechanism: joined(mechanisms.into_iter().map(String::from), ", "),
            burst: throttles.iter().map(burst).fold(0.0, f64::max),
            ..Enforcement::default()
        };
        let unwritten = limit.targets.keys().filter_map(|target| self.unwritten.get(target)).sum();
        Some(Status { enforcement, bypass: yielded.or(writeback).or(real_time), unwritten })
    }

    fn last_yield(&self, limit: &Limit) -> Option<&Yield> {
        let of_it =
            self.yields.recent().iter().filter(|(suspect, _)| is_among(&limit.share, suspect));
        of_it.map(|(_, last)| last).max_by_key(|last| last.ended_at + last.hold_off)
    }

    fn escaping_writeback(&self, limit: &Limit) -> Option<String> {
        let is_on_writes = matches!(limit.share.point, Point::DiskWrite | Point::DiskIops);
        let mut cgroups =
            limit.targets.keys().filter(|target| is_on_writes && target.unit().is_none());
        let lacks_memory = |target: &Target| {
            target.dir().exists() && !target.dir().join("memory.current").exists()
        };
        let target =
            cgroups.find(|target| !self.unwritten.contains_key(*target) && lacks_memory(target))?;
        let lack = if target.is_v1 { "on hybrid cgroups" } else { "without the memory controller" };
        Some(format!("buffered writes escape it {lack}; direct and synced writes do not"))
    }
}

/// What an operator should know of the owner's own value.
pub(super) fn of_owner(
    target: &Target,
    setting: Setting,
    rate: f64,
    state: &State,
) -> Option<String> {
    let owner = state.owner.as_ref()?.get(&setting).copied();
    let is_changed = state.changed_by_owner == Some(setting);
    let is_limit = is_rate(setting) || setting == Setting::MemoryHigh;
    (is_limit && (is_changed || owner.is_some_and(|owner| owner < rate))).then(|| {
        let (file, shown) = (target.file(setting), owner.map_or("no limit".into(), |rate| setting.unit().show(rate)));
        match is_changed {
            true => format!("someone else changed {file:?} to {shown}; the tighter value holds, and theirs stays afterwards"),
            false => format!("{file:?} has a tighter limit of its own, {shown}"),
        }
    })
}

pub(super) fn mechanism(target: &Target, setting: Setting) -> Option<&'static str> {
    match setting {
        Setting::IoAccounting => None,
        Setting::CpuWeight if target.is_v1 && target.unit().is_some() => Some("cpu.shares"),
        Setting::CpuWeight => Some("cpu.idle"),
        Setting::MemoryHigh if target.unit().is_some() => Some("systemd MemoryHigh"),
        Setting::MemoryLow if target.unit().is_some() => Some("systemd MemoryLow"),
        _ if target.unit().is_some() => Some("systemd CPUQuota"),
        _ => Some(setting.file(target.is_v1)),
    }
}

pub(super) fn joined(parts: impl Iterator<Item = String>, separator: &str) -> Option<String> {
    parts.reduce(|first, second| format!("{first}{separator}{second}"))
}
