//! Serving a router. Each request carries its connection's [`Peer`] as an extension.

use std::convert::Infallible;
use std::io;
use std::os::fd::AsRawFd;
use std::pin::{Pin, pin};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{Extensions, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use rustix::net::sockopt::set_tcp_user_timeout;
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken as Stop;
use tower::ServiceExt;

use super::idle::{IDLE_TIMEOUT, Requests};
use super::{OtherProtocol, request_body};
use crate::{Accepted, Channel, Denial, Peer, Port};

const MAX_CONNECTIONS: usize = 16_384;
/// The kernel closes a connection whose client takes nothing for this long.
const SEND_TIMEOUT_MS: u32 = 10 * 60 * 1000;
/// How long calls under way get to finish.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// Serves until `stop`. Plaintext that is not allowed never reaches the router.
pub async fn serve(port: Port, router: Router, stop: Stop) -> anyhow::Result<()> {
    serve_with(port, router, |_| Ok(()), None, stop).await
}

/// Likewise, with one more extension that is made from each connection, and with any `other`
/// protocol on the same port.
pub async fn serve_with<T: Clone + Send + Sync + 'static>(
    port: Port,
    router: Router,
    extension: fn(&TcpStream) -> io::Result<T>,
    other: Option<OtherProtocol>,
    stop: Stop,
) -> anyhow::Result<()> {
    // Anybody can connect, so some descriptors are kept for files and for root. The kernel gives
    // out the lowest free number, so a high one means that few are left.
    let fd_limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 8 * 7;
    let mut connections = JoinSet::new();
    while let Some(accepted) = stop.run_until_cancelled(port.accept()).await {
        while connections.try_join_next().is_some() {}
        if connections.len() < MAX_CONNECTIONS
            && (accepted.stream.as_raw_fd() as u64) < fd_limit
            && let Ok(extension) = extension(&accepted.stream)
        {
            let (router, other, stop) = (router.clone(), other.clone(), stop.clone());
            connections.spawn(serve_connection(accepted, router, extension, other, stop));
        }
    }
    drop(port);
    tokio::time::timeout(DRAIN_TIMEOUT, connections.join_all()).await.ok();
    Ok(())
}

async fn serve_connection(
    accepted: Accepted,
    router: Router,
    extension: impl Clone + Send + Sync + 'static,
    other: Option<OtherProtocol>,
    stop: Stop,
) {
    set_tcp_user_timeout(&accepted.stream, SEND_TIMEOUT_MS).ok();
    let accepted = match other {
        Some(other) => stop.run_until_cancelled(other.take(accepted)).await.flatten(),
        None => Some(accepted),
    };
    let Some(accepted) = accepted else { return };
    let Some(Ok((stream, peer))) = stop.run_until_cancelled(accepted.open()).await else { return };
    let mut extensions = Extensions::new();
    extensions.insert(extension);
    serve_opened(Box::new(stream), peer, router, extensions, stop).await
}

/// Any connection, or what is left to read of one.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// Serves one connection that is past its handshake. The boxes let hyper be compiled only once.
pub fn serve_opened(
    stream: Box<dyn Io>,
    peer: Peer,
    router: Router,
    extensions: Extensions,
    stop: Stop,
) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    let requests = Requests::default();
    let counted = requests.clone();
    let answer = hyper::service::service_fn(move |request: Request<Incoming>| {
        let (in_flight, mut request) = (counted.begin(), request_body::bounded(request));
        let router = (!matches!(peer.channel, Channel::Rejected)).then(|| router.clone());
        request.extensions_mut().insert(peer.clone());
        request.extensions_mut().extend(extensions.clone());
        async move {
            let Ok(response) = match router {
                Some(router) => router.oneshot(request).await,
                None => Ok(plaintext_error()),
            };
            let until_sent = move |error| {
                let _held = &in_flight;
                error
            };
            Ok::<_, Infallible>(response.map(|body| Body::new(body.map_err(until_sent))))
        }
    });
    Box::pin(async move {
        let builder = Builder::new(TokioExecutor::new());
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), answer));
        let may_finish = tokio::select! {
            biased;
            has_served = requests.await_idle() => has_served,
            () = stop.cancelled() => true,
            _ = &mut connection => false,
        };
        if may_finish {
            connection.as_mut().graceful_shutdown();
            tokio::time::timeout(IDLE_TIMEOUT, connection).await.ok();
        }
    })
}

/// In the forms that the clients of gRPC, of our JSON and of Hadoop's each look for.
fn plaintext_error() -> Response {
    let why = Denial::Plaintext.to_string();
    let body = serde_json::json!({"error": why, "RemoteException": {"message": why}});
    let grpc = [("grpc-status", "16"), ("grpc-message", &why)];
    (StatusCode::UNAUTHORIZED, grpc, axum::Json(body)).into_response()
}
