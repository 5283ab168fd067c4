//! Who is calling, and what they may do.
//!
//! Reading is open on loopback. All else takes the Unix socket, which only the controller's own
//! user can open, or the token.

use std::net::{IpAddr, SocketAddr};

use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::serve::IncomingStream;
use tenantry_service::{Denial, Token, offered_token};
use tokio::net::UnixListener;
use tonic::Status;

use super::json::Refusal;

/// The other end of a connection.
#[derive(Clone, Copy)]
pub enum Peer {
    Socket { uid: Option<u32> },
    Tcp(IpAddr),
}

/// What axum knows of a TCP connection.
pub type TcpPeer = SocketAddr;

impl From<TcpPeer> for Peer {
    fn from(address: TcpPeer) -> Self {
        Self::Tcp(address.ip().to_canonical())
    }
}

impl Connected<IncomingStream<'_, UnixListener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, UnixListener>) -> Self {
        Self::Socket { uid: stream.io().peer_cred().ok().map(|peer| peer.uid()) }
    }
}

/// Somebody who may change things, by their name in the audit trail.
#[derive(Clone)]
pub struct Writer(pub String);

impl Writer {
    /// The caller of a call that changes something.
    pub fn of<T>(request: &tonic::Request<T>) -> Result<Self, Status> {
        request.extensions().get::<Self>().cloned().ok_or_else(|| {
            Status::unauthenticated(
                "changes need root, or the controller's token as a bearer token",
            )
        })
    }
}

/// Turns away those who may not even read, and marks the requests of those who may write.
pub async fn guard<P: Into<Peer>>(
    State(token): State<Token>,
    ConnectInfo(peer): ConnectInfo<P>,
    mut request: Request,
    next: Next,
) -> Response {
    match admit(peer.into(), &request, &token) {
        Ok(writer) => {
            writer.map(|writer| request.extensions_mut().insert(writer));
            next.run(request).await
        }
        Err(status) if is_grpc(&request) => status.into_http(),
        Err(status) => Refusal(status).into_response(),
    }
}

fn is_grpc(request: &Request) -> bool {
    request
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

fn admit(peer: Peer, request: &Request, token: &Token) -> Result<Option<Writer>, Status> {
    let ip = match peer {
        Peer::Socket { uid: Some(uid) } => return Ok(Some(Writer(format!("uid {uid}")))),
        Peer::Socket { uid: None } => return Err(Status::unauthenticated("the caller is unknown")),
        Peer::Tcp(ip) => ip,
    };
    match offered_token(ip, request) {
        Ok(None) => Ok(None),
        Ok(Some(offered)) if token.matches(offered) => Ok(Some(Writer(format!("token from {ip}")))),
        Ok(Some(_)) => Err(Status::unauthenticated("that is not this controller's token")),
        Err(denial @ Denial::Remote) => Err(Status::unauthenticated(denial.to_string())),
        Err(denial) => Err(Status::permission_denied(denial.to_string())),
    }
}
