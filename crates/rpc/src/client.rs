//! The client of one daemon, or of whichever of several masters leads.
//!
//! A call goes to the master that answered last. If that fails, it goes to all at once, since a
//! partitioned one hangs, and the standbys refuse it. So every call has to be safe to repeat.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::Response;
use axum::http::uri::PathAndQuery;
use bytes::Bytes;
use futures_util::future::{self, BoxFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, TryFutureExt};
use parking_lot::Mutex;
use tenantry_access::Server;
use tenantry_access::http::AS_LOCAL_USER;
use tokio::time::{sleep, timeout};
use tonic::client::Grpc;
use tonic::{Code, Request, Status, Streaming};
use tower::ServiceExt;

use crate::address::bearer;
use crate::blocking::block_on;
use crate::download::Http1;
use crate::method::Raw;
use crate::server::PART_BYTES;
use crate::{Address, Backoff, CallError, Connection, Method};

/// Longer than a control point holds a request.
const TIMEOUT: Duration = Duration::from_secs(45);
/// Of several masters, one that takes longer to begin its reply may have been replaced.
const PER_MASTER_TIMEOUT: Duration = Duration::from_secs(2);
/// Short beside an election.
const LONGEST_RETRY: Duration = Duration::from_millis(200);
const MAX_REPLY_BYTES: usize = 256 << 20;

/// Reads the rest of a reply that has begun.
type ReplyBody<'a, T> = BoxFuture<'a, Result<T, Status>>;

/// Connects when it is first used. Clones share their connections, and what they know of the leader.
#[derive(Clone)]
pub struct Client {
    pub(crate) peers: Arc<[Peer]>,
    /// The index of the peer that has answered last.
    leader: Arc<Mutex<Option<usize>>>,
    pub(crate) server: Server,
    pub(crate) authorization: Option<String>,
    pub(crate) timeout: Duration,
    leader_timeout: Duration,
    pub(crate) max_reply_bytes: usize,
}

pub(crate) struct Peer {
    pub address: Address,
    grpc: Mutex<Option<Connection>>,
    pub http1: Mutex<Option<Http1>>,
}

impl Client {
    /// For the daemon at `HOST:PORT`, or for a list of those with commas.
    pub fn new(addresses: &str, token: Option<String>) -> Self {
        Self::to(addresses.split(',').map(|it| Address::Http(it.into())).collect(), token)
    }

    /// Likewise, for at least one address of any kind.
    pub fn to(addresses: Vec<Address>, token: Option<String>) -> Self {
        let peer = |address| Peer { address, grpc: Mutex::default(), http1: Mutex::default() };
        // Anybody can listen at a stopped master's port, so without TLS a token tries the first alone.
        let is_exposed = token.is_some() && tenantry_access::scheme() == "http";
        Self {
            peers: addresses.into_iter().map(peer).collect(),
            leader: Arc::new(Mutex::new(is_exposed.then_some(0))),
            server: Server::Daemon,
            authorization: token.map(bearer),
            timeout: TIMEOUT,
            leader_timeout: Duration::ZERO,
            max_reply_bytes: MAX_REPLY_BYTES,
        }
    }

    /// Expects the certificate of a job's master, and not a daemon's.
    pub fn for_job_master(self) -> Self {
        Self { server: Server::Job, ..self }
    }

    /// Asks to be taken for the user that the kernel names, in place of showing a token.
    pub fn for_local_user(self) -> Self {
        Self { authorization: Some(AS_LOCAL_USER.into()), ..self }
    }

    /// Sets how long each attempt waits for its reply to begin, and again for it to end.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Lets each call retry for so long while none of several masters leads.
    pub fn with_leader_timeout(self, leader_timeout: Duration) -> Self {
        Self { leader_timeout, ..self }
    }

    /// Takes no larger reply.
    pub fn with_max_reply_bytes(self, max_reply_bytes: usize) -> Self {
        Self { max_reply_bytes, ..self }
    }

    /// Of the one that has answered last, or else of the first.
    pub fn address(&self) -> &Address {
        &self.peers[self.leader.lock().unwrap_or(0)].address
    }

    /// Makes a call.
    pub async fn call<Q, A: Send>(
        &self,
        method: Method<Q, A>,
        request: &Q,
    ) -> Result<A, CallError> {
        self.call_checked(method, request, Ok).await
    }

    /// [`Self::call`] for a thread that may block. One client is for one or the other.
    pub fn call_blocking<Q, A: Send>(
        &self,
        method: Method<Q, A>,
        request: &Q,
    ) -> Result<A, CallError> {
        block_on(self.call(method, request))
    }

    /// Likewise, where it takes a look at the reply to tell whether it is the leader's.
    pub fn call_blocking_checked<Q, A, T: Send>(
        &self,
        method: Method<Q, A>,
        request: &Q,
        check: impl Fn(A) -> Result<T, Status> + Sync,
    ) -> Result<T, CallError> {
        block_on(self.call_checked(method, request, check))
    }

    async fn call_checked<Q, A, T: Send>(
        &self,
        method: Method<Q, A>,
        request: &Q,
        check: impl Fn(A) -> Result<T, Status> + Sync,
    ) -> Result<T, CallError> {
        let request = (method.request.encode)(request).map_err(Status::invalid_argument);
        let accepted = Mutex::new(None);
        let accept = |reply| {
            let reply = check((method.reply.decode)(reply).map_err(Status::internal)?)?;
            *accepted.lock() = Some(reply);
            Ok(())
        };
        self.send(method.path, request.map_err(CallError::Rejected)?.into(), &accept).await?;
        Ok(accepted.into_inner().expect("a call succeeds only once a reply is accepted"))
    }

    /// Has no type parameter, so that all below it is compiled once.
    fn send<'a>(
        &'a self,
        path: &'static str,
        request: Bytes,
        accept: &'a (dyn Fn(Bytes) -> Result<(), Status> + Sync),
    ) -> BoxFuture<'a, Result<(), CallError>> {
        let read = move |mut parts: Streaming<Bytes>| async move {
            let mut reply = Vec::new();
            while let Some(part) = parts.message().await? {
                if reply.len() + part.len() > self.max_reply_bytes {
                    return Err(Status::internal("its reply is too large"));
                }
                reply.extend_from_slice(&part);
            }
            accept(reply.into())
        };
        Box::pin(self.find_leader(move |connection| {
            let request = Request::new(request.clone());
            async move {
                let connection = connection.map_response(error_page_to_status);
                let mut grpc = Grpc::new(connection).max_decoding_message_size(PART_BYTES);
                grpc.ready().await.map_err(|why| Status::from_error(why.into()))?;
                let parts = grpc.server_streaming(request, PathAndQuery::from_static(path), Raw);
                Ok(read(parts.await?.into_inner()).boxed())
            }
        }))
    }

    /// Runs `call` on the leader's connection. This is the way in for generated clients.
    pub async fn on_leader<T: Send, F: Future<Output = Result<T, Status>>>(
        &self,
        call: impl Fn(Connection) -> F,
    ) -> Result<T, CallError> {
        self.find_leader(|it| call(it).map_ok(|reply| future::ok(reply).boxed())).await
    }

    async fn find_leader<'a, T, F: Future<Output = Result<ReplyBody<'a, T>, Status>>>(
        &self,
        call: impl Fn(Connection) -> F,
    ) -> Result<T, CallError> {
        let (began, mut backoff) = (Instant::now(), Backoff::up_to(LONGEST_RETRY));
        let (count, mut last_leader) = (self.peers.len(), *self.leader.lock());
        loop {
            match self.ask(last_leader.map_or(0..count, |at| at..at + 1), &call).await {
                Err(why) if count == 1 || why.is_from_leader() => return Err(why),
                Err(_) if last_leader.take().is_some() => {}
                Err(why) if why.is_denial() => return Err(why),
                Err(_) if began.elapsed() < self.leader_timeout => sleep(backoff.delay()).await,
                outcome => return outcome,
            }
        }
    }

    /// A rejection waits for the others, since anybody can listen at a stopped master's port.
    async fn ask<'a, T, F: Future<Output = Result<ReplyBody<'a, T>, Status>>>(
        &self,
        peers: Range<usize>,
        call: &impl Fn(Connection) -> F,
    ) -> Result<T, CallError> {
        let attempt = |at: usize| async move { (at, self.attempt(&self.peers[at], call).await) };
        let (mut attempts, mut failures) =
            (FuturesUnordered::from_iter(peers.map(attempt)), Vec::new());
        while let Some((at, outcome)) = attempts.next().await {
            match outcome {
                Ok(reply) => {
                    *self.leader.lock() = Some(at);
                    return Ok(reply);
                }
                Err(why) => failures.push(why),
            }
        }
        let why = failures.into_iter().reduce(CallError::and).expect("a client has an address");
        self.leader.lock().take_if(|_| !why.is_from_leader());
        Err(why)
    }

    async fn attempt<'a, T, F: Future<Output = Result<ReplyBody<'a, T>, Status>>>(
        &self,
        Peer { address, grpc, .. }: &Peer,
        call: &impl Fn(Connection) -> F,
    ) -> Result<T, CallError> {
        let failed = |status| CallError::of_status(address, status);
        let begin = async {
            let kept = grpc.lock().clone();
            if let Some(kept) = kept {
                match call(kept).await.map_err(failed) {
                    // It may have been closed, or have a certificate that has been replaced since.
                    Err(CallError::NoResponse(_)) => {}
                    Err(why) if why.is_denial() => {}
                    outcome => return outcome,
                }
            }
            let opened = address.open(self.server, self.authorization.clone()).await;
            let connection = opened.map_err(|why| CallError::no_response(address, why))?;
            *grpc.lock() = Some(connection.clone());
            call(connection).await.map_err(failed)
        };
        let limit =
            if self.peers.len() > 1 { self.timeout.min(PER_MASTER_TIMEOUT) } else { self.timeout };
        let finish = |body: ReplyBody<'a, T>| within(self.timeout, address, body.map_err(failed));
        let outcome = within(limit, address, begin).and_then(finish).await;
        // After a partition, a new connection is quicker than TCP's backoff.
        if let Err(CallError::NoResponse(_)) = outcome {
            *grpc.lock() = None;
        }
        outcome
    }
}

/// tonic would try to decode the error page of a server that does not know the call.
fn error_page_to_status<B>(mut response: Response<B>) -> Response<B> {
    if !response.status().is_success() {
        let code = i32::from(Code::Unimplemented);
        response.headers_mut().entry("grpc-status").or_insert(code.into());
    }
    response
}

pub(crate) async fn within<T>(
    limit: Duration,
    address: &Address,
    attempt: impl Future<Output = Result<T, CallError>>,
) -> Result<T, CallError> {
    let late = |_| CallError::NoResponse(format!("no answer from {address} in {limit:?}"));
    timeout(limit, attempt).await.map_err(late)?
}
