//! The nodes and the jobs, as the controller shows them.

use std::cmp::Reverse;
use std::sync::Arc;

use tenantry_access::Caller;
use tenantry_api::v1::{JobRow, SchedulerSummary};
use tenantry_yarn::ApiError;
use tenantry_yarn::status::{State, Status};

use super::Server;
use crate::core::Event;

/// More than it remembers of those that have ended.
const MAX_JOBS: usize = 5000;
const MAX_TEXT_BYTES: usize = 500;

pub async fn get(server: Arc<Server>, _: Caller, (): ()) -> Result<SchedulerSummary, ApiError> {
    let overview = server.core.ask(Event::Overview).await?;
    let (total, held) = overview.totals();
    let (live, dead): (Vec<_>, Vec<_>) = overview.nodes.into_iter().partition(|node| node.is_alive);
    let mut jobs = server.core.ask(Event::List).await?;
    jobs.sort_by_key(|job| {
        (job.ended_ms.map(Reverse), job.state != State::Running, job.submitted_ms)
    });
    Ok(SchedulerSummary {
        live_nodes: live.len() as u32,
        dead_nodes: dead.len() as u32,
        cores: total.cores.into(),
        held_cores: held.cores.into(),
        job_count: jobs.len() as u32,
        jobs: jobs.into_iter().take(MAX_JOBS).map(row).collect(),
    })
}

fn row(job: Status) -> JobRow {
    let short = |text: String| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
    JobRow {
        elapsed_seconds: job.elapsed_ms() as f64 / 1e3,
        id: job.id.to_string(),
        name: short(job.name),
        workflow: short(job.workflow),
        queue: short(job.queue),
        state: job.state.name(),
        done: job.done,
        containers: job.containers as u32,
        message: job.message.map(short),
    }
}
