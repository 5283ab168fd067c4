//! Asking one kind of master: one call at a time, with a timeout, and a cached result.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tenantry_access::scheme;
use tenantry_rpc::{Address, Client, Method};
use tenantry_service::Token;
use tokio::sync::Mutex;

const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REPLY_BYTES: usize = 16 << 20;
const CACHE_TTL: Duration = Duration::from_secs(1);

/// Its response, or the error. Neither, if there is no such master.
type Outcome<T> = (Option<T>, Option<String>);

#[derive(Clone)]
pub struct MasterClient<T>(Arc<Mutex<State<T>>>);

struct State<T> {
    /// Where one that runs in the same data folder writes its URL, unless a URL was given.
    file: Option<PathBuf>,
    client: Option<Client>,
    last: Option<(Instant, Outcome<T>)>,
}

impl<T: Clone + Send + 'static> MasterClient<T> {
    /// The token goes only to `addresses` that were given. A `file` may be a dead daemon's, whose port
    /// anybody can take.
    pub fn new(addresses: Vec<String>, file: PathBuf, token: Option<Token>) -> Self {
        let urls = Vec::from_iter(
            addresses.iter().map(|it| Address::Http(format!("{}://{it}", scheme()))),
        );
        let client = (!urls.is_empty()).then(|| connect(urls, token));
        Self(Arc::new(Mutex::new(State {
            file: client.is_none().then_some(file),
            client,
            last: None,
        })))
    }

    pub async fn get(&self, method: Method<(), T>) -> Outcome<T> {
        let mut state = self.0.clone().lock_owned().await;
        if let Some((_, outcome)) = state.last.as_ref().filter(|(at, _)| at.elapsed() < CACHE_TTL) {
            return outcome.clone();
        }
        // The task owns the lock, so callers that disconnect cannot leave calls piling up.
        let fetched = tokio::spawn(async move {
            let outcome = state.fetch(method).await;
            state.last = Some((Instant::now(), outcome.clone()));
            outcome
        });
        fetched.await.unwrap_or_else(|error| (None, Some(error.to_string())))
    }
}

impl<T: Send> State<T> {
    async fn fetch(&mut self, method: Method<(), T>) -> Outcome<T> {
        // A master that has removed its file is still reported as down at its last address.
        let listed = self.file.as_ref().and_then(|file| std::fs::read_to_string(file).ok());
        if let Some(url) =
            listed.iter().flat_map(|text| text.lines()).find(|url| url.starts_with("http"))
            && self.client.as_ref().is_none_or(|client| client.address().to_string() != url)
        {
            self.client = Some(connect(vec![Address::Http(url.into())], None));
        }
        let Some(client) = &self.client else { return (None, None) };
        match client.call(method, &()).await {
            Ok(reply) => (Some(reply), None),
            Err(why) => (None, Some(why.to_string())),
        }
    }
}

fn connect(urls: Vec<Address>, token: Option<Token>) -> Client {
    let client = Client::to(urls, token.map(Token::reveal));
    client.with_timeout(TIMEOUT).with_max_reply_bytes(MAX_REPLY_BYTES)
}
