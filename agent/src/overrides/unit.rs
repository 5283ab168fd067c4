//! Plans the changes to one systemd unit.
//!
//! Setting a property until the next boot changes three things: the value that systemd has loaded,
//! a drop-in under `/run` that brings it back after a reload, and the cgroup's file. The owner can
//! change each of them meanwhile, and the unit's own files too, and each has to be put back.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::settings::{DEFAULT_CPU_WEIGHT, Rates, Setting, UNLIMITED, aligned, is_same_size};
use super::{Overrides, Plan};

/// `CPUQuotaPerSecUSec` for one core.
const CORE: f64 = 1e6;
/// A drop-in holds whole percent, so anything finer would be rounded at the next reload.
pub const PERCENT: u64 = 10_000;

/// The properties in question. It is empty if the unit does not exist.
pub type Snapshot = BTreeMap<Setting, Property>;

#[derive(Clone, Debug, PartialEq)]
pub struct Property {
    /// In systemd's memory.
    pub loaded: u64,
    /// The one that `systemctl set-property --runtime` writes.
    pub drop_in: Option<DropIn>,
    /// What the unit's other files say, if that is known and systemd has read them.
    pub configured: Option<Configured>,
    /// The quota and the period in the cgroup, if it has any.
    pub in_kernel: Option<(u64, u64)>,
    /// For a setting of memory, the bytes in the cgroup.
    pub size: Option<u64>,
    /// For `CPUWeight` on cgroup v2, the weight in the cgroup.
    pub weight: Option<u64>,
    /// Cgroup v1 refuses a quota above this many cores, which an ancestor has.
    pub ceiling: Option<f64>,
    /// The inode of that cgroup. Each start of the unit has another.
    pub cgroup: Option<u64>,
    /// The lowest value that systemd takes.
    pub least: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DropIn {
    pub text: String,
    pub value: u64,
    /// Differs after each write, also one of the same text.
    pub version: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Configured {
    /// What holds without the drop-in.
    pub below: u64,
    /// What holds in spite of it.
    pub above: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// Through systemd.
    Property(Setting, u64),
    /// Writes or removes the drop-in.
    DropIn(Setting, Option<String>),
    /// Writes a quota, a size or a weight into the cgroup.
    File(Setting, u64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Override {
    pub setting: Setting,
    pub owner: u64,
    pub owner_drop_in: Option<DropIn>,
    /// Cores or bytes that the owner wrote to the cgroup directly, as runc does for what is finer than
    /// a percent. A slice's `DefaultMemoryLow` shows in the same way.
    pub owner_in_kernel: Option<f64>,
    /// The cgroup that they wrote it to.
    pub cgroup: Option<u64>,
    /// What a reload would have loaded without us, when that was last known.
    pub configured: Option<u64>,
    /// The value that we have confirmed, and those that we may be writing.
    pub ours: BTreeSet<u64>,
    /// Of our drop-in, unless a write is under way.
    pub version: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UnitOverrides(pub Vec<Override>);

impl UnitOverrides {
    pub fn settings(&self) -> impl Iterator<Item = Setting> {
        self.0.iter().map(|one| one.setting)
    }
}

impl Overrides for UnitOverrides {
    type Snapshot = Snapshot;
    type Change = Change;

    fn plan(&mut self, desired: &Rates, snapshot: &Snapshot) -> Plan<Change> {
        let mut plan = Plan { changes: Vec::new(), owner: Rates::new() };
        let mut earlier = std::mem::take(&mut self.0);
        for (&setting, found) in snapshot {
            let held = earlier.extract_if(.., |one| one.setting == setting).next();
            let held = held.and_then(|held| held.observe(found));
            let mut state = held.unwrap_or_else(|| Override::untouched(setting, found));
            let owner = state.owner_rate();
            plan.owner.extend(desired.get(&setting).and(owner).map(|rate| (setting, rate)));

            let owners = state.owner_in_kernel.map_or(state.owner, |bytes| bytes as u64);
            let value = desired
                .get(&setting)
                .map(|rate| value_for(setting, *rate, owners).max(found.least));
            let is_tighter = |value: &u64| match setting {
                Setting::IoAccounting | Setting::MemoryLow => *value > owners,
                _ => {
                    rate_of(setting, *value)
                        < Some(owner.into_iter().chain(found.ceiling).fold(f64::INFINITY, f64::min))
                }
            };
            let change = match value.filter(is_tighter) {
                Some(value) => state.set(value, found),
                None => state.restore(found),
            };
            plan.changes.extend(change);
            self.0.extend((!state.ours.is_empty()).then_some(state));
        }
        plan
    }
}

impl Override {
    /// A property that is all the owner's.
    fn untouched(setting: Setting, found: &Property) -> Self {
        Self {
            setting,
            owner: found.loaded,
            owner_drop_in: found.drop_in.clone(),
            owner_in_kernel: found.rate_unlike([found.loaded]),
            cgroup: found.cgroup,
            configured: found.after_reload(found.drop_in.as_ref()),
            ours: BTreeSet::new(),
            version: None,
        }
    }

    /// Brings the owner's values up to date. None if nothing of ours is left.
    fn observe(mut self, found: &Property) -> Option<Self> {
        let is_loaded_ours = found.loaded != self.owner && self.ours.contains(&found.loaded);
        if found.drop_in.is_none() {
            // With our value still loaded, the drop-in was removed by hand or the unit made anew.
            is_loaded_ours.then_some(())?;
            (self.owner_drop_in, self.configured) = (None, None);
        }
        let configured = found.after_reload(self.owner_drop_in.as_ref());
        let edited = configured
            .filter(|&value| Some(value) != self.configured && !self.is_near(value, self.owner));
        if let Some(drop_in) = &found.drop_in {
            let is_ours = self.ours.contains(&drop_in.value)
                && self.version.is_none_or(|version| version == drop_in.version);
            // Restoring the owner's value through systemd leaves a drop-in with it, and they may
            // have configured another since.
            let owners = [self.owner, edited.unwrap_or(self.owner)];
            let is_leftover = owners.contains(&found.loaded)
                && owners.iter().any(|owner| self.is_near(drop_in.value, *owner));
            (is_ours || is_leftover).then_some(())?;
            self.version = Some(drop_in.version);
        }

        let was_set = (found.loaded != self.owner && !is_loaded_ours).then_some(found.loaded);
        if let Some(latest) = was_set.or(edited) {
            (self.owner, self.owner_in_kernel) = (latest, None);
        }
        if std::mem::replace(&mut self.cgroup, found.cgroup) != found.cgroup {
            self.owner_in_kernel = None;
        }
        self.configured = configured.or(self.configured);
        let known = self.ours.iter().copied().chain([self.owner, found.loaded]);
        self.owner_in_kernel = found.rate_unlike(known).or(self.owner_in_kernel);

        if found.rate_unlike([found.loaded]).is_none() {
            let drop_in = found.drop_in.as_ref().map(|drop_in| drop_in.value);
            self.ours = drop_in.into_iter().chain(is_loaded_ours.then_some(found.loaded)).collect();
        }
        Some(self)
    }

    fn set(&mut self, value: u64, found: &Property) -> Option<Change> {
        let is_in_place = found.loaded == value
            && found.drop_in.as_ref().is_some_and(|drop_in| drop_in.value == value)
            && found.rate_unlike([value]).is_none();
        (!is_in_place).then(|| {
            self.ours.insert(value);
            self.version = None;
            Change::Property(self.setting, value)
        })
    }

    /// The next step back. The drop-in comes last, since it shows that the rest is unfinished.
    fn restore(&mut self, found: &Property) -> Option<Change> {
        if self.ours.is_empty() {
            return None;
        }
        let text = |drop_in: &Option<DropIn>| drop_in.as_ref().map(|drop_in| drop_in.text.clone());
        // If a unit needs a controller no more, systemd turns that off and leaves its files alone.
        // Where some other cgroup keeps it on, they would still have our values.
        let unset = if self.setting == Setting::MemoryLow { 0.0 } else { f64::MAX };
        let is_unset = self.owner == unset as u64;
        let owners = self.owner_in_kernel.or(is_unset.then_some(unset));
        let weight = (is_unset && found.weight == Some(found.least)).then_some(DEFAULT_CPU_WEIGHT);
        let quota = owners.zip(found.in_kernel).and_then(|(cores, (now, period))| {
            let quota =
                if cores == f64::MAX { UNLIMITED } else { (cores * period as f64).round() as u64 };
            (quota != now).then_some(quota)
        });
        let size = owners.zip(found.size).map(|(bytes, now)| (bytes as u64, now));
        let size = size.filter(|(bytes, now)| bytes != now).map(|(bytes, _)| bytes);
        let change = if found.loaded != self.owner {
            Change::Property(self.setting, self.owner)
        } else if let Some(value) = quota.or(size).or(weight) {
            Change::File(self.setting, value)
        } else if text(&found.drop_in) != text(&self.owner_drop_in) {
            Change::DropIn(self.setting, text(&self.owner_drop_in))
        } else {
            self.ours.clear();
            return None;
        };
        Some(change)
    }

    fn owner_rate(&self) -> Option<f64> {
        let rate = self.owner_in_kernel.or(rate_of(self.setting, self.owner));
        rate.filter(|rate| *rate < f64::MAX && self.setting != Setting::IoAccounting)
    }

    /// Whether one of these could be the other, written to a drop-in.
    fn is_near(&self, a: u64, b: u64) -> bool {
        a.abs_diff(b) < if self.setting == Setting::CpuQuota { PERCENT } else { 1 }
    }
}

impl Property {
    /// The value after a reload, given this drop-in.
    fn after_reload(&self, drop_in: Option<&DropIn>) -> Option<u64> {
        let Configured { below, above } = self.configured?;
        Some(above.or(drop_in.map(|drop_in| drop_in.value)).unwrap_or(below))
    }

    /// The cores or the bytes that the kernel has, unless systemd would write that for one of these values.
    /// No limit is `f64::MAX`, which JSON can hold.
    fn rate_unlike(&self, values: impl IntoIterator<Item = u64>) -> Option<f64> {
        if let Some(size) = self.size {
            let bytes = if size == UNLIMITED { f64::MAX } else { size as f64 };
            return (!values.into_iter().any(|value| is_same_size(value, size))).then_some(bytes);
        }
        let (quota, period) = self.in_kernel?;
        let is_written_for = |value: u64| match value {
            UNLIMITED => quota == UNLIMITED,
            _ => (value as f64 * period as f64 / CORE - quota as f64).abs() <= 1.0,
        };
        let cores = if quota == UNLIMITED { f64::MAX } else { quota as f64 / period as f64 };
        (!values.into_iter().any(is_written_for)).then_some(cores)
    }
}

fn value_for(setting: Setting, rate: f64, owner: u64) -> u64 {
    match setting {
        Setting::CpuQuota => (rate * 100.0).round().max(1.0) as u64 * PERCENT,
        Setting::MemoryHigh => aligned(rate),
        Setting::MemoryLow => owner.saturating_add(aligned(rate)),
        _ => rate as u64,
    }
}

fn rate_of(setting: Setting, value: u64) -> Option<f64> {
    let per = if setting == Setting::CpuQuota { CORE } else { 1.0 };
    (value != UNLIMITED).then(|| value as f64 / per)
}
