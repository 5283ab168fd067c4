//! An answer that is no, in the shape that YARN's clients know.

use std::fmt::Display;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

/// Why a daemon or a master will not do as asked.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    /// What programs go by.
    pub status: StatusCode,
    /// What people read.
    pub message: String,
}

impl Refusal {
    /// With any status.
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: format!("{message:#}") }
    }

    /// The request is wrong.
    pub fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// The caller lacks the secret.
    pub fn unauthorised(message: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, message)
    }

    /// What it is about does not exist.
    pub fn not_found(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    /// The caller has been replaced or is needed no more, and should end.
    pub fn dismissed(message: impl Display) -> Self {
        Self::new(StatusCode::GONE, message)
    }

    /// It may work later.
    pub fn busy(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let class = match self.status {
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
