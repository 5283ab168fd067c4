//! Figure 10, in the simulator: four workflows on 200 hosts, two of which get twice the weight.

use std::ops::Range;

use super::Bound::{AtLeast, AtMost};
use super::{Control, Extent, Outcome, Panel, Run, mean};
use crate::{Run as _, binary, jain, scratch, words};

const HOSTS: usize = 200;
/// Each workflow's clients on each host, and its weight from the middle on.
const WORKFLOWS: [(usize, f64); 4] = [(4, 2.0), (6, 2.0), (8, 1.0), (10, 1.0)];
const DISK_MILLISECONDS: f64 = 10.0;
/// In rounds of a second.
const PHASE: usize = 40;
const SETTLING: usize = 10;
const JAIN: f64 = 0.98;

pub fn run(extent: Extent) -> Outcome {
    let controls = [Control::None, Control::Static].into_iter().map(|control| (control, 0));
    let seeded = controls.chain((0..extent.runs()).map(|seed| (Control::Policy, seed)));
    let trials: Vec<_> = seeded.map(|(control, seed)| Trial::simulate(control, seed)).collect();
    Outcome {
        title: "Figure 10, SIMULATED: 200 hosts, and from the middle on two workflows at weight 2",
        panels: vec![Panel::linear("requests a second")],
        runs: trials.iter().map(|trial| trial.evaluate(&trials[0])).collect(),
    }
}

struct Trial {
    control: Control,
    scenario: String,
    /// By round and workflow.
    rates: Vec<Vec<f64>>,
}

fn name(clients: usize) -> String {
    format!("{}-clients", clients * HOSTS)
}

/// The static limits are equal shares, and nobody changes them.
fn scenario(control: Control, seed: usize) -> String {
    let mut text = format!(
        "hosts = {HOSTS}\nrounds = {}\nseed = {seed}\nlost_reports = 0.05\nlate_reports = 0.05\nnoise = 0.02\n\
         resources.disk = 1\npolicy.kind = 'bottleneck-fair'\npolicy.max_hosts = {HOSTS}\n",
        2 * PHASE
    );
    for (clients, weight) in WORKFLOWS {
        let name = name(clients);
        if control != Control::Policy {
            text += &format!("[policy.workflow.{name}]\nprotected = true\n");
        }
        text += &format!(
            "[[reweight]]\ngroup = '{name}'\nweight = {weight}\nfrom = {PHASE}\n\
             [[group]]\nname = '{name}'\nhosts = {HOSTS}\nclients = {clients}\ncost.disk = '{DISK_MILLISECONDS}ms'\n"
        );
        if control == Control::Static {
            text += &format!("rate = {:?}\n", 1e3 / DISK_MILLISECONDS / WORKFLOWS.len() as f64);
        }
    }
    text
}

impl Trial {
    fn simulate(control: Control, seed: usize) -> Self {
        let (folder, scenario) = (scratch(), scenario(control, seed));
        let file = folder.path().join("scenario.toml");
        crate::write(&file, &scenario);
        let report = words(&binary(), "simulate --json").arg(file).json();
        let rounds = report["runs"][0]["rounds"].as_array().expect("rounds").iter();
        let rates =
            rounds.map(|round| serde_json::from_value(round["rates"].clone()).expect("rates"));
        Self { control, scenario, rates: rates.collect() }
    }

    fn total(&self, rounds: Range<usize>) -> f64 {
        mean(self.rates[rounds].iter().map(|rates| rates.iter().sum()))
    }

    fn evaluate(&self, free: &Self) -> Run {
        let (figures, lines, decisions) = Default::default();
        let mut run = Run {
            control: self.control,
            setting: self.scenario.clone(),
            figures,
            lines,
            decisions,
        };
        for (at, (clients, _)) in WORKFLOWS.into_iter().enumerate() {
            run.draw(0, &name(clients), self.rates.iter().map(|rates| rates[at]));
        }
        for (start, phase) in [(0, "equal weights"), (PHASE, "2:1")] {
            let fairness = |rates: &Vec<f64>| {
                let weighed = rates
                    .iter()
                    .zip(WORKFLOWS)
                    .map(|(rate, (_, weight))| rate / if start == 0 { 1.0 } else { weight });
                jain(&weighed.collect::<Vec<_>>())
            };
            let indices: Vec<_> = self.rates[start..][..PHASE].iter().map(fairness).collect();
            let settled =
                indices.iter().rposition(|index| *index < JAIN).map_or(0, |last| last + 1);
            run.record(
                format!("{phase}: fair within, s"),
                if settled < PHASE { settled as f64 } else { f64::INFINITY },
                Some(AtMost(30.0)),
            );
            run.record(
                format!("{phase}: Jain index"),
                mean(indices[SETTLING..].iter().copied()),
                Some(AtLeast(JAIN)),
            );
            let [total, most] =
                [self, free].map(|trial| trial.total(start + SETTLING..start + PHASE));
            run.record(
                format!("{phase}: disks busy, in % of no control"),
                100.0 * total / most,
                Some(AtLeast(85.0)),
            );
        }
        run
    }
}
