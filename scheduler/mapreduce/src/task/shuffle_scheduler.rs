//! The map outputs that a reducer knows of, and which fetcher has which.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::protocol::{Attempt, MapOutput};

const RETRY_DELAY: Duration = Duration::from_millis(500);
/// Then the master is told, and runs the map again.
const MAX_FETCH_FAILURES: u32 = 3;
/// Likewise after one try that took this long, as with a host that is gone.
const SLOW_FAILURE: Duration = Duration::from_secs(4);
const MAX_REPORTED_FAILURES: usize = 100;

#[derive(Default)]
pub struct ShuffleScheduler {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    known: usize,
    /// By map.
    wanted: BTreeMap<u32, Wanted>,
    /// With the time at which a fetcher took each.
    taken: BTreeMap<u32, Instant>,
    fetched: BTreeSet<u32>,
    is_aborted: bool,
}

struct Wanted {
    output: MapOutput,
    not_before: Instant,
    failures: u32,
    why: String,
}

impl ShuffleScheduler {
    pub fn known(&self) -> usize {
        self.state.lock().known
    }

    pub fn add_outputs(&self, outputs: Vec<MapOutput>) {
        let mut state = self.state.lock();
        state.known += outputs.len();
        for output in outputs {
            let map = output.attempt.task;
            if !state.fetched.contains(&map) {
                state.wanted.insert(
                    map,
                    Wanted { output, not_before: Instant::now(), failures: 0, why: String::new() },
                );
                self.changed.notify_one();
            }
        }
    }

    pub fn unfetchable(&self) -> Vec<(Attempt, String)> {
        let state = self.state.lock();
        let failed = state
            .wanted
            .values()
            .filter(|it| it.failures >= MAX_FETCH_FAILURES)
            .take(MAX_REPORTED_FAILURES);
        failed.map(|it| (it.output.attempt, it.why.clone())).collect()
    }

    /// Waits for one to fetch. None, once all `maps` are fetched or the reducer has failed.
    pub fn take(&self, maps: u32, meanwhile: impl Fn()) -> Option<MapOutput> {
        let mut state = self.state.lock();
        while state.fetched.len() < maps as usize && !state.is_aborted {
            let now = Instant::now();
            let ready = state
                .wanted
                .iter()
                .find(|(map, it)| it.not_before <= now && !state.taken.contains_key(map));
            if let Some(output) = ready.map(|(_, it)| it.output.clone()) {
                state.taken.insert(output.attempt.task, now);
                return Some(output);
            }
            if state.taken.is_empty() {
                meanwhile();
            }
            self.changed.wait_for(&mut state, RETRY_DELAY);
        }
        None
    }

    pub fn finish_fetch(&self, output: &MapOutput, outcome: Result<(), String>) {
        let (mut state, map) = (self.state.lock(), output.attempt.task);
        let was_long = state.taken.remove(&map).is_some_and(|at| at.elapsed() > SLOW_FAILURE);
        match outcome {
            Ok(()) => {
                state.wanted.remove(&map);
                state.fetched.insert(map);
            }
            Err(why) => {
                if let Some(wanted) = state.wanted.get_mut(&map).filter(|it| it.output == *output) {
                    (wanted.not_before, wanted.why) = (Instant::now() + RETRY_DELAY, why);
                    wanted.failures += if was_long { MAX_FETCH_FAILURES } else { 1 };
                }
            }
        }
        self.changed.notify_all();
    }

    pub fn abort(&self) {
        self.state.lock().is_aborted = true;
        self.changed.notify_all();
    }
}
