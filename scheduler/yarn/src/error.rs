//! An error response, as a gRPC status or as the `RemoteException` that YARN's clients know.

use std::fmt::Display;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tenantry_access::Denial;
use tenantry_rpc::{Code, Status};

/// Why a daemon or a master will not do as asked.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// For programs.
    pub status: StatusCode,
    /// What people read.
    pub message: String,
    /// Whether another resource manager may do it.
    pub is_standby: bool,
}

impl ApiError {
    /// With any status.
    pub(crate) fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: format!("{message:#}"), is_standby: false }
    }

    /// The request is wrong.
    pub fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// The caller lacks the secret.
    pub fn unauthorized(message: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, message)
    }

    /// What it is about does not exist.
    pub fn not_found(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    /// The caller has been replaced or is needed no more, and should end.
    pub fn gone(message: impl Display) -> Self {
        Self::new(StatusCode::GONE, message)
    }

    /// This resource manager does not lead.
    pub fn standby(message: impl Display) -> Self {
        Self { is_standby: true, ..Self::busy(message) }
    }

    /// It may work later.
    pub fn busy(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }
}

impl From<Denial> for ApiError {
    fn from(denial: Denial) -> Self {
        let status =
            if matches!(denial, Denial::Remote) { StatusCode::FORBIDDEN } else { denial.status() };
        Self::new(status, denial)
    }
}

impl From<ApiError> for Status {
    fn from(error: ApiError) -> Self {
        let code = match error.status {
            _ if error.is_standby => Code::Unavailable,
            StatusCode::BAD_REQUEST => Code::InvalidArgument,
            StatusCode::UNAUTHORIZED => Code::Unauthenticated,
            StatusCode::FORBIDDEN => Code::PermissionDenied,
            StatusCode::NOT_FOUND => Code::NotFound,
            StatusCode::SERVICE_UNAVAILABLE => Code::ResourceExhausted,
            _ => Code::FailedPrecondition,
        };
        Self::new(code, error.message)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let class = match self.status {
            _ if self.is_standby => "org.apache.hadoop.ipc.StandbyException",
            StatusCode::BAD_REQUEST => "org.apache.hadoop.yarn.webapp.BadRequestException",
            StatusCode::NOT_FOUND => "org.apache.hadoop.yarn.webapp.NotFoundException",
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                "org.apache.hadoop.yarn.webapp.ForbiddenException"
            }
            _ => "org.apache.hadoop.yarn.exceptions.YarnException",
        };
        let exception = json!({
            "exception": class.rsplit('.').next(), "javaClassName": class, "message": self.message,
        });
        (self.status, Json(json!({"RemoteException": exception}))).into_response()
    }
}
