//! The comparison that follows every test in a guest.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tenantry_tests::*;

#[test]
fn each_kind_of_leftover_fails_a_test_and_the_owners_changes_do_not() {
    let service = Service::start("idle", "ExecStart=/usr/bin/sleep 600");
    let cluster = Cluster::without_agents();
    let (namespace, cgroup) = (Namespace::make(), cluster.scope.child("job"));
    write(cgroup.dir.join("cgroup.max.descendants"), "7");
    as_owner(|| systemctl("set-property --runtime idle.service TasksMax=77"));

    // Not through the harness, these are as good as Tenantry's doing.
    let script = format!(
        "echo 3 > {}/cgroup.max.depth; mkdir {}/stray
         systemctl set-property --runtime idle.service IOAccounting=yes
         {} sh -ec 'tc qdisc add dev lo clsact; nft add table inet stray'",
        cgroup.dir.display(),
        service.cgroup.dir.display(),
        namespace.enter()
    );
    sh(script).ok();
    drop(namespace);
    let failure = catch_unwind(AssertUnwindSafe(|| drop(cluster))).unwrap_err();
    let report = failure.downcast_ref::<String>().unwrap();
    for leftover in [
        "/job: cgroup.max.depth is 3, not unset",
        "/stray: the cgroup is there",
        "properties of idle.service: IOAccounting is yes, not no",
        "/run/systemd/system.control/idle.service.d/50-IOAccounting.conf is [Service]",
        "qdisc ffff: of lo is qdisc clsact",
        "table inet stray is there",
    ] {
        assert!(report.contains(leftover), "{leftover} is not in {report}");
    }
    assert!(!report.contains("descendants") && !report.contains("TasksMax"), "{report}");
    systemctl("revert idle.service");
}
