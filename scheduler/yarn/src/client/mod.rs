//! Blocking calls to a resource manager, a node manager or a master.

mod calls;

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use axum::http::{Method, Request, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tenantry_access::http::AS_LOCAL_USER;
use tenantry_access::{Server, http_agent};
use ureq::Agent;

use crate::ApiError;
use crate::error::STANDBY_CLASS;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than a control point holds a request.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(45);
/// A resource manager holds no request.
const RESOURCE_MANAGER_TIMEOUT: Duration = Duration::from_secs(10);
/// So of several, one that does not respond in this time is skipped.
const PER_MASTER_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_REPLY_BYTES: u64 = 256 << 20;

/// Why a call has failed.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// No answer came, or none that makes sense.
    #[error("no answer from {0}: {1}")]
    NoResponse(String, String),
    /// The server has returned an error.
    #[error(transparent)]
    Rejected(ApiError),
}

impl CallError {
    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::NoResponse(..)) || self.is_busy()
    }

    /// Whether the server is there, and wants to be asked again.
    pub fn is_busy(&self) -> bool {
        matches!(self, Self::Rejected(error) if error.status == StatusCode::SERVICE_UNAVAILABLE)
    }
}

/// One server or its standbys, and the secret that it is shown. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    agent: Agent,
    addresses: String,
    /// The place in those of the one that has answered last.
    preferred: Arc<AtomicUsize>,
    /// How long it waits for a leader.
    leader_timeout: Duration,
    authorization: Option<String>,
}

impl Client {
    /// For the daemon at `HOST:PORT`, or for whichever leads of a list of those with commas.
    pub fn new(addresses: &str, secret: Option<String>) -> Self {
        Self::for_server(Server::Daemon, addresses, secret)
    }

    /// As [`Self::new`], for a command that somebody waits for.
    pub fn for_resource_manager(addresses: &str, secret: Option<String>) -> Self {
        Self::with_timeout(Server::Daemon, addresses, secret, RESOURCE_MANAGER_TIMEOUT)
    }

    pub(crate) fn for_server(server: Server, addresses: &str, secret: Option<String>) -> Self {
        Self::with_timeout(server, addresses, secret, RESPONSE_TIMEOUT)
    }

    fn with_timeout(
        server: Server,
        addresses: &str,
        secret: Option<String>,
        timeout: Duration,
    ) -> Self {
        let is_list = addresses.contains(',');
        let timeout = Some(if is_list { PER_MASTER_TIMEOUT } else { timeout });
        let config = Agent::config_builder()
            .timeout_connect(Some(if is_list { PER_MASTER_TIMEOUT / 2 } else { CONNECT_TIMEOUT }))
            .timeout_send_body(timeout)
            .timeout_recv_response(timeout)
            .timeout_recv_body(Some(RESPONSE_TIMEOUT));
        Self {
            agent: http_agent(config, server),
            addresses: addresses.into(),
            preferred: Arc::default(),
            leader_timeout: Duration::ZERO,
            authorization: secret.map(|secret| format!("Bearer {secret}")),
        }
    }

    /// Asks to be taken for the user that the kernel names, in place of showing a secret.
    pub fn for_local_user(self) -> Self {
        Self { authorization: Some(AS_LOCAL_USER.into()), ..self }
    }

    /// Lets each call wait so long for one of several to lead.
    pub fn with_leader_timeout(self, leader_timeout: Duration) -> Self {
        Self { leader_timeout, ..self }
    }

    /// For another server, with the same secret.
    pub fn at(&self, address: &str) -> Self {
        Self { addresses: address.into(), preferred: Arc::default(), ..self.clone() }
    }

    /// Where it calls first.
    pub fn address(&self) -> &str {
        self.addresses.split(',').nth(self.preferred.load(Ordering::Relaxed)).unwrap_or_default()
    }

    /// Sends JSON, and reads JSON.
    pub fn post<T: DeserializeOwned>(
        &self,
        route: &str,
        body: &impl Serialize,
    ) -> Result<T, CallError> {
        let body = serde_json::to_vec(body).map_err(|why| self.no_response(why))?;
        self.decode(self.send(Method::POST, route, &body)?)
    }

    /// A POST with no body. A server that does not read one closes the connection behind its answer.
    fn post_empty<T: DeserializeOwned>(&self, route: &str) -> Result<T, CallError> {
        self.decode(self.send(Method::POST, route, b"")?)
    }

    /// Reads JSON.
    pub fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T, CallError> {
        self.decode(self.download(route)?)
    }

    /// Reads bytes, all of which must come within 45 seconds.
    pub fn download(&self, route: &str) -> Result<impl Read + use<>, CallError> {
        self.send(Method::GET, route, b"")
    }

    /// Every call of the scheduler's is safe to repeat.
    fn send(
        &self,
        method: Method,
        route: &str,
        body: &[u8],
    ) -> Result<ureq::BodyReader<'static>, CallError> {
        let (began, count) = (Instant::now(), self.addresses.split(',').count());
        let mut attempts = 0;
        loop {
            let why = match self.send_once(method.clone(), route, body) {
                Err(
                    why @ (CallError::NoResponse(..)
                    | CallError::Rejected(ApiError { is_standby: true, .. })),
                ) => why,
                outcome => return outcome,
            };
            self.preferred
                .store((self.preferred.load(Ordering::Relaxed) + 1) % count, Ordering::Relaxed);
            attempts += 1;
            if attempts % count == 0 {
                if count == 1 || began.elapsed() >= self.leader_timeout {
                    return Err(why);
                }
                std::thread::sleep(RETRY_DELAY);
            }
        }
    }

    fn send_once(
        &self,
        method: Method,
        route: &str,
        body: &[u8],
    ) -> Result<ureq::BodyReader<'static>, CallError> {
        // Whether it speaks TLS is up to the agent.
        let mut request =
            Request::builder().method(&method).uri(format!("http://{}/v1/{route}", self.address()));
        if let Some(authorization) = &self.authorization {
            request = request.header("authorization", authorization);
        }
        let reply = match method {
            Method::GET => request.body(()).map(|it| self.agent.run(it)),
            _ => request
                .header("content-type", "application/json")
                .body(body)
                .map(|it| self.agent.run(it)),
        };
        let (head, body) = reply
            .map_err(|why| self.no_response(why))?
            .map_err(|why| self.no_response(why))?
            .into_parts();
        if head.status.is_success() {
            return Ok(body.into_reader());
        }
        let reply: Value = self.decode(body.into_reader()).unwrap_or_default();
        let exception = &reply["RemoteException"];
        let message = exception["message"].as_str().or(reply["error"].as_str()).map(String::from);
        let message =
            message.unwrap_or_else(|| format!("{} answers {}", self.address(), head.status));
        let is_standby = exception["javaClassName"] == STANDBY_CLASS;
        Err(CallError::Rejected(ApiError { is_standby, ..ApiError::new(head.status, message) }))
    }

    fn decode<T: DeserializeOwned>(&self, body: impl Read) -> Result<T, CallError> {
        let mut bytes = Vec::new();
        body.take(MAX_REPLY_BYTES).read_to_end(&mut bytes).map_err(|why| self.no_response(why))?;
        serde_json::from_slice(&bytes).map_err(|why| self.no_response(why))
    }

    fn no_response(&self, why: impl ToString) -> CallError {
        CallError::NoResponse(self.address().into(), why.to_string())
    }
}
