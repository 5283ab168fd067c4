//! Figure 8: dominant resource fairness between readers, who need the disk most, and listers, who
//! need the link. A workflow's dominant share is its throughput over what it gets alone.

use std::ops::Range;

use super::Bound::AtLeast;
use super::testbed::{Testbed, TestbedConfig};
use super::trial::{Sample, Trial, TrialRunner};
use super::workload::Work::Heavy;
use super::workload::Workload;
use super::{Control, Extent, Outcome, Panel, Run};
use crate::jain;

const READERS: Workload =
    Workload { workflow: "readers", work: Heavy(&["read --size 4MiB --clients 8"]) };
const LISTERS: Workload = Workload { workflow: "listers", work: Heavy(&["list --clients 64"]) };

/// The readers' weight in each phase.
const WEIGHTS: [f64; 2] = [1.0, 2.0];
/// In seconds.
const PHASE: usize = 20;
const SETTLING: usize = 8;

/// The readers' bytes and the listers' requests in a second, and what the link carries, when each is alone.
struct Alone {
    bytes: f64,
    listings: f64,
    link_bytes: f64,
}

pub fn run(extent: Extent) -> Outcome {
    let testbed = &Testbed::start(TestbedConfig {
        workers: 1,
        shared_link: Some("250mbit"),
        ..TestbedConfig::default()
    });
    let alone = &Alone::measure(testbed);
    let mut trials = vec![run_trial(TrialRunner::new(testbed, Control::None), |_, _| {})];
    trials.push(run_trial(TrialRunner::new(testbed, Control::Static), |runner, weight| {
        // The link is what runs out.
        let share = 1.0 / (weight * alone.bytes / alone.link_bytes + 1.0);
        let bytes = (weight * share).min(1.0) * alone.bytes;
        runner.limit(READERS.workflow, &format!("--point store.block-read={bytes:.0}B/s"));
        runner
            .limit(LISTERS.workflow, &format!("--point store.rpc={:.0}/s", share * alone.listings));
    }));
    trials.extend((0..extent.runs()).map(|_| {
        run_trial(TrialRunner::new(testbed, Control::Policy), |runner, weight| {
            runner.apply(&format!(
                "kind = 'dominant-resource-fair'\nworkflow.readers.weight = {weight}"
            ));
        })
    }));
    Outcome {
        title: "Figure 8: dominant resource fairness, and from the middle on with the readers at weight 2",
        panels: vec![Panel::linear("dominant share, %")],
        runs: trials.iter().map(|trial| alone.evaluate(trial, &trials[0])).collect(),
    }
}

fn run_trial(mut runner: TrialRunner, control: impl Fn(&mut TrialRunner, f64)) -> Trial {
    [READERS, LISTERS].iter().for_each(|workload| runner.start(workload));
    for weight in WEIGHTS {
        control(&mut runner, weight);
        runner.run_for(PHASE);
    }
    runner.end()
}

impl Alone {
    fn measure(testbed: &Testbed) -> Self {
        let (seconds, alone) = (2..7, |workload: Workload| {
            workload.prepare(testbed);
            let mut runner = TrialRunner::new(testbed, Control::None);
            runner.start(&workload);
            runner.run_for(7);
            runner.end()
        });
        let [reading, listing] = [READERS, LISTERS].map(alone);
        Self {
            bytes: reading.mean(&seconds, |sample| sample.of(&READERS).bytes),
            listings: listing.mean(&seconds, |sample| sample.of(&LISTERS).requests),
            link_bytes: listing.mean(&seconds, |sample| sample.sent_bytes),
        }
    }

    /// In percent.
    fn shares(&self, sample: &Sample) -> [f64; 2] {
        [sample.of(&READERS).bytes / self.bytes, sample.of(&LISTERS).requests / self.listings]
            .map(|part| 100.0 * part)
    }

    fn evaluate(&self, trial: &Trial, free: &Trial) -> Run {
        let mut run = trial.run();
        for (at, workload) in [READERS, LISTERS].iter().enumerate() {
            run.draw(0, workload.workflow, trial.line(|sample| self.shares(sample)[at]));
        }
        for (phase, weight) in WEIGHTS.into_iter().enumerate() {
            let judged: Range<_> = phase * PHASE + SETTLING..(phase + 1) * PHASE;
            let [readers, listers] =
                [0, 1].map(|at| trial.mean(&judged, |sample| self.shares(sample)[at]));
            run.record(format!("weight {weight}: readers' share, %"), readers, None);
            run.record(format!("weight {weight}: listers' share, %"), listers, None);
            run.record(
                format!("weight {weight}: Jain index"),
                jain(&[readers / weight, listers]),
                Some(AtLeast(0.98)),
            );
            let [sent, most] =
                [trial, free].map(|one| one.mean(&judged, |sample| sample.sent_bytes));
            run.record(
                format!("weight {weight}: link busy, in % of no control"),
                100.0 * sent / most,
                Some(AtLeast(85.0)),
            );
        }
        run
    }
}
