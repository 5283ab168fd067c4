//! Blocking calls to a resource manager, a node manager or a master.

use std::io::Read;
use std::time::Duration;

use axum::http::{Request, StatusCode, request};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tenantry_service::Token;
use ureq::Agent;

use crate::messages::{Heartbeat, Orders, Placement, Submission, Wishes};
use crate::status::{Overview, Status};
use crate::{ApplicationId, Pass, Refusal, Sealed};

const CONNECT_WITHIN: Duration = Duration::from_secs(5);
/// Longer than a control point holds a request.
const ANSWER_WITHIN: Duration = Duration::from_secs(45);
const MAX_REPLY_BYTES: u64 = 256 << 20;

/// Why a call has failed.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// No answer came, or none that makes sense.
    #[error("no answer from {0}: {1}")]
    Silence(String, String),
    /// The answer was no.
    #[error(transparent)]
    Refused(Refusal),
}

impl CallError {
    /// Whether the same call may succeed later.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Silence(..)) || self.is_busy()
    }

    /// Whether the server is there, and wants to be asked again.
    pub fn is_busy(&self) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.status == StatusCode::SERVICE_UNAVAILABLE)
    }
}

/// One server, and the secret that it is shown. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    agent: Agent,
    address: String,
    secret: Option<String>,
}

impl Client {
    /// For the server at `HOST:PORT`.
    pub fn new(address: &str, secret: Option<String>) -> Self {
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(CONNECT_WITHIN))
            .timeout_recv_response(Some(ANSWER_WITHIN))
            .timeout_recv_body(Some(ANSWER_WITHIN));
        Self { agent: config.build().into(), address: address.into(), secret }
    }

    /// For another server, with the same secret.
    pub fn at(&self, address: &str) -> Self {
        Self { address: address.into(), ..self.clone() }
    }

    /// Where it calls.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Sends JSON, and reads JSON.
    pub fn post<T: DeserializeOwned>(
        &self,
        route: &str,
        body: &impl Serialize,
    ) -> Result<T, CallError> {
        let body = serde_json::to_vec(body).map_err(|why| self.silence(why))?;
        let request = Request::post(self.url(route)).header("content-type", "application/json");
        self.decode(self.send(request, &body[..])?)
    }

    /// A POST with no body. A server that does not read one closes the connection behind its answer.
    fn order<T: DeserializeOwned>(&self, route: &str) -> Result<T, CallError> {
        self.decode(self.send(Request::post(self.url(route)), &b""[..])?)
    }

    /// Reads JSON.
    pub fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T, CallError> {
        self.decode(self.download(route)?)
    }

    /// Reads bytes, all of which must come within 45 seconds.
    pub fn download(&self, route: &str) -> Result<impl Read + use<>, CallError> {
        self.send(Request::get(self.url(route)), ())
    }

    fn url(&self, route: &str) -> String {
        format!("http://{}/v1/{route}", self.address)
    }

    fn send(
        &self,
        mut request: request::Builder,
        body: impl ureq::AsSendBody,
    ) -> Result<ureq::BodyReader<'static>, CallError> {
        if let Some(secret) = &self.secret {
            request = request.header("authorization", format!("Bearer {secret}"));
        }
        let request = request.body(body).map_err(|why| self.silence(why))?;
        let (head, body) = self.agent.run(request).map_err(|why| self.silence(why))?.into_parts();
        if head.status.is_success() {
            return Ok(body.into_reader());
        }
        let reply: Value = self.decode(body.into_reader()).unwrap_or_default();
        let message = reply["RemoteException"]["message"].as_str().map(String::from);
        let message =
            message.unwrap_or_else(|| format!("{} answers {}", self.address, head.status));
        Err(CallError::Refused(Refusal::new(head.status, message)))
    }

    fn decode<T: DeserializeOwned>(&self, body: impl Read) -> Result<T, CallError> {
        let mut bytes = Vec::new();
        body.take(MAX_REPLY_BYTES).read_to_end(&mut bytes).map_err(|why| self.silence(why))?;
        serde_json::from_slice(&bytes).map_err(|why| self.silence(why))
    }

    fn silence(&self, why: impl ToString) -> CallError {
        CallError::Silence(self.address.clone(), why.to_string())
    }
}

/// The resource manager's calls.
impl Client {
    /// An ID for an application that is about to be submitted.
    pub fn new_id(&self) -> Result<ApplicationId, CallError> {
        self.order("ids")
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

    /// The nodes and the queues.
    pub fn overview(&self) -> Result<Overview, CallError> {
        self.get("overview")
    }
}
