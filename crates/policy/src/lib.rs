//! How one limit is shared among the places that enforce it, and the bucket that enforces a share.
//!
//! The controller splits a limit across hosts, and each agent splits its share across cgroups,
//! devices and daemons, with the same code. Nothing here does I/O or reads a clock.

mod bucket;
mod demand;
mod split;

pub use bucket::{Bucket, Ticket};
pub use demand::Demand;
pub use split::{split, split_with_standby};
