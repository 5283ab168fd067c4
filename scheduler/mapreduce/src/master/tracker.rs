//! The state of a job's tasks.
//!
//! ```text
//! task      waiting ──▶ has live attempts ──one succeeds──▶ succeeded
//!              ▲◀── the last one ends ──┘                    │
//!              └───────── a reducer cannot fetch its output ─┘
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tenantry_yarn::Resources;
use tenantry_yarn::messages::{Exit, MAX_ASKS, MEMORY_LIMIT_EXCEEDED, Placement, host_of};
use tenantry_yarn::status::Counters;

use crate::Split;
use crate::config::{JobConfig, TaskConfig};
use crate::protocol::{Attempt, Kind, MapOutput, Report};
use crate::task::{FRAMEWORK_GROUP, MAX_COUNTERS};

/// Each master of a job numbers its attempts from a multiple of this, as in Hadoop.
const NUMBERS_PER_MASTER: u32 = 1000;
/// Enough for the resource manager to find one for whichever node has room.
const MAX_UNPLACED: usize = 512;
const MAX_OUTPUTS_PER_REPLY: usize = 5000;
const MAX_DIAGNOSTICS: usize = 20;
const MAX_REASON_BYTES: usize = 4096;
/// How often a map's output may be lost.
const MAX_LOSSES: u32 = 10;
/// How long maps may find no room before a reducer that waits for them is preempted.
const PREEMPT_REDUCER_AFTER: Duration = Duration::from_secs(2);

pub struct Tracker {
    pub(super) config: JobConfig,
    pub(super) now: Duration,
    pub(super) stages: [Stage; 2],
    pub(super) live: BTreeMap<Attempt, Live>,
    /// Every map output that there has been, in the order in which reducers are sent them.
    outputs: Vec<MapOutput>,
    pub(super) counters: Counters,
    pub(super) diagnostics: Vec<String>,
    failure: Option<String>,
    /// The last time that maps were running or did not need to.
    unblocked_at: Duration,
    /// The last time that some map was not done.
    pub(super) mapped_at: Duration,
}

/// The maps, or the reduces.
pub(super) struct Stage {
    pub tasks: Vec<Task>,
    pub waiting: BTreeSet<u32>,
    pub succeeded: usize,
    /// The time that successful attempts took, and how many they were.
    pub run_times: (Duration, u32),
}

#[derive(Default)]
pub(super) struct Task {
    split: Option<Split>,
    next_number: u32,
    failures: u32,
    losses: u32,
    avoid: Vec<String>,
    successful: Option<MapOutput>,
}

#[derive(Default)]
pub(super) struct Live {
    pub node: Option<String>,
    /// Its first report. Until then it may be waiting for its files, or at a control point.
    pub began_at: Option<Duration>,
    last_activity: (u64, Duration),
    pub done: f64,
    /// The engine's counters so far, unless an earlier attempt has been counted.
    pub framework: BTreeMap<String, i64>,
    pub status: Option<String>,
    pub avoid: Option<String>,
}

/// A container that the job needs.
pub struct TaskRequest {
    pub attempt: Attempt,
    pub split: Option<Split>,
    pub resources: Resources,
    pub hosts: Vec<String>,
    pub avoid: Vec<String>,
    pub is_placed: bool,
}

impl Tracker {
    /// For the `master` with that number, from 1.
    pub fn new(splits: Vec<Split>, config: JobConfig, master: u32) -> Self {
        let stage = |splits: Vec<Option<Split>>| Stage {
            waiting: (0..splits.len() as u32).collect(),
            tasks: Vec::from_iter(splits.into_iter().map(|split| Task {
                split,
                next_number: (master - 1) * NUMBERS_PER_MASTER,
                ..Task::default()
            })),
            succeeded: 0,
            run_times: (Duration::ZERO, 0),
        };
        let stages = [
            stage(splits.into_iter().map(Some).collect()),
            stage(vec![None; config.reduces as usize]),
        ];
        let (now, live, outputs, counters, diagnostics, failure) = Default::default();
        Self {
            config,
            now,
            stages,
            live,
            outputs,
            counters,
            diagnostics,
            failure,
            unblocked_at: now,
            mapped_at: now,
        }
    }

    pub fn maps(&self) -> u32 {
        self.stage(Kind::Map).tasks.len() as u32
    }

    pub fn outcome(&self) -> Option<Result<(), String>> {
        let last = self.stage(if self.config.reduces == 0 { Kind::Map } else { Kind::Reduce });
        (last.succeeded == last.tasks.len()).then_some(Ok(())).or(self.failure.clone().map(Err))
    }

    /// The name of the attempt that has last succeeded at each task.
    pub fn successes(&self) -> BTreeSet<String> {
        let reduces =
            self.stage(Kind::Reduce).tasks.iter().filter_map(|task| task.successful.as_ref());
        let all = self.outputs.iter().chain(reduces).map(|output| output.attempt);
        let last: BTreeMap<_, _> =
            all.map(|attempt| ((attempt.kind, attempt.task), attempt)).collect();
        last.values().map(Attempt::to_string).collect()
    }

    /// Does what has fallen due.
    pub fn advance(&mut self, now: Duration) {
        self.now = now;
        if self.stage(Kind::Map).succeeded < self.maps() as usize {
            self.mapped_at = now;
        }
        if let Some(timeout) = self.config.timeout {
            for attempt in self
                .attempts(|_, live| live.began_at.is_some() && now - live.last_activity.1 > timeout)
            {
                self.fail(attempt, &format!("it has neither read, written nor reported for {timeout:?} (mapreduce.task.timeout)"));
            }
        }
        self.begin_waiting(Kind::Map);
        // A reducer that started before the last map had could keep that map out.
        if !self.has_unplaced_maps()
            && self.stage(Kind::Map).succeeded as f64
                >= self.config.slow_start * f64::from(self.maps())
        {
            self.begin_waiting(Kind::Reduce);
        }
        self.preempt_reducers();
        [Kind::Map, Kind::Reduce].into_iter().for_each(|kind| self.speculate(kind));
    }

    /// Maps first.
    pub fn requests(&self) -> Vec<TaskRequest> {
        let request = |(attempt, live): (&Attempt, &Live)| {
            let task = &self.stage(attempt.kind).tasks[attempt.task as usize];
            // What runs again is late already, and should not wait for its data's node.
            let is_first = attempt.number % NUMBERS_PER_MASTER == 0;
            TaskRequest {
                attempt: *attempt,
                split: task.split.clone().map(|split| Split { hosts: Vec::new(), ..split }),
                resources: self.config_of(attempt.kind).resources,
                hosts: task
                    .split
                    .iter()
                    .filter(|_| is_first)
                    .flat_map(|split| split.hosts.clone())
                    .collect(),
                avoid: task.avoid.iter().chain(&live.avoid).cloned().collect(),
                is_placed: live.node.is_some(),
            }
        };
        self.live.iter().map(request).collect()
    }

    pub fn observe(&mut self, placements: Vec<Placement>) {
        let by_name: BTreeMap<_, _> =
            self.live.keys().map(|attempt| (attempt.name(), *attempt)).collect();
        for Placement { name, node, end } in placements {
            let Some(&attempt) = by_name.get(&name) else { continue };
            self.place(attempt, node);
            match end {
                None => {}
                Some(Exit::Succeeded) => self.fail(attempt, "it exited before its work was done"),
                Some(Exit::Failed(why)) if why.starts_with(MEMORY_LIMIT_EXCEEDED) => {
                    self.fail(
                        attempt,
                        &format!("{why}; raise mapreduce.{}.memory.mb", attempt.kind.name()),
                    );
                }
                Some(Exit::Failed(why)) => self.fail(attempt, &why),
                Some(Exit::Interrupted(why)) => self.interrupt(attempt, &why),
            }
        }
    }

    /// Answers with the map outputs that are new to a reducer, or with none if the task should end.
    pub fn on_report(&mut self, report: Report) -> Option<Vec<MapOutput>> {
        let Report { attempt, node, activity, counters, unfetchable, .. } = report;
        self.place(attempt, node.clone());
        let live = self.live.get_mut(&attempt).filter(|live| live.node.as_ref() == Some(&node))?;
        if self.stages[attempt.kind as usize].tasks[attempt.task as usize].losses == 0 {
            live.framework = counters.get(FRAMEWORK_GROUP).cloned().unwrap_or_default();
        }
        if live.began_at.is_none() || live.last_activity.0 != activity {
            live.last_activity = (activity, self.now);
        }
        live.began_at.get_or_insert(self.now);
        (live.done, live.status) = (report.done, report.status);
        match report.outcome {
            Some(Ok(())) => self.on_success(MapOutput { attempt, node }, counters),
            Some(Err(why)) => self.fail(attempt, &why),
            None => unfetchable.into_iter().for_each(|(map, why)| self.on_fetch_failure(map, &why)),
        }
        let updates = self.outputs.iter().skip(report.known_outputs).take(MAX_OUTPUTS_PER_REPLY);
        Some(updates.filter(|_| attempt.kind == Kind::Reduce).cloned().collect())
    }

    pub(super) fn stage(&self, kind: Kind) -> &Stage {
        &self.stages[kind as usize]
    }

    pub(super) fn config_of(&self, kind: Kind) -> TaskConfig {
        if kind == Kind::Map { self.config.map } else { self.config.reduce }
    }

    pub(super) fn attempts(&self, matches: impl Fn(Attempt, &Live) -> bool) -> Vec<Attempt> {
        self.live
            .iter()
            .filter(|(attempt, live)| matches(**attempt, live))
            .map(|(attempt, _)| *attempt)
            .collect()
    }

    /// The live attempts at the same task, itself included.
    pub(super) fn attempts_of_task(
        &self,
        attempt: Attempt,
    ) -> impl Iterator<Item = (&Attempt, &Live)> {
        self.live.range(Attempt { number: 0, ..attempt }..=Attempt { number: u32::MAX, ..attempt })
    }

    pub(super) fn begin(&mut self, kind: Kind, task: u32) -> &mut Live {
        let next = &mut self.stages[kind as usize].tasks[task as usize].next_number;
        *next += 1;
        self.live.entry(Attempt { kind, task, number: *next - 1 }).or_default()
    }

    /// Adds one to a counter of the job's own, such as "Failed map tasks".
    pub(super) fn increment(&mut self, what: &str, kind: Kind) {
        let own = self.counters.entry("Job Counters".into()).or_default();
        *own.entry(format!("{what} {} tasks", kind.name())).or_default() += 1;
    }

    fn task_mut(&mut self, attempt: Attempt) -> &mut Task {
        &mut self.stages[attempt.kind as usize].tasks[attempt.task as usize]
    }

    fn begin_waiting(&mut self, kind: Kind) {
        let unplaced =
            self.attempts(|attempt, live| attempt.kind == kind && live.node.is_none()).len();
        for _ in
            0..MAX_UNPLACED.saturating_sub(unplaced).min(MAX_ASKS.saturating_sub(self.live.len()))
        {
            let Some(task) = self.stages[kind as usize].waiting.pop_first() else { return };
            self.begin(kind, task);
        }
    }

    fn has_unplaced_maps(&self) -> bool {
        let is_nowhere = |attempt: &Attempt| {
            self.attempts_of_task(*attempt).all(|(_, live)| live.node.is_none())
        };
        !self.stage(Kind::Map).waiting.is_empty()
            || self.live.keys().filter(|it| it.kind == Kind::Map).any(is_nowhere)
    }

    /// When a map has to run again, the reducers that wait for it may hold all the room.
    fn preempt_reducers(&mut self) {
        let is_mapping = self
            .live
            .iter()
            .any(|(attempt, live)| attempt.kind == Kind::Map && live.node.is_some());
        if is_mapping || !self.has_unplaced_maps() {
            self.unblocked_at = self.now;
        } else if self.now - self.unblocked_at > PREEMPT_REDUCER_AFTER {
            self.unblocked_at = self.now;
            let reducers = |placed: bool| {
                self.attempts(|it, live| it.kind == Kind::Reduce && live.node.is_some() == placed)
            };
            let (unplaced, last) = (reducers(false), reducers(true).pop());
            unplaced.into_iter().for_each(|attempt| self.remove_attempt(attempt));
            last.into_iter().for_each(|attempt| {
                self.interrupt(attempt, "a map that it waited for needs its room")
            });
        }
    }

    fn place(&mut self, attempt: Attempt, node: String) {
        let Some(live) = self.live.get_mut(&attempt).filter(|live| live.node.is_none()) else {
            return;
        };
        let host = host_of(live.node.insert(node)).to_owned();
        self.increment("Launched", attempt.kind);
        if self.task_mut(attempt).split.as_ref().is_some_and(|split| split.hosts.contains(&host)) {
            self.increment("Data-local", attempt.kind);
        }
    }

    fn on_success(&mut self, output: MapOutput, counters: Counters) {
        let attempt = output.attempt;
        let took = self.age(attempt).unwrap_or_default();
        self.live.retain(|other, _| (other.kind, other.task) != (attempt.kind, attempt.task));
        self.outputs.extend((attempt.kind == Kind::Map).then(|| output.clone()));
        let stage = &mut self.stages[attempt.kind as usize];
        (stage.succeeded, stage.run_times) =
            (stage.succeeded + 1, (stage.run_times.0 + took, stage.run_times.1 + 1));
        let task = self.task_mut(attempt);
        task.successful = Some(output);
        // A map that runs again has been counted.
        if task.losses == 0 {
            self.add_counters(counters);
        }
    }

    fn add_counters(&mut self, counters: Counters) {
        for (group, names) in counters {
            let totals = self.counters.entry(group).or_default();
            for (name, count) in names {
                let total = totals.entry(name).or_default();
                *total = total.wrapping_add(count);
            }
        }
        // The engine has a few of its own.
        if self.counters.values().map(BTreeMap::len).sum::<usize>() > MAX_COUNTERS + 50 {
            self.counters.clear();
            self.failure.get_or_insert(format!("a job may have {MAX_COUNTERS} counters"));
        }
    }

    fn fail(&mut self, attempt: Attempt, why: &str) {
        let (who, most) = (self.describe(attempt), self.config_of(attempt.kind).max_attempts);
        let node = self.live.get(&attempt).and_then(|live| live.node.clone());
        self.remove_attempt(attempt);
        self.increment("Failed", attempt.kind);
        let task = self.task_mut(attempt);
        task.avoid.extend(node);
        task.failures += 1;
        if task.failures >= most {
            self.failure.get_or_insert(format!("{who} has failed, on try {most} of {most}: {why}"));
        } else {
            self.add_diagnostic(format!("{who} has failed, and runs again: {why}"));
        }
    }

    fn interrupt(&mut self, attempt: Attempt, why: &str) {
        self.add_diagnostic(format!("{} runs again, since {why}", self.describe(attempt)));
        self.increment("Killed", attempt.kind);
        self.remove_attempt(attempt);
    }

    fn remove_attempt(&mut self, attempt: Attempt) {
        self.live.remove(&attempt);
        if self.attempts_of_task(attempt).next().is_none() {
            self.stages[attempt.kind as usize].waiting.insert(attempt.task);
        }
    }

    /// Whatever keeps one output from a reducer probably keeps the others on that node too, and
    /// finding out could take a timeout for each.
    fn on_fetch_failure(&mut self, attempt: Attempt, why: &str) {
        let stage = &mut self.stages[Kind::Map as usize];
        let successful =
            stage.tasks.get(attempt.task as usize).and_then(|task| task.successful.clone());
        let Some(MapOutput { node, .. }) = successful.filter(|it| it.attempt == attempt) else {
            return;
        };
        let (what, before) = (
            format!("the output of map {} on {node} cannot be fetched: {why}", attempt.task),
            stage.succeeded,
        );
        for (task, index) in stage.tasks.iter_mut().zip(0..) {
            if task.successful.take_if(|it| it.node == node).is_some() {
                task.avoid.push(node.clone());
                task.losses += 1;
                if task.losses >= MAX_LOSSES {
                    self.failure.get_or_insert(format!("for the {MAX_LOSSES}th time, {what}"));
                }
                stage.succeeded -= 1;
                stage.waiting.insert(index);
            }
        }
        (stage.succeeded..before).for_each(|_| self.increment("Lost", Kind::Map));
        self.add_diagnostic(format!("A node's maps run again, since {what}"));
    }

    fn add_diagnostic(&mut self, mut diagnostic: String) {
        diagnostic.truncate(diagnostic.floor_char_boundary(MAX_REASON_BYTES));
        if self.diagnostics.len() < MAX_DIAGNOSTICS {
            self.diagnostics.push(diagnostic);
        }
    }

    fn describe(&self, attempt: Attempt) -> String {
        let split = self.stage(attempt.kind).tasks[attempt.task as usize].split.as_ref();
        let split = split
            .and_then(|it| Some(format!(" of {}:{}+{}", it.file.as_ref()?, it.offset, it.length)));
        let node =
            self.live.get(&attempt).and_then(|live| live.node.as_deref()).unwrap_or_default();
        format!("{} {}{} on {node}", attempt.kind.name(), attempt.task, split.unwrap_or_default())
    }
}
