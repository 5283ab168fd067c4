//! Where a workflow goes, and what is recorded on the way.

use tenantry_tests::*;

#[test]
fn a_workflow_survives_two_hops_a_queue_and_a_pool_and_a_batch_splits_three_to_one() {
    let (disk, network, cluster) = (Disk::make(), Namespace::make(), Cluster::start());
    let back = format!("back {}", disk.fill("journal", 8));
    let _daemons = [("front", 7001), ("middle", 7002), (&back, 7003)].map(|(role, port)| {
        let daemon =
            cluster.metered(&cluster.scope.child("daemon"), &network.enter(), role).start();
        network.await_listener(port);
        daemon
    });
    let clients = [("large", 3), ("small", 1)].map(|(name, size)| {
        let curl = format!(
            "curl -fsS --noproxy '*' -H 'baggage: a=b, tenantry.workflow={name}' --data-binary @-"
        );
        sh(format!(
            "head -c {size}000000 /dev/zero | {} {curl} 127.0.0.1:7001/{size}",
            network.enter()
        ))
        .start()
    });
    assert!(clients.map(|mut client| client.wait().success()) == [true; 2]);

    let rows = cluster.final_rows("", "disk_write_bytes");
    for (name, size) in [("large", 3.0), ("small", 1.0)] {
        let row = named(&rows, name);
        assert_near("its part of the write", figure(row, "disk_write_bytes"), size * MIB, 0.01);
        assert_near("its part of the CPU", figure(row, "cpu_seconds"), size * 0.1, 0.15);
        assert_near("its upload", figure(row, "net_received_bytes"), size * 1e6, 0.03);
    }
    let latency = rows_in(&cluster.tenantry("latency --since 1m --json").json(), "workflows");
    assert_eq!(named(&latency, "small")["requests"], 3, "one in each daemon");
    assert!((0.4..40.0).contains(&figure(named(&latency, "small"), "p50_seconds")));
    assert!(cluster.tenantry("latency --since 1m").ok().contains("large"));
}

#[test]
fn each_kind_of_resource_tells_who_waited_behind_whom() {
    let cluster = Cluster::start();
    let truths = json_lines(&cluster.metered(&cluster.scope.child("daemon"), "", "contend 3").ok());
    cluster.final_rows("", "cpu_seconds");
    let resources =
        rows_in(&cluster.curl("GET", "/v1/resources?since_seconds=60").json(), "resources");
    assert_eq!(truths.len(), 10);
    for truth in &truths {
        let [kind, name] = ["resource", "name"].map(|field| truth[field].as_str().unwrap());
        let resource = named(&resources, kind);
        let users = rows_in(resource, "workflows");
        let user = named(&users, name);
        assert_eq!(user["operations"], truth["operations"], "{kind}");
        assert_near(kind, figure(user, "hold_seconds"), figure(truth, "hold_seconds"), 0.25);
        let units = if kind == "test.semaphore" { 2.0 } else { 1.0 };
        assert_near(
            "load",
            figure(user, "load_seconds"),
            units * figure(user, "hold_seconds"),
            0.01,
        );
        if name == "victim" {
            assert_near("wait", figure(user, "wait_seconds"), figure(truth, "wait_seconds"), 0.1);
            assert!(
                user["behind"][0]["workflow"] == "hog"
                    && figure(&user["behind"][0], "share") > 0.95
            );
            assert!((1.3..2.5).contains(&figure(resource, "slowdown")), "{resource}");
        }
    }
    assert!(cluster.tenantry("resources --since 1m -w victim").ok().contains("hog 100%"));
}

#[test]
fn a_scope_that_never_ends_is_charged_as_it_goes() {
    let (cluster, day) = (Cluster::start(), "--compute 86400000");
    let _daemon = Steady::start(cluster.dir(), &cluster.scope.child("daemon"), "", ["", day]);
    let cpu = |name: &str| {
        cluster
            .rows("")
            .iter()
            .filter(|row| row["name"] == name)
            .map(|row| figure(row, "cpu_seconds"))
            .sum::<f64>()
    };
    eventually("the work is charged", || cpu("etl") > 3.0);
    assert!(cpu("daemon") < 0.5);
}
