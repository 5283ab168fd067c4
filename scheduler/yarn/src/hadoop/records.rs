//! Our IDs, sizes, states and errors as YARN's records, and back.

use axum::http::StatusCode;
use tenantry_hdfs::{Exception, Kind};

use super::wire;
use crate::messages::{Exit, host_of};
use crate::status::{NodeStatus, State};
use crate::{ApiError, ApplicationId, ContainerId, Name, Resources};

/// One of an application's masters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttemptId {
    /// Whose it is.
    pub application: ApplicationId,
    /// From 1.
    pub number: u32,
}

impl AttemptId {
    /// That of one of its containers.
    pub fn container(self, name: Name) -> ContainerId {
        ContainerId { application: self.application, attempt: self.number, name }
    }
}

impl From<&ContainerId> for AttemptId {
    fn from(id: &ContainerId) -> Self {
        Self { application: id.application, number: id.attempt }
    }
}

impl From<ApplicationId> for wire::ApplicationId {
    fn from(id: ApplicationId) -> Self {
        Self { number: id.number.cast_signed(), stamp: id.stamp.cast_signed() }
    }
}

impl From<wire::ApplicationId> for ApplicationId {
    fn from(id: wire::ApplicationId) -> Self {
        Self { number: id.number.cast_unsigned(), stamp: id.stamp.cast_unsigned() }
    }
}

impl From<AttemptId> for wire::AttemptId {
    fn from(id: AttemptId) -> Self {
        Self { application: id.application.into(), number: id.number.cast_signed() }
    }
}

impl From<wire::AttemptId> for AttemptId {
    fn from(id: wire::AttemptId) -> Self {
        Self { application: id.application.into(), number: id.number.cast_unsigned() }
    }
}

/// A container that one of our own masters has named gets the number 0.
impl From<&ContainerId> for wire::ContainerId {
    fn from(id: &ContainerId) -> Self {
        let number = id.name.number().unwrap_or(0).cast_signed();
        Self { attempt: AttemptId::from(id).into(), number }
    }
}

impl From<wire::ContainerId> for ContainerId {
    fn from(id: wire::ContainerId) -> Self {
        AttemptId::from(id.attempt).container(Name::numbered(id.number.cast_unsigned()))
    }
}

impl wire::NodeId {
    /// For a node at `HOST:PORT`.
    pub fn of(address: &str) -> Self {
        let port = address.rsplit(':').next().and_then(|port| port.parse().ok());
        Self { host: host_of(address).into(), port: port.unwrap_or(0) }
    }
}

impl From<Resources> for wire::Resource {
    fn from(size: Resources) -> Self {
        let cores = size.cores.try_into().unwrap_or(i32::MAX);
        Self { memory_mib: (size.memory_bytes >> 20).cast_signed(), cores }
    }
}

impl From<wire::Resource> for Resources {
    fn from(size: wire::Resource) -> Self {
        let memory_bytes = u64::try_from(size.memory_mib).unwrap_or(0).saturating_mul(1 << 20);
        Self { cores: size.cores.try_into().unwrap_or(0), memory_bytes }
    }
}

impl wire::ContainerStatus {
    /// For a container that runs, or that has ended with an exit code.
    pub fn of(id: &ContainerId, end: Option<(&Exit, i32)>) -> Self {
        let state = if end.is_some() {
            wire::ContainerState::Complete
        } else {
            wire::ContainerState::Running
        };
        let diagnostics = match end {
            Some((Exit::Failed(why) | Exit::Interrupted(why), _)) => why.clone(),
            _ => String::new(),
        };
        Self { id: id.into(), state: state.into(), diagnostics, exit_code: end.map(|it| it.1) }
    }
}

impl From<State> for wire::FinalStatus {
    fn from(state: State) -> Self {
        match state {
            State::Accepted | State::Running => Self::Undefined,
            State::Finished => Self::Succeeded,
            State::Failed => Self::Failed,
            State::Killed => Self::Killed,
        }
    }
}

impl From<&NodeStatus> for wire::node_report::State {
    fn from(node: &NodeStatus) -> Self {
        match (node.is_alive, node.is_draining) {
            (false, _) => Self::Lost,
            (true, false) => Self::Running,
            (true, true) if node.is_idle() => Self::Decommissioned,
            (true, true) => Self::Decommissioning,
        }
    }
}

impl From<&NodeStatus> for wire::NodeReport {
    fn from(node: &NodeStatus) -> Self {
        Self {
            id: wire::NodeId::of(&node.address),
            http_address: node.address.clone(),
            rack: "/default-rack".into(),
            used: node.held.into(),
            capacity: node.capacity.into(),
            containers: node.containers as i32,
            state: wire::node_report::State::from(node).into(),
            last_heartbeat: node.last_heartbeat_ms.cast_signed(),
        }
    }
}

/// Hadoop's client tries again after the first two, and gives up after the others.
impl From<ApiError> for Exception {
    fn from(error: ApiError) -> Self {
        let kind = match error.status {
            _ if error.is_standby => Kind::Standby,
            StatusCode::SERVICE_UNAVAILABLE => Kind::Busy,
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Kind::Denied,
            StatusCode::NOT_FOUND => Kind::NoApplication,
            _ => Kind::Yarn,
        };
        kind.because(error)
    }
}
