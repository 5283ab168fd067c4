//! A unit's `CPUQuota`, as systemd keeps it in files, in memory and in the cgroup.

use proptest::prelude::*;

use super::{Host, check};
use crate::overrides::settings::Setting::CpuQuota;
use crate::overrides::settings::{DEFAULT_CPU_PERIOD, Rates, UNLIMITED};
use crate::overrides::unit::{
    Change, Configured, DropIn, PERCENT, Property, Snapshot, UnitOverrides,
};

#[derive(Clone, Debug)]
struct Unit {
    /// Like a container's scope, which is made anew at each start.
    is_transient: bool,
    /// Whether a cgroup that is not systemd's keeps the CPU controller on.
    is_controller_kept: bool,
    in_file: u64,
    /// What a container's runtime would start it with.
    next_start: u64,
    persistent: Option<u64>,
    runtime: Option<DropIn>,
    loaded: u64,
    is_file_edited: bool,
    /// systemd asks for a reload if this differs from what is there.
    knows_of_runtime: bool,
    in_kernel: u64,
    /// A quota that the owner wrote into this cgroup after their last change through systemd.
    written_directly: Option<u64>,
    cgroup: u64,
    writes: u64,
}

#[derive(Clone, Debug)]
enum Action {
    SetRuntime(u64),
    SetPersistent(u64),
    Edit(u64),
    Reload,
    Restart,
    /// As runc does: the next whole percent through systemd, and then the exact quota to the file.
    Update(u64),
}

fn quota_for(value: u64) -> u64 {
    if value == UNLIMITED { UNLIMITED } else { value / 10 }
}

impl Unit {
    fn new((is_transient, is_controller_kept, value): (bool, bool, u64)) -> Self {
        Self {
            is_transient,
            is_controller_kept,
            in_file: value,
            next_start: value,
            persistent: None,
            runtime: None,
            loaded: value,
            is_file_edited: false,
            knows_of_runtime: false,
            in_kernel: quota_for(value),
            written_directly: None,
            cgroup: 1,
            writes: 0,
        }
    }

    fn load(&mut self, value: u64) {
        (self.loaded, self.in_kernel) = (value, quota_for(value));
    }

    fn write_drop_in(&mut self, value: Option<u64>) {
        self.writes += 1;
        self.runtime =
            value.map(|value| DropIn { text: value.to_string(), value, version: self.writes });
    }

    fn set_runtime(&mut self, value: u64) {
        self.write_drop_in(Some(value));
        self.knows_of_runtime = true;
        self.load(value);
    }

    fn reload(&mut self) {
        (self.is_file_edited, self.knows_of_runtime) = (false, self.runtime.is_some());
        self.load(
            self.persistent
                .or(self.runtime.as_ref().map(|file| file.value))
                .unwrap_or(self.in_file),
        );
    }

    fn apply(&mut self, action: &Action) {
        match *action {
            Action::SetPersistent(value) if !self.is_transient => {
                (self.persistent, self.written_directly) = (Some(value), None);
                self.load(value);
            }
            Action::SetRuntime(value) | Action::SetPersistent(value) => {
                self.written_directly = None;
                self.set_runtime(value);
            }
            Action::Edit(value) if !self.is_transient => {
                (self.in_file, self.is_file_edited) = (value, true)
            }
            Action::Edit(_) | Action::Reload => self.reload(),
            Action::Restart => {
                (self.cgroup, self.written_directly) = (self.cgroup + 1, None);
                self.load(self.loaded);
                if self.is_transient {
                    (self.runtime, self.in_file) = (None, self.next_start);
                    self.reload();
                }
            }
            Action::Update(value) => {
                self.set_runtime(value);
                self.in_kernel = quota_for(value) - 300;
                self.written_directly = Some(self.in_kernel);
                self.next_start = value;
            }
        }
    }

    /// A reload overwrites a quota that was written directly, but that is the owner's too.
    fn owners_quotas(&self) -> Vec<u64> {
        [self.in_kernel].into_iter().chain(self.written_directly).collect()
    }
}

impl Host for Unit {
    type Overrides = UnitOverrides;
    type Action = Action;

    fn act(&mut self, bare: &mut Self, action: &Action) {
        self.apply(action);
        bare.apply(action);
    }

    fn adopt(&mut self, bare: &mut Self) {
        if self.loaded != bare.loaded {
            self.act(bare, &Action::SetRuntime(self.loaded));
        }
    }

    fn read(&mut self, _: bool) -> Snapshot {
        let needs_reload = self.is_file_edited || self.knows_of_runtime != self.runtime.is_some();
        let configured = Configured { below: self.in_file, above: self.persistent };
        let property = Property {
            loaded: self.loaded,
            drop_in: self.runtime.clone(),
            configured: (!needs_reload || self.persistent.is_some()).then_some(configured),
            in_kernel: Some((self.in_kernel, DEFAULT_CPU_PERIOD)),
            ceiling: None,
            cgroup: Some(self.cgroup),
            least: 0,
            size: None,
            weight: None,
        };
        [(CpuQuota, property)].into()
    }

    fn write(
        &mut self,
        change: &Change,
        step: &mut dyn FnMut() -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        step()?;
        match change {
            Change::Property(_, value) => {
                let before = self.in_kernel;
                self.set_runtime(*value);
                if *value == UNLIMITED && self.is_controller_kept {
                    self.in_kernel = before;
                }
            }
            Change::DropIn(_, text) => {
                self.write_drop_in(text.as_ref().map(|text| text.parse().unwrap()))
            }
            Change::File(_, quota) => self.in_kernel = *quota,
        }
        // A call can also take effect, and then time out.
        step()
    }

    fn assert_held(&self, bare: &Self, desired: &Rates) {
        let ours = desired.get(&CpuQuota).map_or(UNLIMITED, |cores| (cores * 1e5).round() as u64);
        let is_right = bare.owners_quotas().iter().any(|owner| self.in_kernel == ours.min(*owner));
        // The files do not say what systemd has loaded from them.
        assert!(is_right || self.is_file_edited, "{self:?} under {desired:?}, beside {bare:?}");
    }

    fn assert_alike(&self, bare: &Self) {
        let value = |unit: &Self| unit.runtime.as_ref().map(|file| file.value);
        assert_eq!(value(self), value(bare), "the drop-in");
        if !self.is_file_edited {
            assert_eq!(self.loaded, bare.loaded, "the property");
            assert!(bare.owners_quotas().contains(&self.in_kernel), "{self:?} beside {bare:?}");
        }
    }
}

#[test]
fn a_unit_holds_the_tighter_limit_and_ends_as_its_owner_left_it() {
    // The owner's percentages are odd, and so never ours by chance.
    let percent = || (0..1000u64).prop_map(|half| (2 * half + 1) * PERCENT);
    let actions = prop_oneof![
        percent().prop_map(Action::SetRuntime),
        percent().prop_map(Action::SetPersistent),
        percent().prop_map(Action::Edit),
        percent().prop_map(Action::Update),
        Just(Action::Reload),
        Just(Action::Restart),
    ];
    let cores =
        prop::option::weighted(0.8, (1..1000u32).prop_map(|half| f64::from(2 * half) / 100.0));
    let rates = cores.prop_map(|cores| cores.map(|cores| (CpuQuota, cores)).into_iter().collect());
    let units =
        (any::<bool>(), any::<bool>(), prop_oneof![Just(UNLIMITED), percent()]).prop_map(Unit::new);
    check(units, rates, actions.boxed());
}
