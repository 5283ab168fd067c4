//! An API server that is away, restarts, or has forgotten what a watch would resume from.

use rustix::process::Signal;
use serde_json::json;
use tenantry_tests::kubernetes::WatchedCluster;
use tenantry_tests::*;

use crate::pods::*;

#[test]
fn the_last_known_limits_stay_while_the_api_server_is_away_and_catch_up_afterwards() {
    let mut watched = WatchedCluster::start(BY_WORKLOAD);
    watched.api.create_namespace("shop", &json!({"tenantry/disk-iops": "500"}));
    let limited = json!({"tenantry/cpu": "100m"});
    let pod = watched.create_pod("shop", &replica("cart", "v1", limited.clone()));
    let doomed = watched.create_pod("shop", &bare_pod("doomed", limited));
    let _spinner = pod.spin(1.0);
    let known = [
        "k8s:shop disk-iops cluster 500.0 kubernetes",
        "k8s:shop/cart/replica.v1 cpu host:a1 0.1 kubernetes",
        "k8s:shop/doomed cpu host:a1 0.1 kubernetes",
    ];
    await_limits(&watched, &known);
    await_quota(&pod, Some(0.1));
    for file in ["annotations.json", "pods.json"].map(|name| watched.cluster.dir().join(name)) {
        eventually("it is saved", || file.exists() && read(&file).contains("doomed"));
    }

    watched.api.stop();
    eventually("status tells of both daemons", || watched.warnings().len() == 2);
    println!("{:#?}", watched.warnings());
    assert!(watched.warnings().iter().all(|it| it.contains("cannot watch the API server at")));

    watched.cluster.end_controller(Signal::KILL);
    watched.restart_controller("");
    eventually("the agent is back", || {
        assert!(pod.cgroup.cpu_quota().is_some());
        watched.cluster.limits().iter().any(|row| row["enforced"] == true)
    });
    watched.cluster.agents[0].end(Signal::TERM);
    watched.start_agent();
    await_quota(&pod, Some(0.1));
    assert_eq!(limits(&watched), known);

    watched.api.start_again();
    eventually("status is calm", || watched.warnings().is_empty());
    watched.annotate(&pod.path, json!({"tenantry/cpu": "150m"}));
    await_quota(&pod, Some(0.15));

    // Stopped, the controller sees no failed call, only the end of its watch and then 410 Gone.
    signal(watched.cluster.controller_id(), Signal::STOP);
    watched.api.expire_watches(|api| {
        api.patch(&pod.path, &json!({"metadata": {"annotations": {"tenantry/cpu": "50m"}}}));
        api.patch("/api/v1/namespaces/shop", &json!({"metadata": {"annotations": null}}));
        api.delete(&doomed.path);
    });
    signal(watched.cluster.controller_id(), Signal::CONT);
    await_limits(&watched, &["k8s:shop/cart/replica.v1 cpu host:a1 0.05 kubernetes"]);
    await_quota(&pod, Some(0.05));
}

#[test]
fn slow_status_tells_of_an_api_server_that_hangs_and_of_missing_rights() {
    let watched = WatchedCluster::start("");
    let is_told = |text: &str| watched.warnings().iter().any(|it| it.contains(text));
    signal(watched.api.id(), Signal::STOP);
    eventually("status tells", || is_told("cannot watch the API server"));
    signal(watched.api.id(), Signal::CONT);
    eventually("status is calm", || watched.warnings().is_empty());

    let mut watched = watched;
    watched.api.delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/tenantry-agent");
    watched.cluster.agents[0].end(Signal::TERM);
    watched.start_agent();
    eventually("status names the right", || {
        watched.warnings().iter().any(|it| it.starts_with("a1: ") && it.contains("cannot list"))
    });
}
