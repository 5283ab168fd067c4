//! `tenantry job list`, `status`, `kill` and `cluster`.

use std::time::Duration;

use clap::Args;
use serde_json::json;
use tenantry_yarn::calls;
use tenantry_yarn::status::{State, Status};
use tenantry_yarn::submitter::{escape_controls, follow};
use tenantry_yarn::{ApplicationId, ConnectOptions, Resources};

use crate::cluster::Cluster;
use crate::output::Heading::{Number, Text};
use crate::output::{self, Column, bytes};

#[derive(Args)]
pub struct List {
    /// List only waiting and running jobs
    #[arg(long)]
    active: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connect: ConnectOptions,
}

#[derive(Args)]
pub struct JobArgs {
    /// The job's ID
    id: ApplicationId,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connect: ConnectOptions,
}

#[derive(Args)]
pub struct Overview {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connect: ConnectOptions,
}

impl List {
    pub fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let mut jobs = cluster.session(self.connect)?.reader()?.call_blocking(calls::LIST, &())?;
        jobs.retain(|job| !(self.active && job.state.is_final()));
        if self.json {
            return output::print_json(&json!({"jobs": jobs}));
        }
        output::print(output::table_of(COLUMNS, &jobs))
    }
}

const COLUMNS: &[Column<Status>] = &[
    (Text("JOB"), |job| job.id.job()),
    (Text("STATE"), |job| job.state.name()),
    (Number("DONE"), |job| format!("{}%", (job.done * 100.0).floor())),
    (Number("TIME"), |job| {
        humantime::format_duration(Duration::from_secs(job.elapsed_ms() / 1000)).to_string()
    }),
    (Number("CONTAINERS"), |job| job.containers.to_string()),
    (Text("QUEUE"), |job| job.queue.clone()),
    (Text("WORKFLOW"), |job| job.workflow.clone()),
    (Text("NAME"), |job| job.name.clone()),
];

impl JobArgs {
    pub fn status(self, cluster: &Cluster) -> anyhow::Result<()> {
        let job =
            cluster.session(self.connect)?.reader()?.call_blocking(calls::STATUS, &self.id)?;
        if self.json {
            return output::print_json(&job);
        }
        let (progress, cost) = (&job.progress, job.cost);
        let mut lines = vec![output::table_of(COLUMNS, [&job]), String::new()];
        lines.extend(
            progress
                .stages
                .iter()
                .map(|(stage, done)| format!("{stage}: {}%", (done * 100.0).floor())),
        );
        let endpoint = job.attempts.last().and_then(|attempt| attempt.endpoint.as_ref());
        let page = endpoint.filter(|it| !job.state.is_final() && !it.tracking_url.is_empty());
        lines.extend(page.map(|it| format!("Its web page is at {}", it.tracking_url)));
        lines.extend(progress.tasks.iter().map(|(task, status)| format!("{task}: {status}")));
        lines.push(format!(
            "Its finished containers have used {:.1} s of CPU, and the largest {} of memory.",
            cost.cpu_seconds,
            bytes(cost.peak_memory_bytes)
        ));
        lines.extend(progress.diagnostics.iter().chain(&job.message).cloned());
        lines.extend((!progress.counters.is_empty()).then(|| job.counter_lines()));
        output::print(escape_controls(&lines.join("\n")))
    }

    pub fn kill(self, cluster: &Cluster) -> anyhow::Result<()> {
        let session = cluster.session(self.connect)?;
        session.writer()?.call_blocking(calls::KILL, &self.id)?;
        let job = follow(&session.reader()?, self.id, |_| {})?;
        let what = if job.state == State::Killed {
            "is killed".into()
        } else {
            format!("had {} already", job.state.name())
        };
        say!("{} {what}", job.id.job());
        if self.json { output::print_json(&job) } else { Ok(()) }
    }
}

impl Overview {
    pub fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let overview =
            cluster.session(self.connect)?.reader()?.call_blocking(calls::OVERVIEW, &())?;
        if self.json {
            return output::print_json(&overview);
        }
        let of = |held: Resources, all: Resources| {
            [
                format!("{} of {}", held.cores, all.cores),
                format!("{} of {}", bytes(held.memory_bytes), bytes(all.memory_bytes)),
            ]
        };
        let nodes = overview.nodes.into_iter().map(|node| {
            let state = if node.is_alive { "live" } else { "lost" };
            [node.address, state.into(), node.containers.to_string()]
                .into_iter()
                .chain(of(node.held, node.capacity))
                .collect()
        });
        output::print(output::table(
            &[Text("NODE"), Text("STATE"), Number("CONTAINERS"), Number("CORES"), Number("MEMORY")],
            nodes,
        ))?;
        let queues = overview.queues.into_iter().map(|queue| {
            [queue.name, queue.weight.to_string()]
                .into_iter()
                .chain(of(queue.held, queue.held + queue.wanted))
                .collect()
        });
        let headings =
            [Text("QUEUE"), Number("WEIGHT"), Number("CORES OF THOSE WANTED"), Number("MEMORY")];
        print_line!("\n{}", output::table(&headings, queues))
    }
}
