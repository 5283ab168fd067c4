//! Nodes, and what their heartbeats change.
//!
//! ```text
//! Alive ──silent for too long, or shut down──▶ Lost ──a heartbeat──▶ Alive
//! ```

use std::collections::BTreeMap;
use std::time::Duration;

use tenantry_yarn::messages::{
    Completion, ContainerStatus, Drain, Exit, Heartbeat, HeartbeatResponse, Launch, host_of,
};
use tenantry_yarn::status::Cost;
use tenantry_yarn::{ApiError, ApplicationId, ContainerId, Resources, exit_code};

use super::Cluster;
use super::container::{Container, State, StopCause};

const MAX_NODES: usize = 10_000;
/// After an ID has been given out, nodes report often for this long, so that its master starts soon.
const SUBMISSION_WINDOW: Duration = Duration::from_secs(60);

pub struct Node {
    pub capacity: Resources,
    pub last_heartbeat: Duration,
    pub state: NodeState,
    /// How many it keeps files for.
    pub applications: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum NodeState {
    Alive { incarnation: u64 },
    Lost,
}

impl Node {
    pub fn is_alive(&self) -> bool {
        self.state != NodeState::Lost
    }
}

impl Cluster {
    pub fn heartbeat(&mut self, heartbeat: Heartbeat) -> Result<HeartbeatResponse, ApiError> {
        let Heartbeat { node: address, incarnation, capacity, containers, applications, .. } =
            heartbeat;
        let Some(capacity) = capacity else {
            self.mark_lost(&address, "was shut down");
            return Ok(HeartbeatResponse::default());
        };
        let state = NodeState::Alive { incarnation };
        if self.nodes.get(&address).is_none_or(|known| known.state != state) {
            self.mark_lost(&address, "was restarted");
            self.make_room_for_node()?;
            self.is_dirty = true;
        }
        self.nodes.insert(
            address.clone(),
            Node { capacity, last_heartbeat: self.now, state, applications: applications.len() },
        );

        if self.is_recovering() {
            containers.iter().for_each(|reported| self.adopt(&address, reported));
        }
        let seen: BTreeMap<_, _> = containers.into_iter().map(|it| (it.id, it.end)).collect();
        for id in self.containers_on(&address) {
            let reported = seen.get(&id).map(Option::as_ref);
            let container = self.containers.get_mut(&id).expect("it was just listed");
            if let Some(end) = container.observe(reported) {
                let cost = reported.flatten().map(|end| end.cost).unwrap_or_default();
                self.container_ended(&id, end, cost);
            }
        }
        self.schedule();

        let mut response = self.heartbeat_response(&address);
        // An end is not in the journal, so the node has to remember it until the master has seen it.
        let ended = seen.into_iter().filter_map(|(id, end)| end.map(|_| id));
        response.keep.extend(ended.filter(|id| self.containers.contains_key(id)));
        let is_over = |id: &ApplicationId| {
            self.applications.get(id).is_none_or(|it| !it.is_active())
                && !self.containers_of(*id).any(|(_, container)| container.is_wanted())
        };
        response.finished_applications = applications.into_iter().filter(is_over).collect();
        Ok(response)
    }

    pub fn drain(&mut self, Drain { host, is_draining }: Drain) -> Result<(), ApiError> {
        let is_known = self.drained.contains(&host)
            || self.nodes.keys().any(|address| host_of(address) == host);
        match is_draining {
            _ if !is_known => {
                return Err(ApiError::not_found(format!("no node manager runs on {host}")));
            }
            true if self.drained.len() >= MAX_NODES => {
                return Err(ApiError::invalid(format!("{MAX_NODES} hosts are drained")));
            }
            true => self.drained.insert(host),
            false => self.drained.remove(&host),
        };
        Ok(())
    }

    pub(super) fn is_drained(&self, address: &str) -> bool {
        self.drained.contains(host_of(address))
    }

    /// Marks nodes whose heartbeats have timed out as lost.
    pub(super) fn expire_nodes(&mut self) {
        let is_late = |node: &Node| {
            node.is_alive() && self.now - node.last_heartbeat > self.settings.dead_after
        };
        let late = self.nodes.iter().filter(|(_, node)| is_late(node));
        for address in late.map(|(address, _)| address.clone()).collect::<Vec<_>>() {
            self.mark_lost(&address, "has missed its heartbeats");
        }
    }

    fn mark_lost(&mut self, address: &str, how: &str) {
        let Some(node) = self.nodes.get_mut(address) else { return };
        node.state = NodeState::Lost;
        let exit = Exit::Interrupted(format!("its node, {address}, {how}"));
        let end = Completion { exit, code: exit_code::ABORTED, cost: Cost::default() };
        for id in self.containers_on(address) {
            let container = self.containers.get_mut(&id);
            if let Some(end) = container.and_then(|it| it.observe(Some(Some(&end)))) {
                self.container_ended(&id, end, Default::default());
            }
        }
    }

    fn make_room_for_node(&mut self) -> Result<(), ApiError> {
        if self.nodes.len() >= MAX_NODES {
            self.nodes.retain(|_, node| node.is_alive());
        }
        let is_full = self.nodes.len() >= MAX_NODES;
        if is_full { Err(ApiError::busy(format!("there are {MAX_NODES} nodes"))) } else { Ok(()) }
    }

    /// Takes on a container that an earlier resource manager granted.
    fn adopt(&mut self, address: &str, ContainerStatus { id, resources, .. }: &ContainerStatus) {
        let Some(application) = self.applications.get_mut(&id.application) else { return };
        if application.has_ended() || self.containers.contains_key(id) {
            return;
        }
        let (node, resources) = (address.into(), *resources);
        let mut container =
            Container { node, resources, granted_at: self.now, state: State::Running };
        if application.is_current(id.attempt) {
            application.pending.retain(|pending| pending.ask.name != id.name);
        } else {
            container.stop(StopCause::Released);
        }
        self.containers.insert(id.clone(), container);
    }

    fn containers_on(&self, address: &str) -> Vec<ContainerId> {
        let here = self.containers.iter().filter(|(_, it)| it.node == address && it.is_live());
        here.map(|(id, _)| id.clone()).collect()
    }

    fn heartbeat_response(&self, address: &str) -> HeartbeatResponse {
        let is_busy = self.now - self.last_id_at < SUBMISSION_WINDOW
            || self.applications.values().any(|it| !it.has_ended());
        let mut response = HeartbeatResponse { is_busy, ..HeartbeatResponse::default() };
        for (id, container) in self.containers.iter().filter(|(_, it)| it.node == address) {
            response.keep.extend(container.is_wanted().then(|| id.clone()));
            if let State::Granted { command } = &container.state
                && !command.is_empty()
            {
                let application = &self.applications[&id.application];
                response.start.push(Launch {
                    id: id.clone(),
                    workflow: application.workflow(),
                    command: command.clone(),
                    resources: container.resources,
                    context: application.record.submission.context.clone(),
                    submitted_ms: application.record.submitted_ms,
                });
            }
        }
        response
    }
}
