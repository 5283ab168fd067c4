//! Who is calling, and whether they may.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use crate::{Channel, Denial, Identity, LocalUser, Origin, Peer, Right, Role, local};

/// What a connection and a request have proved. It displays as in the audit trail.
#[derive(Clone, Debug, derive_more::Display)]
pub enum Caller {
    /// Anybody on loopback, in plaintext. They may read.
    #[display("an anonymous caller")]
    Anonymous,
    /// One who may do anything, by their name in the audit trail: root or the daemon's own user,
    /// whoever has its token, or any remote client of a store that allows plaintext.
    Admin(String),
    /// Any other user of this host, with a submitter's rights.
    #[display("{} (uid {})", _0.name.escape_debug(), _0.uid)]
    Local(Arc<LocalUser>),
    /// The holder of a certificate or of a signed token.
    #[display("{} ({}) from {_1}", _0.name.escape_debug(), _0.role)]
    Verified(Identity, IpAddr),
}

impl Caller {
    /// Where no token is sent. Plaintext from another host is then trusted, as in HDFS's simple authentication.
    pub fn by_connection(peer: &Peer) -> Result<Self, Denial> {
        match &peer.channel {
            Channel::Plain => match &peer.origin {
                Origin::Remote => Ok(Self::Admin(format!("plaintext from {}", peer.ip))),
                Origin::Local(user) if user.is_trusted => {
                    Ok(Self::Admin(format!("uid {}", user.uid)))
                }
                Origin::Local(user) => Ok(Self::Local(user.clone())),
                Origin::Unknown => Err(Denial::Unidentified),
            },
            Channel::Rejected => Err(Denial::Plaintext),
            Channel::Secure(None) => Err(Denial::Anonymous),
            Channel::Secure(Some(identity)) => Self::verified(identity.clone(), peer.ip),
        }
    }

    /// Likewise where a caller can start jobs. A service's account may only read there, and
    /// being a superuser of the store gives nobody another's Unix user.
    pub fn submitter(peer: &Peer) -> Result<Self, Denial> {
        let caller = Self::by_connection(peer)?;
        Ok(match &peer.origin {
            Origin::Local(user) if user.may_submit => Self::Local(user.clone()),
            Origin::Local(user) if !local::is_privileged(user.uid) => Self::Anonymous,
            _ => caller,
        })
    }

    pub(crate) fn verified(identity: Identity, ip: IpAddr) -> Result<Self, Denial> {
        identity.check().map(|()| Self::Verified(identity, ip))
    }

    /// Fails unless it has a right.
    pub fn require(&self, right: Right) -> Result<(), Denial> {
        match self {
            Self::Anonymous if right != Right::Read => Err(Denial::ReadOnly),
            Self::Local(user) if !Role::Submitter.may(right) => {
                Err(Denial::Unprivileged(user.name.clone()))
            }
            Self::Verified(Identity { name, role, .. }, _) if !role.may(right) => {
                Err(Denial::Role(name.clone(), *role, right))
            }
            _ => Ok(()),
        }
    }

    /// Fails unless it is `user`, or may impersonate anybody.
    pub fn act_as(&self, user: &str) -> Result<(), Denial> {
        match self.tenant() {
            Some(name) if name != user => Err(Denial::Impersonation(name.into(), user.into())),
            _ => Ok(()),
        }
    }

    /// The name that has been signed for it, or that the kernel gives it.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Verified(identity, _) => Some(&identity.name),
            Self::Local(user) => Some(&user.name),
            Self::Anonymous | Self::Admin(_) => None,
        }
    }

    /// Its name, if it may act only as that.
    pub fn tenant(&self) -> Option<&str> {
        let may_impersonate =
            matches!(self, Self::Verified(it, _) if it.role.may(Right::Impersonate));
        self.name().filter(|_| !may_impersonate)
    }

    /// Whether it is a system account of this host, which no person logs in as.
    pub fn is_service_account(&self) -> bool {
        matches!(self, Self::Local(user) if !user.may_submit)
    }

    /// The workflows of the jobs that the call may be from.
    pub(crate) fn job_workflows(&self) -> impl Iterator<Item = &str> {
        let workflows = match self {
            Self::Verified(identity, _) => identity.workflow.as_slice(),
            Self::Local(user) => &user.workflows,
            Self::Anonymous | Self::Admin(_) => &[],
        };
        workflows.iter().map(String::as_str)
    }

    /// Ends if it is revoked.
    pub async fn revocation(&self) {
        match self {
            Self::Verified(identity, _) => identity.revocation().await,
            _ => std::future::pending().await,
        }
    }

    /// Writes what it does to the daemon's log.
    pub fn audit(&self, action: impl fmt::Display) {
        tracing::info!("audit: {self}: {}", action.to_string().escape_debug());
    }
}
