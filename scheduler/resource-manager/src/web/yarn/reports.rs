//! The state, as the reports of YARN's client protocol.

use tenantry_yarn::hadoop::{AttemptId, wire};
use tenantry_yarn::status::{
    AttemptStatus, Endpoint, LiveContainer, Overview, QueueStatus, State, Status,
};
use tenantry_yarn::{Name, Resources};

const NOT_AVAILABLE: &str = "N/A";
const ROOT_QUEUE: &str = "root";

fn endpoint(attempt: Option<&AttemptStatus>) -> Endpoint {
    let unknown = || Endpoint {
        host: NOT_AVAILABLE.into(),
        rpc_port: -1,
        tracking_url: NOT_AVAILABLE.into(),
    };
    attempt.and_then(|it| it.endpoint.clone()).unwrap_or_else(unknown)
}

/// In YARN, an application whose master reports a failure is FINISHED. Here it is FAILED, since
/// with no history server MapReduce's client takes any FINISHED job for a success.
pub fn application(status: &Status) -> wire::ApplicationReport {
    use wire::ApplicationState as Yarn;
    let state = match status.state {
        State::Accepted => Yarn::Accepted,
        State::Running => Yarn::Running,
        State::Finished => Yarn::Finished,
        State::Failed => Yarn::Failed,
        State::Killed => Yarn::Killed,
    };
    let Endpoint { host, rpc_port, tracking_url } = endpoint(status.attempts.last());
    let attempt = AttemptId { application: status.id, number: status.attempts.len() as u32 };
    wire::ApplicationReport {
        id: status.id.into(),
        user: status.user.clone(),
        queue: status.queue.clone(),
        name: status.name.clone(),
        host,
        rpc_port,
        state: state.into(),
        original_tracking_url: tracking_url.clone(),
        tracking_url,
        diagnostics: status.message.clone().unwrap_or_default(),
        started: status.submitted_ms.cast_signed(),
        submitted: status.submitted_ms.cast_signed(),
        finished: status.ended_ms.unwrap_or(0).cast_signed(),
        final_status: wire::FinalStatus::from(status.state).into(),
        usage: wire::application_report::Usage {
            containers: status.containers as i32,
            used: status.held.into(),
            reserved: wire::Resource::default(),
            needed: status.held.into(),
        },
        attempt: attempt.into(),
        progress: status.done as f32,
        kind: status.kind.clone(),
        tags: status.tags.iter().cloned().collect(),
        priority: wire::Priority::default(),
    }
}

/// An empty list in the filter stands for all.
pub fn is_listed(
    report: &wire::ApplicationReport,
    filter: &wire::ListApplications,
    user: &str,
) -> bool {
    let lists = |list: &[String], own: &str| {
        list.is_empty() || list.iter().any(|it| it.eq_ignore_ascii_case(own))
    };
    let is_own_queue =
        |name: &String| name.trim_start_matches("root.").eq_ignore_ascii_case(&report.queue);
    let is_between = |time: i64, from: Option<i64>, to: Option<i64>| {
        (from.unwrap_or(0)..=to.unwrap_or(i64::MAX)).contains(&time)
    };
    lists(&filter.kinds, &report.kind)
        && (filter.queues.is_empty() || filter.queues.iter().any(is_own_queue))
        && (filter.states.is_empty() || filter.states.contains(&report.state))
        && (filter.users.is_empty() || filter.users.contains(&report.user))
        && (filter.tags.is_empty() || report.tags.iter().any(|tag| lists(&filter.tags, tag)))
        && (filter.scope() != wire::list_applications::Scope::Own || report.user == user)
        && filter.name.as_ref().is_none_or(|name| *name == report.name)
        && is_between(report.started, filter.started_from, filter.started_to)
        && is_between(report.finished, filter.finished_from, filter.finished_to)
}

pub fn attempts(status: &Status) -> Vec<wire::AttemptReport> {
    use wire::attempt_report::State as Yarn;
    let report = |(attempt, number): (&AttemptStatus, u32)| {
        let state = match status.state {
            _ if attempt.failure.is_some() => Yarn::Failed,
            State::Accepted if attempt.node.is_none() => Yarn::Scheduled,
            State::Accepted => Yarn::Launched,
            State::Running => Yarn::Running,
            State::Finished => Yarn::Finished,
            State::Failed => Yarn::Failed,
            State::Killed => Yarn::Killed,
        };
        let id = AttemptId { application: status.id, number };
        let Endpoint { host, rpc_port, tracking_url } = endpoint(Some(attempt));
        wire::AttemptReport {
            id: id.into(),
            host,
            rpc_port,
            original_tracking_url: tracking_url.clone(),
            tracking_url,
            diagnostics: attempt.failure.clone().unwrap_or_default(),
            state: state.into(),
            master: (&id.container(Name::master())).into(),
            started: attempt.began_ms.cast_signed(),
        }
    };
    status.attempts.iter().zip(1..).map(report).collect()
}

pub fn container(container: &LiveContainer) -> wire::ContainerReport {
    wire::ContainerReport {
        id: (&container.id).into(),
        size: container.resources.into(),
        node: wire::NodeId::of(&container.node),
        created: container.granted_ms.cast_signed(),
        state: wire::ContainerState::Running.into(),
        node_http_address: container.node.clone(),
    }
}

pub fn metrics(nodes: &[wire::NodeReport]) -> wire::ClusterMetrics {
    use wire::node_report::State::*;
    let [active, decommissioning, decommissioned, lost] =
        [Running, Decommissioning, Decommissioned, Lost]
            .map(|state| nodes.iter().filter(|node| node.state() == state).count() as i32);
    let all = active + decommissioning;
    wire::ClusterMetrics {
        nodes: wire::cluster_metrics::Nodes { all, decommissioned, active, lost, decommissioning },
    }
}

/// All of our queues are children of `root`. A queue's capacity is its part of the weights.
pub fn queue(
    request: &wire::OnQueue,
    overview: &Overview,
    applications: &[Status],
) -> Option<wire::QueueInfo> {
    let (total, _) = overview.totals();
    let weights: f64 = overview.queues.iter().map(|queue| queue.weight).sum();
    let info = |name: &str, path: String, weight: f64, held: Resources| {
        let own = applications.iter().filter(|it| name == ROOT_QUEUE || it.queue == name);
        wire::QueueInfo {
            name: name.into(),
            capacity: (weight / weights) as f32,
            max_capacity: 1.0,
            current_capacity: (held.dominant_share(total) * weights / weight) as f32,
            state: wire::queue_info::State::Running.into(),
            children: Vec::new(),
            applications: own.filter(|it| !it.state.is_final()).map(application).collect(),
            weight: weight as f32,
            path,
        }
    };
    let leaf =
        |it: &QueueStatus| info(&it.name, format!("{ROOT_QUEUE}.{}", it.name), it.weight, it.held);
    if request.name != ROOT_QUEUE {
        let name = request.name.trim_start_matches("root.");
        return overview.queues.iter().find(|queue| queue.name == name).map(leaf);
    }
    let children = overview.queues.iter().filter(|_| request.with_children).map(leaf).collect();
    let held = overview.queues.iter().map(|queue| queue.held).sum();
    Some(wire::QueueInfo { children, ..info(ROOT_QUEUE, ROOT_QUEUE.into(), weights, held) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_drops_root_from_a_queue_and_not_from_a_tag() {
        let report = wire::ApplicationReport {
            queue: "etl".into(),
            tags: vec!["root.cause".into()],
            ..wire::ApplicationReport::default()
        };
        let filter = wire::ListApplications {
            queues: vec!["root.etl".into()],
            tags: vec!["root.cause".into()],
            ..wire::ListApplications::default()
        };
        assert!(is_listed(&report, &filter, "ann"));
    }
}
