//! Serving a method as a route of a daemon's router.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use futures_util::stream;
use tenantry_access::{Caller, Denial};
use tokio::time::timeout;
use tonic::codec::EncodeBody;
use tonic::{Status, Streaming};

use crate::method::Raw;
use crate::{Method, denied};

const GRPC: &str = "application/grpc";
/// For the whole of a request to arrive.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// A reply is a stream of parts, since a checkpoint can be larger than a gRPC message.
pub(crate) const PART_BYTES: usize = 1 << 20;

impl<Q: Send + 'static, A: 'static> Method<Q, A> {
    /// `admit` says who calls or refuses them, before any of the request's body is read.
    pub fn route<S, C, E, F>(
        self,
        admit: fn(&S, &Parts) -> Result<C, Status>,
        handle: impl Fn(S, C, Q) -> F + Send + Sync + 'static,
    ) -> Router<S>
    where
        S: Clone + Send + Sync + 'static,
        C: Send + 'static,
        E: Into<Status>,
        F: Future<Output = Result<A, E>> + Send,
    {
        let Self { path, max_request_bytes, request, reply } = self;
        let (decode, encode, handle) = (request.decode, reply.encode, Arc::new(handle));
        let serve = move |State(state): State<S>, request: Request| async move {
            let (head, body) = request.into_parts();
            let answer = async move {
                let caller = admit(&state, &head)?;
                let request = receive(&head, body, max_request_bytes).await?;
                let request = decode(request).map_err(Status::invalid_argument)?;
                let reply = handle(state, caller, request).await.map_err(Into::into)?;
                encode(&reply).map_err(Status::internal)
            };
            answer.await.map_or_else(Status::into_http, respond)
        };
        Router::new().route(path, post(serve))
    }
}

/// Admits the caller that a guard in front of the route has let in.
pub fn caller<S>(_: &S, head: &Parts) -> Result<Caller, Status> {
    head.extensions.get().cloned().ok_or_else(|| denied(Denial::Anonymous))
}

/// Whether its caller reads an error as a gRPC status.
pub fn is_grpc(head: &Parts) -> bool {
    head.headers.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(GRPC.as_bytes()))
}

async fn receive(head: &Parts, body: Body, max_bytes: usize) -> Result<Bytes, Status> {
    // No web page can send this type to another origin.
    if !is_grpc(head) {
        return Err(Status::invalid_argument(format!("this takes {GRPC}")));
    }
    let mut messages = Streaming::new_request(Raw, body, None, Some(max_bytes));
    let only_message = async {
        match (messages.message().await?, messages.message().await?) {
            (Some(request), None) => Ok(request),
            _ => Err(Status::invalid_argument("a call has one request")),
        }
    };
    let late = |_| Status::cancelled("the request has not arrived in time");
    timeout(REQUEST_TIMEOUT, only_message).await.map_err(late)?
}

fn respond(reply: Vec<u8>) -> Response {
    let mut rest = Bytes::from(reply);
    let parts = std::iter::from_fn(move || {
        (!rest.is_empty()).then(|| Ok(rest.split_to(rest.len().min(PART_BYTES))))
    });
    let body = EncodeBody::new_server(Raw, stream::iter(parts), None, Default::default(), None);
    ([(CONTENT_TYPE, GRPC)], Body::new(body)).into_response()
}
