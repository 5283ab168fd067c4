//! Why a caller is turned away.

use axum::http::StatusCode;

use crate::{Right, Role};

/// An authentication or authorization error.
#[derive(Debug, thiserror::Error)]
pub enum Denial {
    /// A browser calls for a page that came from elsewhere.
    #[error("pages from other origins may not call this API")]
    Origin,
    /// It calls loopback by a name that anybody's DNS could have given.
    #[error("call this daemon as localhost or by its IP address")]
    Name,
    /// It comes from another host in plaintext, and has no token.
    #[error("calls from other hosts need the token")]
    Remote,
    /// An anonymous caller wants to do more than read.
    #[error(
        "changes need the token: run as root, name a copy with --token-file, or send it as a bearer token"
    )]
    ReadOnly,
    /// It does not speak TLS.
    #[error("this port takes only TLS; name your certificates with --tls")]
    Plaintext,
    /// It speaks TLS, with neither a certificate nor a token.
    #[error("this takes a certificate or a token; `tenantry certs` makes them")]
    Anonymous,
    /// Its token is not one of ours.
    #[error("that is not a token of this cluster")]
    Token,
    /// Its certificate or token has expired.
    #[error("what was issued to {0} has expired")]
    Expired(String),
    /// It is on the revocation list.
    #[error("what was issued to {0} has been revoked")]
    Revoked(String),
    /// Its role lacks the right.
    #[error("{0} has the role {1}, and this takes {holders}", holders = .2.holders())]
    Role(String, Role, Right),
    /// It gives another's name.
    #[error("{0} may not act as {1:?}")]
    Impersonation(String, String),
    /// It calls from this host, and its socket was not found.
    #[error(
        "the kernel does not say who calls; a daemon needs AF_NETLINK and the module tcp_diag for that"
    )]
    Unidentified,
    /// A local user wants more than a submitter's rights.
    #[error("{0} is a plain user, and this takes root or the daemon's own user")]
    Unprivileged(String),
    /// It names a workflow that is not its own.
    #[error(
        "{user} may not use the workflow {named}, only {default} and those below it; an operator can add --allow-workflow {user}={named}"
    )]
    Workflow {
        /// Who calls.
        user: String,
        /// What they have asked for.
        named: String,
        /// Their own.
        default: String,
    },
    /// Likewise a queue.
    #[error("{0} may not use the queue {1}; an operator can add --allow-queue {0}={1}")]
    Queue(String, String),
}

impl Denial {
    /// 401 without a valid credential, and 403 without the right.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Origin
            | Self::Name
            | Self::Role(..)
            | Self::Impersonation(..)
            | Self::Unprivileged(_)
            | Self::Workflow { .. }
            | Self::Queue(..) => StatusCode::FORBIDDEN,
            _ => StatusCode::UNAUTHORIZED,
        }
    }
}
