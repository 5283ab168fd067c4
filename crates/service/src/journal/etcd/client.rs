//! Asking whichever of etcd's members answers.
//!
//! A member that is paused or cut off only times out, so slow requests are hedged to the next one.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, anyhow};
use etcd_client::{Certificate, ConnectOptions, Error, Identity, TlsOptions, Txn, TxnResponse};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tenantry_access::Credentials;
use tokio::time::{sleep, timeout};

const HEDGE_AFTER: Duration = Duration::from_millis(400);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);
/// A connection that has been cut off would otherwise wait for TCP's retransmission backoff.
const LINK_TIMEOUT: Duration = Duration::from_secs(2);
/// etcd hangs up on a client that pings more often than every five seconds.
const PING_EVERY: Duration = Duration::from_secs(6);

pub struct Client {
    members: Vec<etcd_client::Client>,
    /// The one that has answered last.
    preferred: AtomicUsize,
}

impl Client {
    /// Connects to nothing yet.
    pub async fn new(urls: &[String]) -> anyhow::Result<Self> {
        let mut members = Vec::new();
        for url in urls {
            let mut options = ConnectOptions::new()
                .with_require_leader(true)
                .with_connect_timeout(LINK_TIMEOUT)
                .with_keep_alive(PING_EVERY, LINK_TIMEOUT)
                .with_keep_alive_while_idle(false);
            if url.starts_with("https://") {
                options = options.with_tls(tls().with_context(|| format!("cannot call {url}"))?);
            }
            let member = etcd_client::Client::connect([url], Some(options)).await;
            members.push(member.with_context(|| format!("cannot call etcd at {url}"))?);
        }
        Ok(Self { members, preferred: AtomicUsize::new(0) })
    }

    pub async fn txn(&self, txn: Txn) -> anyhow::Result<TxnResponse> {
        self.ask(|member| {
            let (mut keys, txn) =
                (member.kv_client().max_decoding_message_size(usize::MAX), txn.clone());
            async move { keys.txn(txn).await }
        })
        .await
    }

    pub async fn ask<T, F: Future<Output = Result<T, Error>>>(
        &self,
        request: impl Fn(etcd_client::Client) -> F,
    ) -> anyhow::Result<T> {
        let (count, mut next) = (self.members.len(), self.preferred.load(Ordering::Relaxed));
        let (mut asked, mut failures, mut why) = (FuturesUnordered::new(), 0, None);
        let answer = timeout(REQUEST_TIMEOUT, async {
            loop {
                let (at, reply) = (next, request(self.members[next].clone()));
                asked.push(async move { (at, reply.await) });
                next = (next + 1) % count;
                match timeout(HEDGE_AFTER, asked.next()).await {
                    Ok(Some((at, Ok(answer)))) => break (at, answer),
                    Ok(Some((_, Err(error)))) => (failures, why) = (failures + 1, Some(error)),
                    _ => continue,
                }
                if failures % count == 0 {
                    sleep(HEDGE_AFTER / 4).await;
                }
            }
        });
        let Ok((at, answer)) = answer.await else {
            return Err(match describe(why) {
                why if why.contains("database space exceeded") => {
                    anyhow!(
                        "etcd is at its quota; see \"etcd is full\" in the troubleshooting guide"
                    )
                }
                why => anyhow!("etcd has no quorum, or is out of reach: {why}"),
            });
        };
        self.preferred.store(at, Ordering::Relaxed);
        Ok(answer)
    }
}

fn tls() -> anyhow::Result<TlsOptions> {
    let own = Credentials::current().context("that takes the certificates of --tls")?;
    let [authority, certificate, key] = own.for_etcd()?;
    let options = TlsOptions::new().ca_certificate(Certificate::from_pem(authority));
    Ok(options.identity(Identity::from_pem(certificate, key)))
}

fn describe(failure: Option<Error>) -> String {
    match failure {
        None => "no member answers".into(),
        Some(Error::GRpcStatus(status)) => match std::error::Error::source(&status) {
            Some(_) => anyhow::Error::new(status).root_cause().to_string(),
            None => status.message().into(),
        },
        Some(other) => other.to_string(),
    }
}
