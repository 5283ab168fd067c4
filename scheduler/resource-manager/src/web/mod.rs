//! The HTTP server, and the scheduler's own routes. YARN's are in `rest`.

mod access;
mod concurrency;
mod metrics;
mod rest;
mod rest_shell;
mod rest_submission;
mod rest_views;
mod summary;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use tenantry_access::{Caller, Ownership, Port, http};
use tenantry_api::masters::SCHEDULER_SUMMARY;
use tenantry_service::journal::Journal;
use tenantry_service::{Stop, Token};
use tenantry_yarn::messages::{
    AllocateRequest, DEFAULT_QUEUE, Drain, MAX_MESSAGE_BYTES, Placement, Submission,
};
use tenantry_yarn::status::{Overview, Status};
use tenantry_yarn::{ApiError, ApplicationId, JobToken, Signed, tenant_for_user};

use self::access::{Master, Owned, Visible, Worker};
use self::concurrency::Concurrency;
use crate::core::{Event, Handle};

type Answer<T> = Result<Json<T>, ApiError>;
type Shared = State<Arc<Server>>;

pub struct Server {
    core: Handle,
    journal: Journal,
    /// Its owner's.
    token: Token,
    /// The nodes', from which the job tokens are derived.
    secret: Token,
    ownership: Ownership,
    concurrency: Concurrency,
}

impl Server {
    pub fn new(
        core: Handle,
        journal: Journal,
        token: Token,
        secret: Token,
        ownership: Ownership,
    ) -> Arc<Self> {
        Arc::new(Self {
            core,
            journal,
            token,
            secret,
            ownership,
            concurrency: Concurrency::default(),
        })
    }

    fn default_tenant(&self, user: &str) -> String {
        tenant_for_user(self.ownership.default_workflow(user))
    }

    pub async fn serve(self: Arc<Self>, port: Port, stop: Stop) -> anyhow::Result<()> {
        let only_leader = || from_fn_with_state(self.clone(), access::only_leader);
        let for_daemons = Router::new()
            .route("/v1/applications/{id}/wishes", post(allocate))
            .route("/v1/heartbeats", post(heartbeat))
            .route_layer(only_leader())
            .merge(self.journal.routes_for_peers());
        let router = Router::new()
            .route("/v1/ids", post(new_id))
            .route("/v1/default-workflow", post(default_workflow))
            .route("/v1/applications", get(list).post(submit))
            .route("/v1/applications/{id}", get(status))
            .route("/v1/applications/{id}/kill", post(kill))
            .route("/v1/applications/{id}/pass", post(job_token))
            .route("/v1/overview", get(overview))
            .route("/v1/drains", post(drain))
            .merge(SCHEDULER_SUMMARY.route(tenantry_rpc::caller, summary::get))
            .merge(rest::routes())
            .layer(only_leader())
            .route("/metrics", get(metrics::page))
            .merge(self.journal.routes())
            .layer(from_fn_with_state(self.clone(), access::guard))
            .merge(for_daemons)
            .layer(DefaultBodyLimit::max(MAX_MESSAGE_BYTES));
        stop.run_until_cancelled(self.journal.ready()).await;
        http::serve(port, router.with_state(self), stop).await
    }
}

async fn new_id(
    State(server): Shared,
    Extension(caller): Extension<Caller>,
) -> Answer<ApplicationId> {
    server.core.ask(|reply| Event::NewId(caller.tenant().map(Into::into), reply)).await.map(Json)
}

async fn default_workflow(State(server): Shared, Json(user): Json<String>) -> Json<String> {
    Json(server.default_tenant(&user))
}

async fn submit(
    State(server): Shared,
    Extension(caller): Extension<Caller>,
    Json(submission): Json<Box<Submission>>,
) -> Answer<()> {
    caller.act_as(&submission.context.user)?;
    let own = server.default_tenant(&submission.context.user);
    server.ownership.check_workflow(&caller, &own, &submission.tenant)?;
    if submission.queue != DEFAULT_QUEUE {
        server.ownership.check_queue(&caller, &own, &submission.queue)?;
    }
    let action = format!("submit {}, as {}", submission.id.job(), submission.context.user);
    server
        .core
        .ask(|reply| Event::Submit(submission, caller.tenant().map(Into::into), reply))
        .await?;
    caller.audit(action);
    Ok(Json(()))
}

async fn list(State(server): Shared) -> Answer<Vec<Status>> {
    server.core.ask(Event::List).await.map(Json)
}

async fn status(Visible(status): Visible) -> Json<Status> {
    Json(status)
}

async fn kill(State(server): Shared, Owned(id, caller): Owned) -> Answer<Status> {
    let status = server.core.ask(|reply| Event::Kill(id, reply)).await?;
    caller.audit(format_args!("kill {}", id.job()));
    Ok(Json(status))
}

async fn job_token(State(server): Shared, Owned(id, _): Owned) -> Json<JobToken> {
    Json(JobToken::derive(&server.secret, id))
}

async fn overview(State(server): Shared) -> Answer<Overview> {
    server.core.ask(Event::Overview).await.map(Json)
}

async fn drain(
    State(server): Shared,
    Extension(caller): Extension<Caller>,
    Json(drain): Json<Drain>,
) -> Answer<()> {
    let action = format!("{} {}", if drain.is_draining { "drain" } else { "undrain" }, drain.host);
    server.core.ask(|reply| Event::Drain(drain, reply)).await?;
    caller.audit(action);
    Ok(Json(()))
}

async fn allocate(
    State(server): Shared,
    Master(id): Master,
    Json(request): Json<Box<AllocateRequest>>,
) -> Answer<Vec<Placement>> {
    server.core.ask(|reply| Event::Allocate(id, request, reply)).await.map(Json)
}

async fn heartbeat(
    State(server): Shared,
    _: Worker,
    Json(request): Json<Signed>,
) -> Answer<Signed> {
    let foreign = || {
        ApiError::unauthorized("this node has another scheduler.token than the resource manager")
    };
    let heartbeat = request.verify(&server.secret, None).ok_or_else(foreign)?;
    let response = server.core.ask(|reply| Event::Heartbeat(heartbeat, reply)).await?;
    Signed::new(&server.secret, Some(&request), &response).map(Json).map_err(ApiError::busy)
}
