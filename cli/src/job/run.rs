//! `tenantry job run`

use anyhow::ensure;
use clap::Args;
use tenantry_yarn::status::Status;
use tenantry_yarn::submitter::{
    Draft, LocalResources, SubmitOptions, assignment, follow, print_message,
};
use tenantry_yarn::{ConnectOptions, ContainerId, Session};

use super::distributed_shell::{DistributedShell, RESTARTS, container_name};
use super::logs;
use crate::cluster::Cluster;
use crate::output;

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    shell: DistributedShell,
    /// The job's display name [default: the command]
    #[arg(long)]
    name: Option<String>,
    /// An environment variable for the containers
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = assignment)]
    env: Vec<(String, String)>,
    #[command(flatten)]
    local_resources: LocalResources,
    #[command(flatten)]
    submit_options: SubmitOptions,
    #[command(flatten)]
    connect: ConnectOptions,
}

impl Run {
    pub fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let session = cluster.session(self.connect)?;
        let (name, reader) =
            (self.name.unwrap_or_else(|| self.shell.command[0].clone()), session.reader()?);
        let mut draft =
            Draft::new(&session, &self.submit_options, "RUN", &name, self.shell.command_line())?;
        draft.submission.context.environment.extend(self.env);
        if !self.local_resources.is_empty() {
            let scratch = draft.scratch_in(&session.resolve(".staging")?)?;
            draft.submission.context.files =
                self.local_resources.stage(&session, &draft.store, &scratch)?;
        }
        let id = draft.submit()?;
        if self.submit_options.detach {
            return output::print(id.job());
        }
        print_message(&format!("Running job: {}", id.job()));
        let status = follow(&reader, id, print_message)?;
        let printed = print_outputs(&session, &status, self.shell.containers);
        status.outcome().and(printed)
    }
}

/// Of each container, only the last run's.
fn print_outputs(session: &Session, job: &Status, containers: u16) -> anyhow::Result<()> {
    let (files, _) = logs::find(session, job.id)?;
    let (restarts, attempt) = (job.progress.counters.get(RESTARTS), job.attempts.len() as u32);
    let mut missing = Vec::new();
    for index in 0..containers {
        let restarts = restarts.and_then(|counts| counts.get(&index.to_string()));
        let name = container_name(index, *restarts.unwrap_or(&0))?;
        let name = format!("{}.stdout", ContainerId { application: job.id, attempt, name });
        match files.iter().find(|file| file.name == name) {
            Some(file) => file.print()?,
            None => missing.push(index),
        }
    }
    ensure!(
        missing.is_empty(),
        "the job is done, but no node has the output of the containers {missing:?}"
    );
    Ok(())
}
