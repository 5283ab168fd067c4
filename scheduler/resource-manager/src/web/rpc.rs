//! The scheduler's own calls. YARN's REST API and RPC go through the same functions.

use std::sync::Arc;

use axum::Router;
use tenantry_access::Caller;
use tenantry_api::masters::SCHEDULER_SUMMARY;
use tenantry_rpc::caller;
use tenantry_yarn::messages::{AllocateRequest, DEFAULT_QUEUE, Drain, Placement, Submission};
use tenantry_yarn::status::Status;
use tenantry_yarn::{ApiError, ApplicationId, JobToken, Signed, calls};

use super::{Server, access, summary};
use crate::core::Event;

type Result<T> = std::result::Result<T, ApiError>;

/// To go behind [`access::guard`].
pub fn for_users() -> Router<Arc<Server>> {
    Router::new()
        .merge(calls::NEW_ID.route(caller, new_id))
        .merge(calls::DEFAULT_WORKFLOW.route(caller, default_workflow))
        .merge(calls::SUBMIT.route(caller, submit))
        .merge(
            calls::LIST
                .route(caller, async |it: Arc<Server>, _, ()| it.core.ask(Event::List).await),
        )
        .merge(calls::STATUS.route(|_, head| Ok(access::viewer(head)), status))
        .merge(calls::KILL.route(caller, kill))
        .merge(calls::JOB_TOKEN.route(caller, job_token))
        .merge(
            calls::OVERVIEW
                .route(caller, async |it: Arc<Server>, _, ()| it.core.ask(Event::Overview).await),
        )
        .merge(calls::DRAIN.route(caller, drain))
        .merge(SCHEDULER_SUMMARY.route(caller, summary::get))
}

/// These go by a job token or by a MAC.
pub fn for_daemons() -> Router<Arc<Server>> {
    calls::ALLOCATE
        .route(
            |server: &Arc<Server>, head| Ok(JobToken::verify(&server.secret, &head.headers)?),
            allocate,
        )
        .merge(calls::HEARTBEAT.route(|_, head| Ok(access::require_node(head)?), heartbeat))
}

pub async fn new_id(server: Arc<Server>, caller: Caller, (): ()) -> Result<ApplicationId> {
    server.core.ask(|reply| Event::NewId(caller.tenant().map(Into::into), reply)).await
}

async fn default_workflow(server: Arc<Server>, _: Caller, user: String) -> Result<String> {
    Ok(server.default_tenant(&user))
}

pub async fn submit(server: Arc<Server>, caller: Caller, submission: Submission) -> Result<()> {
    caller.act_as(&submission.context.user)?;
    let own = server.default_tenant(&submission.context.user);
    server.ownership.check_workflow(&caller, &own, &submission.tenant)?;
    if submission.queue != DEFAULT_QUEUE {
        server.ownership.check_queue(&caller, &own, &submission.queue)?;
    }
    let action = format!("submit {}, as {}", submission.id.job(), submission.context.user);
    let tenant = caller.tenant().map(Into::into);
    server.core.ask(|reply| Event::Submit(submission.into(), tenant, reply)).await?;
    caller.audit(action);
    Ok(())
}

/// As far as the viewer may see it.
pub async fn status(
    server: Arc<Server>,
    viewer: Option<Caller>,
    id: ApplicationId,
) -> Result<Status> {
    let status = server.core.ask(|reply| Event::Status(id, reply)).await?;
    let is_owner = viewer.is_some_and(|viewer| viewer.act_as(&status.user).is_ok());
    Ok(if is_owner { status } else { status.without_output() })
}

pub async fn kill(server: Arc<Server>, caller: Caller, id: ApplicationId) -> Result<Status> {
    access::require_owner(&server, &caller, id).await?;
    let status = server.core.ask(|reply| Event::Kill(id, reply)).await?;
    caller.audit(format_args!("kill {}", id.job()));
    Ok(status)
}

async fn job_token(server: Arc<Server>, caller: Caller, id: ApplicationId) -> Result<JobToken> {
    access::require_owner(&server, &caller, id).await?;
    Ok(JobToken::derive(&server.secret, id))
}

async fn drain(server: Arc<Server>, caller: Caller, drain: Drain) -> Result<()> {
    let action = format!("{} {}", if drain.is_draining { "drain" } else { "undrain" }, drain.host);
    server.core.ask(|reply| Event::Drain(drain, reply)).await?;
    caller.audit(action);
    Ok(())
}

async fn allocate(
    server: Arc<Server>,
    id: ApplicationId,
    request: AllocateRequest,
) -> Result<Vec<Placement>> {
    server.core.ask(|reply| Event::Allocate(id, request.into(), reply)).await
}

async fn heartbeat(server: Arc<Server>, (): (), request: Signed) -> Result<Signed> {
    let foreign = || {
        ApiError::unauthorized("this node has another scheduler.token than the resource manager")
    };
    let heartbeat = request.verify(&server.secret, None).ok_or_else(foreign)?;
    let response = server.core.ask(|reply| Event::Heartbeat(heartbeat, reply)).await?;
    Signed::new(&server.secret, Some(&request), &response).map_err(ApiError::busy)
}
