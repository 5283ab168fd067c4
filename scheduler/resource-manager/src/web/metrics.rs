//! The scheduler's health, as Prometheus text. What each workflow uses is in the controller's metrics.

use axum::extract::State;
use tenantry_service::metrics::gauges;
use tenantry_yarn::ApiError;
use tenantry_yarn::status::State::{Accepted, Running};

use super::Shared;
use crate::core::Event;

pub async fn page(State(server): Shared) -> Result<String, ApiError> {
    let own = server.journal.metrics().map_err(ApiError::busy)?;
    if server.journal.require_lead().is_err() {
        return Ok(own);
    }
    let (overview, jobs) =
        (server.core.ask(Event::Overview).await?, server.core.ask(Event::List).await?);
    let (live, dead): (Vec<_>, Vec<_>) = overview.nodes.iter().partition(|node| node.is_alive);
    let count = |state| jobs.iter().filter(|job| job.state == state).count() as u64;
    let (total, held) = overview.totals();
    let figures = [
        ("scheduler_live_nodes", "Live node managers", live.len() as u64),
        ("scheduler_dead_nodes", "Dead node managers", dead.len() as u64),
        ("scheduler_running_jobs", "Jobs whose master runs", count(Running)),
        ("scheduler_waiting_jobs", "Jobs whose master waits for resources", count(Accepted)),
        ("scheduler_cores", "Total cores", u64::from(total.cores)),
        ("scheduler_held_cores", "Cores that containers hold", u64::from(held.cores)),
    ];
    Ok(own + &gauges(&[], figures).map_err(ApiError::busy)?)
}
