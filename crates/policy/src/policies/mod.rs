//! The policies. Each host has an instance of its own, which decides whenever that host reports.

mod bottleneck;
mod capacity;
mod dominant;
pub(crate) mod max_min;
mod sharing;
mod slo;
mod targets_first;
mod unmet_demand;

use std::collections::BTreeMap;

use tenantry_model::{Label, LowPriority, Point, Untimed, Workflow};

use crate::{Kind, Rules, Sample};

/// Chooses whom to throttle on one host. It never learns what kind of resource it looks at, nor
/// which control points will carry its choice out.
pub trait Policy: Send {
    /// The throttles to apply from now on, given those that were `active` during the sample.
    fn decide(&mut self, sample: &Sample, active: &Throttles, rules: &Rules) -> Plan;
}

/// By resource and workflow.
pub type Throttles = BTreeMap<(Label, Workflow), Throttle>;

/// A ceiling on one workflow's load on one resource.
#[derive(Clone, Debug, PartialEq)]
pub struct Throttle {
    /// The ceiling. It is infinite if a low priority is all that is needed.
    pub load: f64,
    /// The load for each unit of rate by which the ceiling becomes a limit, if not as measured.
    pub cost: Option<f64>,
    /// For memory, the point and the bytes, which do not follow from a load.
    pub size: Option<(Point, f64)>,
    /// Set if it is also to let all others go first.
    pub low_priority: Option<LowPriority>,
    /// The evidence, for a person.
    pub reason: String,
}

impl Throttle {
    /// A ceiling at normal priority.
    pub fn new(load: f64, reason: String) -> Self {
        Self { load, cost: None, size: None, low_priority: None, reason }
    }

    /// Whether it protects its workflow's memory, and so holds nothing back.
    pub fn is_protection(&self) -> bool {
        matches!(self.size, Some((Point::MemoryLow, _)))
    }
}

/// What a policy has decided.
#[derive(Debug, Default)]
pub struct Plan {
    /// Any other is released.
    pub throttles: Throttles,
    /// Why some of the active ones are released.
    pub releases: BTreeMap<(Label, Workflow), String>,
    /// The status of each SLO on this host.
    pub slos: BTreeMap<Workflow, SloStatus>,
    /// Whether the next sample should come early, so that the one after it shows only the effect.
    pub needs_early_report: bool,
}

/// The status of an SLO on one host.
#[derive(Clone, Debug, PartialEq)]
pub struct SloStatus {
    /// The figure that the target is for, if it can be trusted.
    pub latency: Option<f64>,
    /// Whether the target is met.
    pub state: SloState,
}

/// Best first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SloState {
    /// The latency is within the target.
    Met,
    /// The requests cannot be timed, so the policy does nothing for them.
    Unmeasured(Untimed),
    /// The latency is within the target, but this many requests had no reply, which is too many.
    Unanswered(u64),
    /// The latency is above the target. The policy is at work, unless it says why it can do no more.
    Missed(Option<String>),
    /// It is above, and no throttle helps at all, for this reason.
    Unattainable(String),
}

/// None for a policy that runs elsewhere.
pub(crate) fn of_kind(kind: Kind) -> Option<Box<dyn Policy>> {
    match kind {
        Kind::LatencySlo => Some(Box::<slo::LatencySlo>::default()),
        Kind::BottleneckFair => Some(Box::<bottleneck::BottleneckFair>::default()),
        Kind::DominantResourceFair => Some(Box::<dominant::DominantResourceFair>::default()),
        Kind::TargetsThenBottleneckFair | Kind::TargetsThenDominantResourceFair => {
            Some(Box::new(targets_first::TargetsFirst::new(of_kind(kind.fair_part()?)?)))
        }
        Kind::External => None,
    }
}

fn percent(part: f64, whole: f64) -> String {
    format!("{:.0}%", 100.0 * part / whole)
}
