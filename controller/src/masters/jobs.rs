//! Jobs and nodes, read from the resource manager's JSON.

use std::cmp::Reverse;
use std::time::SystemTime;

use anyhow::Context;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tenantry_api::v1::{JobRow, SchedulerSummary};

use super::client::Endpoint;
use crate::summary::cut;
use crate::usage::{UnixMs, unix_ms};

const MAX_TEXT_BYTES: usize = 500;

#[derive(Deserialize)]
struct Application {
    id: String,
    name: String,
    workflow: String,
    queue: String,
    state: String,
    message: Option<String>,
    submitted_ms: UnixMs,
    ended_ms: Option<UnixMs>,
    done: f64,
    containers: u32,
}

#[derive(Deserialize)]
struct Overview {
    nodes: Vec<Node>,
}

#[derive(Deserialize)]
struct Node {
    is_alive: bool,
    capacity: Resources,
    held: Resources,
}

#[derive(Deserialize)]
struct Resources {
    cores: u32,
}

pub fn fetch(resource_manager: &Endpoint) -> anyhow::Result<SchedulerSummary> {
    let Overview { nodes } = read(resource_manager, "/v1/overview")?;
    let (live, dead): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| node.is_alive);
    let mut jobs: Vec<Application> = read(resource_manager, "/v1/applications")?;
    jobs.sort_by_key(|job| (job.ended_ms.map(Reverse), job.state != "running", job.submitted_ms));
    let now = unix_ms(SystemTime::now());
    Ok(SchedulerSummary {
        live_nodes: live.len() as u32,
        dead_nodes: dead.len() as u32,
        cores: live.iter().map(|node| u64::from(node.capacity.cores)).sum(),
        held_cores: live.iter().map(|node| u64::from(node.held.cores)).sum(),
        job_count: cut(&mut jobs),
        jobs: jobs.into_iter().map(|job| row(job, now)).collect(),
    })
}

fn read<T: DeserializeOwned>(endpoint: &Endpoint, route: &str) -> anyhow::Result<T> {
    let read = serde_json::from_str(&endpoint.get(route)?);
    read.ok().context("it does not answer as a resource manager does")
}

fn row(job: Application, now: UnixMs) -> JobRow {
    let short = |text: String| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
    JobRow {
        id: short(job.id),
        name: short(job.name),
        workflow: short(job.workflow),
        queue: short(job.queue),
        state: short(job.state),
        done: job.done,
        elapsed_seconds: job.ended_ms.unwrap_or(now).saturating_sub(job.submitted_ms) as f64 / 1e3,
        containers: job.containers,
        message: job.message.map(short),
    }
}
