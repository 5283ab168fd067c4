//! Pods that slow one another.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;
use tenantry_tests::kubernetes::{Pod, WatchedCluster};
use tenantry_tests::*;

use crate::pods::*;

/// All of them share one CPU.
fn spin_pinned(pod: &Pod, cores: f64) -> Process {
    let cpu = highest_cpus().next().expect("a CPU");
    pod.cgroup.sh(format!("exec taskset -c {cpu} tenantry-workload spin 120 {cores}")).start()
}

/// Returns the message of the victim's Event.
fn delay_a_pod(watched: &WatchedCluster) -> String {
    for name in ["shop", "bank"] {
        watched.api.create_namespace(name, &json!({}));
    }
    let victim = watched.create_pod("shop", &bare_pod("web", json!({})));
    let bystander = watched.create_pod("bank", &bare_pod("audit", json!({})));
    let hog = watched.create_pod("bank", &replica("etl", "v1", json!({})));
    let _usual = [spin_pinned(&victim, 0.3), spin_pinned(&bystander, 0.02)];
    // An incident is a wait that is unusual, so the agent has to see the usual first.
    std::thread::sleep(Duration::from_secs(3));
    let _hogs = [(); 6].map(|()| spin_pinned(&hog, 1.0));
    let event = watched.await_event("shop", &victim.uid, "Slowed", "for cpu on a1");

    let reply = watched.cluster.tenantry("explain k8s:shop/web --json").json();
    assert_eq!(reply["waits"][0]["behind"][0]["workflow"], "k8s:bank", "{reply}");
    assert_eq!(reply["waits"][0]["busiest"]["workflow"], "k8s:bank/etl/replica.v1", "{reply}");
    let explained = watched.cluster.tenantry("explain k8s:shop/web").ok();
    assert!(explained.contains("k8s:bank/etl/replica.v1"), "{explained}");
    event["message"].as_str().expect("a message").into()
}

#[test]
fn explain_names_a_noisy_pod_and_its_victims_event_does_not() {
    let message = delay_a_pod(&WatchedCluster::start(BY_WORKLOAD));
    assert!(message.ends_with("behind work outside this namespace.") && !message.contains("bank"));
}

#[test]
fn slow_the_event_names_it_too_if_the_operator_allows_that() {
    let mut watched = WatchedCluster::start(BY_WORKLOAD);
    watched.cluster.end_controller(Signal::TERM);
    watched.restart_controller("--name-neighbours");
    assert!(delay_a_pod(&watched).contains("k8s:bank/etl/replica.v1"));
}

#[test]
fn slow_a_fair_policy_shares_a_cpu_by_the_namespaces_weights() {
    let watched = WatchedCluster::start(BY_WORKLOAD);
    let pods = [("shop", "3"), ("bank", "1")].map(|(name, weight)| {
        watched.api.create_namespace(name, &json!({"tenantry/weight": weight}));
        watched.create_pod(name, &bare_pod("batch", json!({})))
    });
    let _hogs = pods.each_ref().map(|pod| [(); 4].map(|()| spin_pinned(pod, 1.0)));
    watched.cluster.apply_policy("kind = 'bottleneck-fair'", "");
    watched.await_event("bank", &pods[1].uid, "Throttled", "the policy's limit on k8s:bank");
    let used = || pods.each_ref().map(|pod| pod.cgroup.cpu_seconds());
    std::thread::sleep(Duration::from_secs(5));
    let before = used();
    std::thread::sleep(Duration::from_secs(10));
    let [shop, bank] = [0, 1].map(|at| used()[at] - before[at]);
    assert_near("shop's share", shop / (shop + bank), 0.75, 0.1);
}
