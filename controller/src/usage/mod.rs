//! Who used what: from agents' cumulative reports to history, current rates and metrics.

mod batch;
pub mod busiest;
mod callers;
pub mod calls;
pub mod cursor;
mod downsampling;
pub mod explain;
mod history;
pub mod host_sample;
mod interner;
mod live;
mod metrics;
pub mod recent;
pub mod rows;
pub mod series;
pub mod suggest;
pub mod view;
pub mod worker;

use std::time::{SystemTime, UNIX_EPOCH};

use tenantry_api::v1::{ActivityReply, ActivityRequest, UsageReport};
use tenantry_model::Label;
use tonic::Status;

use self::cursor::Cursors;
pub use self::downsampling::Span;
use self::host_sample::HostSample;
pub use self::live::Live;
pub use self::metrics::Metrics;
use self::view::View;

/// Milliseconds since 1970, by the controller's clock.
pub type UnixMs = u64;

pub fn unix_ms(time: SystemTime) -> UnixMs {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

/// The controller's live view for a single agent, with no controller running.
#[derive(Default)]
pub struct Preview {
    cursors: Cursors,
    live: Live,
}

impl Preview {
    /// Records the agent's next report.
    pub fn on_report(&mut self, host: &Label, report: &UsageReport) {
        if let Some(delta) = self.cursors.advance(host, report, 0) {
            self.live.update(
                0,
                &delta,
                &report.levels,
                HostSample::new(host, report, &delta, 0.0).into(),
            );
        }
    }

    /// Answers as the controller would.
    pub fn activity(&self, request: &ActivityRequest) -> Result<ActivityReply, Status> {
        Ok(View::new(&request.workflow, &request.by)?.activity(&self.live))
    }
}
