//! From agents' reports to rates, waits and metrics. The agent and the controller share this code,
//! which has no I/O and no clock.
//!
//! An [`Encoder`] turns an agent's cumulative reports into changes, and a [`HostState`] adds those up
//! again. A [`HostSample`] is its last second in the terms of the policies, and [`Live`] that of many
//! hosts. A [`View`] groups rows as a query asks.

pub mod busiest;
mod encoder;
pub mod host_sample;
mod host_state;
mod interner;
mod live;
mod memory_sample;
pub mod metrics;
pub mod rows;
mod series;
mod span;
mod steps;
mod view;

pub use encoder::Encoder;
pub use host_sample::HostSample;
pub use host_state::{Delta, HostState, MalformedReport, Names, SeriesTotal};
pub use interner::Interner;
pub use live::{Live, LocalState};
pub use rows::{RowKey, Rows};
pub use series::Series;
pub use span::{Span, UnixMs, unix_ms};
pub use steps::Steps;
pub use view::{Detail, View};
