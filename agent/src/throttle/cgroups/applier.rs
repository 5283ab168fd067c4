//! Keeps each target at the rates that are desired of it.
//!
//! A target is looked at when its rates change, when anybody writes to it, and after a failure.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::executor::Journaled;
use super::executor::controllers::Controllers;
use super::executor::unit_thread::UnitThread;
use super::executor::watcher::Watcher;
use super::targets::Targets;
use crate::overrides::cgroup::CgroupOverrides;
use crate::overrides::files::{self, Files};
use crate::overrides::settings::{DEFAULT_CPU_PERIOD, Rates, Setting, Target, Writer};
use crate::undo::{Record, UndoLock};

/// Then the worker checks for requests, and lets a replay take the lock.
const TARGETS_PER_STEP: usize = 256;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// The event of somebody else's earlier write can arrive after our own.
const OWN_WRITE_ECHO: Duration = Duration::from_millis(250);
/// No event tells of a controller that is turned off, so each target is also read now and then.
const AUDIT_CGROUP_AFTER: Duration = Duration::from_secs(1);
const AUDIT_UNIT_AFTER: Duration = Duration::from_secs(10);

/// The state of one target.
#[derive(Default)]
pub struct State {
    /// A rate that is lifted for a moment is infinite, and keeps its controller.
    pub desired: Rates,
    /// The owner's limits, once they have been read.
    pub owner: Option<Rates>,
    /// A setting whose owner has changed it while we held it.
    pub changed_by_owner: Option<Setting>,
    pub failure: Option<String>,
    /// The settings that `owner` was read for.
    held: BTreeSet<Setting>,
    /// In microseconds.
    pub cpu_period: u64,
    /// For a cgroup. A unit's are with the thread that calls systemd.
    overrides: Journaled<CgroupOverrides>,
    /// Whether no attempt at `desired` has ended yet.
    is_pending: bool,
    /// What that thread is working on.
    submitted: Option<Rates>,
    checked_at: Option<Instant>,
    written_at: Option<Instant>,
    is_quota_rewritten: bool,
    /// The rates that it was last seen to have, unless it has been written to since.
    confirmed: Option<Rates>,
    retry_after: Duration,
    retry_at: Option<Instant>,
}

impl State {
    fn in_force(&self) -> Rates {
        self.desired
            .iter()
            .filter(|(_, rate)| rate.is_finite())
            .map(|(setting, rate)| (*setting, *rate))
            .collect()
    }

    /// The owner's value of each setting that may hold one of ours.
    pub fn owners_values(&self) -> impl Iterator<Item = (Setting, Option<f64>)> {
        self.held.iter().map(|setting| {
            (*setting, self.owner.as_ref().and_then(|owner| owner.get(setting).copied()))
        })
    }
}

fn is_submitted(state: Option<&State>) -> bool {
    state.is_some_and(|state| state.submitted.is_some())
}

pub struct Applier {
    unified_root: PathBuf,
    states: HashMap<Arc<Target>, State>,
    due: HashSet<Arc<Target>>,
    retries: BTreeSet<(Instant, Arc<Target>)>,
    submitted: usize,
    /// Whether some controller may no longer be needed.
    has_spare_controllers: bool,
    controllers: Controllers,
    /// Its descriptor is readable when a target has been written to.
    pub watcher: Watcher,
    units: UnitThread,
}

impl Applier {
    pub fn new(unified_root: PathBuf, units: UnitThread) -> anyhow::Result<Self> {
        Ok(Self {
            unified_root,
            states: HashMap::default(),
            due: HashSet::default(),
            retries: BTreeSet::new(),
            submitted: 0,
            has_spare_controllers: false,
            controllers: Controllers::default(),
            watcher: Watcher::new()?,
            units,
        })
    }

    pub fn state(&self, target: &Target) -> Option<&State> {
        self.states.get(target)
    }

    /// Replaces a target's rates: those `of_memory`, or else the others. With none at all, the target
    /// gets its owner's values back and is then forgotten.
    pub fn set_desired(&mut self, target: Arc<Target>, mut rates: Rates, of_memory: bool) {
        let state = self.states.entry(target.clone()).or_default();
        rates.extend(state.desired.iter().filter(|(it, _)| it.is_of_memory() != of_memory));
        self.has_spare_controllers |=
            state.desired.keys().any(|setting| !rates.contains_key(setting));
        (state.desired, state.is_pending) = (rates, true);
        self.due.insert(target);
    }

    /// Has a target read again.
    pub fn recheck(&mut self, target: &Arc<Target>) {
        if self.states.contains_key(target) {
            self.due.insert(target.clone());
        }
    }

    pub fn recheck_all(&mut self) {
        self.due.extend(self.states.keys().cloned());
    }

    /// Has a target read again if that was long ago, and says whether it was.
    pub fn audit(&mut self, target: &Arc<Target>, now: Instant) -> bool {
        let after = if target.unit().is_some() { AUDIT_UNIT_AFTER } else { AUDIT_CGROUP_AFTER };
        let is_due = |state: &State| {
            state.failure.is_none() && state.checked_at.is_some_and(|at| now >= at + after)
        };
        self.states.get(target).is_some_and(is_due) && self.due.insert(target.clone())
    }

    /// Whether a target has yet to be brought to its rates, or to fail at that.
    pub fn is_pending(&self, target: &Target) -> bool {
        self.states.get(target).is_some_and(|state| state.is_pending)
    }

    pub fn is_settled(&self) -> bool {
        self.due.is_empty() && self.submitted == 0
    }

    /// When [`Self::run`] has something to do, if nothing else happens.
    pub fn next_deadline(&self, now: Instant) -> Option<Instant> {
        let is_ready = |target: &Arc<Target>| !is_submitted(self.states.get(target));
        self.due.iter().any(is_ready).then_some(now).or(self.retries.first().map(|(at, _)| *at))
    }

    /// Does some of what is due, and returns the targets whose attempts have finished.
    pub fn run(
        &mut self,
        targets: &Targets,
        journal: &UndoLock,
        now: Instant,
    ) -> anyhow::Result<Vec<Arc<Target>>> {
        let mut finished = Vec::new();
        for (target, outcome) in self.units.take_done() {
            self.submitted -= 1;
            let asked = self.states.get_mut(&target).and_then(|state| state.submitted.take());
            // The unit's cgroup may have been waiting for the io controller.
            if outcome.is_ok()
                && asked.iter().any(|asked| asked.contains_key(&Setting::IoAccounting))
            {
                let cgroup = Target {
                    writer: Writer::Agent(files::inode(&target).unwrap_or(0)),
                    ..(*target).clone()
                };
                self.states.get_mut(&cgroup).into_iter().for_each(|state| state.is_pending = true);
                self.recheck(&cgroup.into());
            }
            self.finish(&target, &asked.unwrap_or_default(), outcome, now);
            finished.push(target);
        }
        while self.retries.first().is_some_and(|(at, _)| *at <= now) {
            self.due.extend(self.retries.pop_first().map(|(_, target)| target));
        }
        self.note_writes();

        let is_ready = |target: &Arc<Target>| !is_submitted(self.states.get(target));
        let ready: Vec<_> = self.due.extract_if(is_ready).take(TARGETS_PER_STEP).collect();
        for target in ready {
            let Some(state) = self.states.get_mut(&target) else { continue };
            let rates = state.in_force();
            if target.unit().is_some() {
                state.submitted = Some(rates.clone());
                self.submitted += 1;
                self.watcher.watch(&target);
                self.units.submit(target, rates)?;
            } else {
                let outcome = self.converge_cgroup(&target, &rates, targets, journal);
                self.finish(&target, &rates, outcome, now);
                finished.push(target);
            }
        }
        if self.due.is_empty() && std::mem::take(&mut self.has_spare_controllers) {
            let in_use = self.states.iter().filter(|(target, _)| !target.is_v1);
            self.controllers
                .withdraw(in_use.map(|(target, state)| (target.dir(), &state.desired)), journal);
        }
        Ok(finished)
    }

    pub fn stop(self) {
        self.units.stop();
    }

    fn converge_cgroup(
        &mut self,
        target: &Arc<Target>,
        rates: &Rates,
        targets: &Targets,
        journal: &UndoLock,
    ) -> anyhow::Result<Rates> {
        if targets.needs_controllers(target) && files::exists(target) {
            self.controllers.provide(target.dir(), rates, &self.unified_root, journal)?;
        }
        self.watcher.watch(target);
        let state = self.states.entry(target.clone()).or_default();
        let mut backend = Files::new(target, std::mem::take(&mut state.is_quota_rewritten));
        let outcome =
            state.overrides.converge(target, rates, &mut backend, journal, Record::Cgroup);
        if backend.has_written {
            state.written_at = Some(Instant::now());
            // Our own writes are events too, and lead to one more reading.
            self.note_writes();
        }
        outcome
    }

    fn note_writes(&mut self) {
        for (target, is_to_quota) in self.watcher.writes() {
            let Some(state) = self.states.get_mut(&target) else { continue };
            state.is_quota_rewritten |=
                is_to_quota && state.written_at.is_some_and(|at| at.elapsed() > OWN_WRITE_ECHO);
            state.confirmed = None;
            // A write that fails in part must not bring its own retry forward.
            if state.failure.is_none() {
                self.due.insert(target);
            }
        }
    }

    fn finish(
        &mut self,
        target: &Arc<Target>,
        asked: &Rates,
        outcome: anyhow::Result<Rates>,
        now: Instant,
    ) {
        let Some(state) = self.states.get_mut(target) else { return };
        state.checked_at = Some(now);
        state.is_pending &= *asked != state.in_force();
        if let Some(at) = state.retry_at.take() {
            self.retries.remove(&(at, target.clone()));
        }
        let is_unwanted = asked.is_empty() && state.desired.is_empty();
        match outcome {
            // The owner's value does not fit below an ancestor's quota yet.
            Ok(_) if is_unwanted && !state.overrides.is_empty() => {
                self.retries.insert((*state.retry_at.insert(now + LONGEST_RETRY), target.clone()));
            }
            Ok(_) if is_unwanted => {
                self.states.remove(target);
                self.watcher.forget(target);
            }
            Ok(owner) => {
                let earlier = state.owner.as_ref().filter(|_| files::exists(target));
                let is_changed = |setting: &&Setting| {
                    earlier.is_some_and(|earlier| earlier.get(setting) != owner.get(setting))
                };
                let was_held = |setting: &&Setting| state.held.contains(setting);
                state.changed_by_owner = asked
                    .keys()
                    .filter(was_held)
                    .find(is_changed)
                    .copied()
                    .or(state.changed_by_owner);
                state.held = asked.keys().copied().collect();
                state.confirmed = Some(asked.clone());
                (state.owner, state.failure, state.retry_after) =
                    (Some(owner), None, Duration::ZERO);
                if asked.contains_key(&Setting::CpuQuota) {
                    state.cpu_period = files::read(target, Setting::CpuPeriod)
                        .ok()
                        .flatten()
                        .unwrap_or(DEFAULT_CPU_PERIOD);
                }
                // systemd makes a unit's v1 cgroup only when it gets a quota.
                if target.unit().is_some() {
                    self.watcher.watch(target);
                }
            }
            Err(error) => {
                let failure = format!("{error:#}");
                if asked.is_empty() && state.failure.as_ref() != Some(&failure) {
                    tracing::warn!("cannot undo a throttle yet: {failure}");
                }
                // An audit that systemd does not answer says nothing of the throttle.
                if target.unit().is_none() || state.confirmed.as_ref() != Some(asked) {
                    (state.failure, state.confirmed) = (Some(failure), None);
                }
                state.retry_after = (2 * state.retry_after).clamp(FIRST_RETRY, LONGEST_RETRY);
                self.retries
                    .insert((*state.retry_at.insert(now + state.retry_after), target.clone()));
            }
        }
    }
}
