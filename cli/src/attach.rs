//! `tenantry attach` and `tenantry detach`

use anyhow::ensure;
use clap::{ArgGroup, Args};
use tenantry_api::v1::AttachRequest;
use tenantry_api::v1::attach_request::Target;
use tenantry_model::Workflow;

use crate::cluster::{Cluster, answer};
use crate::output::{self, Failure};

#[derive(Args)]
#[command(group = ArgGroup::new("target").required(true))]
pub struct Attach {
    /// The workflow
    #[arg(short, long, value_name = "NAME", value_parser = Workflow::chosen)]
    workflow: Workflow,
    /// Attach this cgroup and its descendants
    #[arg(long, value_name = "PATH", group = "target")]
    cgroup: Option<String>,
    /// Attach this systemd unit, now and after each restart
    #[arg(long, group = "target")]
    unit: Option<String>,
    /// Attach this process and its present and future descendants; needs --move
    #[arg(long, group = "target", value_parser = clap::value_parser!(u32).range(1..))]
    pid: Option<u32>,
    /// Confirm that the process leaves its cgroup, and so that cgroup's limits and service manager
    #[arg(long = "move", conflicts_with_all = ["cgroup", "unit"])]
    may_move: bool,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Detach {
    /// A cgroup that was attached
    #[arg(long, value_name = "PATH")]
    cgroup: Option<String>,
    /// A unit that was attached
    #[arg(long)]
    unit: Option<String>,
}

impl Attach {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        ensure!(
            self.pid.is_none() || self.may_move,
            Failure::BadUsage("a process has to leave its cgroup to join a workflow; add --move to agree, or use --cgroup or --unit".into())
        );
        let target = self
            .cgroup
            .map(Target::Cgroup)
            .or(self.unit.map(Target::Unit))
            .or(self.pid.map(Target::Pid));
        let workflow = self.workflow;
        match ask(cluster, Some(&workflow), target).await?.as_str() {
            "" => say!("the unit will be {workflow} once it runs where the agent watches"),
            cgroup => say!("{cgroup} is now {workflow}"),
        }
        Ok(())
    }
}

impl Detach {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        ask(cluster, None, self.cgroup.map(Target::Cgroup).or(self.unit.map(Target::Unit))).await?;
        output::say("it has its usual name again");
        Ok(())
    }
}

async fn ask(
    cluster: &Cluster,
    workflow: Option<&Workflow>,
    target: Option<Target>,
) -> anyhow::Result<String> {
    tenantry_agent::require_root("say what belongs to a workflow")?;
    let request = AttachRequest { workflow: workflow.map(ToString::to_string), target };
    Ok(answer(cluster.agent().await?.attach(request)).await?.cgroup)
}
