//! Posts each incident to a URL, when it opens and when it ends.
//!
//! Such a URL is a secret, so only its host appears in a log or an error.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use tenantry_api::v1::Incident;
use tenantry_service::Stop;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use ureq::Agent;
use ureq::http::header::RETRY_AFTER;
use ureq::http::{StatusCode, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

const MAX_QUEUED: usize = 1024;
/// For one attempt, from the DNS lookup to the reply's headers.
const TIMEOUT: Duration = Duration::from_secs(10);
/// The delays between the attempts at one event.
const BACKOFF_SECONDS: [u64; 6] = [1, 2, 4, 8, 16, 32];
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

/// An HTTP or HTTPS URL that is told of incidents.
#[derive(Clone)]
pub struct Webhook {
    url: Uri,
}

/// A webhook's URL cannot be used. The message does not repeat it.
#[derive(Debug, thiserror::Error)]
#[error("write a URL that starts with https:// or http://, and has a host and no spaces")]
pub struct InvalidUrl;

/// Why one attempt failed.
struct Failure {
    reason: String,
    /// How long to wait at least before the next, or `None` if that would fail too.
    retry_after: Option<Duration>,
}

impl FromStr for Webhook {
    type Err = InvalidUrl;

    fn from_str(text: &str) -> Result<Self, InvalidUrl> {
        let url: Uri = text.trim().parse().map_err(|_| InvalidUrl)?;
        let host = url.host().filter(|host| !host.is_empty()).ok_or(InvalidUrl)?;
        // The parser takes a port that is out of range for none.
        let has_port = url.authority().is_some_and(|it| !it.as_str().ends_with(host));
        let is_valid = matches!(url.scheme_str(), Some("http" | "https"))
            && has_port == url.port_u16().is_some();
        is_valid.then_some(Self { url }).ok_or(InvalidUrl)
    }
}

impl fmt::Debug for Webhook {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Webhook({})", self.host())
    }
}

impl Webhook {
    /// The queue between those who find incidents and [`Self::run`].
    pub fn queue() -> (mpsc::Sender<Incident>, mpsc::Receiver<Incident>) {
        mpsc::channel(MAX_QUEUED)
    }

    /// Posts the incidents in their order, until `stop`. Those that are still queued then are lost.
    pub async fn run(
        self,
        mut incidents: mpsc::Receiver<Incident>,
        stop: Stop,
    ) -> anyhow::Result<()> {
        let deliver_all = async {
            let webhook = self.clone();
            let client = spawn_blocking(move || webhook.client()).await?;
            while let Some(incident) = incidents.recv().await {
                self.deliver(&client, &incident).await?;
            }
            // A service that ends by itself is taken to have failed.
            std::future::pending().await
        };
        tokio::select! {
            outcome = deliver_all => outcome,
            () = stop.cancelled() => Ok(()),
        }
    }

    async fn deliver(&self, client: &Agent, incident: &Incident) -> anyhow::Result<()> {
        let (body, host, id) = (Arc::<str>::from(payload(incident)), self.host(), &incident.id);
        let mut backoff = BACKOFF_SECONDS.map(Duration::from_secs).into_iter();
        loop {
            let (client, url, body) = (client.clone(), self.url.clone(), body.clone());
            let attempt = spawn_blocking(move || post(&client, url, &body));
            let Err(Failure { reason, retry_after }) = attempt.await? else { return Ok(()) };
            let Some(delay) = retry_after.zip(backoff.next()).map(|(a, b)| a.max(b)) else {
                tracing::warn!("the webhook at {host} was not told of incident {id}: {reason}");
                return Ok(());
            };
            tracing::info!("the webhook at {host} failed: {reason}; retrying in {delay:?}");
            sleep(delay).await;
        }
    }

    /// This reads the system's root certificates, and so blocks.
    fn client(&self) -> Agent {
        let mut roots = Vec::new();
        if self.url.scheme_str() == Some("https") {
            let found = rustls_native_certs::load_native_certs().certs;
            roots.extend(found.iter().map(|root| Certificate::from_der(root).to_owned()));
            if roots.is_empty() {
                tracing::warn!(
                    "the webhook needs root certificates; install ca-certificates, or set SSL_CERT_FILE"
                );
            }
        }
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but it is the provider that we link"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider.into())
            .root_certs(RootCerts::new_with_certs(&roots));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .timeout_global(Some(TIMEOUT))
            .max_redirects(0)
            .max_idle_connections(0)
            .http_status_as_error(false)
            .user_agent(concat!("tenantry/", env!("CARGO_PKG_VERSION")));
        // The environment's proxy would take loopback for its own.
        if self.is_loopback() { config.proxy(None) } else { config }.build().new_agent()
    }

    fn host(&self) -> &str {
        self.url.host().unwrap_or_default()
    }

    fn is_loopback(&self) -> bool {
        let address = self.host().trim_matches(['[', ']']).parse::<IpAddr>();
        self.host().eq_ignore_ascii_case("localhost") || address.is_ok_and(|it| it.is_loopback())
    }
}

fn post(client: &Agent, url: Uri, body: &str) -> Result<(), Failure> {
    let reply = client.post(url).content_type("application/json").send(body).map_err(|error| {
        let reason = match error {
            ureq::Error::BadUri(_) => "its URL cannot be used".into(),
            error => error.to_string(),
        };
        Failure { reason, retry_after: Some(Duration::ZERO) }
    })?;
    let status = reply.status();
    if status.is_success() {
        return Ok(());
    }
    let is_temporary = status.is_server_error()
        || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
    let asked = reply.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
    let delay = Duration::from_secs(asked.unwrap_or(0)).min(MAX_RETRY_AFTER);
    Err(Failure {
        reason: format!("it answered {status}"),
        retry_after: is_temporary.then_some(delay),
    })
}

fn payload(incident: &Incident) -> String {
    let event = if incident.ongoing { "opened" } else { "ended" };
    // Slack shows `text`, and would take these characters in a name for a link or a mention.
    let text = incident.summary.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    serde_json::json!({ "event": event, "text": text, "incident": incident }).to_string()
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpStream};
    use tokio::task::JoinHandle;
    use tokio::time::timeout;

    use super::*;

    /// A listener on loopback, and a webhook that has these incidents to tell it of.
    async fn start(ids: &[&str], stop: Stop) -> (TcpListener, JoinHandle<anyhow::Result<()>>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/secret", listener.local_addr().unwrap());
        let (sender, incidents) = Webhook::queue();
        for id in ids {
            sender.try_send(Incident { id: id.to_string(), ..Incident::default() }).unwrap();
        }
        (listener, tokio::spawn(url.parse::<Webhook>().unwrap().run(incidents, stop)))
    }

    async fn next_request(listener: &TcpListener) -> (TcpStream, String) {
        let (mut stream, _) = timeout(TIMEOUT, listener.accept()).await.unwrap().unwrap();
        let mut request = Vec::new();
        while !request.ends_with(br#""text":""}"#) && !request.ends_with(b"}}") {
            assert_ne!(stream.read_buf(&mut request).await.unwrap(), 0);
        }
        (stream, String::from_utf8(request).unwrap())
    }

    #[tokio::test]
    async fn only_a_temporary_failure_is_retried_and_no_redirect_is_followed() {
        let (listener, _task) = start(&["a", "b", "c", "d"], Stop::new()).await;
        for (id, status) in [("a", 503), ("a", 200), ("b", 404), ("c", 307), ("d", 204)] {
            let (mut stream, request) = next_request(&listener).await;
            assert!(request.starts_with("POST /secret "), "{request}");
            assert!(request.contains(&format!(r#""id":"{id}""#)), "{request}");
            let reply = format!("HTTP/1.1 {status} X\r\nlocation: /b\r\ncontent-length: 0\r\n\r\n");
            stream.write_all(reply.as_bytes()).await.unwrap();
        }
    }

    #[tokio::test]
    async fn a_receiver_that_never_answers_does_not_delay_the_shutdown() {
        let stop = Stop::new();
        let (listener, task) = start(&["a"], stop.clone()).await;
        let _unanswered = next_request(&listener).await;
        stop.cancel();
        assert!(matches!(timeout(TIMEOUT / 10, task).await, Ok(Ok(Ok(())))));
    }

    #[test]
    fn a_url_needs_a_scheme_and_a_host_and_shows_only_the_host() {
        for text in ["", "example.org/a", "ftp://a/b", "https://", "http://a b/", "http://a:99999/"]
        {
            assert!(text.parse::<Webhook>().is_err(), "{text}");
        }
        let webhook: Webhook =
            " HTTPS://me:secret@example.org:8443/secret?secret ".parse().unwrap();
        assert_eq!(format!("{webhook:?}"), "Webhook(example.org)");
    }

    #[test]
    fn only_the_text_is_escaped_for_slack() {
        let incident =
            Incident { summary: "<!here> &".into(), ongoing: true, ..Default::default() };
        let sent: serde_json::Value = serde_json::from_str(&payload(&incident)).unwrap();
        assert_eq!([&sent["event"], &sent["text"]], ["opened", "&lt;!here&gt; &amp;"]);
        assert_eq!(sent["incident"]["summary"], "<!here> &");
    }
}
