//! The `Controller` service as JSON under `/v1/`, its OpenAPI description, and `/metrics`.

use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, Query, State};
use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{Extensions, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Serialize;
use tenantry_api::v1::controller_server::Controller;
use tenantry_api::v1::*;
use tonic::{Code, Request, Status};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::{OpenApi, ToSchema};

use super::{Api, MAX_REQUEST_BYTES};
use crate::core::Event;

type Outcome<T> = Result<Json<T>, ApiError>;
type Parameters<T> = Result<Query<T>, QueryRejection>;
type Body<T> = Result<Json<T>, JsonRejection>;

pub(super) fn router(api: Api) -> Router {
    Router::new()
        .route("/v1/usage", get(usage))
        .route("/v1/activity", get(activity))
        .route("/v1/resources", get(resources))
        .route("/v1/latency", get(latency).post(push_latency))
        .route("/v1/explain", get(explain))
        .route("/v1/names/check", post(check_names))
        .route("/v1/hosts", get(hosts))
        .route("/v1/limits", get(limits).post(set_limits).delete(clear_limits))
        .route("/v1/limits/apply", post(apply_limits))
        .route("/v1/limits/renew", post(renew_limits))
        .route("/v1/audit", get(audit))
        .route("/v1/policy", get(policy).post(apply_policy).delete(clear_policy))
        .route("/v1/decisions", get(decisions))
        .route("/v1/observations", get(observations))
        .route("/v1/throttles", post(set_throttles))
        .route("/v1/series", get(series))
        .route("/v1/summary", get(summary))
        .route("/v1/store", get(store))
        .route("/v1/jobs", get(jobs))
        .route("/v1/openapi.json", get(async || Json(description())))
        .route("/metrics", get(metrics))
        .fallback(async || ApiError(Status::not_found("no such route; see /v1/openapi.json")))
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .with_state(api)
}

/// Totals by workflow.
#[utoipa::path(get, path = "/v1/usage", params(UsageRequest), responses((status = OK, body = UsageReply), Problem))]
async fn usage(State(api): State<Api>, query: Parameters<UsageRequest>) -> Outcome<UsageReply> {
    reply(api.get_usage(Request::new(query?.0)).await)
}

/// Present rates by workflow.
#[utoipa::path(get, path = "/v1/activity", params(ActivityRequest), responses((status = OK, body = ActivityReply), Problem))]
async fn activity(
    State(api): State<Api>,
    query: Parameters<ActivityRequest>,
) -> Outcome<ActivityReply> {
    reply(api.get_activity(Request::new(query?.0)).await)
}

/// The slowdown of each resource, and who waits behind whom there.
#[utoipa::path(get, path = "/v1/resources", params(RecentRequest), responses((status = OK, body = ResourcesReply), Problem))]
async fn resources(
    State(api): State<Api>,
    query: Parameters<RecentRequest>,
) -> Outcome<ResourcesReply> {
    reply(api.list_resources(Request::new(query?.0)).await)
}

/// The latency of requests, by workflow.
#[utoipa::path(get, path = "/v1/latency", params(RecentRequest), responses((status = OK, body = LatencyReply), Problem))]
async fn latency(
    State(api): State<Api>,
    query: Parameters<RecentRequest>,
) -> Outcome<LatencyReply> {
    reply(api.get_latency(Request::new(query?.0)).await)
}

/// The connected agents.
#[utoipa::path(get, path = "/v1/hosts", responses((status = OK, body = HostsReply), Problem))]
async fn hosts(State(api): State<Api>) -> Outcome<HostsReply> {
    reply(api.list_hosts(Request::new(HostsRequest {})).await)
}

/// The limits, and whether each is enforced.
#[utoipa::path(get, path = "/v1/limits", responses((status = OK, body = LimitsReply), Problem))]
async fn limits(State(api): State<Api>) -> Outcome<LimitsReply> {
    reply(api.list_limits(Request::new(LimitsRequest {})).await)
}

/// Sets limits on one workflow.
#[utoipa::path(post, path = "/v1/limits", request_body = SetLimitsRequest, security(("token" = [])),
    responses((status = OK, body = LimitsReply), Problem))]
async fn set_limits(
    State(api): State<Api>,
    caller: Extensions,
    body: Body<SetLimitsRequest>,
) -> Outcome<LimitsReply> {
    reply(api.set_limits(from(caller, body?.0)).await)
}

/// Clears limits.
#[utoipa::path(delete, path = "/v1/limits", params(ClearLimitsRequest), security(("token" = [])),
    responses((status = OK, body = LimitsReply), Problem))]
async fn clear_limits(
    State(api): State<Api>,
    caller: Extensions,
    query: Parameters<ClearLimitsRequest>,
) -> Outcome<LimitsReply> {
    reply(api.clear_limits(from(caller, query?.0)).await)
}

/// Makes the limits what a file says.
#[utoipa::path(post, path = "/v1/limits/apply", request_body = ApplyLimitsRequest, security(("token" = [])),
    responses((status = OK, body = ApplyLimitsReply), Problem))]
async fn apply_limits(
    State(api): State<Api>,
    caller: Extensions,
    body: Body<ApplyLimitsRequest>,
) -> Outcome<ApplyLimitsReply> {
    reply(api.apply_limits(from(caller, body?.0)).await)
}

/// Extends the limits of a run.
#[utoipa::path(post, path = "/v1/limits/renew", request_body = RenewLimitsRequest, security(("token" = [])),
    responses((status = OK, body = LimitsReply), Problem))]
async fn renew_limits(
    State(api): State<Api>,
    caller: Extensions,
    body: Body<RenewLimitsRequest>,
) -> Outcome<LimitsReply> {
    reply(api.renew_limits(from(caller, body?.0)).await)
}

/// Who changed which limit, and when.
#[utoipa::path(get, path = "/v1/audit", params(AuditRequest), responses((status = OK, body = AuditReply), Problem))]
async fn audit(State(api): State<Api>, query: Parameters<AuditRequest>) -> Outcome<AuditReply> {
    reply(api.list_audit(Request::new(query?.0)).await)
}

/// Takes latencies that an application has measured itself.
#[utoipa::path(post, path = "/v1/latency", request_body = PushLatencyRequest, security(("token" = [])),
    responses((status = OK, body = PushLatencyReply), Problem))]
async fn push_latency(
    State(api): State<Api>,
    caller: Extensions,
    body: Body<PushLatencyRequest>,
) -> Outcome<PushLatencyReply> {
    reply(api.push_latency(from(caller, body?.0)).await)
}

/// Where a workflow's time went, and behind whom.
#[utoipa::path(get, path = "/v1/explain", params(ExplainRequest), responses((status = OK, body = ExplainReply), Problem))]
async fn explain(
    State(api): State<Api>,
    query: Parameters<ExplainRequest>,
) -> Outcome<ExplainReply> {
    reply(api.explain(Request::new(query?.0)).await)
}

/// Which of some names match no workflow.
#[utoipa::path(post, path = "/v1/names/check", request_body = CheckNamesRequest,
    responses((status = OK, body = CheckNamesReply), Problem))]
async fn check_names(
    State(api): State<Api>,
    body: Body<CheckNamesRequest>,
) -> Outcome<CheckNamesReply> {
    reply(api.check_names(Request::new(body?.0)).await)
}

/// The policy, its SLOs and its throttles.
#[utoipa::path(get, path = "/v1/policy", responses((status = OK, body = PolicyReply), Problem))]
async fn policy(State(api): State<Api>) -> Outcome<PolicyReply> {
    reply(api.get_policy(Request::new(PolicyRequest {})).await)
}

/// Runs a policy.
#[utoipa::path(post, path = "/v1/policy", request_body = ApplyPolicyRequest, security(("token" = [])),
    responses((status = OK, body = PolicyReply), Problem))]
async fn apply_policy(
    State(api): State<Api>,
    caller: Extensions,
    body: Body<ApplyPolicyRequest>,
) -> Outcome<PolicyReply> {
    reply(api.apply_policy(from(caller, body?.0)).await)
}

/// Ends the policy.
#[utoipa::path(delete, path = "/v1/policy", security(("token" = [])),
    responses((status = OK, body = PolicyReply), Problem))]
async fn clear_policy(State(api): State<Api>, caller: Extensions) -> Outcome<PolicyReply> {
    reply(api.clear_policy(from(caller, PolicyRequest {})).await)
}

/// What policies have changed, with the evidence.
#[utoipa::path(get, path = "/v1/decisions", params(DecisionsRequest), responses((status = OK, body = DecisionsReply), Problem))]
async fn decisions(
    State(api): State<Api>,
    query: Parameters<DecisionsRequest>,
) -> Outcome<DecisionsReply> {
    reply(api.list_decisions(Request::new(query?.0)).await)
}

/// What the running policy sees.
#[utoipa::path(get, path = "/v1/observations", responses((status = OK, body = ObservationsReply), Problem))]
async fn observations(State(api): State<Api>) -> Outcome<ObservationsReply> {
    reply(api.list_observations(Request::new(ObservationsRequest {})).await)
}

/// Sets an external policy's throttles on one host.
#[utoipa::path(post, path = "/v1/throttles", request_body = SetThrottlesRequest, security(("token" = [])),
    responses((status = OK, body = DecisionsReply), Problem))]
async fn set_throttles(
    State(api): State<Api>,
    caller: Extensions,
    body: Body<SetThrottlesRequest>,
) -> Outcome<DecisionsReply> {
    reply(api.set_throttles(from(caller, body?.0)).await)
}

/// The busiest workflows' rates over time.
#[utoipa::path(get, path = "/v1/series", params(SeriesRequest), responses((status = OK, body = SeriesReply), Problem))]
async fn series(State(api): State<Api>, query: Parameters<SeriesRequest>) -> Outcome<SeriesReply> {
    reply(api.get_series(Request::new(query?.0)).await)
}

/// The rows of each kind that matter most now.
#[utoipa::path(get, path = "/v1/summary", responses((status = OK, body = SummaryReply), Problem))]
async fn summary(State(api): State<Api>) -> Outcome<SummaryReply> {
    reply(api.get_summary(Request::new(SummaryRequest {})).await)
}

/// The store's health, from its name node.
#[utoipa::path(get, path = "/v1/store", responses((status = OK, body = StoreReply), Problem))]
async fn store(State(api): State<Api>) -> Outcome<StoreReply> {
    reply(api.get_store(Request::new(StoreRequest {})).await)
}

/// Jobs and their progress, from the resource manager.
#[utoipa::path(get, path = "/v1/jobs", responses((status = OK, body = JobsReply), Problem))]
async fn jobs(State(api): State<Api>) -> Outcome<JobsReply> {
    reply(api.list_jobs(Request::new(JobsRequest {})).await)
}

async fn metrics(State(api): State<Api>) -> Result<impl IntoResponse, ApiError> {
    let mut page =
        api.journal.metrics().map_err(|why| ApiError(Status::internal(why.to_string())))?;
    if api.journal.require_lead().is_ok() {
        page += &api.core.ask(Event::GetMetrics).await.map_err(ApiError)?;
    }
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page))
}

fn from<T>(caller: Extensions, message: T) -> Request<T> {
    Request::from_parts(Default::default(), caller, message)
}

fn reply<T>(outcome: Result<tonic::Response<T>, Status>) -> Outcome<T> {
    outcome.map(|response| Json(response.into_inner())).map_err(ApiError)
}

fn description() -> utoipa::openapi::OpenApi {
    #[derive(OpenApi)]
    #[openapi(
        info(title = "Tenantry", description = "Usage and limits of a cluster's workflows."),
        paths(
            usage,
            activity,
            resources,
            latency,
            hosts,
            limits,
            set_limits,
            clear_limits,
            apply_limits,
            renew_limits,
            audit,
            push_latency,
            explain,
            check_names,
            policy,
            apply_policy,
            clear_policy,
            decisions,
            observations,
            set_throttles,
            series,
            summary,
            store,
            jobs
        )
    )]
    struct Routes;

    let mut description = Routes::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description.components.get_or_insert_default().add_security_scheme("token", bearer);
    description
}

/// Why a request was refused.
#[derive(Serialize, ToSchema, utoipa::IntoResponses)]
#[response(status = "default")]
struct Problem {
    error: String,
}

/// A gRPC status, as an HTTP error response.
pub struct ApiError(pub Status);

impl From<QueryRejection> for ApiError {
    fn from(rejection: QueryRejection) -> Self {
        Self(Status::invalid_argument(rejection.body_text()))
    }
}

impl From<JsonRejection> for ApiError {
    fn from(rejection: JsonRejection) -> Self {
        Self(Status::invalid_argument(rejection.body_text()))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = match self.0.code() {
            Code::InvalidArgument => StatusCode::BAD_REQUEST,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::ResourceExhausted | Code::FailedPrecondition => StatusCode::CONFLICT,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let mut response =
            (status, Json(Problem { error: self.0.message().into() })).into_response();
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
