//! How one limit is shared among the places that enforce it.
//!
//! The controller splits a limit across hosts, and each agent splits its share across cgroups and
//! devices, with the same code. Nothing here does I/O or reads a clock.

mod demand;
mod split;

pub use demand::Demand;
pub use split::{split, split_with_standby};
