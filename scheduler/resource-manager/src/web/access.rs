//! Who may call what, and what a standby answers.

use std::sync::Arc;

use axum::body::to_bytes;
use axum::extract::{FromRequestParts, Path, Request, State};
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tenantry_access::http::{identify, peer};
use tenantry_access::{Caller, Right};
use tenantry_api::masters::SCHEDULER_SUMMARY;
use tenantry_rpc::{REQUEST_TIMEOUT, is_grpc};
use tenantry_yarn::status::Status;
use tenantry_yarn::{ApiError, ApplicationId, calls};
use tokio::time::timeout;

use super::{Server, Shared, rpc};
use crate::core::Event;

const MAX_READ_REQUEST_BYTES: usize = 256;

/// Gives each request its [`Caller`].
pub async fn guard(State(server): Shared, request: Request, next: Next) -> Response {
    let (mut head, mut body) = request.into_parts();
    let caller = identify(&head, |offered| server.token.matches(offered));
    let caller = match caller.and_then(|it| it.require(right_for(&head)).map(|()| it)) {
        Ok(caller) => caller,
        Err(denial) => return error_response(&head, denial.into()),
    };
    // All anonymous callers count as one, so none may hold a permit while it is slow to send.
    if is_grpc(&head) && right_for(&head) == Right::Read {
        match timeout(REQUEST_TIMEOUT, to_bytes(body, MAX_READ_REQUEST_BYTES)).await {
            Ok(Ok(whole)) => body = whole.into(),
            Ok(Err(why)) => return error_response(&head, ApiError::invalid(why)),
            Err(late) => return error_response(&head, ApiError::invalid(late)),
        }
    }
    let _permit = match caller {
        Caller::Admin(_) => None,
        _ => server.concurrency.acquire(caller.name().unwrap_or_default()).await,
    };
    head.extensions.insert(caller);
    next.run(Request::from_parts(head, body)).await
}

fn right_for(head: &Parts) -> Right {
    let reads =
        [calls::LIST.path, calls::STATUS.path, calls::OVERVIEW.path, SCHEDULER_SUMMARY.path];
    match head.uri.path() {
        path if path == calls::DRAIN.path => Right::Operate,
        path if head.method.is_safe() || reads.contains(&path) => Right::Read,
        _ => Right::Submit,
    }
}

pub async fn only_leader(State(server): Shared, request: Request, next: Next) -> Response {
    match server.journal.require_lead() {
        Ok(()) => next.run(request).await,
        Err(standby) => error_response(&request.into_parts().0, ApiError::standby(standby)),
    }
}

fn error_response(head: &Parts, error: ApiError) -> Response {
    if is_grpc(head) {
        tenantry_rpc::Status::from(error).into_http()
    } else {
        error.into_response()
    }
}

/// The application in the path.
pub struct Subject(pub ApplicationId);

impl<S: Send + Sync> FromRequestParts<S> for Subject {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let Path(id) =
            Path::<String>::from_request_parts(parts, state).await.map_err(ApiError::invalid)?;
        id.parse().map(Self).map_err(ApiError::invalid)
    }
}

/// The status of the application in the path, as far as the caller may see it.
pub struct Visible(pub Status);

impl FromRequestParts<Arc<Server>> for Visible {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self, ApiError> {
        let Subject(id) = Subject::from_request_parts(parts, server).await?;
        rpc::status(server.clone(), viewer(parts), id).await.map(Self)
    }
}

/// The caller, or if that has shown nothing, the user that the kernel names.
pub fn viewer(head: &Parts) -> Option<Caller> {
    match head.extensions.get()? {
        Caller::Anonymous => peer(head).and_then(Caller::by_connection).ok(),
        caller => Some(caller.clone()),
    }
}

/// Fails unless the caller is the application's user, or may act for them.
pub async fn require_owner(
    server: &Server,
    caller: &Caller,
    id: ApplicationId,
) -> Result<(), ApiError> {
    if caller.require(Right::Impersonate).is_err() {
        caller.act_as(&server.core.ask(|reply| Event::Status(id, reply)).await?.user)?;
    }
    Ok(())
}

/// Takes a node's certificate, unless plaintext is allowed. Its MAC is yet to be checked.
pub fn require_node(head: &Parts) -> Result<(), ApiError> {
    Ok(Caller::by_connection(peer(head)?)?.require(Right::Serve)?)
}
