//! The `Controller` service as JSON under `/v1/`, its OpenAPI description, and `/metrics`.

use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, Query, State};
use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{Extensions, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use serde::Serialize;
use tenantry_api::v1::controller_server::Controller;
use tenantry_api::v1::*;
use tenantry_usage::metrics::Page;
use tonic::{Code, Request, Status};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::{OpenApi, ToSchema};

use super::{Api, MAX_REQUEST_BYTES};

/// Makes a handler and its description for each operation, then `routes` and `Routes` of them all.
/// The handler's name is the operation's ID in the description.
macro_rules! operations {
    ($(
        #[doc = $summary:tt]
        $name:ident: $method:ident $path:tt $(with $security:tt)?
            => $call:ident($(Query<$query:ident>)? $(Json<$body:ident>)?) -> $reply:ident;
    )*) => {
        $(
            #[doc = $summary]
            #[utoipa::path($method, path = $path, $(params($query),)? $(request_body = $body,)?
                $(security(($security = [])),)? responses((status = OK, body = $reply), Problem))]
            async fn $name(
                State(api): State<Api>,
                caller: Extensions,
                $(query: Result<Query<$query>, QueryRejection>,)?
                $(body: Result<Json<$body>, JsonRejection>,)?
            ) -> Result<Json<$reply>, ApiError> {
                let mut request = Request::new(Default::default());
                *request.extensions_mut() = caller;
                $(Query::<$query>(*request.get_mut()) = query?;)?
                $(Json::<$body>(*request.get_mut()) = body?;)?
                Ok(Json(api.$call(request).await.map_err(ApiError)?.into_inner()))
            }
        )*

        fn routes() -> Router<Api> {
            Router::new()$(.route($path, $method($name)))*
        }

        #[derive(OpenApi)]
        #[openapi(
            info(title = "Tenantry", description = "Usage and limits of a cluster's workflows."),
            paths($($name),*)
        )]
        struct Routes;
    };
}

operations! {
    /// Totals by workflow.
    usage: get "/v1/usage" => get_usage(Query<UsageRequest>) -> UsageReply;
    /// Present rates by workflow.
    activity: get "/v1/activity" => get_activity(Query<ActivityRequest>) -> ActivityReply;
    /// The slowdown of each resource, and who waits behind whom there.
    resources: get "/v1/resources" => list_resources(Query<RecentRequest>) -> ResourcesReply;
    /// The latency of requests, by workflow.
    latency: get "/v1/latency" => get_latency(Query<RecentRequest>) -> LatencyReply;
    /// The connected agents.
    hosts: get "/v1/hosts" => list_hosts() -> HostsReply;
    /// The limits, and whether each is enforced.
    limits: get "/v1/limits" => list_limits() -> LimitsReply;
    /// Sets limits on one workflow.
    set_limits: post "/v1/limits" with "token" => set_limits(Json<SetLimitsRequest>) -> LimitsReply;
    /// Clears limits.
    clear_limits: delete "/v1/limits" with "token"
        => clear_limits(Query<ClearLimitsRequest>) -> LimitsReply;
    /// Makes the limits what a file says.
    apply_limits: post "/v1/limits/apply" with "token"
        => apply_limits(Json<ApplyLimitsRequest>) -> ApplyLimitsReply;
    /// Extends the limits of a run.
    renew_limits: post "/v1/limits/renew" with "token"
        => renew_limits(Json<RenewLimitsRequest>) -> LimitsReply;
    /// Who changed which limit, and when.
    audit: get "/v1/audit" => list_audit(Query<AuditRequest>) -> AuditReply;
    /// Takes latencies that an application has measured itself.
    push_latency: post "/v1/latency" with "token"
        => push_latency(Json<PushLatencyRequest>) -> PushLatencyReply;
    /// Where a workflow's time went, and behind whom.
    explain: get "/v1/explain" => explain(Query<ExplainRequest>) -> ExplainReply;
    /// Which of some names match no workflow.
    check_names: post "/v1/names/check" => check_names(Json<CheckNamesRequest>) -> CheckNamesReply;
    /// The policy, its SLOs and its throttles.
    policy: get "/v1/policy" => get_policy() -> PolicyReply;
    /// Runs a policy.
    apply_policy: post "/v1/policy" with "token"
        => apply_policy(Json<ApplyPolicyRequest>) -> PolicyReply;
    /// Ends the policy.
    clear_policy: delete "/v1/policy" with "token" => clear_policy() -> PolicyReply;
    /// What policies have changed, with the evidence.
    decisions: get "/v1/decisions" => list_decisions(Query<DecisionsRequest>) -> DecisionsReply;
    /// What the running policy sees.
    observations: get "/v1/observations" => list_observations() -> ObservationsReply;
    /// Sets an external policy's throttles on one host.
    set_throttles: post "/v1/throttles" with "token"
        => set_throttles(Json<SetThrottlesRequest>) -> DecisionsReply;
    /// The busiest workflows' rates over time.
    series: get "/v1/series" => get_series(Query<SeriesRequest>) -> SeriesReply;
    /// Waits, response times and limits over time.
    timeline: get "/v1/timeline" => get_timeline(Query<TimelineRequest>) -> TimelineReply;
    /// When a workflow missed its target or waited far more than usual, and behind whom.
    incidents: get "/v1/incidents" => list_incidents(Query<IncidentsRequest>) -> IncidentsReply;
    /// The rows of each kind that matter most now.
    summary: get "/v1/summary" => get_summary() -> SummaryReply;
    /// The store's health, from its name node.
    store: get "/v1/store" => get_store() -> StoreReply;
    /// Jobs and their progress, from the resource manager.
    jobs: get "/v1/jobs" => list_jobs(Query<JobsRequest>) -> JobsReply;
}

pub(super) fn router(api: Api) -> Router {
    routes()
        .route("/v1/openapi.json", get(async || Json(description())))
        .route("/metrics", get(metrics))
        .fallback(async || ApiError(Status::not_found("no such route; see /v1/openapi.json")))
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .with_state(api)
}

async fn metrics(State(api): State<Api>) -> Result<impl IntoResponse, ApiError> {
    let mut page =
        api.journal.metrics().map_err(|why| ApiError(Status::internal(why.to_string())))?;
    if api.journal.require_lead().is_ok() {
        page += &api.queries.metrics().await.map_err(ApiError)?;
    }
    Ok(([(CONTENT_TYPE, Page::CONTENT_TYPE)], page))
}

fn description() -> utoipa::openapi::OpenApi {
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
