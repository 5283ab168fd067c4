//! YARN's REST API, as far as it has a meaning here.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::header::LOCATION;
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tenantry_access::Caller;
use tenantry_yarn::ApiError;
use tenantry_yarn::status::Status;

use super::access::{Subject, Visible};
use super::rest_submission::Context;
use super::{Answer, Server, Shared, rest_views as views, rpc};
use crate::core::Event;

/// Hadoop's name for somebody who gives none.
const ANONYMOUS: &str = "dr.who";

pub fn routes() -> Router<Arc<Server>> {
    let cluster = Router::new()
        .route("/", get(info))
        .route("/info", get(info))
        .route("/metrics", get(metrics))
        .route("/scheduler", get(scheduler))
        .route("/nodes", get(nodes))
        .route("/nodes/{address}", get(node))
        .route("/apps", get(list).post(submit))
        .route("/apps/new-application", post(new_application))
        .route("/apps/{id}", get(application))
        .route("/apps/{id}/state", get(state).put(kill))
        .route("/apps/{id}/queue", get(queue))
        .route("/apps/{id}/appattempts", get(attempts));
    // Clients ask for /cluster to learn whether this is the resource manager in charge.
    Router::new()
        .route("/cluster", get(info))
        .nest("/ws/v1/cluster", cluster)
        .fallback(async |uri: Uri| ApiError::not_found(format!("{} is not supported", uri.path())))
}

async fn info(State(server): Shared) -> Answer<Value> {
    Ok(Json(json!({"clusterInfo": views::info(&server.core.ask(Event::Overview).await?)})))
}

async fn metrics(State(server): Shared) -> Answer<Value> {
    let (overview, all) =
        (server.core.ask(Event::Overview).await?, server.core.ask(Event::List).await?);
    Ok(Json(json!({"clusterMetrics": views::metrics(&overview, &all)})))
}

async fn scheduler(State(server): Shared) -> Answer<Value> {
    let overview = server.core.ask(Event::Overview).await?;
    Ok(Json(json!({"scheduler": {"schedulerInfo": views::scheduler(&overview)}})))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Filter {
    state: String,
    states: String,
    final_status: String,
    application_types: String,
    application_tags: String,
    user: Option<String>,
    queue: Option<String>,
    name: Option<String>,
    limit: Option<usize>,
    started_time_begin: Option<u64>,
    started_time_end: Option<u64>,
    finished_time_begin: Option<u64>,
    finished_time_end: Option<u64>,
}

impl Filter {
    fn admits(&self, status: &Status) -> bool {
        let is = |wanted: &Option<String>, own: &str| wanted.as_ref().is_none_or(|it| it == own);
        let is_between = |time: u64, from: Option<u64>, to: Option<u64>| {
            (from.unwrap_or(0)..=to.unwrap_or(u64::MAX)).contains(&time)
        };
        [&self.state, &self.states].iter().all(|states| lists(states, &status.state.name()))
            && lists(&self.final_status, views::final_status(status.state))
            && lists(&self.application_types, &status.kind)
            && (self.application_tags.is_empty()
                || status.tags.iter().any(|tag| lists(&self.application_tags, tag)))
            && is(&self.user, &status.user)
            && is(&self.queue, &status.queue)
            && is(&self.name, &status.name)
            && is_between(status.submitted_ms, self.started_time_begin, self.started_time_end)
            && is_between(
                status.ended_ms.unwrap_or(0),
                self.finished_time_begin,
                self.finished_time_end,
            )
    }
}

/// An empty list stands for all.
fn lists(list: &str, word: &str) -> bool {
    list.is_empty() || list.split(',').any(|listed| listed.trim().eq_ignore_ascii_case(word))
}

async fn nodes(State(server): Shared, Query(filter): Query<Filter>) -> Answer<Value> {
    let overview = server.core.ask(Event::Overview).await?;
    let chosen =
        overview.nodes.iter().filter(|node| lists(&filter.states, views::node_state(node)));
    Ok(Json(json!({"nodes": {"node": Value::from_iter(chosen.map(views::node))}})))
}

async fn node(State(server): Shared, Path(address): Path<String>) -> Answer<Value> {
    let overview = server.core.ask(Event::Overview).await?;
    let node = overview.nodes.iter().find(|node| node.address == address);
    let node = node.ok_or_else(|| ApiError::not_found(format!("there is no node {address}")))?;
    Ok(Json(json!({"node": views::node(node)})))
}

async fn list(State(server): Shared, Query(filter): Query<Filter>) -> Answer<Value> {
    let all = server.core.ask(Event::List).await?;
    let chosen =
        all.iter().filter(|status| filter.admits(status)).take(filter.limit.unwrap_or(usize::MAX));
    Ok(Json(json!({"apps": {"app": Value::from_iter(chosen.map(views::application))}})))
}

async fn new_application(server: Shared, caller: Extension<Caller>) -> Answer<Value> {
    let largest = server.core.ask(Event::Overview).await?.largest_container();
    let id = rpc::new_id(server.0, caller.0, ()).await?;
    Ok(Json(json!({
        "application-id": id,
        "maximum-resource-capability": views::resources(largest.unwrap_or_default()),
    })))
}

#[derive(Deserialize)]
struct Submitter {
    #[serde(rename = "user.name")]
    user: Option<String>,
    workflow: Option<String>,
}

async fn submit(
    server: Shared,
    caller: Extension<Caller>,
    Query(Submitter { user, workflow }): Query<Submitter>,
    body: Bytes,
) -> Result<impl IntoResponse, ApiError> {
    let context: Context = serde_json::from_slice(&body).map_err(ApiError::invalid)?;
    let user = user.unwrap_or_else(|| caller.name().unwrap_or(ANONYMOUS).into());
    let tenant = workflow.unwrap_or_else(|| server.default_tenant(&user));
    let submission = context.into_submission(user, tenant).map_err(ApiError::invalid)?;
    let location = format!("/ws/v1/cluster/apps/{}", submission.id);
    rpc::submit(server.0, caller.0, submission).await?;
    Ok((StatusCode::ACCEPTED, [(LOCATION, location)]))
}

async fn application(Visible(status): Visible) -> Json<Value> {
    Json(json!({"app": views::application(&status)}))
}

async fn state(Visible(status): Visible) -> Json<Value> {
    Json(json!({"state": views::state(status.state)}))
}

async fn queue(Visible(status): Visible) -> Json<Value> {
    Json(json!({"queue": status.queue}))
}

async fn attempts(Visible(status): Visible) -> Json<Value> {
    Json(json!({"appAttempts": {"appAttempt": views::attempts(&status)}}))
}

async fn kill(
    server: Shared,
    caller: Extension<Caller>,
    Subject(id): Subject,
    body: Bytes,
) -> Result<impl IntoResponse, ApiError> {
    let wanted: Value = serde_json::from_slice(&body).map_err(ApiError::invalid)?;
    if wanted["state"] != "KILLED" {
        return Err(ApiError::invalid("the only state that can be set is KILLED"));
    }
    let state = rpc::kill(server.0, caller.0, id).await?.state;
    let code = if state.is_final() { StatusCode::OK } else { StatusCode::ACCEPTED };
    Ok((code, Json(json!({"state": views::state(state)}))))
}
