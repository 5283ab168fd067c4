//! The resource manager's calls.

use tenantry_service::Token;

use super::{CallError, Client};
use crate::messages::{Drain, Heartbeat, Orders, Placement, Submission, Wishes};
use crate::status::{Overview, Status};
use crate::{ApplicationId, Pass, Sealed};

impl Client {
    /// An ID for an application that is about to be submitted.
    pub fn new_id(&self) -> Result<ApplicationId, CallError> {
        self.order("ids")
    }

    /// The workflow that a user's applications are below, unless they name another.
    pub fn default_workflow(&self, user: &str) -> Result<String, CallError> {
        self.post("default-workflow", &user)
    }

    /// Once this returns, the application outlasts a restart.
    pub fn submit(&self, submission: &Submission) -> Result<(), CallError> {
        self.post("applications", submission)
    }

    /// All applications that are remembered, the oldest first.
    pub fn list(&self) -> Result<Vec<Status>, CallError> {
        self.get("applications")
    }

    /// One application.
    pub fn status(&self, id: ApplicationId) -> Result<Status, CallError> {
        self.get(&format!("applications/{id}"))
    }

    /// Begins to end an application.
    pub fn kill(&self, id: ApplicationId) -> Result<Status, CallError> {
        self.order(&format!("applications/{id}/kill"))
    }

    /// An application's secret.
    pub fn pass(&self, id: ApplicationId) -> Result<Pass, CallError> {
        self.order(&format!("applications/{id}/pass"))
    }

    /// A master's heartbeat.
    pub fn wish(&self, id: ApplicationId, wishes: &Wishes) -> Result<Vec<Placement>, CallError> {
        self.post(&format!("applications/{id}/wishes"), wishes)
    }

    /// A node's heartbeat. An answer that lacks the seal of the `secret` is none.
    pub fn heartbeat(&self, heartbeat: &Heartbeat, secret: &Token) -> Result<Orders, CallError> {
        let question = Sealed::new(secret, None, heartbeat).map_err(|why| self.silence(why))?;
        let orders = self.post::<Sealed>("heartbeats", &question)?.open(secret, Some(&question));
        orders.ok_or_else(|| self.silence("what answers there is not this node's resource manager"))
    }

    /// Keeps new containers from a host, or lets them in again.
    pub fn drain(&self, drain: &Drain) -> Result<(), CallError> {
        self.post("drains", drain)
    }

    /// The nodes and the queues.
    pub fn overview(&self) -> Result<Overview, CallError> {
        self.get("overview")
    }
}
