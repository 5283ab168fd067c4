//! The state as readers see it. Commands and variables may hold secrets, and are left out.

use tenantry_yarn::messages::{Exit, FinalStatus};
use tenantry_yarn::status::{
    AttemptStatus, LiveContainer, NodeStatus, Overview, Progress, QueueStatus, State, Status,
};
use tenantry_yarn::{ApiError, ApplicationId};

use super::accounting::Accounting;
use super::application::{Application, Attempt, AttemptState, Phase, Record};
use super::nodes::Node;
use super::{Cluster, NODE_REPORT_WINDOW, millis};

impl Cluster {
    pub fn status(&self, id: ApplicationId) -> Result<Status, ApiError> {
        let unknown = || ApiError::not_found(format!("there is no application {id}"));
        let application = self.applications.get(&id).ok_or_else(unknown)?;
        Ok(Status { progress: application.record.progress.clone(), ..self.summary(application) })
    }

    pub fn list(&self) -> Vec<Status> {
        self.applications.values().map(|it| self.summary(it).without_output()).collect()
    }

    pub fn live_containers(&self, id: ApplicationId) -> Vec<LiveContainer> {
        let live = self.containers_of(id).filter(|(_, container)| container.is_live());
        live.map(|(id, container)| container.describe(id)).collect()
    }

    pub(super) fn node_status(&self, (address, node): (&String, &Node)) -> NodeStatus {
        let here = || self.containers.values().filter(|it| it.node == *address && it.is_live());
        NodeStatus {
            address: address.clone(),
            is_alive: node.is_alive(),
            last_heartbeat_ms: millis(node.last_heartbeat),
            capacity: node.capacity,
            held: here().map(|container| container.resources).sum(),
            containers: here().count(),
            applications: node.applications,
            is_draining: self.is_drained(address),
        }
    }

    pub fn overview(&self) -> Overview {
        let usage = Accounting::of(self);
        let queue = |(name, weight): (&String, &f64)| {
            let own = self.applications.values().filter(|it| it.queue() == name);
            let wanted = own.flat_map(|it| &it.pending).map(|it| it.ask.resources).sum();
            QueueStatus { name: name.clone(), weight: *weight, held: usage.held_by(name), wanted }
        };
        Overview {
            started_ms: self.last_id.stamp,
            nodes: self.nodes.iter().map(|node| self.node_status(node)).collect(),
            queues: self.settings.queues.iter().map(queue).collect(),
        }
    }

    fn summary(&self, application: &Application) -> Status {
        let Record { submission, submitted_ms, phase, attempts, progress, cost } =
            &application.record;
        let unregistered_ms = application.record.unregistered_ms();
        let end = match phase {
            Phase::Active => None,
            Phase::Ending { final_status } => Some(final_status).zip(unregistered_ms),
            Phase::Ended { final_status, at_ms } => {
                Some((final_status, unregistered_ms.unwrap_or(*at_ms)))
            }
        };
        let has_master = attempts.last().is_some_and(|last| match submission.context.is_yarn() {
            true => last.registration.is_some(),
            false => last.state != AttemptState::Waiting,
        });
        let (state, message) = match end {
            Some((FinalStatus::Succeeded, _)) => (State::Finished, None),
            Some((FinalStatus::Failed(why), _)) => (State::Failed, Some(why.clone())),
            Some((FinalStatus::Killed, _)) => (State::Killed, None),
            None if has_master => (State::Running, self.pending_reason(application)),
            None => (State::Accepted, self.pending_reason(application)),
        };
        let mean = progress.stages.values().sum::<f64>() / progress.stages.len().max(1) as f64;
        let own = || self.containers_of(submission.id).map(|(_, it)| it).filter(|it| it.is_live());
        Status {
            id: submission.id,
            name: submission.name.clone(),
            kind: submission.kind.clone(),
            user: submission.context.user.clone(),
            workflow: application.workflow(),
            queue: submission.queue.clone(),
            tags: submission.tags.clone(),
            state,
            message,
            submitted_ms: *submitted_ms,
            ended_ms: end.map(|(_, at_ms)| at_ms),
            // An empty sum is -0.
            done: if state == State::Finished { 1.0 } else { mean.clamp(0.0, 1.0).abs() },
            attempts: attempts.iter().map(describe).collect(),
            containers: own().count(),
            held: own().map(|container| container.resources).sum(),
            cost: *cost,
            progress: Progress::default(),
        }
    }

    /// Why an application gets nothing done.
    fn pending_reason(&self, application: &Application) -> Option<String> {
        let first =
            application.pending.first().filter(|it| self.now - it.since > NODE_REPORT_WINDOW)?;
        let mut own = self.containers_of(application.record.submission.id);
        if own.any(|(id, container)| container.is_wanted() && !id.name.is_master()) {
            return None;
        }
        Some(match self.nodes.values().any(Node::is_alive) {
            true if first.ask.name.is_master()
                && !Accounting::of(self).admits_master(first.ask.resources) =>
            {
                "it waits, since other jobs' masters hold half of the memory".into()
            }
            true => format!("it waits for a node with {} to spare", first.ask.resources),
            false => "it waits, since no node manager is running".into(),
        })
    }
}

fn describe(Attempt { began_ms, state, registration }: &Attempt) -> AttemptStatus {
    let (node, failure) = match state.clone() {
        AttemptState::Waiting => (None, None),
        AttemptState::Running { node } | AttemptState::Over { node, end: Exit::Succeeded } => {
            (Some(node), None)
        }
        AttemptState::Over { node, end: Exit::Failed(why) | Exit::Interrupted(why) } => {
            (Some(node), Some(why))
        }
    };
    let endpoint = registration.as_ref().map(|it| it.endpoint.clone());
    AttemptStatus { began_ms: *began_ms, node, failure, endpoint }
}
