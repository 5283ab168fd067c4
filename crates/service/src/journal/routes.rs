//! The routes that every master has, whether it leads or not.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use tenantry_access::http::bearer;
use tenantry_access::{Caller, Denial, Right};
use tenantry_rpc::Status;

use super::{Backend, Etcd, HaState, Journal};

tenantry_rpc::methods! { protobuf, 0;
    CHECKPOINT = "/tenantry.v1.Journal/GetCheckpoint": () => Bytes,
}

impl Journal {
    /// `/v1/status` and `/v1/backup`, to go behind a guard that gives each request its [`Caller`].
    pub fn routes<S>(&self) -> Router<S> {
        let routes =
            Router::new().route("/v1/status", get(status)).route("/v1/backup", get(backup));
        routes.with_state(self.clone())
    }

    /// The call for its checkpoint, which needs no guard. It takes a token that only etcd gives out.
    pub fn routes_for_peers<S>(&self) -> Router<S> {
        CHECKPOINT.route(admit_peer, checkpoint).with_state(self.clone())
    }
}

async fn status(
    State(journal): State<Journal>,
    Extension(caller): Extension<Caller>,
) -> Result<Json<HaState>, ApiError> {
    caller.require(Right::Read)?;
    Ok(Json(journal.ha_state()))
}

async fn backup(
    State(journal): State<Journal>,
    Extension(caller): Extension<Caller>,
) -> Result<Vec<u8>, ApiError> {
    caller.require(Right::Operate)?;
    caller.audit("take a backup");
    let failed = |why| ApiError(StatusCode::SERVICE_UNAVAILABLE, format!("{why:#}"));
    Ok(journal.backup().await.map_err(failed)?.to_bytes())
}

fn admit_peer(journal: &Journal, head: &Parts) -> Result<Arc<Etcd>, Status> {
    match (&journal.backend, bearer(&head.headers)) {
        (Backend::Etcd(etcd), Some(token)) if etcd.token.matches(token) => Ok(etcd.clone()),
        _ => Err(Status::unauthenticated("this is only for the other masters")),
    }
}

async fn checkpoint(_: Journal, etcd: Arc<Etcd>, (): ()) -> Result<Bytes, Status> {
    let failed = |why| Status::data_loss(format!("{why:#}"));
    etcd.checkpoint_bytes().await.map(Bytes::from).map_err(failed)
}

struct ApiError(StatusCode, String);

impl From<Denial> for ApiError {
    fn from(denial: Denial) -> Self {
        Self(denial.status(), denial.to_string())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({"error": self.1}))).into_response()
    }
}
