//! Names and labels of root's Podman, with each of its databases.

use serde_json::json;
use tenantry_tests::*;

use crate::compose::{REPLICAS, WEB, assert_held, await_children, await_cpu_label, web};

fn containers_and_services_are_named_and_limited(mut podman: Podman) {
    // Some time after the last container has gone, systemd turns off the controllers in its slice.
    // The audit would put that down to the agent.
    podman.run("bystander", "", "exec sleep 900");
    let cluster = Cluster::on_whole_host();
    podman.run("solo", "--label tenantry/cpu=250m", "exec tenantry-workload spin 900");
    await_cpu_label(&cluster, "podman:solo", 0.25);
    assert_held("the container", &[podman.cgroup_of("solo")], 0.25);
    as_owner(|| podman.command("rm --force solo").ok());
    eventually("its limit is gone", || cluster.limits().is_empty());

    let services = json!({"web": web(&json!({"tenantry/cpu": "400m"}))});
    let project = ComposeProject::up(&podman.serve(), "shop", services);
    await_cpu_label(&cluster, WEB, 0.4);
    await_children(&cluster, WEB, &REPLICAS);
    assert_held("the service", &REPLICAS.map(|name| podman.cgroup_of(name)), 0.4);
    project.run("up --detach --force-recreate");
    assert_held("when recreated", &REPLICAS.map(|name| podman.cgroup_of(name)), 0.4);
    cluster.limit("podman:shop-web-1", "--cpu 0.1");
    assert_held("one replica", &[podman.cgroup_of(REPLICAS[0])], 0.1);
}

#[test]
fn slow_containers_and_services_are_named_and_limited_from_boltdb() {
    containers_and_services_are_named_and_limited(Podman::version_4());
}

#[test]
fn slow_containers_and_services_are_named_and_limited_from_sqlite() {
    containers_and_services_are_named_and_limited(Podman::version_5());
}
