//! Authentication and authorization (RBAC), and what a standby answers.

use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::header::WWW_AUTHENTICATE;
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use axum::serve::IncomingStream;
use tenantry_access::http::identify;
use tenantry_access::{Caller, Denial, Right};
use tenantry_rpc::{denied, is_grpc};
use tenantry_service::Token;
use tenantry_service::journal::Journal;
use tokio::net::UnixListener;
use tonic::Status;

use super::json::ApiError;

#[derive(Clone)]
pub struct Guard {
    pub token: Token,
    pub journal: Journal,
}

/// The user at the other end of the socket, which only the controller's own user and root can open.
#[derive(Clone, Copy)]
pub struct LocalUser(Option<u32>);

impl Connected<IncomingStream<'_, UnixListener>> for LocalUser {
    fn connect_info(stream: IncomingStream<'_, UnixListener>) -> Self {
        Self(stream.io().peer_cred().ok().map(|peer| peer.uid()))
    }
}

/// The caller of a call that changes something, who has the `right` to.
pub fn authorize<T>(request: &tonic::Request<T>, right: Right) -> Result<&Caller, Status> {
    let caller: &Caller = request.extensions().get().ok_or(Denial::Anonymous).map_err(denied)?;
    caller.require(right).map(|()| caller).map_err(denied)
}

/// Gives each request its [`Caller`]. Those that change something also call [`authorize`].
pub async fn guard(State(guard): State<Guard>, request: Request, next: Next) -> Response {
    let (mut head, body) = request.into_parts();
    let caller = match authenticate(&head, &guard.token) {
        Ok(caller) => caller,
        Err(denial) => return error_response(&head, denied(denial)),
    };
    match guard.journal.require_lead() {
        Err(standby) if needs_leader(head.uri.path()) => match &standby.leader {
            Some(url) if head.uri.path() == "/" => Redirect::temporary(url).into_response(),
            _ => error_response(&head, Status::unavailable(standby.to_string())),
        },
        _ => {
            head.extensions.insert(caller);
            next.run(Request::from_parts(head, body)).await
        }
    }
}

fn authenticate(head: &Parts, token: &Token) -> Result<Caller, Denial> {
    let caller = match head.extensions.get() {
        Some(ConnectInfo(LocalUser(uid))) => {
            Caller::Admin(format!("uid {}", uid.ok_or(Denial::Anonymous)?))
        }
        None => identify(head, |offered| token.matches(offered))?,
    };
    let required = match head.uri.path() {
        "/tenantry.v1.Fleet/Follow" => Right::Report,
        "/tenantry.v1.Controller/PushLatency" => Right::Measure,
        "/v1/latency" if head.method == Method::POST => Right::Measure,
        _ => Right::Read,
    };
    caller.require(required).map(|()| caller)
}

fn needs_leader(path: &str) -> bool {
    let anywhere = ["/tenantry.v1.Fleet/", "/grpc.", "/metrics", "/v1/status", "/v1/backup"];
    !anywhere.iter().any(|start| path.starts_with(start))
}

fn error_response(head: &Parts, status: Status) -> Response {
    if is_grpc(head) {
        return status.into_http();
    }
    let mut response = ApiError(status).into_response();
    if response.status() == StatusCode::UNAUTHORIZED && tenantry_access::scheme() == "https" {
        // For the dashboard: a browser then asks for a token, as the password.
        let basic = HeaderValue::from_static("Basic realm=\"Tenantry\"");
        response.headers_mut().append(WWW_AUTHENTICATE, basic);
    }
    response
}
