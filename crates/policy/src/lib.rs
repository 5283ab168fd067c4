//! Who gets how much. Nothing here does I/O or reads a clock.
//!
//! - A limit is [`split`] among the places that enforce it, and a [`Bucket`] enforces a share. The
//!   controller and the agents use the same code for that.
//! - A [`Policy`] looks at a [`Sample`] of one host, and says whom to throttle there.
//! - The [`Governor`] runs a policy for every host, within the [`Rules`] of the policy file. The
//!   [`CallGraph`] tells it which backends the protected workflows depend on.
//! - The [`simulator`] runs a governor on a queueing model.

mod additions;
mod bucket;
mod calls;
mod demand;
mod governor;
mod memory;
mod policies;
mod queue_delay;
mod rules;
mod sample;
pub mod simulator;
mod split;

pub use additions::Additions;
pub use bucket::{Bucket, Ticket};
pub use calls::{CallGraph, Instance};
pub use demand::Demand;
pub use governor::{Action, ActiveThrottle, Decision, Governor, LEASE};
pub use memory::{Memory, MemoryUse};
pub use policies::{Plan, Policy, SloState, SloStatus, Throttle, Throttles};
pub use queue_delay::QueueDelay;
pub use rules::{Kind, Rules, Spec, Target};
pub use sample::{Flows, Resource, Sample, Spread, User};
pub use split::{split, split_above, split_with_standby};

/// A time on the caller's clock, or a length of it.
pub type Seconds = f64;
