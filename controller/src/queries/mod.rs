//! Queries. Totals come from the history, and detail from the agents' recorders.
//!
//! The core only hands out snapshots. All that takes time for each row runs on other threads.

mod decisions;
mod explain;
mod fan_out;
mod hosts;
mod incidents;
mod limits;
mod metrics;
mod period;
pub mod summary;
mod timeline;
mod usage;
mod waits;

use std::sync::Arc;

use tenantry_model::Label;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tonic::Status;

pub use self::hosts::Scope;
pub use self::limits::ListedLimits;
pub use self::metrics::MetricsSnapshot;
pub use self::summary::Snapshot;
use crate::core::{Event, Handle, stopping};
use crate::records::Stores;
use crate::validate::optional;

/// So many threads work on queries, and others wait for their turn.
const MAX_COMPUTING: usize = 2;
/// So many queries ask the agents at once. An agent queues more than this.
const MAX_FAN_OUTS: usize = 12;

#[derive(Clone)]
pub struct Queries {
    core: Handle,
    stores: Stores,
    /// See `SummaryReply`.
    data_folder: Option<String>,
    computing: Arc<Semaphore>,
    fan_outs: Arc<Semaphore>,
}

impl Queries {
    pub fn new(core: Handle, stores: Stores, data_folder: Option<String>) -> Self {
        let [computing, fan_outs] =
            [MAX_COMPUTING, MAX_FAN_OUTS].map(|count| Semaphore::new(count).into());
        Self { core, stores, data_folder, computing, fan_outs }
    }

    async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Status> {
        let permit = self.computing.clone().acquire_owned().await.map_err(stopping)?;
        spawn_blocking(move || (work(), permit).0).await.map_err(stopping)
    }

    /// Of a request's `host`, or of all.
    async fn scope(&self, host: &Option<String>) -> Result<Scope, Status> {
        let host: Option<Label> = optional("host", host)?;
        self.core.ask(|reply| Event::GetScope(host, reply)).await
    }
}

fn unreadable(error: anyhow::Error) -> Status {
    Status::unavailable(format!("cannot read the controller's records: {error:#}"))
}
