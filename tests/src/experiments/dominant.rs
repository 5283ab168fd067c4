//! Figure 8: dominant resource fairness between readers, who need the disk most, and listers, who
//! need the link. A workflow's dominant share is its throughput over what it gets alone.

use std::ops::Range;

use super::Bound::AtLeast;
use super::actor::Actor;
use super::actor::Work::Heavy;
use super::lab::{Lab, Plan};
use super::stage::{Moment, Stage, Trial};
use super::{Control, Extent, Outcome, Panel, Run};
use crate::jain;

const READERS: Actor =
    Actor { workflow: "readers", work: Heavy(&["read --size 4MiB --clients 8"]) };
const LISTERS: Actor = Actor { workflow: "listers", work: Heavy(&["list --clients 64"]) };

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
    let lab = &Lab::start(Plan { workers: 1, shared_link: Some("250mbit"), ..Plan::default() });
    let alone = &Alone::measure(lab);
    let mut trials = vec![play(Stage::set(lab, Control::None), |_, _| {})];
    trials.push(play(Stage::set(lab, Control::Static), |stage, weight| {
        // The link is what runs out.
        let share = 1.0 / (weight * alone.bytes / alone.link_bytes + 1.0);
        let bytes = (weight * share).min(1.0) * alone.bytes;
        stage.limit(READERS.workflow, &format!("--point store.block-read={bytes:.0}B/s"));
        stage
            .limit(LISTERS.workflow, &format!("--point store.rpc={:.0}/s", share * alone.listings));
    }));
    trials.extend((0..extent.runs()).map(|_| {
        play(Stage::set(lab, Control::Policy), |stage, weight| {
            stage.apply(&format!(
                "kind = 'dominant-resource-fair'\nworkflow.readers.weight = {weight}"
            ));
        })
    }));
    Outcome {
        title: "Figure 8: dominant resource fairness, and from the middle on with the readers at weight 2",
        panels: vec![Panel::linear("dominant share, %")],
        runs: trials.iter().map(|trial| alone.judge(trial, &trials[0])).collect(),
    }
}

fn play(mut stage: Stage, control: impl Fn(&mut Stage, f64)) -> Trial {
    [READERS, LISTERS].iter().for_each(|actor| stage.enter(actor));
    for weight in WEIGHTS {
        control(&mut stage, weight);
        stage.play(PHASE);
    }
    stage.end()
}

impl Alone {
    fn measure(lab: &Lab) -> Self {
        let (seconds, alone) = (2..7, |actor: Actor| {
            actor.prepare(lab);
            let mut stage = Stage::set(lab, Control::None);
            stage.enter(&actor);
            stage.play(7);
            stage.end()
        });
        let [reading, listing] = [READERS, LISTERS].map(alone);
        Self {
            bytes: reading.mean(&seconds, |moment| moment.of(&READERS).bytes),
            listings: listing.mean(&seconds, |moment| moment.of(&LISTERS).requests),
            link_bytes: listing.mean(&seconds, |moment| moment.sent_bytes),
        }
    }

    /// In percent.
    fn shares(&self, moment: &Moment) -> [f64; 2] {
        [moment.of(&READERS).bytes / self.bytes, moment.of(&LISTERS).requests / self.listings]
            .map(|part| 100.0 * part)
    }

    fn judge(&self, trial: &Trial, free: &Trial) -> Run {
        let mut run = trial.run();
        for (at, actor) in [READERS, LISTERS].iter().enumerate() {
            run.draw(0, actor.workflow, trial.line(|moment| self.shares(moment)[at]));
        }
        for (phase, weight) in WEIGHTS.into_iter().enumerate() {
            let judged: Range<_> = phase * PHASE + SETTLING..(phase + 1) * PHASE;
            let [readers, listers] =
                [0, 1].map(|at| trial.mean(&judged, |moment| self.shares(moment)[at]));
            run.note(format!("weight {weight}: readers' share, %"), readers, None);
            run.note(format!("weight {weight}: listers' share, %"), listers, None);
            run.note(
                format!("weight {weight}: Jain index"),
                jain(&[readers / weight, listers]),
                Some(AtLeast(0.98)),
            );
            let [sent, most] =
                [trial, free].map(|one| one.mean(&judged, |moment| moment.sent_bytes));
            run.note(
                format!("weight {weight}: link busy, in % of no control"),
                100.0 * sent / most,
                Some(AtLeast(85.0)),
            );
        }
        run
    }
}
