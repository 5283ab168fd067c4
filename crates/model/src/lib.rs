//! The types that all of Tenantry shares: workflows, control points, rates, usage and limits.
//!
//! Nothing here does I/O or reads a clock. A value of any of these types has been checked, so it
//! is safe to print and to use as a label. A workflow's name can be joined to a path, too.

mod aliases;
mod cpu_set;
mod label;
mod latencies;
mod levels;
mod limit;
mod point;
mod rate;
mod stats;
mod usage;
mod workflow;

pub use aliases::Aliases;
pub use cpu_set::CpuSet;
pub use label::{Label, LabelError};
pub use latencies::{Latencies, Statistic, Untimed, show_time};
pub use levels::Levels;
pub use limit::{Limit, LimitId, LowPriority, Scope, Source};
pub use point::{AnyPoint, Point, UnknownPoint};
pub use rate::{Rate, RateError, Unit};
pub use stats::{Reclaim, Stat, Stats};
pub use usage::{Counter, Resource, Usage};
pub use workflow::{Workflow, WorkflowError};
