//! What a node tells a container about itself, through its environment.

use std::path::PathBuf;

use anyhow::Context;
use tenantry_rpc::Client;

use crate::store::Store;
use crate::{ApplicationId, JobToken};

/// A container's identity and addresses.
#[derive(Clone)]
pub struct ContainerEnv {
    /// Whose it is.
    pub application: ApplicationId,
    /// Which of its masters it belongs to.
    pub attempt: u32,
    /// The application's.
    pub workflow: String,
    /// Who it is to the store.
    pub user: String,
    /// The application's.
    pub job_token: JobToken,
    /// As `HOST:PORT`, or a list of those with commas.
    pub resource_manager: String,
    /// Its own node manager, as `HOST:PORT`.
    pub node: String,
    /// A folder that lasts as long as the application, and whose files the node serves to it.
    pub shared: PathBuf,
}

impl ContainerEnv {
    /// As variables.
    pub fn variables(&self) -> [(&'static str, String); 8] {
        [
            ("TENANTRY_APPLICATION", self.application.to_string()),
            ("TENANTRY_ATTEMPT", self.attempt.to_string()),
            ("TENANTRY_WORKFLOW", self.workflow.clone()),
            ("HADOOP_USER_NAME", self.user.clone()),
            ("TENANTRY_JOB_TOKEN", self.job_token.reveal()),
            ("TENANTRY_RESOURCE_MANAGER", self.resource_manager.clone()),
            ("TENANTRY_NODE", self.node.clone()),
            ("TENANTRY_SHARED", self.shared.to_string_lossy().into()),
        ]
    }

    /// Those of this process.
    pub fn from_env() -> anyhow::Result<Self> {
        tenantry_access::init(None)?;
        let variable = |name: &str| {
            std::env::var(name).with_context(|| format!("this is no container: it has no {name}"))
        };
        Ok(Self {
            application: variable("TENANTRY_APPLICATION")?.parse()?,
            attempt: variable("TENANTRY_ATTEMPT")?.parse()?,
            workflow: variable("TENANTRY_WORKFLOW")?,
            user: variable("HADOOP_USER_NAME")?,
            job_token: JobToken(variable("TENANTRY_JOB_TOKEN")?),
            resource_manager: variable("TENANTRY_RESOURCE_MANAGER")?,
            node: variable("TENANTRY_NODE")?,
            shared: variable("TENANTRY_SHARED")?.into(),
        })
    }

    /// A client that sends the application's job token.
    pub fn client(&self, address: &str) -> Client {
        Client::new(address, Some(self.job_token.reveal()))
    }

    /// The store, as the application's user and in its workflow.
    pub fn store(&self) -> Store {
        Store { user: self.user.clone(), workflow: Some(self.workflow.clone()) }
    }
}
