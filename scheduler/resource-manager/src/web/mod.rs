//! The HTTP server: who may call, and the scheduler's own routes. YARN's are in `rest`.

mod rest;
mod rest_submission;
mod rest_views;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{ConnectInfo, DefaultBodyLimit, FromRequestParts, Path, Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use tenantry_service::{Token, offered_token};
use tenantry_yarn::messages::{MAX_MESSAGE_BYTES, Placement, Submission, Wishes};
use tenantry_yarn::status::{Overview, Status};
use tenantry_yarn::{ApplicationId, Pass, Refusal, Sealed};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::core::{Event, Handle};

/// At one time, of those who show no token. So they cannot crowd out the heartbeats.
const MAX_READERS: usize = 4;

type Answer<T> = Result<Json<T>, Refusal>;
type Shared = State<Arc<Server>>;

struct Server {
    core: Handle,
    /// Submitters'.
    token: Token,
    /// The nodes', from which the masters' passes are derived.
    secret: Token,
    readers: Semaphore,
}

pub async fn serve(listener: TcpListener, core: Handle, token: Token, secret: Token) {
    let server = Arc::new(Server { core, token, secret, readers: Semaphore::new(MAX_READERS) });
    let router = Router::new()
        .route("/v1/ids", post(new_id))
        .route("/v1/applications", get(list).post(submit))
        .route("/v1/applications/{id}", get(status))
        .route("/v1/applications/{id}/kill", post(kill))
        .route("/v1/applications/{id}/pass", post(pass))
        .route("/v1/overview", get(overview))
        .merge(rest::routes())
        .layer(from_fn_with_state(server.clone(), guard))
        .route("/v1/applications/{id}/wishes", post(wish))
        .route("/v1/heartbeats", post(heartbeat))
        .layer(DefaultBodyLimit::max(MAX_MESSAGE_BYTES))
        .with_state(server);
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    axum::serve(listener, router.into_make_service_with_connect_info::<SocketAddr>()).await.ok();
}

/// Reading is open on loopback. Whatever is not a GET takes the token.
async fn guard(
    State(server): Shared,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    match offered_token(peer.ip(), &request)
        .map_err(|why| Refusal::new(StatusCode::FORBIDDEN, why))?
    {
        Some(offered) if server.token.matches(offered) => Ok(next.run(request).await),
        Some(_) => Err(Refusal::unauthorised("that is not this resource manager's token")),
        None if request.method().is_safe() => {
            let _turn = server.readers.acquire().await;
            Ok(next.run(request).await)
        }
        None => Err(Refusal::unauthorised(
            "this takes the resource manager's token: run as root, name a copy with --token-file, or send it as a bearer token",
        )),
    }
}

/// The application in the path.
struct Subject(ApplicationId);

impl<S: Send + Sync> FromRequestParts<S> for Subject {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let Path(id) =
            Path::<String>::from_request_parts(parts, state).await.map_err(Refusal::invalid)?;
        id.parse().map(Self).map_err(Refusal::invalid)
    }
}

/// The application of a master that has shown its pass. It is checked before the body is read.
struct Master(ApplicationId);

impl FromRequestParts<Arc<Server>> for Master {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self, Refusal> {
        let Subject(id) = Subject::from_request_parts(parts, server).await?;
        Pass::derive(&server.secret, id).check(&parts.headers).map(|()| Self(id))
    }
}

async fn new_id(State(server): Shared) -> Answer<ApplicationId> {
    server.core.ask(Event::NewId).await.map(Json)
}

async fn submit(State(server): Shared, Json(submission): Json<Box<Submission>>) -> Answer<()> {
    server.core.ask(|reply| Event::Submit(submission, reply)).await.map(Json)
}

async fn list(State(server): Shared) -> Answer<Vec<Status>> {
    server.core.ask(Event::List).await.map(Json)
}

async fn status(State(server): Shared, Subject(id): Subject) -> Answer<Status> {
    server.core.ask(|reply| Event::Status(id, reply)).await.map(Json)
}

async fn kill(State(server): Shared, Subject(id): Subject) -> Answer<Status> {
    server.core.ask(|reply| Event::Kill(id, reply)).await.map(Json)
}

async fn pass(State(server): Shared, Subject(id): Subject) -> Json<Pass> {
    Json(Pass::derive(&server.secret, id))
}

async fn overview(State(server): Shared) -> Answer<Overview> {
    server.core.ask(Event::Overview).await.map(Json)
}

async fn wish(
    State(server): Shared,
    Master(id): Master,
    Json(wishes): Json<Box<Wishes>>,
) -> Answer<Vec<Placement>> {
    server.core.ask(|reply| Event::Wish(id, wishes, reply)).await.map(Json)
}

async fn heartbeat(State(server): Shared, Json(question): Json<Sealed>) -> Answer<Sealed> {
    let foreign =
        || Refusal::unauthorised("this node has another scheduler.token than the resource manager");
    let heartbeat = question.open(&server.secret, None).ok_or_else(foreign)?;
    let orders = server.core.ask(|reply| Event::Heartbeat(heartbeat, reply)).await?;
    Sealed::new(&server.secret, Some(&question), &orders).map(Json).map_err(Refusal::busy)
}
