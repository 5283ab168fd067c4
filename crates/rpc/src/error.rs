//! Why a call has failed, and what gRPC's status codes mean between our daemons.

use std::error::Error;
use std::fmt::Display;

use axum::http::StatusCode;
use tenantry_access::Denial;
use tonic::{Code, Status};

/// Why a call has failed.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// No answer came, or none that makes sense.
    #[error("{0}")]
    NoResponse(String),
    /// Only standbys have answered, which they do with [`Code::Unavailable`].
    #[error("{0}")]
    Standby(String),
    /// The server has returned an error.
    #[error("{}", .0.message())]
    Rejected(Status),
}

impl CallError {
    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        self.code().is_none() || self.is_busy()
    }

    /// Whether the server is there, and wants to be asked again.
    pub fn is_busy(&self) -> bool {
        self.code() == Some(Code::ResourceExhausted)
    }

    /// A denial proves nothing, since a standby or another daemon at that port gives one too.
    pub(crate) fn is_from_leader(&self) -> bool {
        self.code().is_some() && !self.is_denial()
    }

    pub(crate) fn is_denial(&self) -> bool {
        matches!(self.code(), Some(Code::Unauthenticated | Code::PermissionDenied))
    }

    /// That of the server's error. None if no leader has answered.
    pub fn code(&self) -> Option<Code> {
        if let Self::Rejected(status) = self { Some(status.code()) } else { None }
    }

    pub(crate) fn no_response(from: impl Display, why: impl Display) -> Self {
        Self::NoResponse(format!("no answer from {from}: {why}"))
    }

    pub(crate) fn of_status(from: impl Display, status: Status) -> Self {
        match (status.source(), status.code()) {
            // Only a failure on the way has a source.
            (Some(source), _) => Self::no_response(from, root_cause(source)),
            (_, Code::Unimplemented) => {
                Self::no_response(from, "it is another kind of daemon, or of another release")
            }
            (_, Code::Unknown | Code::Internal | Code::Cancelled) => {
                Self::no_response(from, status.message())
            }
            (_, Code::Unavailable) => Self::Standby(format!("{from}: {}", status.message())),
            _ => Self::Rejected(status),
        }
    }

    /// One error for those of several masters. A rejection says the most.
    pub(crate) fn and(self, other: Self) -> Self {
        match (self, other) {
            (rejected @ Self::Rejected(_), _) | (_, rejected @ Self::Rejected(_)) => rejected,
            (Self::NoResponse(one), Self::NoResponse(other)) => {
                Self::NoResponse(one + "; " + &other)
            }
            (one, other) => Self::Standby(format!("{one}; {other}")),
        }
    }
}

/// The status for a caller without a credential, or without the right.
pub fn denied(denial: Denial) -> Status {
    match denial.status() {
        StatusCode::UNAUTHORIZED => Status::unauthenticated(denial.to_string()),
        _ => Status::permission_denied(denial.to_string()),
    }
}

/// The innermost error's message. The outer ones say no more than "transport error".
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&it| it.source()).last().unwrap_or(error).to_string()
}
