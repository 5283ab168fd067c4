//! The state, with the field names of YARN's REST API. Memory is in MiB there.

use serde_json::{Value, json};
use tenantry_yarn::Resources;
use tenantry_yarn::hadoop::wire;
use tenantry_yarn::messages::host_of;
use tenantry_yarn::status::{AttemptStatus, NodeStatus, Overview, QueueStatus, State, Status};

fn mib(resources: Resources) -> u64 {
    resources.memory_bytes >> 20
}

pub fn resources(resources: Resources) -> Value {
    json!({"memory": mib(resources), "vCores": resources.cores})
}

pub fn state(state: State) -> String {
    state.name().to_uppercase()
}

pub fn final_status(state: State) -> &'static str {
    wire::FinalStatus::from(state).as_str_name().trim_start_matches("FINAL_STATUS_")
}

pub fn node_state(node: &NodeStatus) -> &'static str {
    wire::node_report::State::from(node).as_str_name().trim_start_matches("STATE_")
}

pub fn info(overview: &Overview) -> Value {
    json!({
        "id": overview.started_ms, "startedOn": overview.started_ms, "state": "STARTED", "haState": "ACTIVE",
        "resourceManagerVersion": concat!("Tenantry ", env!("CARGO_PKG_VERSION")),
    })
}

pub fn metrics(overview: &Overview, applications: &[Status]) -> Value {
    let count = |state| applications.iter().filter(|status| status.state == state).count();
    let ((total, held), nodes) = (overview.totals(), &overview.nodes);
    let nodes_in = |state: &str| nodes.iter().filter(|node| node_state(node) == state).count();
    json!({
        "appsSubmitted": applications.len(), "appsPending": count(State::Accepted),
        "appsRunning": count(State::Running), "appsCompleted": count(State::Finished),
        "appsFailed": count(State::Failed), "appsKilled": count(State::Killed),
        "totalMB": mib(total), "allocatedMB": mib(held), "availableMB": mib(total - held),
        "totalVirtualCores": total.cores, "allocatedVirtualCores": held.cores,
        "availableVirtualCores": (total - held).cores,
        "containersAllocated": nodes.iter().map(|node| node.containers).sum::<usize>(),
        "totalNodes": nodes.len(), "activeNodes": nodes_in("RUNNING"), "lostNodes": nodes_in("LOST"),
        "decommissioningNodes": nodes_in("DECOMMISSIONING"),
        "decommissionedNodes": nodes_in("DECOMMISSIONED"),
    })
}

/// In the shape of YARN's fair scheduler.
pub fn scheduler(overview: &Overview) -> Value {
    let (total, held) = overview.totals();
    let queue = |queue: &QueueStatus| {
        json!({
            "type": "fairSchedulerLeafQueueInfo", "queueName": queue.name, "schedulingPolicy": "DRF",
            "weight": queue.weight, "usedResources": resources(queue.held),
            "demandResources": resources(queue.held + queue.wanted), "clusterResources": resources(total),
        })
    };
    json!({"type": "fairScheduler", "rootQueue": {
        "queueName": "root", "schedulingPolicy": "DRF",
        "usedResources": resources(held), "clusterResources": resources(total),
        "childQueues": {"queue": Value::from_iter(overview.queues.iter().map(queue))},
    }})
}

pub fn node(node: &NodeStatus) -> Value {
    let free = node.capacity - node.held;
    json!({
        "id": node.address, "nodeHostName": host_of(&node.address), "nodeHTTPAddress": node.address,
        "state": node_state(node), "lastHealthUpdate": node.last_heartbeat_ms, "numContainers": node.containers,
        "usedMemoryMB": mib(node.held), "availMemoryMB": mib(free),
        "usedVirtualCores": node.held.cores, "availableVirtualCores": free.cores,
    })
}

pub fn application(status: &Status) -> Value {
    json!({
        "id": status.id, "user": status.user, "name": status.name, "queue": status.queue,
        "applicationType": status.kind, "clusterId": status.id.stamp, "workflow": status.workflow,
        "applicationTags": Vec::from_iter(status.tags.iter().cloned()).join(","),
        "state": state(status.state), "finalStatus": final_status(status.state),
        "progress": status.done * 100.0, "diagnostics": status.message.as_deref().unwrap_or_default(),
        "startedTime": status.submitted_ms, "finishedTime": status.ended_ms.unwrap_or(0),
        "elapsedTime": status.elapsed_ms(),
        "amHostHttpAddress": status.attempts.last().and_then(|attempt| attempt.node.as_ref()),
        "allocatedMB": mib(status.held), "allocatedVCores": status.held.cores,
        "runningContainers": status.containers,
    })
}

pub fn attempts(status: &Status) -> Value {
    let attempt = |(attempt, number): (&AttemptStatus, u32)| {
        json!({
            "id": number, "appAttemptId": format!("{}_{number:06}", status.id.with_prefix("appattempt")),
            "startTime": attempt.began_ms, "nodeId": attempt.node, "nodeHttpAddress": attempt.node,
            "diagnosticsInfo": attempt.failure.as_deref().unwrap_or_default(),
        })
    };
    status.attempts.iter().zip(1..).map(attempt).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drained_node_is_not_counted_as_active() {
        let node_with = |is_alive, is_draining, containers| NodeStatus {
            address: "h:1".into(),
            is_alive,
            last_heartbeat_ms: 0,
            capacity: Resources::default(),
            held: Resources::default(),
            containers,
            applications: 0,
            is_draining,
        };
        let nodes = vec![
            node_with(true, false, 0),
            node_with(true, true, 1),
            node_with(true, true, 0),
            node_with(false, false, 0),
        ];
        let counts = metrics(&Overview { started_ms: 0, nodes, queues: Vec::new() }, &[]);
        for name in ["activeNodes", "decommissioningNodes", "decommissionedNodes", "lostNodes"] {
            assert_eq!(counts[name].as_u64(), Some(1), "{name}");
        }
    }
}
