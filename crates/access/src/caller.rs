//! Who is calling, and whether they may.

use std::fmt;
use std::net::IpAddr;

use axum::http::StatusCode;

use crate::{Channel, Identity, Peer, Right, Role};

/// What a connection and a request have proved.
#[derive(Clone, Debug)]
pub enum Caller {
    /// Anybody on loopback, in plaintext. They may read.
    Visitor,
    /// One who may do anything, by their name in the audit trail: the daemon's own user on its
    /// socket, whoever has its token, or any client of a store that allows plaintext.
    Owner(String),
    /// The holder of a certificate or of a signed token.
    Known(Identity, IpAddr),
}

/// Why a caller is turned away.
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
    /// A visitor wants to do more than read.
    #[error(
        "changes need the token: run as root, name a copy with --token-file, or send it as a bearer token"
    )]
    ReadOnly,
    /// It does not speak TLS.
    #[error("this port takes only TLS; name your certificates with --tls")]
    Plaintext,
    /// It speaks TLS, and shows nothing.
    #[error("this takes a certificate or a token; `tenantry certs` makes them")]
    Anonymous,
    /// Its token is not one of ours.
    #[error("that is not a token of this cluster")]
    Token,
    /// Its time is up.
    #[error("what was issued to {0} has expired")]
    Expired(String),
    /// It is on the list.
    #[error("what was issued to {0} has been revoked")]
    Revoked(String),
    /// Its role falls short.
    #[error("{0} has the role {1}, and this takes {holders}", holders = .2.holders())]
    Role(String, Role, Right),
    /// It gives another's name.
    #[error("{0} may not act as {1:?}")]
    Impostor(String, String),
}

impl Denial {
    /// 401 for want of a credential that holds, and 403 for want of a right.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Origin | Self::Name | Self::Role(..) | Self::Impostor(..) => {
                StatusCode::FORBIDDEN
            }
            _ => StatusCode::UNAUTHORIZED,
        }
    }
}

impl Caller {
    /// Where no token is sent. Plaintext then takes everybody at their word, as HDFS does.
    pub fn by_connection(peer: &Peer) -> Result<Self, Denial> {
        match &peer.channel {
            Channel::Plain => Ok(Self::Owner(format!("plaintext from {}", peer.ip))),
            Channel::Unwanted => Err(Denial::Plaintext),
            Channel::Secure(None) => Err(Denial::Anonymous),
            Channel::Secure(Some(identity)) => Self::known(identity.clone(), peer.ip),
        }
    }

    pub(crate) fn known(identity: Identity, ip: IpAddr) -> Result<Self, Denial> {
        identity.check().map(|()| Self::Known(identity, ip))
    }

    /// Insists on a right.
    pub fn require(&self, right: Right) -> Result<(), Denial> {
        match self {
            Self::Visitor if right != Right::Read => Err(Denial::ReadOnly),
            Self::Known(Identity { name, role, .. }, _) if !role.may(right) => {
                Err(Denial::Role(name.clone(), *role, right))
            }
            _ => Ok(()),
        }
    }

    /// Insists that it is `user`, or may stand in for anybody.
    pub fn act_as(&self, user: &str) -> Result<(), Denial> {
        match self.name() {
            Some(name) if name != user && self.require(Right::Impersonate).is_err() => {
                Err(Denial::Impostor(name.into(), user.into()))
            }
            _ => Ok(()),
        }
    }

    /// The name that has been signed for it.
    pub fn name(&self) -> Option<&str> {
        if let Self::Known(identity, _) = self { Some(&identity.name) } else { None }
    }

    /// Ends if it is revoked.
    pub async fn revocation(&self) {
        match self {
            Self::Known(identity, _) => identity.revocation().await,
            _ => std::future::pending().await,
        }
    }

    /// Writes what it does to the daemon's log.
    pub fn audit(&self, action: impl fmt::Display) {
        tracing::info!("audit: {self}: {}", action.to_string().escape_debug());
    }
}

/// As in the audit trail.
impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Visitor => f.write_str("a visitor"),
            Self::Owner(name) => f.write_str(name),
            Self::Known(Identity { name, role, .. }, ip) => {
                write!(f, "{} ({role}) from {ip}", name.escape_debug())
            }
        }
    }
}
