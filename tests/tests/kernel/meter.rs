//! The probes' counters for a daemon's threads and sockets. The suite `meter` has the rest.

use tenantry_tests::*;

#[test]
fn four_workflows_in_one_process_are_told_apart_and_add_up() {
    for Comparison { what, seen, truth, overhead } in
        compare_four_workflows(if in_guest() { 10.0 } else { 5.0 })
    {
        // Unoptimised or emulated, a change of workflow is a fair part of a short poll.
        let truth = seen.clamp(truth, truth + overhead);
        assert_near(&what, seen, truth, margin(if what.starts_with("all") { 0.01 } else { 0.03 }));
    }
}

#[test]
fn a_daemon_in_a_pid_namespace_is_metered_and_its_child_joins_the_workflow() {
    let cluster = Cluster::start();
    let (daemon, contained) = (cluster.scope.child("daemon"), "unshare --pid --fork");
    let _parent = cluster
        .metered(&daemon, contained, "parent 'tenantry-workload spin 600 0.1 & wait'")
        .start();
    eventually("the child and its own child have moved", || {
        let cgroups = cluster
            .scope
            .descendants()
            .into_iter()
            .filter(|dir| dir.parent().is_some_and(|above| above.ends_with("etl.workflow")));
        cgroups.map(|dir| read(dir.join("cgroup.procs")).lines().count()).sum::<usize>() == 2
    });
    assert_eq!(daemon.processes().len(), 2, "unshare and the daemon stay");

    let steady = Steady::start(cluster.dir(), &daemon, contained, ["", "--compute 50"]);
    eventually("requests are charged", || {
        let rows = cluster.rows("-w etl");
        steady.total() > 0.0
            && rows.iter().any(|row| row["name"] == "etl/job" && figure(row, "cpu_seconds") > 0.5)
    });
}
