//! The flight recorder: what a host's workflows used and waited for, second by second.
//!
//! [`Recording`] turns each report into rows of the [`tables`], and looks for incidents. A [`Store`]
//! keeps rows in Parquet and downsamples them with age. [`answer`] reads them for a query.
//! An [`EventLog`] is a store of decisions or of incidents.

mod answers;
mod blame;
mod event_log;
mod incidents;
mod recording;
mod store;
pub mod tables;

pub use answers::{MAX_ANSWER_BYTES, MAX_DECISIONS, answer, histograms};
pub use event_log::EventLog;
pub use incidents::{incident_span, latest_versions};
pub use recording::{EnforcedLimit, Recording, Second};
pub use store::{Interval, Reader, Store, SyncLoop};
