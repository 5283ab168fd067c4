//! Who used what: from agents' totals to the history, and who calls whom.

mod batch;
mod callers;
pub mod calls;
pub mod cursor;
mod downsampling;
mod history;
pub mod hosts;
mod retention;
pub mod suggest;
pub mod worker;

use tenantry_api::v1::{ActivityReply, ActivityRequest, UsageReport};
use tenantry_model::Label;
use tenantry_usage::LocalState;
use tonic::Status;

pub use self::downsampling::{span_covering, span_of_report};
pub use self::retention::over_hosts;
use crate::validate::view;

/// The controller's live view for a single agent, with no controller running.
#[derive(Default)]
pub struct Preview(Option<LocalState>);

impl Preview {
    /// Records the agent's next report.
    pub fn on_report(&mut self, host: &Label, report: &UsageReport) {
        self.0.get_or_insert_with(|| LocalState::new(host.clone())).on_report(report);
    }

    /// Answers as the controller would.
    pub fn activity(&self, request: &ActivityRequest) -> Result<ActivityReply, Status> {
        let live = self.0.as_ref().map(LocalState::live).unwrap_or_default();
        Ok(live.activity(&view(&request.workflow, &request.by)?))
    }
}
