//! One trial: workloads come and go under one control, and everything is measured once a second.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::Value;

use super::testbed::Testbed;
use super::workload::{RunningWorkload, Workload, WorkloadSample};
use super::{Control, Run, mean};
use crate::{Process, Run as _, figure, rows_in};

/// Loads print when the clock's second ends. This much later, their lines are there.
const LAG: Duration = Duration::from_millis(100);

pub struct TrialRunner<'a> {
    testbed: &'a Testbed,
    running: Vec<RunningWorkload>,
    stopping: Vec<Process>,
    limited: BTreeSet<&'static str>,
    earlier_decisions: usize,
    totals: Totals,
    pub trial: Trial,
}

/// The kernel's counters behind the fields of a [`Sample`] that have these names.
#[derive(Clone, Copy)]
struct Totals {
    busy: f64,
    sent_bytes: f64,
    stolen: f64,
    idle: [f64; 2],
}

/// What has been measured.
pub struct Trial {
    control: Control,
    setting: Vec<String>,
    decisions: Vec<Value>,
    pub samples: Vec<Sample>,
}

/// One second of it.
pub struct Sample {
    workloads: BTreeMap<&'static str, WorkloadSample>,
    /// The part of it in which the mean disk was busy.
    pub busy: f64,
    /// By the master's host.
    pub sent_bytes: f64,
    /// The CPU time that a hypervisor has given to others.
    pub stolen: f64,
    /// Of the first two CPUs.
    pub idle: [f64; 2],
    /// These two are as Tenantry sees them.
    resources: Vec<Value>,
    throttled: BTreeSet<String>,
}

impl<'a> TrialRunner<'a> {
    pub fn new(testbed: &'a Testbed, control: Control) -> Self {
        testbed.await_idle();
        testbed.set_fast(false);
        let (running, stopping, limited, setting, decisions, samples) = Default::default();
        let (earlier_decisions, trial) =
            (testbed.cluster.decisions().len(), Trial { control, setting, decisions, samples });
        await_next_second();
        Self {
            testbed,
            running,
            stopping,
            limited,
            earlier_decisions,
            totals: totals(testbed),
            trial,
        }
    }

    pub fn apply(&mut self, policy: &str) {
        self.testbed.cluster.apply_policy(policy, "");
        self.trial.setting.push(policy.into());
    }

    pub fn limit(&mut self, workflow: &'static str, flags: &str) {
        self.testbed.cluster.tenantry(&format!("limit set {workflow} {flags}")).ok();
        self.limited.insert(workflow);
        self.trial.setting.push(format!("{workflow} {flags}"));
    }

    pub fn start(&mut self, workload: &Workload) {
        self.running.push(workload.start(self.testbed));
    }

    pub fn stop(&mut self, workload: &Workload) {
        for one in self.running.extract_if(.., |one| one.workload.workflow == workload.workflow) {
            self.stopping.extend(one.stop(self.testbed));
        }
    }

    /// Returns which seconds of the trial these were.
    pub fn run_for(&mut self, seconds: usize) -> Range<usize> {
        let (testbed, first) = (self.testbed, self.trial.samples.len());
        for _ in 0..seconds {
            await_next_second();
            let (before, now) = (self.totals, totals(testbed));
            self.totals = now;
            let workloads = self.advance_workloads();
            let resources = testbed.cluster.tenantry("resources --since 1s --json").json();
            let throttles =
                testbed.cluster.limits().into_iter().filter(|row| row["source"] == "policy");
            self.trial.samples.push(Sample {
                workloads,
                busy: now.busy - before.busy,
                sent_bytes: now.sent_bytes - before.sent_bytes,
                stolen: now.stolen - before.stolen,
                idle: [0, 1].map(|cpu| now.idle[cpu] - before.idle[cpu]),
                resources: rows_in(&resources, "resources"),
                throttled: throttles
                    .filter_map(|row| Some(row["workflow"].as_str()?.into()))
                    .collect(),
            });
        }
        first..first + seconds
    }

    /// Returns what each workload got in the latest second, and adds late reports to earlier ones.
    fn advance_workloads(&mut self) -> BTreeMap<&'static str, WorkloadSample> {
        let mut latest: BTreeMap<&'static str, WorkloadSample> = BTreeMap::new();
        for one in &mut self.running {
            let earlier = self.trial.samples.iter_mut().rev().map(|sample| &mut sample.workloads);
            let seconds = [&mut latest].into_iter().chain(earlier);
            for (second, got) in seconds.zip(one.advance(self.testbed)) {
                *second.entry(one.workload.workflow).or_default() += got;
            }
        }
        latest
    }

    pub fn end(mut self) -> Trial {
        let cluster = &self.testbed.cluster;
        self.trial.decisions = cluster.decisions().split_off(self.earlier_decisions);
        cluster.tenantry("policy clear").outcome();
        self.limited
            .iter()
            .for_each(|name| _ = cluster.tenantry(&format!("limit clear {name}")).ok());
        self.testbed.set_fast(true);
        self.stopping.extend(self.running.into_iter().flat_map(|one| one.stop(self.testbed)));
        self.stopping.iter_mut().for_each(|load| _ = load.wait());
        self.trial
    }
}

fn totals(testbed: &Testbed) -> Totals {
    let cpus = crate::read("/proc/stat");
    let seconds = |line, column| {
        let ticks = cpus.lines().nth(line)?.split_whitespace().nth(column)?.parse::<f64>().ok()?;
        Some(ticks / rustix::param::clock_ticks_per_second() as f64)
    };
    let [stolen, first, second] =
        [seconds(0, 8), seconds(1, 4), seconds(2, 4)].map(|time| time.expect("two CPUs"));
    let sent_bytes = testbed.hosts[0].network.traffic("link1").sent;
    Totals { busy: testbed.busy(), sent_bytes, stolen, idle: [first, second] }
}

fn await_next_second() {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).expect("a clock") - LAG;
    sleep(Duration::from_secs(now.as_secs() + 1) - now);
}

impl Trial {
    /// A run with no figures or lines yet.
    pub fn run(&self) -> Run {
        let (figures, lines) = Default::default();
        let (setting, decisions) = (self.setting.join("\n"), self.decisions.clone());
        Run { control: self.control, setting, figures, lines, decisions }
    }

    pub fn line(&self, of: impl Fn(&Sample) -> f64) -> Vec<f64> {
        self.samples.iter().map(of).collect()
    }

    pub fn mean(&self, seconds: &Range<usize>, of: impl Fn(&Sample) -> f64) -> f64 {
        mean(self.samples[seconds.clone()].iter().map(of))
    }
}

impl Sample {
    pub fn of(&self, workload: &Workload) -> WorkloadSample {
        self.workloads.get(workload.workflow).copied().unwrap_or_default()
    }

    /// A policy throttles `system`, and with it `system/replication`.
    pub fn throttles(&self, workload: &Workload) -> bool {
        self.throttled.iter().any(|name| workload.workflow.split('/').next() == Some(name))
    }

    /// The mean over the resources whose names start with `kind`.
    pub fn slowdown(&self, kind: &str) -> f64 {
        mean(self.resources_of(kind).filter_map(|row| row["slowdown"].as_f64()))
    }

    /// A workload's seconds of waiting for such resources.
    pub fn wait(&self, workload: &Workload, kind: &str) -> f64 {
        let users = self.resources_of(kind).filter_map(|row| row["workflows"].as_array()).flatten();
        users
            .filter(|user| user["name"] == workload.workflow)
            .map(|user| figure(user, "wait_seconds"))
            .sum()
    }

    fn resources_of(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.resources
            .iter()
            .filter(move |row| row["name"].as_str().is_some_and(|name| name.starts_with(kind)))
    }
}
