//! A rate for a workflow at a point, within a scope.

use std::fmt;
use std::time::SystemTime;

use crate::{AnyPoint, Label, Rate, Workflow};

/// Tells limits apart. Setting a limit again gives it a new ID.
pub type LimitId = u64;

/// Where a limit applies. All the use within its scope counts against one rate.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    /// Every host.
    Cluster,
    /// One host.
    Host(Label),
    /// One block device, on one host.
    Device {
        /// The host.
        host: Label,
        /// The whole device, never a partition.
        device: Label,
    },
}

impl Scope {
    /// The narrowest that these name. A device counts only on a host.
    pub fn new(host: Option<Label>, device: Option<Label>) -> Self {
        match (host, device) {
            (Some(host), Some(device)) => Self::Device { host, device },
            (host, _) => host.map_or(Self::Cluster, Self::Host),
        }
    }

    /// The one host, if there is one.
    pub fn host(&self) -> Option<&Label> {
        match self {
            Self::Cluster => None,
            Self::Host(host) | Self::Device { host, .. } => Some(host),
        }
    }

    /// The one device, if there is one.
    pub fn device(&self) -> Option<&Label> {
        match self {
            Self::Device { device, .. } => Some(device),
            _ => None,
        }
    }

    /// Whether it covers the use of `device`, or of no device, on a host that it includes.
    pub fn has_device(&self, device: Option<&Label>) -> bool {
        self.device().is_none_or(|only| device == Some(only))
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cluster => write!(f, "cluster"),
            Self::Host(host) => write!(f, "host:{host}"),
            Self::Device { host, device } => write!(f, "device:{host}/{device}"),
        }
    }
}

/// Who wants a limit. Limits of different sources all apply, and the tightest holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    /// A person or a script.
    Operator,
    /// One `tenantry run`, for as long as its command lasts.
    Run(u64),
    /// The policy, for as long as it renews the limit.
    Policy,
    /// An annotation of a pod or a namespace.
    Kubernetes,
    /// A label of a Docker or Podman container.
    Label,
}

impl Source {
    /// The name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Operator => "operator",
            Self::Run(_) => "run",
            Self::Policy => "policy",
            Self::Kubernetes => "kubernetes",
            Self::Label => "label",
        }
    }

    /// The reverse of [`Self::name`]. A run counts as an operator.
    pub fn named(name: &str) -> Self {
        let mut others = [Self::Policy, Self::Kubernetes, Self::Label].into_iter();
        others.find(|source| source.name() == name).unwrap_or(Self::Operator)
    }
}

/// A limit.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    /// Its identity.
    pub id: LimitId,
    /// The workflow, whose children it also covers.
    pub workflow: Workflow,
    /// Where the workflow waits.
    pub point: AnyPoint,
    /// Where it applies.
    pub scope: Scope,
    /// The most that the workflow may use in all of the scope.
    pub rate: Rate,
    /// Who wants it.
    pub source: Source,
    /// When it ends by itself.
    pub expires: Option<SystemTime>,
    /// Set if the workflow also lets all others go first, where the point can do that.
    pub low_priority: Option<LowPriority>,
    /// Why it was set.
    pub reason: Option<String>,
}

/// Which other cgroups a workflow's low priority extends to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LowPriority {
    /// The workflows that go first even from another branch of the cgroup tree.
    pub behind: Vec<Workflow>,
    /// Those that must not get a low priority along with it.
    pub spared: Vec<Workflow>,
}

impl Limit {
    /// An operator's, which has no ID yet and does not expire.
    pub fn new(workflow: Workflow, point: AnyPoint, scope: Scope, rate: Rate) -> Self {
        let (id, source, expires, low_priority, reason) = (0, Source::Operator, None, None, None);
        Self { id, workflow, point, scope, rate, source, expires, low_priority, reason }
    }

    /// Setting a limit replaces the one with the same key.
    pub fn key(&self) -> (Workflow, AnyPoint, Scope, Source) {
        (self.workflow.clone(), self.point.clone(), self.scope.clone(), self.source)
    }
}
