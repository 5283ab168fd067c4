//! The resource manager's calls.

use tenantry_service::Token;

use super::{CallError, Client};
use crate::messages::{
    AllocateRequest, Drain, Heartbeat, HeartbeatResponse, Placement, Submission,
};
use crate::status::{Overview, Status};
use crate::{ApplicationId, JobToken, Signed};

impl Client {
    /// An ID for an application that is about to be submitted.
    pub fn new_id(&self) -> Result<ApplicationId, CallError> {
        self.post_empty("ids")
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
        self.post_empty(&format!("applications/{id}/kill"))
    }

    /// An application's job token.
    pub fn job_token(&self, id: ApplicationId) -> Result<JobToken, CallError> {
        self.post_empty(&format!("applications/{id}/pass"))
    }

    /// An application master's heartbeat.
    pub fn allocate(
        &self,
        id: ApplicationId,
        request: &AllocateRequest,
    ) -> Result<Vec<Placement>, CallError> {
        self.post(&format!("applications/{id}/wishes"), request)
    }

    /// A node's heartbeat. A response without a valid MAC under the `secret` counts as none.
    pub fn heartbeat(
        &self,
        heartbeat: &Heartbeat,
        secret: &Token,
    ) -> Result<HeartbeatResponse, CallError> {
        let request = Signed::new(secret, None, heartbeat).map_err(|why| self.no_response(why))?;
        let reply = self.post::<Signed>("heartbeats", &request)?.verify(secret, Some(&request));
        reply.ok_or_else(|| {
            self.no_response("what answers there is not this node's resource manager")
        })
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
