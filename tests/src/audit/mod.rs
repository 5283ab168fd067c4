//! Checks that every test in a guest leaves the host as its owner left it.
//!
//! The host's settings are read before the first of Tenantry's daemons starts, and again when the
//! last has ended, while the test's cgroups, units and namespaces still exist. A difference fails
//! the test. The test plays the owner: what it changes through [`write`](crate::write),
//! [`as_owner`] or [`expect_like`] is expected to stay.

mod cgroups;
mod network;
mod units;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crate::{Run, in_guest, sh};

/// How long a guardian may take to undo the throttles of an agent that was killed.
const UNDO_TIMEOUT: Duration = Duration::from_secs(5);

/// Values by name. Those that are at their default may be left out.
type Settings = BTreeMap<String, String>;

/// The settings of each cgroup, unit and network namespace.
type Snapshot = BTreeMap<String, Settings>;

struct State {
    guards: usize,
    expected: Snapshot,
    /// Scripts that remove what the comparison still has to see.
    clean_ups: Vec<String>,
}

static STATE: Mutex<Option<State>> = Mutex::new(None);

fn state() -> MutexGuard<'static, Option<State>> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Held while Tenantry may change the host. Dropping the last one compares the settings. Each of
/// the harness's daemons has one, and outside a guest it does nothing.
pub struct Audit(());

impl Audit {
    /// Takes the host's present settings for the owner's, unless another guard has.
    pub fn begin() -> Self {
        if in_guest() {
            let first = || State { guards: 0, expected: snapshot(), clean_ups: Vec::new() };
            state().get_or_insert_with(first).guards += 1;
        }
        Self(())
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        let last = state().take_if(|state| {
            state.guards -= 1;
            state.guards == 0
        });
        let Some(State { expected, clean_ups, .. }) = last else { return };
        let left = if thread::panicking() { Vec::new() } else { lasting_differences(&expected) };
        clean_ups.iter().for_each(|script| _ = sh(script).outcome());
        assert!(left.is_empty(), "the host is not as its owner left it:\n{}", left.join("\n"));
    }
}

/// Does something as the host's owner. Tenantry must not react to it before it returns; where it
/// may, use [`expect_like`].
pub fn as_owner<T>(change: impl FnOnce() -> T) -> T {
    if state().is_none() || thread::panicking() {
        return change();
    }
    let (before, result, after) = (snapshot(), change(), snapshot());
    let mut state = state();
    let Some(State { expected, .. }) = state.as_mut() else { return result };
    expected.retain(|object, _| after.contains_key(object) || !before.contains_key(object));
    for (object, settings) in after {
        let Some(earlier) = before.get(&object) else {
            expected.insert(object, settings);
            continue;
        };
        for name in differing(earlier, &settings) {
            set(expected.entry(object.clone()).or_default(), name, settings.get(name).cloned());
        }
    }
    result
}

/// Expects each unit or container to end up as its control is now. A control is one that the owner
/// has treated in the same way, and that Tenantry has not limited.
pub fn expect_like(pairs: &[(&str, &str)]) {
    let now = snapshot();
    let mut state = state();
    let expected = &mut state.as_mut().expect("a running daemon").expected;
    for (subject, control) in pairs {
        let rename = |text: &String| text.replace(control, subject);
        for (object, settings) in now.iter().filter(|(object, _)| object.contains(control)) {
            let renamed = settings.iter().map(|(name, value)| (rename(name), rename(value)));
            expected.insert(rename(object), renamed.collect());
            expected.insert(object.clone(), settings.clone());
        }
    }
}

/// Notes that the owner has written to a file, which may be a cgroup's.
pub fn note_write(file: &Path, text: &[u8]) {
    if let (Some(state), Some((object, changes))) = (&mut *state(), cgroups::written(file, text)) {
        let settings = state.expected.entry(object).or_default();
        changes.into_iter().for_each(|(name, value)| set(settings, &name, value));
    }
}

/// Runs a clean-up script after the comparison, or now if none is due.
pub fn clean_up(script: String) {
    match &mut *state() {
        Some(state) => state.clean_ups.push(script),
        None => _ = sh(script).outcome(),
    }
}

fn snapshot() -> Snapshot {
    cgroups::read().into_iter().chain(units::read()).chain(network::read()).collect()
}

fn set(settings: &mut Settings, name: &str, value: Option<String>) {
    match value {
        Some(value) => settings.insert(name.into(), value),
        None => settings.remove(name),
    };
}

fn differing<'a>(one: &'a Settings, other: &'a Settings) -> BTreeSet<&'a String> {
    one.keys().chain(other.keys()).filter(|name| one.get(*name) != other.get(*name)).collect()
}

fn lasting_differences(expected: &Snapshot) -> Vec<String> {
    let began = Instant::now();
    loop {
        let is_last_try = began.elapsed() > UNDO_TIMEOUT;
        let found = differences(expected, &snapshot());
        if found.is_empty() || is_last_try {
            return found;
        }
        thread::sleep(Duration::from_millis(500));
    }
}

/// What is gone has no settings, and what is new should have the defaults.
fn differences(expected: &Snapshot, found: &Snapshot) -> Vec<String> {
    let (defaults, mut lines) = (Settings::new(), Vec::new());
    for (object, settings) in found {
        let wanted = match expected.get(object) {
            None if units::has_unknown_defaults(object) => continue,
            known => known.unwrap_or(&defaults),
        };
        for name in differing(wanted, settings) {
            let [is, was] = [settings, wanted].map(|all| all.get(name).map_or("unset", |it| it));
            lines.push(format!("{object}: {name} is {is}, not {was}"));
        }
    }
    lines
}
