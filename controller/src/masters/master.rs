//! Finding and asking one master: one call at a time, bounded, and shared by all who want to know.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use tenantry_access::{Server, http_agent, scheme};
use tenantry_service::Token;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use ureq::Agent;

const ANSWER_WITHIN: Duration = Duration::from_secs(2);
const MAX_REPLY_BYTES: u64 = 16 << 20;
const FRESH_FOR: Duration = Duration::from_secs(1);

/// What it has said, or why it has not. Neither, if there is no such master.
type News<T> = (Option<T>, Option<String>);
type Question<T> = fn(&Line) -> anyhow::Result<T>;

#[derive(Clone)]
pub struct Master<T>(Arc<Mutex<State<T>>>);

struct State<T> {
    /// Where one that runs in the same data folder writes its URL, unless a URL was given.
    file: Option<PathBuf>,
    /// The one that has answered last comes first.
    lines: Vec<Line>,
    question: Question<T>,
    last: Option<(Instant, News<T>)>,
}

/// The way to a master.
pub struct Line {
    agent: Agent,
    url: String,
    token: Option<Token>,
}

impl<T: Clone + Send + 'static> Master<T> {
    /// The token goes only to `addresses` that were given. A `file` may be a dead daemon's, whose port
    /// anybody can take.
    pub fn new(
        addresses: Vec<String>,
        file: PathBuf,
        token: Option<Token>,
        question: Question<T>,
    ) -> Self {
        let line = |address| Line::new(format!("{}://{address}", scheme()), token.clone());
        let (file, lines) =
            (addresses.is_empty().then_some(file), addresses.iter().map(line).collect());
        Self(Arc::new(Mutex::new(State { file, lines, question, last: None })))
    }

    pub async fn news(&self) -> News<T> {
        let mut state = self.0.clone().lock_owned().await;
        if let Some((_, news)) = state.last.as_ref().filter(|(at, _)| at.elapsed() < FRESH_FOR) {
            return news.clone();
        }
        // The lock goes along, so callers who hang up cannot leave calls piling up.
        let asked = spawn_blocking(move || {
            let news = state.ask();
            state.last = Some((Instant::now(), news.clone()));
            news
        });
        asked.await.unwrap_or_else(|error| (None, Some(error.to_string())))
    }
}

impl<T> State<T> {
    fn ask(&mut self) -> News<T> {
        // A master that has taken its file away is still missed at its last address.
        let listed = self.file.as_ref().and_then(|file| std::fs::read_to_string(file).ok());
        if let Some(url) =
            listed.iter().flat_map(|text| text.lines()).find(|url| url.starts_with("http"))
            && self.lines.first().is_none_or(|line| line.url != url)
        {
            self.lines = vec![Line::new(url.into(), None)];
        }
        let mut problems = Vec::new();
        for (at, line) in self.lines.iter().enumerate() {
            match (self.question)(line) {
                Ok(answer) => {
                    self.lines.rotate_left(at);
                    return (Some(answer), None);
                }
                Err(error) => problems.push(format!("{}: {error:#}", line.url)),
            }
        }
        (None, (!problems.is_empty()).then(|| problems.join("; ")))
    }
}

impl Line {
    fn new(url: String, token: Option<Token>) -> Self {
        let config = Agent::config_builder().timeout_global(Some(ANSWER_WITHIN));
        Self { agent: http_agent(config, Server::Daemon), url, token }
    }

    pub fn get(&self, route: &str) -> anyhow::Result<String> {
        let mut request = self.agent.get(format!("{}{route}", self.url));
        if let Some(token) = self.token.clone() {
            request = request.header("authorization", format!("Bearer {}", token.reveal()));
        }
        let mut response = request.call().map_err(plainly)?;
        ensure!(response.status().is_success(), "it answers {}", response.status());
        response.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_string().map_err(plainly)
    }
}

fn plainly(error: ureq::Error) -> anyhow::Error {
    match error {
        ureq::Error::Io(error) => error.into(),
        ureq::Error::Timeout(_) => anyhow::anyhow!("no answer in {} s", ANSWER_WITHIN.as_secs()),
        other => other.into(),
    }
}
