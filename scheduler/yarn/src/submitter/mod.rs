//! A submitter's side: handing an application in, and following it to its end.

mod monitor;
mod staging;

use anyhow::Context;
use clap::Args;
use tenantry_model::Workflow;
use tenantry_rpc::{CallError, Client};

pub use self::monitor::{JobFailure, escape_controls, follow, print_message};
pub use self::staging::LocalResources;
use crate::messages::{DEFAULT_ATTEMPTS, DEFAULT_QUEUE, LaunchContext, MAX_TEXT_BYTES, Submission};
use crate::store::{DEFAULT_UMASK, Store, Url};
use crate::{ApplicationId, Resources, Session, calls, check_tenant};

/// The flags that every way of submitting has.
#[derive(Args, Clone)]
pub struct SubmitOptions {
    /// Run the job as a child of this workflow [default: the user's]
    #[arg(short, long, env = "TENANTRY_WORKFLOW", value_name = "NAME", value_parser = Workflow::chosen)]
    pub workflow: Option<Workflow>,
    /// The scheduler queue [default: default]
    #[arg(long, value_name = "NAME")]
    pub queue: Option<String>,
    /// Print the job's ID, and return without waiting for it
    #[arg(long, alias = "background")]
    pub detach: bool,
}

/// An application that has an ID, and is yet to be submitted.
pub struct Draft {
    /// To be filled in.
    pub submission: Submission,
    /// The store, in the application's workflow.
    pub store: Store,
    client: Client,
}

impl Draft {
    /// For a master that runs `command`.
    pub fn new(
        session: &Session,
        submit_options: &SubmitOptions,
        kind: &str,
        name: &str,
        command: Vec<String>,
    ) -> anyhow::Result<Self> {
        let client = session.writer()?;
        let tenant = match &submit_options.workflow {
            Some(chosen) => chosen.to_string(),
            None => client.call_blocking(calls::DEFAULT_WORKFLOW, &session.user)?,
        };
        let id = client.call_blocking(calls::NEW_ID, &())?;
        check_tenant(&tenant, id)?;
        let store = session.store(Some(id.workflow(&tenant)));
        let name_node = session.name_node().map(|address| format!("hdfs://{address}"));
        let environment =
            name_node.into_iter().map(|url| ("TENANTRY_NAME_NODE".into(), url)).collect();
        let submission = Submission {
            id,
            name: name[..name.floor_char_boundary(MAX_TEXT_BYTES)].into(),
            kind: kind.into(),
            tenant,
            queue: submit_options.queue.clone().unwrap_or_else(|| DEFAULT_QUEUE.into()),
            max_attempts: DEFAULT_ATTEMPTS,
            command,
            resources: Resources::MASTER,
            context: LaunchContext {
                user: session.user.clone(),
                environment,
                ..LaunchContext::default()
            },
            scratch: None,
            tags: Default::default(),
        };
        Ok(Self { submission, store, client })
    }

    /// Gives it a scratch directory that is hidden in `parent`.
    pub fn scratch_in(&mut self, parent: &Url) -> anyhow::Result<Url> {
        let scratch = parent.join(&format!(".{}", self.submission.id.job()));
        self.store.make_directory(parent, DEFAULT_UMASK)?;
        self.store.make_private_directory(&scratch)?;
        Ok(self.submission.scratch.insert(scratch).clone())
    }

    /// Unless it is refused, the scratch directory is the resource manager's to delete.
    pub fn submit(mut self) -> anyhow::Result<ApplicationId> {
        let (id, outcome) =
            (self.submission.id, self.client.call_blocking(calls::SUBMIT, &self.submission));
        // A standby may be the leader that took it, and then lost its quorum.
        if let Err(error @ CallError::Rejected(_)) = outcome {
            return Err(error.into());
        }
        self.submission.scratch = None;
        outcome
            .map(|()| id)
            .with_context(|| format!("{} may or may not run; see `tenantry job list`", id.job()))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.submission.scratch.iter().for_each(|scratch| drop(self.store.delete(scratch)));
    }
}

/// Parses `NAME=VALUE`.
pub fn assignment(text: &str) -> anyhow::Result<(String, String)> {
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| !name.trim().is_empty())
        .context("write NAME=VALUE")?;
    Ok((name.trim().into(), value.into()))
}
