//! `tenantry split`

use clap::{ArgGroup, Args, ValueEnum};
use serde_json::json;
use tenantry_api::v1::{SplitRequest, SplitRow};
use tenantry_model::Workflow;

use crate::cluster::{Cluster, answer};
use crate::output::Heading::Text;
use crate::output::{self, Column};

const COLUMNS: [Column<SplitRow>; 3] = [
    (Text("WORKFLOW"), |row| row.workflow.clone()),
    (Text("BY"), |row| row.by.clone()),
    (Text("SOURCE"), |row| row.source.clone()),
];

#[derive(Args)]
#[command(group = ArgGroup::new("setting").requires("name"))]
pub struct Split {
    /// The server's workflow; the setting covers its descendants too [default: list the settings]
    #[arg(value_parser = Workflow::chosen, requires = "setting")]
    name: Option<Workflow>,
    /// What tells the tenants apart
    #[arg(long, group = "setting", ignore_case = true)]
    by: Option<By>,
    /// Do not split it, even if it is PostgreSQL
    #[arg(long, group = "setting")]
    off: bool,
    /// Remove this command's setting, so that the config or the default applies
    #[arg(long, group = "setting")]
    reset: bool,
    /// Print the settings as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum By {
    /// The role of a PostgreSQL session; the default for PostgreSQL
    Role,
    /// The database of a PostgreSQL session
    Database,
    /// The caller's workflow or address, for any server
    Client,
}

impl Split {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        tenantry_agent::require_root("see or change how servers are split")?;
        let request = SplitRequest {
            workflow: self.name.as_ref().map(ToString::to_string),
            by: self.by.map(|by| by.to_string()).or(self.off.then(|| "off".into())),
        };
        let splits = answer(cluster.agent().await?.split(request)).await?.splits;
        match (&self.name, self.by) {
            (Some(name), Some(by)) => say!("{name} is now split by {by}"),
            (Some(name), None) if self.reset => say!("{name} has its usual setting again"),
            (Some(name), None) => say!("{name} is now not split"),
            (None, _) if self.json => {}
            (None, _) if splits.is_empty() => {
                say!("nothing is set, so PostgreSQL is split by role and other servers are not");
            }
            (None, _) => output::print(output::table_of(&COLUMNS, &splits))?,
        }
        if self.json {
            let row = |SplitRow { workflow, by, source }| json!({ "workflow": workflow, "by": by, "source": source });
            output::print_json(&json!({ "splits": Vec::from_iter(splits.into_iter().map(row)) }))?;
        }
        Ok(())
    }
}
