//! The HTTP client for one master: one call at a time, with a timeout, and a cached result.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use tenantry_access::{Server, http_agent, scheme};
use tenantry_service::Token;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use ureq::Agent;

const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REPLY_BYTES: u64 = 16 << 20;
const CACHE_TTL: Duration = Duration::from_secs(1);

/// Its response, or the error. Neither, if there is no such master.
type Outcome<T> = (Option<T>, Option<String>);
type Query<T> = fn(&Endpoint) -> anyhow::Result<T>;

#[derive(Clone)]
pub struct MasterClient<T>(Arc<Mutex<State<T>>>);

struct State<T> {
    /// Where one that runs in the same data folder writes its URL, unless a URL was given.
    file: Option<PathBuf>,
    /// The one that has answered last comes first.
    endpoints: Vec<Endpoint>,
    query: Query<T>,
    last: Option<(Instant, Outcome<T>)>,
}

/// One address of a master.
pub struct Endpoint {
    agent: Agent,
    url: String,
    token: Option<Token>,
}

impl<T: Clone + Send + 'static> MasterClient<T> {
    /// The token goes only to `addresses` that were given. A `file` may be a dead daemon's, whose port
    /// anybody can take.
    pub fn new(
        addresses: Vec<String>,
        file: PathBuf,
        token: Option<Token>,
        query: Query<T>,
    ) -> Self {
        let endpoint = |address| Endpoint::new(format!("{}://{address}", scheme()), token.clone());
        let (file, endpoints) =
            (addresses.is_empty().then_some(file), addresses.iter().map(endpoint).collect());
        Self(Arc::new(Mutex::new(State { file, endpoints, query, last: None })))
    }

    pub async fn get(&self) -> Outcome<T> {
        let mut state = self.0.clone().lock_owned().await;
        if let Some((_, outcome)) = state.last.as_ref().filter(|(at, _)| at.elapsed() < CACHE_TTL) {
            return outcome.clone();
        }
        // The task owns the lock, so callers that disconnect cannot leave calls piling up.
        let fetched = spawn_blocking(move || {
            let outcome = state.fetch();
            state.last = Some((Instant::now(), outcome.clone()));
            outcome
        });
        fetched.await.unwrap_or_else(|error| (None, Some(error.to_string())))
    }
}

impl<T> State<T> {
    fn fetch(&mut self) -> Outcome<T> {
        // A master that has removed its file is still reported as down at its last address.
        let listed = self.file.as_ref().and_then(|file| std::fs::read_to_string(file).ok());
        if let Some(url) =
            listed.iter().flat_map(|text| text.lines()).find(|url| url.starts_with("http"))
            && self.endpoints.first().is_none_or(|endpoint| endpoint.url != url)
        {
            self.endpoints = vec![Endpoint::new(url.into(), None)];
        }
        let mut problems = Vec::new();
        for (at, endpoint) in self.endpoints.iter().enumerate() {
            match (self.query)(endpoint) {
                Ok(answer) => {
                    self.endpoints.rotate_left(at);
                    return (Some(answer), None);
                }
                Err(error) => problems.push(format!("{}: {error:#}", endpoint.url)),
            }
        }
        (None, (!problems.is_empty()).then(|| problems.join("; ")))
    }
}

impl Endpoint {
    fn new(url: String, token: Option<Token>) -> Self {
        let config = Agent::config_builder().timeout_global(Some(TIMEOUT));
        Self { agent: http_agent(config, Server::Daemon), url, token }
    }

    pub fn get(&self, route: &str) -> anyhow::Result<String> {
        let mut request = self.agent.get(format!("{}{route}", self.url));
        if let Some(token) = self.token.clone() {
            request = request.header("authorization", format!("Bearer {}", token.reveal()));
        }
        let mut response = request.call().map_err(simplify)?;
        ensure!(response.status().is_success(), "it answers {}", response.status());
        response.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_string().map_err(simplify)
    }
}

fn simplify(error: ureq::Error) -> anyhow::Error {
    match error {
        ureq::Error::Io(error) => error.into(),
        ureq::Error::Timeout(_) => anyhow::anyhow!("no answer in {} s", TIMEOUT.as_secs()),
        other => other.into(),
    }
}
