//! Plans the writes to one cgroup's files.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::settings::Setting::{
    self, CpuBurst, CpuPeriod, CpuQuota, CpuWeight, MemoryHigh, MemoryLow,
};
use super::settings::{Rates, UNLIMITED, aligned};
use super::{Overrides, Plan};

/// The kernel's bounds, in microseconds.
const MIN_CPU_QUOTA: f64 = 1000.0;
const MAX_CPU_PERIOD: u64 = 1_000_000;
/// The block throttle refuses 1.
const MIN_DISK_RATE: f64 = 2.0;

/// A cgroup, as far as it matters to the settings in question.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// A setting is missing if its cgroup, controller or device is.
    pub values: BTreeMap<Setting, u64>,
    /// Whether somebody else has written the file with the quota since the last snapshot.
    pub is_quota_rewritten: bool,
    /// Cgroup v1 refuses a quota above this many cores, which an ancestor has.
    pub ceiling: Option<f64>,
    /// What a cgroup has when it stops being idle.
    pub default_weight: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Override {
    pub setting: Setting,
    pub owner: u64,
    /// The value that we have confirmed, and those that we may be writing.
    pub ours: BTreeSet<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CgroupOverrides(pub Vec<Override>);

impl CgroupOverrides {
    pub fn settings(&self) -> impl Iterator<Item = Setting> {
        self.0.iter().map(|one| one.setting)
    }

    /// Gives up each setting that no longer has a value of ours.
    fn observe(&mut self, snapshot: &Snapshot) {
        let found = |one: &Override| snapshot.values.get(&one.setting).copied();
        let is_ours = |one: &Override| found(one).is_some_and(|value| one.ours.contains(&value));
        // An owner who makes our limit permanent writes the very value that is there.
        let is_adopted = snapshot.is_quota_rewritten && self.0.iter().all(is_ours);
        self.0.retain(|one| is_ours(one) && !(is_adopted && one.setting == CpuQuota));
        for one in &mut self.0 {
            one.ours = found(one).into_iter().collect();
        }
    }

    /// Notes that `value` may be written.
    fn expect(&mut self, setting: Setting, owner: u64, value: u64) {
        match self.0.iter_mut().find(|one| one.setting == setting) {
            Some(one) => _ = one.ours.insert(value),
            None => self.0.push(Override { setting, owner, ours: [value].into() }),
        }
    }
}

impl Overrides for CgroupOverrides {
    type Snapshot = Snapshot;
    type Change = (Setting, u64);

    fn plan(&mut self, desired: &Rates, snapshot: &Snapshot) -> Plan<Self::Change> {
        self.observe(snapshot);
        let mut owner = snapshot.values.clone();
        owner.extend(self.0.iter().map(|one| (one.setting, one.owner)));
        let owner_rates: Rates =
            desired.keys().filter_map(|&one| Some((one, rate_of(one, &owner)?))).collect();

        let mut ours = BTreeMap::new();
        for (&setting, &rate) in desired.iter().filter(|(one, _)| owner.contains_key(one)) {
            let values = values_for(setting, rate, &owner);
            let ceiling = snapshot.ceiling.filter(|_| setting == CpuQuota);
            let bounds = owner_rates.get(&setting).copied().into_iter().chain(ceiling);
            let is_tighter = rate_of(setting, &values) < Some(bounds.fold(f64::INFINITY, f64::min));
            if is_tighter || setting == MemoryLow {
                ours.extend(values.into_iter().filter(|(one, value)| owner[one] != *value));
            }
        }

        let mut restored: BTreeMap<_, _> = self
            .settings()
            .filter(|one| !ours.contains_key(one))
            .map(|one| (one, owner[&one]))
            .collect();
        // An ancestor's quota may not admit the owner's for now, and then holds the cgroup by itself.
        if snapshot.ceiling.is_some_and(|ceiling| rate_of(CpuQuota, &owner) > Some(ceiling))
            && restored.remove(&CpuQuota).is_some()
        {
            ours.insert(CpuQuota, UNLIMITED);
        }
        // A burst cannot be above the quota, which the owner may have lowered.
        if let Some(burst) = restored.get_mut(&CpuBurst) {
            *burst = owner.get(&CpuQuota).map_or(*burst, |quota| *quota.min(burst));
        }
        self.0.retain(|one| restored.get(&one.setting) != Some(&snapshot.values[&one.setting]));

        let is_due = |(setting, value): &(Setting, u64)| snapshot.values[setting] != *value;
        let mut changes: Vec<_> = ours.into_iter().filter(is_due).collect();
        for &(setting, value) in &changes {
            self.expect(setting, owner[&setting], value);
        }
        changes.extend(restored.into_iter().rev().filter(is_due));
        // It takes two writes to leave idle priority for a weight, and this lies between them.
        for idle in self.0.iter_mut().filter(|one| one.setting == CpuWeight) {
            idle.ours.insert(snapshot.default_weight);
        }
        Plan { changes, owner: owner_rates }
    }
}

/// None if there is no limit.
fn rate_of(setting: Setting, values: &BTreeMap<Setting, u64>) -> Option<f64> {
    let amount = *values.get(&setting).filter(|amount| **amount != UNLIMITED)? as f64;
    Some(if setting == CpuQuota { amount / *values.get(&CpuPeriod)? as f64 } else { amount })
}

/// The values that come nearest to `rate`.
fn values_for(
    setting: Setting,
    rate: f64,
    owner: &BTreeMap<Setting, u64>,
) -> BTreeMap<Setting, u64> {
    match (setting, owner.get(&CpuPeriod)) {
        (CpuQuota, Some(&period)) => {
            // The period stays unless it must grow, since an owner who writes a quota alone means
            // it for the period that they know.
            let period = period.max(((MIN_CPU_QUOTA / rate) as u64).min(MAX_CPU_PERIOD));
            let quota = (rate * period as f64).max(MIN_CPU_QUOTA).round() as u64;
            let burst = owner.contains_key(&CpuBurst).then_some((CpuBurst, 0));
            [(CpuPeriod, period), (CpuQuota, quota)].into_iter().chain(burst).collect()
        }
        (Setting::Disk(..), _) => [(setting, rate.max(MIN_DISK_RATE).round() as u64)].into(),
        (MemoryHigh, _) => [(setting, aligned(rate))].into(),
        (MemoryLow, _) => [(setting, owner[&setting].saturating_add(aligned(rate)))].into(),
        _ => [(setting, rate as u64)].into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpu(burst: u64, period: u64, quota: u64) -> Snapshot {
        let values = [(CpuBurst, burst), (CpuPeriod, period), (CpuQuota, quota)].into();
        Snapshot { values, ..Snapshot::default() }
    }

    fn changes(
        overrides: &mut CgroupOverrides,
        cores: Option<f64>,
        found: &Snapshot,
    ) -> Vec<(Setting, u64)> {
        overrides.plan(&cores.map(|cores| (CpuQuota, cores)).into_iter().collect(), found).changes
    }

    #[test]
    fn a_burst_is_lowered_before_the_quota_and_restored_after_it() {
        let mut overrides = CgroupOverrides::default();
        let lowered = changes(&mut overrides, Some(0.2), &cpu(40_000, 100_000, 40_000));
        assert_eq!(lowered, [(CpuBurst, 0), (CpuQuota, 20_000)]);
        let restored = changes(&mut overrides, None, &cpu(0, 100_000, 20_000));
        assert_eq!(restored, [(CpuQuota, 40_000), (CpuBurst, 40_000)]);
    }

    #[test]
    fn a_protection_is_added_to_the_owners_and_a_limit_only_ever_lowers_theirs() {
        const MIB: u64 = 1 << 20;
        let found = |high, low| Snapshot {
            values: [(MemoryHigh, high * MIB), (MemoryLow, low * MIB)].into(),
            ..Snapshot::default()
        };
        let (mut overrides, size) = (CgroupOverrides::default(), 200.0 * MIB as f64);
        let desired = [(MemoryHigh, size), (MemoryLow, size)].into();
        assert_eq!(overrides.plan(&desired, &found(100, 50)).changes, [(MemoryLow, 250 * MIB)]);
        assert_eq!(overrides.plan(&desired, &found(100, 250)).changes, []);
        assert_eq!(
            overrides.plan(&Rates::new(), &found(100, 250)).changes,
            [(MemoryLow, 50 * MIB)]
        );
    }

    #[test]
    fn only_a_tiny_share_gets_a_longer_period() {
        let planned =
            |cores| changes(&mut Default::default(), Some(cores), &cpu(0, 100_000, UNLIMITED));
        assert_eq!(planned(0.01), [(CpuQuota, 1000)]);
        assert_eq!(planned(0.002), [(CpuPeriod, 500_000), (CpuQuota, 1000)]);
        assert_eq!(planned(1e-9), [(CpuPeriod, 1_000_000), (CpuQuota, 1000)]);
    }

    #[test]
    fn an_owners_quota_comes_back_once_it_fits_below_its_ancestors() {
        let mut overrides = CgroupOverrides::default();
        changes(&mut overrides, Some(0.2), &cpu(0, 100_000, 80_000));
        let below = |quota| Snapshot { ceiling: Some(0.5), ..cpu(0, 100_000, quota) };
        assert_eq!(changes(&mut overrides, None, &below(20_000)), [(CpuQuota, UNLIMITED)]);
        assert_eq!(changes(&mut overrides, None, &below(UNLIMITED)), []);
        assert_eq!(
            changes(&mut overrides, None, &cpu(0, 100_000, UNLIMITED)),
            [(CpuQuota, 80_000)]
        );
    }

    #[test]
    fn nothing_is_written_below_an_ancestor_that_is_tighter() {
        let below = Snapshot { ceiling: Some(0.1), ..cpu(0, 100_000, UNLIMITED) };
        assert_eq!(changes(&mut Default::default(), Some(0.2), &below), []);
    }
}
