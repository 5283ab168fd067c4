//! Role-based access control (RBAC): the roles, and what each may do.

use std::str::FromStr;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, IntoEnumIterator};

/// What a certificate or a token makes its holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumIter)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// A person who watches, or Prometheus.
    Reader,
    /// A tenant, or one of their jobs.
    Submitter,
    /// Whoever runs the cluster.
    Operator,
    /// A host that runs only an agent.
    Agent,
    /// A host that also runs a master, a data node or a node manager.
    Node,
}

/// What a route or a call asks of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// To see the state of the cluster, and files as their permissions allow.
    Read,
    /// To write files, likewise.
    Write,
    /// To start and stop jobs.
    Submit,
    /// To change limits and policies, and to run the masters.
    Operate,
    /// To push latencies.
    Measure,
    /// To speak as a host's agent.
    Report,
    /// To speak as a daemon of the store or the scheduler.
    Serve,
    /// To go by any user's name.
    Impersonate,
}

impl Role {
    /// Whether it has a right.
    pub fn may(self, right: Right) -> bool {
        use Right::*;
        let rights: &[Right] = match self {
            Self::Reader => &[Read],
            Self::Submitter => &[Read, Write, Submit],
            Self::Operator => &[Read, Write, Submit, Operate, Measure, Impersonate],
            Self::Agent => &[Measure, Report],
            Self::Node => &[Read, Write, Measure, Report, Serve, Impersonate],
        };
        rights.contains(&right)
    }

    /// The DNS name that stands for it in a certificate, and that no host can have.
    pub(crate) fn dns_name(self) -> String {
        format!("{self}.tenantry.invalid")
    }
}

impl Right {
    /// The roles that have it, in words.
    pub(crate) fn holders(self) -> String {
        let holders = Role::iter().filter(|role| role.may(self));
        holders.map(|role| role.to_string()).collect::<Vec<_>>().join(" or ")
    }
}

impl FromStr for Role {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let role = Self::iter().find(|role| role.to_string().eq_ignore_ascii_case(text.trim()));
        let names = || Vec::from_iter(Self::iter().map(|role| role.to_string())).join(", ");
        role.with_context(|| format!("a role is one of {}", names()))
    }
}
