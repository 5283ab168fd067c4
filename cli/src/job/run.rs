//! `tenantry job run`

use clap::Args;
use tenantry_yarn::Access;
use tenantry_yarn::store::Cargo;
use tenantry_yarn::submitter::{Draft, Terms, assignment, follow, tell};

use super::foreman::Foreman;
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
        let printed = logs::print(&session, id, |name| name.ends_with(".stdout"), false);
        status.outcome().and(printed)
    }
}
