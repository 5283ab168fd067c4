//! The flags that say whose each workflow and each queue is.

use anyhow::{Context, ensure};
use clap::Args;
use tenantry_access::Ownership;
use tenantry_model::{Label, Workflow};

/// A user's name, and a workflow or a queue.
type Grant = (String, String);

#[derive(Args, Clone)]
pub struct WorkflowOwners {
    /// Set a user's default workflow, which otherwise has the user's name
    #[arg(long = "workflow", value_name = "USER=WORKFLOW", value_parser = workflow)]
    rules: Vec<Grant>,
    /// Also allow a user (* for all) to use this workflow and its children
    #[arg(long = "allow-workflow", value_name = "USER=WORKFLOW", value_parser = workflow)]
    workflows: Vec<Grant>,
}

#[derive(Args, Clone)]
pub struct QueueOwners {
    /// Allow a user (* for all) to submit to this queue, besides `default` and queues named after their workflows
    #[arg(long = "allow-queue", value_name = "USER=QUEUE", value_parser = queue)]
    pub granted_queues: Vec<Grant>,
}

impl WorkflowOwners {
    pub fn into_ownership(self) -> Ownership {
        let rules = self.rules.into_iter().collect();
        Ownership { rules, workflows: self.workflows, queues: Vec::new() }
    }

    /// To hand on to a daemon.
    pub fn flags(&self) -> impl Iterator<Item = String> {
        flags("workflow", &self.rules).chain(flags("allow-workflow", &self.workflows))
    }
}

impl QueueOwners {
    /// To hand on to a daemon.
    pub fn flags(&self) -> impl Iterator<Item = String> {
        flags("allow-queue", &self.granted_queues)
    }
}

fn flags(flag: &str, grants: &[Grant]) -> impl Iterator<Item = String> {
    grants.iter().map(move |(user, name)| format!("--{flag}={user}={name}"))
}

fn workflow(text: &str) -> anyhow::Result<Grant> {
    let (user, workflow) = split(text).context("write USER=WORKFLOW")?;
    Ok((user.into(), Workflow::chosen(workflow)?.to_string()))
}

fn queue(text: &str) -> anyhow::Result<Grant> {
    let (user, queue) = split(text).context("write USER=QUEUE")?;
    Ok((user.into(), queue.parse::<Label>()?.to_string()))
}

fn split(text: &str) -> anyhow::Result<(&str, &str)> {
    let (user, name) = text.split_once('=').context("there is no =")?;
    ensure!(!user.trim().is_empty(), "there is no user");
    Ok((user.trim(), name.trim()))
}
