//! Limits on requests.

use tenantry_tests::*;

#[test]
fn slow_one_limit_holds_over_instances_that_start_idle_surge_and_die() {
    let Churn { rates, newcomer } = Churn::run(4.0);
    rates.iter().for_each(|(after, rate)| assert_near(after, *rate, Churn::LIMIT, 0.15));
    assert!(newcomer > Churn::LIMIT / 8.0, "{newcomer}");
}

#[test]
fn a_point_is_listed_as_enforced_only_while_a_daemon_has_it() {
    let cluster = Cluster::start();
    let reply = cluster.tenantry("limit set etl --point Test.Request=100/s --json").json();
    assert_eq!(reply["limits"][0]["caveat"], "no daemon in its scope has this point yet");

    let daemon = Steady::plain(cluster.dir(), &cluster.scope.child("daemon"));
    eventually("it is measured", || {
        cluster.limits()[0]["measured"].as_f64().is_some_and(|rate| (90.0..110.0).contains(&rate))
    });
    let limit = &cluster.limits()[0];
    assert!(
        limit["enforced"] == true && limit["mechanism"] == "meter" && limit["unit"] == "operations"
    );
    assert_near("the daemon's own count", daemon.rate_over(2.0), 100.0, 0.1);
    let mistaken = cluster.tenantry("limit set etl --point test.request=1kB/s").outcome();
    assert!(mistaken.stderr.contains("counts operations, so this is 1000/s"), "{mistaken:?}");

    drop(daemon);
    eventually("it is not enforced", || cluster.limits()[0]["enforced"] == false);
}

#[test]
fn slow_one_disk_limit_covers_a_workflows_own_process_and_its_requests() {
    let (writers, limit) = (TwoWriters::start(), Point::DiskWrite.modest_rate().1);
    let through_daemon = || writers.daemon.rate_over(1.0) * 65_536.0;
    eventually("each has its half", || (0.4..0.6).contains(&(through_daemon() / limit)));
    assert_near("both", writers.process.rate_over(4.0), limit, 0.1);
    writers.process.set_busy(false);
    eventually("the daemon has it all", || through_daemon() > 0.9 * limit);
    assert_near("the daemon alone", writers.process.rate_over(3.0), limit, 0.1);
}

#[test]
fn cpu_and_network_limits_hold_requests_back_by_what_they_cost() {
    let (cluster, link) = (Cluster::start(), Link::make());
    let cgroup = cluster.scope.child("daemon");
    let computing = Steady::start(cluster.dir(), &cgroup, "", ["", "--compute 10"]);
    eventually("it runs free", || computing.rate_over(0.5) > 50.0);
    assert_eq!(cluster.limit("etl", "--cpu 0.2")["mechanism"], "meter");
    eventually("it takes effect", || computing.rate_over(1.0) < 25.0);
    assert_near("cores", computing.rate_over(3.0) * 0.01, 0.2, 0.15);
    drop(computing);

    let _sink = sh(format!("exec {} tenantry-workload echo --discard", link.far.enter())).start();
    link.far.await_listener(7000);
    cluster.tenantry("limit set etl --net-out 2MB/s").ok();
    let sending =
        Steady::start(cluster.dir(), &cgroup, &link.near.enter(), ["", "--send 10.77.0.2:7000"]);
    eventually("it has spent its burst", || sending.total() > 200.0);
    assert_near("bytes", rate_over(3.0, || link.traffic().sent), 2e6, 0.15);
    assert_eq!(named(&cluster.rows(""), "etl")["net_dropped_packets"], 0);
}

#[test]
fn a_limit_that_a_daemon_cannot_enforce_says_so() {
    let cluster = Cluster::start();
    let daemon =
        Steady::start(cluster.dir(), &cluster.scope.child("daemon"), "", ["", "--unthrottled"]);
    eventually("it runs", || daemon.total() > 0.0);
    cluster.tenantry("limit set etl --cpu 0.1").ok();
    eventually("it is told", || cluster.caveat().contains("no control point"));
    assert_eq!(cluster.limits()[0]["enforced"], false);
}

#[test]
fn a_protected_workflow_is_not_throttled_under_its_parents_limit_or_its_own() {
    let cluster = Cluster::with_config("protect = ['etl/job']");
    let daemon = Steady::plain(cluster.dir(), &cluster.scope.child("daemon"));
    eventually("it runs", || daemon.total() > 0.0);
    cluster.tenantry("limit set etl --point test.request=10/s").ok();
    let own = cluster.tenantry("limit set etl/job --point test.request=10/s --json").json();
    assert_eq!(own["limits"][0]["caveat"], "a1: etl/job is protected, and never throttled");
    assert!(daemon.rate_over(1.0) > 100.0);
}

#[test]
fn a_throttled_backlog_lets_others_by_and_is_bounded() {
    let cluster = Cluster::start();
    cluster.tenantry("limit set etl --point test.request=20/s").ok();
    let flood = cluster.metered(&cluster.scope.child("daemon"), "", "flood 100000 1").json();
    assert_near("waiting", figure(&flood, "waiting"), 2.0 * 16_384.0, 0.01);
    assert!(figure(&flood, "memory_bytes") < 100.0 * MIB, "{flood}");
    // Behind the backlog, a request would wait for a quarter of an hour.
    assert!(figure(&flood["flooded"], "p99") < 1.0, "{flood}");
}
