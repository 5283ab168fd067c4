//! `tenantry simulate`

mod plot;

use std::path::PathBuf;
use std::thread;

use anyhow::{Context, ensure};
use clap::Args;
use serde::Serialize;
use tenantry_policy::Kind;
use tenantry_policy::simulator::{self, Round, Run, Scenario, Tuning};

use crate::output::Heading::{Number, Text};
use crate::output::{self, Failure};

#[derive(Args)]
pub struct Simulate {
    /// A scenario file, with the hosts, the workflows and the policy
    scenario: PathBuf,
    /// Run this policy in place of the scenario's, such as bottleneck-fair
    #[arg(long)]
    kind: Option<Kind>,
    /// Also run the algorithm from Retro's paper, with the best of many parameter settings
    #[arg(long)]
    baseline: bool,
    /// Draw the rates and their error in this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Print JSON, with every round
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    kind: &'static str,
    groups: Vec<String>,
    runs: Vec<Outcome>,
}

#[derive(Serialize)]
struct Outcome {
    name: String,
    settled_at: Option<usize>,
    mean_error: f64,
    rounds: Vec<Round>,
}

impl Simulate {
    pub fn run(self) -> anyhow::Result<()> {
        let mut scenario: Scenario = tenantry_service::config::load(&self.scenario)?;
        let rules = scenario.policy();
        rules.kind = self.kind.unwrap_or(rules.kind);
        let kind = rules.kind;
        ensure!(
            kind != Kind::External,
            Failure::BadUsage("an external policy cannot be simulated".into())
        );
        ensure!(
            !kind.has_targets() || rules.targets().next().is_some(),
            Failure::BadUsage("latency-slo needs a target, and the scenario has none".into())
        );
        ensure!(
            !(self.baseline && kind.has_targets() && kind.fair_part().is_some()),
            Failure::BadUsage("the paper has no algorithm for two kinds together".into())
        );

        let mut runs = vec![Outcome::new("Tenantry".into(), simulator::run(&scenario))];
        runs.extend(self.baseline.then(|| best_baseline(&scenario, kind)).flatten());
        let report = Report {
            kind: kind.name(),
            groups: scenario.groups().map(ToString::to_string).collect(),
            runs,
        };
        if let Some(file) = &self.plot {
            std::fs::write(file, plot::draw(&report)?)
                .with_context(|| format!("cannot write {}", file.display()))?;
        }
        if self.json { output::print_json(&report) } else { output::print(summary(&report)) }
    }
}

impl Outcome {
    fn new(name: String, run: Run) -> Self {
        Self { name, settled_at: run.settled_at(), mean_error: run.mean_error(), rounds: run.0 }
    }
}

/// The paper's algorithm, with the parameters that settle first, or else have the least error.
fn best_baseline(scenario: &Scenario, kind: Kind) -> Option<Outcome> {
    let attempt = |tuning @ Tuning { alpha, beta, threshold }| {
        let threshold =
            if kind == Kind::LatencySlo { String::new() } else { format!(" T={threshold}") };
        Outcome::new(
            format!("as printed, α={alpha} β={beta}{threshold}"),
            simulator::run_baseline(scenario, tuning),
        )
    };
    let settled = |outcome: &Outcome| outcome.settled_at.unwrap_or(usize::MAX);
    let candidates = Tuning::candidates(kind);
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let outcomes: Vec<Outcome> = thread::scope(|scope| {
        let parts = candidates.chunks(candidates.len().div_ceil(cores).max(1));
        let threads: Vec<_> = parts
            .map(|part| scope.spawn(|| Vec::from_iter(part.iter().copied().map(attempt))))
            .collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("a simulation")).collect()
    });
    outcomes
        .into_iter()
        .min_by(|a, b| settled(a).cmp(&settled(b)).then(a.mean_error.total_cmp(&b.mean_error)))
}

fn summary(report: &Report) -> String {
    let percent = |part: f64| format!("{:.1}%", 100.0 * part);
    let cells = |run: &Outcome| {
        let late = &run.rounds[run.rounds.len().min(11) - 1..];
        vec![
            run.name.clone(),
            run.settled_at.map_or("never".into(), |round| format!("round {round}")),
            percent(late.iter().map(|round| round.worst_error).fold(0.0, f64::max)),
            percent(late.iter().map(|round| round.mean_error).sum::<f64>() / late.len() as f64),
            percent(late.iter().map(|round| round.right_on_host).fold(1.0, f64::min)),
        ]
    };
    let headings = [
        Text(report.kind),
        Number("ALL WITHIN 10% FROM"),
        Number("WORST ERROR"),
        Number("MEAN ERROR"),
        Number("RIGHT PER HOST"),
    ];
    output::table(&headings, report.runs.iter().map(cells))
        + "\nThe last three columns are from round 10 on."
}
