//! What an experiment has found: lines to plot, and figures beside their targets.

use std::fmt;

use serde::Serialize;

/// All runs of one experiment.
#[derive(Serialize)]
pub struct Outcome {
    /// What it shows, and on what.
    pub title: &'static str,
    /// The rows of its plot.
    pub panels: Vec<Panel>,
    /// Those under the policy come last.
    pub runs: Vec<Run>,
}

/// One quantity over time.
#[derive(Serialize)]
pub struct Panel {
    /// With its unit.
    pub title: &'static str,
    /// Whether it spans several powers of ten.
    pub is_logarithmic: bool,
    /// A target, or another level to draw across it.
    pub mark: Option<f64>,
}

/// What holds the workflows back.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Control {
    /// Nothing.
    None,
    /// Limits that were chosen with hindsight.
    Static,
    /// Hadoop, with its plain call queue.
    Hadoop,
    /// Hadoop, with its cost-based fair one.
    FairCallQueue,
    /// The policy, with default settings.
    Policy,
}

/// One trial, evaluated.
#[derive(Serialize)]
pub struct Run {
    /// What held the workflows back.
    pub control: Control,
    /// The limits, or the policy's file.
    pub setting: String,
    /// The same in each run of an experiment, but for those that compare with another run.
    pub figures: Vec<Figure>,
    /// What was measured in each second.
    pub lines: Vec<Line>,
    /// What the policy did, as `tenantry decisions --json` has it.
    pub decisions: Vec<serde_json::Value>,
}

/// One quantity of one workflow or resource.
#[derive(Serialize)]
pub struct Line {
    /// Which of the outcome's.
    pub panel: usize,
    /// Whose it is.
    pub name: String,
    /// One for each second. Not a number where nothing was measured.
    pub values: Vec<f64>,
}

/// One result of a run.
#[derive(Serialize)]
pub struct Figure {
    /// With its unit.
    pub what: String,
    /// The result.
    pub value: f64,
    /// What a run under the policy has to reach.
    pub bound: Option<Bound>,
}

/// A target for a figure.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Bound {
    /// This, or more.
    AtLeast(f64),
    /// This, or less.
    AtMost(f64),
}

impl Outcome {
    /// The runs that have to reach the targets.
    pub fn under_policy(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(|run| run.control == Control::Policy)
    }

    /// The first run under each control.
    pub fn firsts(&self) -> Vec<&Run> {
        self.runs.chunk_by(|a, b| a.control == b.control).map(|alike| &alike[0]).collect()
    }
}

impl Run {
    /// The figure whose name starts with `what`.
    pub fn figure(&self, what: &str) -> Option<&Figure> {
        self.figures.iter().find(|figure| figure.what.starts_with(what))
    }

    pub(super) fn record(&mut self, what: impl Into<String>, value: f64, bound: Option<Bound>) {
        self.figures.push(Figure { what: what.into(), value, bound });
    }

    pub(super) fn draw(&mut self, panel: usize, name: &str, values: impl IntoIterator<Item = f64>) {
        self.lines.push(Line { panel, name: name.into(), values: values.into_iter().collect() });
    }
}

impl Panel {
    pub(super) fn linear(title: &'static str) -> Self {
        Self { title, is_logarithmic: false, mark: None }
    }

    pub(super) fn logarithmic(title: &'static str, mark: Option<f64>) -> Self {
        Self { title, is_logarithmic: true, mark }
    }
}

impl Figure {
    /// Whether it reaches its target, or has none.
    pub fn is_met(&self) -> bool {
        self.bound.is_none_or(|bound| match bound {
            Bound::AtLeast(least) => self.value >= least,
            Bound::AtMost(most) => self.value <= most,
        })
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::AtLeast(least) => write!(f, "at least {least}"),
            Self::AtMost(most) => write!(f, "at most {most}"),
        }
    }
}

impl Control {
    /// For people.
    pub fn name(self) -> &'static str {
        ["no control", "static limits", "Hadoop", "Hadoop, FairCallQueue", "policy"][self as usize]
    }
}
