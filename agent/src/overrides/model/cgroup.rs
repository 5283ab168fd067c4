//! A cgroup, with the kernel's rules for its settings.

use std::collections::BTreeMap;

use anyhow::ensure;
use proptest::prelude::*;
use tenantry_probes::DeviceNumber;

use super::{Host, check};
use crate::overrides::cgroup::{CgroupOverrides, Snapshot};
use crate::overrides::settings::Setting::{self, *};
use crate::overrides::settings::{DEFAULT_CPU_WEIGHT, DiskLimit, Rates, UNLIMITED};

const READS: Setting = Disk(DiskLimit::ReadBytes, DeviceNumber(1));
const WRITES: Setting = Disk(DiskLimit::WriteBytes, DeviceNumber(1));

#[derive(Clone, Debug)]
struct Cgroup {
    values: BTreeMap<Setting, u64>,
    /// A v1 parent's quota.
    ceiling: Option<f64>,
    is_quota_rewritten: bool,
}

impl Cgroup {
    fn new(ceiling: Option<f64>) -> Self {
        let values =
            [(CpuBurst, 0), (CpuPeriod, 100_000), (CpuWeight, DEFAULT_CPU_WEIGHT)].into_iter();
        let values = values.chain([CpuQuota, READS, WRITES].map(|setting| (setting, UNLIMITED)));
        Self { values: values.collect(), ceiling, is_quota_rewritten: false }
    }

    fn rate(&self, setting: Setting) -> f64 {
        match (setting, self.values[&setting]) {
            (CpuQuota, UNLIMITED) => self.ceiling.unwrap_or(f64::INFINITY),
            (_, UNLIMITED) => f64::INFINITY,
            (CpuQuota, quota) => quota as f64 / self.values[&CpuPeriod] as f64,
            (_, value) => value as f64,
        }
    }

    fn set(&mut self, setting: Setting, value: u64) -> anyhow::Result<()> {
        let mut next = self.clone();
        next.values.insert(setting, value);
        ensure!(next.values[&CpuBurst] <= next.values[&CpuQuota], "the burst is above the quota");
        ensure!(
            self.ceiling.is_none_or(|most| next.rate(CpuQuota) <= most),
            "the quota is above the parent's"
        );
        ensure!(setting != CpuWeight || value == 0 || self.values[&CpuWeight] != 0, "it is idle");
        *self = next;
        Ok(())
    }
}

impl Host for Cgroup {
    type Overrides = CgroupOverrides;
    type Action = (Setting, u64);

    fn act(&mut self, bare: &mut Self, &(setting, value): &Self::Action) {
        // An owner knows what their own values allow, and gives up if ours make the kernel refuse.
        let mut next = bare.clone();
        if next.set(setting, value).is_ok() && self.set(setting, value).is_ok() {
            *bare = next;
            self.is_quota_rewritten |= setting == CpuQuota;
        }
    }

    fn adopt(&mut self, bare: &mut Self) {
        if self.values[&CpuPeriod] == bare.values[&CpuPeriod] {
            self.act(bare, &(CpuQuota, self.values[&CpuQuota]));
        }
    }

    fn read(&mut self, is_agent: bool) -> Snapshot {
        let is_quota_rewritten = is_agent && std::mem::take(&mut self.is_quota_rewritten);
        Snapshot {
            values: self.values.clone(),
            is_quota_rewritten,
            ceiling: self.ceiling,
            default_weight: DEFAULT_CPU_WEIGHT,
        }
    }

    fn write(
        &mut self,
        &(setting, value): &(Setting, u64),
        step: &mut dyn FnMut() -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        if setting == CpuWeight && value != 0 && self.values[&CpuWeight] == 0 {
            step()?;
            self.values.insert(CpuWeight, DEFAULT_CPU_WEIGHT);
        }
        step()?;
        self.set(setting, value)
    }

    fn assert_held(&self, bare: &Self, desired: &Rates) {
        for setting in [CpuQuota, CpuWeight, READS, WRITES] {
            let (found, owner) = (self.rate(setting), bare.rate(setting));
            let wanted = desired.get(&setting).map_or(owner, |rate| rate.min(owner));
            assert!(
                found == wanted || (found / wanted - 1.0).abs() < 0.001,
                "{setting:?} is {found}, not {wanted}: {self:?}"
            );
        }
    }

    fn assert_alike(&self, bare: &Self) {
        assert_eq!(self.values, bare.values);
    }
}

#[test]
fn a_cgroup_holds_the_tighter_limit_and_ends_as_its_owner_left_it() {
    // The owner's values are odd, and so never ours by chance.
    let odd = |range: std::ops::Range<u64>| range.prop_map(|value| value | 1);
    let or_none = |values| prop_oneof![3 => values, 1 => Just(UNLIMITED)];
    let actions = prop_oneof![
        4 => (Just(CpuQuota), or_none(odd(1000..90_000))),
        1 => (Just(CpuPeriod), odd(20_000..200_000)),
        2 => (Just(CpuBurst), odd(1..50_000)),
        1 => (Just(CpuWeight), odd(1..500)),
        1 => (Just(READS), or_none(odd(3..2000))),
        1 => (Just(WRITES), or_none(odd(3..2000))),
    ];
    let cores = prop::sample::select(&[0.002, 0.004, 0.05, 0.2, 0.5, 0.8][..]);
    let bytes = || prop::option::of((2..1000u32).prop_map(|half| f64::from(2 * half)));
    let rates = (prop::option::weighted(0.8, cores), prop::option::of(Just(0.0)), bytes(), bytes())
        .prop_map(|rates| {
            let settings =
                [CpuQuota, CpuWeight, READS, WRITES].into_iter().zip(<[_; 4]>::from(rates));
            settings.filter_map(|(setting, rate)| Some((setting, rate?))).collect()
        });
    check(prop::option::of(Just(0.6)).prop_map(Cgroup::new), rates, actions.boxed());
}
