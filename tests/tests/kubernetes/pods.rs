//! Pods' manifests, and what the kernel holds them to.

use serde_json::{Value, json};
use tenantry_tests::kubernetes::{Pod, WatchedCluster, pod_manifest};
use tenantry_tests::*;

pub const BY_WORKLOAD: &str = "pods = 'by-workload'";

pub fn bare_pod(name: &str, annotations: Value) -> Value {
    pod_manifest(json!({"name": name, "annotations": annotations}), "a1")
}

/// As a Deployment's ReplicaSet makes it. Nothing in its own name says so.
pub fn replica(deployment: &str, revision: &str, annotations: Value) -> Value {
    let mut pod = bare_pod(&format!("replica.{revision}"), annotations);
    pod["metadata"]["labels"] = json!({"pod-template-hash": revision, "example.com/team": "pay"});
    pod["metadata"]["ownerReferences"] = json!([{
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": format!("{deployment}-{revision}"),
        "uid": revision,
        "controller": true,
    }]);
    pod
}

#[track_caller]
pub fn await_quota(pod: &Pod, cores: Option<f64>) {
    let is_near = |quota: Option<f64>| match quota.zip(cores) {
        Some((quota, cores)) => (quota / cores - 1.0).abs() < 0.02,
        None => quota == cores,
    };
    eventually(&format!("the quota is {cores:?}"), || is_near(pod.cgroup.cpu_quota()));
}

/// Each as `WORKFLOW POINT SCOPE RATE SOURCE`.
pub fn limits(watched: &WatchedCluster) -> Vec<String> {
    let fields = ["workflow", "point", "scope", "rate", "source"];
    let line = |row: &Value| fields.map(|at| row[at].to_string().replace('"', "")).join(" ");
    watched.cluster.limits().iter().map(line).collect()
}

#[track_caller]
pub fn await_limits(watched: &WatchedCluster, expected: &[&str]) {
    let mut last = None;
    eventually(&format!("the limits are {expected:?}"), || {
        let listed = limits(watched);
        if last.replace(listed.clone()).as_ref() != Some(&listed) {
            println!("limits: {listed:?}");
        }
        listed == expected
    });
}
