//! The experiments of Retro's paper, on the whole stack. `docs/internals/experiments.md` describes them.
//!
//! A [`Testbed`](testbed::Testbed) is the cluster. *Workloads* put it under load, and measure what
//! they get. A [`TrialRunner`](trial::TrialRunner) runs them for one *trial*, under one control, and
//! the experiment evaluates that into a [`Run`].

mod dominant;
mod fair;
mod fleet;
mod hadoop;
mod outcome;
mod slo;
mod slo_figures;
mod testbed;
mod trial;
mod workload;

pub use self::outcome::{Bound, Control, Figure, Line, Outcome, Panel, Run};

/// How much of an experiment to run.
#[derive(Clone, Copy)]
pub enum Extent {
    /// With no control, with the best static limits, and so many times under the policy.
    Full(usize),
    /// Once under the policy, for less time.
    Short,
}

/// Sets its cluster up, runs, and takes it down.
pub type Experiment = fn(Extent) -> Outcome;

/// By name.
pub const ALL: [(&str, Experiment); 9] = [
    ("fig1", slo_figures::bottlenecks),
    ("fig5", fair::five_workflows),
    ("fig6", slo_figures::three_slos),
    ("fig7-heartbeats", slo_figures::heartbeats),
    ("fig7-replication", slo_figures::replication),
    ("fig8", dominant::run),
    ("fig10", fleet::run),
    ("mixed", fair::three_kinds),
    ("hadoop", hadoop::run),
];

/// Runs the experiment of this name.
pub fn run(name: &str, extent: Extent) -> Outcome {
    let (_, experiment) = ALL.iter().find(|(known, _)| *known == name).expect("an experiment");
    experiment(extent)
}

impl Extent {
    fn runs(self) -> usize {
        match self {
            Self::Full(runs) => runs,
            Self::Short => 1,
        }
    }

    fn is_full(self) -> bool {
        matches!(self, Self::Full(_))
    }
}

/// Not a number if there are none, which meets no bound.
fn mean(figures: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = figures.into_iter().fold((0.0, 0.0), |(sum, n), one| (sum + one, n + 1.0));
    sum / count
}
