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

use crate::Refusal;
use crate::refusal::STANDBY_CLASS;

const CONNECT_WITHIN: Duration = Duration::from_secs(5);
/// Longer than a control point holds a request.
const ANSWER_WITHIN: Duration = Duration::from_secs(45);
/// A resource manager holds no request.
const UNTHROTTLED_WITHIN: Duration = Duration::from_secs(10);
/// So of several, one that is silent for this long is passed over.
const EACH_WITHIN: Duration = Duration::from_secs(2);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);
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

/// One server or its standbys, and the secret that it is shown. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    agent: Agent,
    addresses: String,
    /// The place in those of the one that has answered last.
    favourite: Arc<AtomicUsize>,
    /// How long it waits for a leader.
    patience: Duration,
    authorization: Option<String>,
}

impl Client {
    /// For the daemon at `HOST:PORT`, or for whichever leads of a list of those with commas.
    pub fn new(addresses: &str, secret: Option<String>) -> Self {
        Self::for_server(Server::Daemon, addresses, secret)
    }

    /// As [`Self::new`], for a command that somebody waits for.
    pub fn for_resource_manager(addresses: &str, secret: Option<String>) -> Self {
        Self::with_timeout(Server::Daemon, addresses, secret, UNTHROTTLED_WITHIN)
    }

    pub(crate) fn for_server(server: Server, addresses: &str, secret: Option<String>) -> Self {
        Self::with_timeout(server, addresses, secret, ANSWER_WITHIN)
    }

    fn with_timeout(
        server: Server,
        addresses: &str,
        secret: Option<String>,
        within: Duration,
    ) -> Self {
        let is_list = addresses.contains(',');
        let within = Some(if is_list { EACH_WITHIN } else { within });
        let config = Agent::config_builder()
            .timeout_connect(Some(if is_list { EACH_WITHIN / 2 } else { CONNECT_WITHIN }))
            .timeout_send_body(within)
            .timeout_recv_response(within)
            .timeout_recv_body(Some(ANSWER_WITHIN));
        Self {
            agent: http_agent(config, server),
            addresses: addresses.into(),
            favourite: Arc::default(),
            patience: Duration::ZERO,
            authorization: secret.map(|secret| format!("Bearer {secret}")),
        }
    }

    /// Asks to be taken for the user that the kernel names, in place of showing a secret.
    pub fn for_local_user(self) -> Self {
        Self { authorization: Some(AS_LOCAL_USER.into()), ..self }
    }

    /// Lets each call wait so long for one of several to lead.
    pub fn waiting(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// For another server, with the same secret.
    pub fn at(&self, address: &str) -> Self {
        Self { addresses: address.into(), favourite: Arc::default(), ..self.clone() }
    }

    /// Where it calls first.
    pub fn address(&self) -> &str {
        self.addresses.split(',').nth(self.favourite.load(Ordering::Relaxed)).unwrap_or_default()
    }

    /// Sends JSON, and reads JSON.
    pub fn post<T: DeserializeOwned>(
        &self,
        route: &str,
        body: &impl Serialize,
    ) -> Result<T, CallError> {
        let body = serde_json::to_vec(body).map_err(|why| self.silence(why))?;
        self.decode(self.send(Method::POST, route, &body)?)
    }

    /// A POST with no body. A server that does not read one closes the connection behind its answer.
    fn order<T: DeserializeOwned>(&self, route: &str) -> Result<T, CallError> {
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
                    why @ (CallError::Silence(..)
                    | CallError::Refused(Refusal { is_standby: true, .. })),
                ) => why,
                outcome => return outcome,
            };
            self.favourite
                .store((self.favourite.load(Ordering::Relaxed) + 1) % count, Ordering::Relaxed);
            attempts += 1;
            if attempts % count == 0 {
                if count == 1 || began.elapsed() >= self.patience {
                    return Err(why);
                }
                std::thread::sleep(ASK_AGAIN_AFTER);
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
        let (head, body) =
            reply.map_err(|why| self.silence(why))?.map_err(|why| self.silence(why))?.into_parts();
        if head.status.is_success() {
            return Ok(body.into_reader());
        }
        let reply: Value = self.decode(body.into_reader()).unwrap_or_default();
        let exception = &reply["RemoteException"];
        let message = exception["message"].as_str().or(reply["error"].as_str()).map(String::from);
        let message =
            message.unwrap_or_else(|| format!("{} answers {}", self.address(), head.status));
        let is_standby = exception["javaClassName"] == STANDBY_CLASS;
        Err(CallError::Refused(Refusal { is_standby, ..Refusal::new(head.status, message) }))
    }

    fn decode<T: DeserializeOwned>(&self, body: impl Read) -> Result<T, CallError> {
        let mut bytes = Vec::new();
        body.take(MAX_REPLY_BYTES).read_to_end(&mut bytes).map_err(|why| self.silence(why))?;
        serde_json::from_slice(&bytes).map_err(|why| self.silence(why))
    }

    fn silence(&self, why: impl ToString) -> CallError {
        CallError::Silence(self.address().into(), why.to_string())
    }
}
