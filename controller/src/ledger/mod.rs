//! Who used what: from agents' cumulative reports to history, present rates and metrics.

pub mod archive;
mod batch;
pub mod busiest;
pub mod calls;
pub mod cursor;
pub mod explain;
mod history;
mod live;
mod metrics;
pub mod moment;
mod names;
pub mod recent;
pub mod rows;
pub mod series;
pub mod spelling;
mod thinning;
pub mod view;

use std::time::{SystemTime, UNIX_EPOCH};

use tenantry_api::v1::{ActivityReply, ActivityRequest, UsageReport};
use tenantry_model::Label;
use tonic::Status;

use self::cursor::Cursors;
pub use self::live::Live;
pub use self::metrics::Metrics;
use self::moment::Moment;
pub use self::thinning::Span;
use self::view::View;

/// Milliseconds since 1970, by the controller's clock.
pub type UnixMs = u64;

pub fn unix_ms(time: SystemTime) -> UnixMs {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

/// The controller's view of the present for a single agent, with no controller running.
#[derive(Default)]
pub struct Preview {
    cursors: Cursors,
    live: Live,
}

impl Preview {
    /// Takes in the agent's next report.
    pub fn hear(&mut self, host: &Label, report: &UsageReport) {
        if let Some(gain) = self.cursors.advance(host, report, 0) {
            self.live.update(
                0,
                &gain,
                &report.levels,
                Moment::new(host, report, &gain, 0.0).into(),
            );
        }
    }

    /// Answers as the controller would.
    pub fn activity(&self, request: &ActivityRequest) -> Result<ActivityReply, Status> {
        Ok(View::new(&request.workflow, &request.by)?.activity(&self.live))
    }
}
