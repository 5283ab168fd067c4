//! `tenantry job run`

use anyhow::ensure;
use clap::Args;
use tenantry_yarn::status::Status;
use tenantry_yarn::store::Cargo;
use tenantry_yarn::submitter::{Draft, Terms, assignment, follow, tell};
use tenantry_yarn::{Access, ContainerId, Session};

use super::foreman::{Foreman, RESTARTS, container_name};
use super::logs;
use crate::cluster::Cluster;
use crate::output;

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    work: Foreman,
    /// A name for people [default: the command]
    #[arg(long)]
    name: Option<String>,
    /// A variable for the containers
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = assignment)]
    env: Vec<(String, String)>,
    #[command(flatten)]
    cargo: Cargo,
    #[command(flatten)]
    terms: Terms,
    #[command(flatten)]
    access: Access,
}

impl Run {
    pub fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let session = cluster.session(self.access)?;
        let (name, watcher) =
            (self.name.unwrap_or_else(|| self.work.command[0].clone()), session.reader()?);
        let mut draft = Draft::new(&session, &self.terms, "RUN", &name, self.work.command_line())?;
        draft.submission.setting.environment.extend(self.env);
        if !self.cargo.is_empty() {
            let scratch = draft.scratch_in(&session.resolve(".staging")?)?;
            draft.submission.setting.files = self.cargo.stage(&session, &draft.store, &scratch)?;
        }
        let id = draft.submit()?;
        if self.terms.detach {
            return output::print(id.job());
        }
        tell(&format!("Running job: {}", id.job()));
        let status = follow(&watcher, id, tell)?;
        let printed = print_outputs(&session, &status, self.work.containers);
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
