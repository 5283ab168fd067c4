//! Bottleneck fairness on one disk: figure 5, and three kinds of work under one policy.
//!
//! With more disks, each would be shared by itself, and a job this small is not on all at once.

use std::ops::Range;

use super::Bound::{AtLeast, AtMost};
use super::testbed::{Testbed, TestbedConfig};
use super::trial::{Trial, TrialRunner};
use super::workload::Work::{self, Fio, Heavy, Light, Sort};
use super::workload::Workload;
use super::{Control, Extent, Outcome, Panel, Run};
use crate::{jain, median};

/// In seconds: the light ones alone, the time for the shares to settle, and what is judged.
const ALONE: usize = 4;
const SETTLING: usize = 12;
const JUDGED: usize = 30;
const JUDGED_IF_SHORT: usize = 10;

const SORT: Workload = Workload { workflow: "sort", work: Sort };
const SCAN: Workload =
    Workload { workflow: "scan", work: Heavy(&["read --size 4MiB --data 256MiB --clients 64"]) };

struct FairnessExperiment {
    title: &'static str,
    heavy: &'static [Workload],
    /// With the requests that each makes in a second.
    light: &'static [(Workload, f64)],
}

pub fn five_workflows(extent: Extent) -> Outcome {
    const BULK: Work = Heavy(&["read --size 4MiB --clients 8", "write --size 4MiB --clients 8"]);
    let experiment = FairnessExperiment {
        title: "Figure 5: bottleneck fairness among three heavy workflows and two light ones",
        heavy: &[SORT, Workload { workflow: "bulk", work: BULK }, SCAN],
        light: &[
            (
                Workload {
                    workflow: "small-reads",
                    work: Light("read --size 8KiB --rate 30/s --clients 8"),
                },
                30.0,
            ),
            (
                Workload {
                    workflow: "large-reads",
                    work: Light("read --size 64KiB --rate 10/s --clients 4"),
                },
                10.0,
            ),
        ],
    };
    experiment.run(extent)
}

pub fn three_kinds(extent: Extent) -> Outcome {
    let experiment = FairnessExperiment {
        title: "One policy for the store's clients, a MapReduce job and fio, on one disk",
        heavy: &[SORT, Workload { workflow: "fio", work: Fio }, SCAN],
        light: &[],
    };
    experiment.run(extent)
}

impl FairnessExperiment {
    fn run(&self, extent: Extent) -> Outcome {
        let testbed = &Testbed::start(TestbedConfig {
            workers: 1,
            has_scheduler: true,
            ..TestbedConfig::default()
        });
        self.heavy
            .iter()
            .chain(self.light.iter().map(|(workload, _)| workload))
            .for_each(|workload| workload.prepare(testbed));
        let start = ALONE + SETTLING;
        let judged = start..start + if extent.is_full() { JUDGED } else { JUDGED_IF_SHORT };
        let mut trials = Vec::new();
        if extent.is_full() {
            trials.push(self.run_trial(TrialRunner::new(testbed, Control::None), &judged));
            let share = super::mean(self.bytes(&trials[0], &judged));
            let mut runner = TrialRunner::new(testbed, Control::Static);
            self.heavy.iter().for_each(|workload| {
                runner.limit(workload.workflow, &static_limit(testbed, workload, share))
            });
            trials.push(self.run_trial(runner, &judged));
        }
        for _ in 0..extent.runs() {
            let mut runner = TrialRunner::new(testbed, Control::Policy);
            runner.apply("kind = 'bottleneck-fair'");
            trials.push(self.run_trial(runner, &judged));
        }
        // With no control the disk is never idle, which a short run takes on trust.
        let busy =
            if extent.is_full() { trials[0].mean(&judged, |sample| sample.busy) } else { 1.0 };
        Outcome {
            title: self.title,
            panels: vec![
                Panel::linear("MB/s, over 3 s"),
                Panel::logarithmic("the disk's slowdown", None),
            ],
            runs: trials.iter().map(|trial| self.evaluate(trial, &judged, busy)).collect(),
        }
    }

    fn run_trial(&self, mut runner: TrialRunner, judged: &Range<usize>) -> Trial {
        self.light.iter().for_each(|(workload, _)| runner.start(workload));
        runner.run_for(ALONE);
        self.heavy.iter().for_each(|workload| runner.start(workload));
        runner.run_for(judged.end - ALONE);
        runner.end()
    }

    /// Of each heavy workflow, in a second. All move them in requests of the same size, so these
    /// stand for the disk's time.
    fn bytes(&self, trial: &Trial, seconds: &Range<usize>) -> Vec<f64> {
        self.heavy
            .iter()
            .map(|workload| trial.mean(seconds, |sample| sample.of(workload).bytes))
            .collect()
    }

    fn evaluate(&self, trial: &Trial, judged: &Range<usize>, busy_with_no_control: f64) -> Run {
        let (mut run, bytes) = (trial.run(), self.bytes(trial, judged));
        // A job's counters come in steps.
        for workload in self.heavy.iter().chain(self.light.iter().map(|(workload, _)| workload)) {
            let smooth = |end: usize| {
                trial.mean(&(end.saturating_sub(3)..end), |sample| sample.of(workload).bytes / 1e6)
            };
            run.draw(0, workload.workflow, (1..=judged.end).map(smooth));
        }
        run.draw(1, "disk", trial.line(|sample| sample.slowdown("disk")));
        run.record("Jain index of the heavy", jain(&bytes), Some(AtLeast(0.98)));
        for (workload, bytes) in self.heavy.iter().zip(bytes) {
            run.record(format!("{}: MB/s", workload.workflow), bytes / 1e6, None);
        }
        for (workload, wanted) in self.light {
            let kept = 100.0 * trial.mean(judged, |sample| sample.of(workload).requests) / wanted;
            run.record(
                format!("{}: throughput kept, %", workload.workflow),
                kept,
                Some(AtLeast(95.0)),
            );
            let throttled = trial.line(|sample| sample.throttles(workload).into()).iter().sum();
            run.record(
                format!("{}: seconds throttled", workload.workflow),
                throttled,
                Some(AtMost(0.0)),
            );
        }
        let busy = 100.0 * trial.mean(judged, |sample| sample.busy) / busy_with_no_control;
        run.record("disk busy, in % of no control", busy, Some(AtLeast(85.0)));
        let slowdowns = trial.line(|sample| sample.slowdown("disk"));
        run.record("the disk's median slowdown", median(&slowdowns[judged.clone()]), None);
        run
    }
}

/// An equal `share` of all that the disk can move, divided between reading and writing as the workload does.
fn static_limit(testbed: &Testbed, workload: &Workload, share: f64) -> String {
    match workload.work {
        Fio => format!(
            "--disk-read {share:.0}B/s --host {} --device {}",
            testbed.hosts[1].name, testbed.disks[0].name
        ),
        Heavy([_]) => format!("--point store.block-read={share:.0}B/s"),
        _ => format!(
            "--point store.block-read={0:.0}B/s --point store.block-write={0:.0}B/s",
            share / 2.0
        ),
    }
}
