//! What the policies need of each kernel. The suite `policy` has the policies themselves.

use rustix::process::Signal;
use tenantry_tests::*;

#[test]
fn a_server_is_timed_on_a_connection_older_than_the_probe_and_its_client_is_not() {
    let (mut cluster, network) = (Cluster::without_agents(), Namespace::make());
    // Redis sees a timeout only at a tick. At its usual ten a second, a wait takes 0.2 or 0.3 s.
    let redis = format!("exec {} redis-server --save '' --hz 500", network.enter());
    let _server = cluster.scope.child("server").sh(redis).start();
    network.await_listener(6379);
    let log = cluster.dir().join("answers");
    let client_command = format!(
        "exec {} tenantry-workload client lines 127.0.0.1:6379 1 1000 'blpop none 0.2' > {}",
        network.enter(),
        log.display()
    );
    let _client = cluster.scope.child("client").sh(client_command).start();
    eventually("it has been answered", || std::fs::metadata(&log).is_ok_and(|log| log.len() > 0));
    cluster.start_agent("", "");

    let rows = || rows_in(&cluster.tenantry("latency --since 1m --json").json(), "workflows");
    eventually("it is timed", || rows().first().is_some_and(|row| figure(row, "requests") >= 10.0));
    let times = client_latencies(&log);
    let [server] = &rows()[..] else { panic!("{:?}", rows()) };
    assert_eq!(server["name"], "server");
    assert_near("the median", figure(server, "p50_seconds"), median(&times), margin(0.1));
}

#[test]
fn the_wait_for_a_quota_is_told_from_that_for_a_cpu() {
    let cluster = Cluster::start();
    let _load = Load::start(Point::Cpu, &cluster.scope.child("etl"));
    cluster.limit("etl", "--cpu 0.1");
    eventually("the quota is most of its wait", || {
        let reply = cluster.tenantry("explain etl --since 3s --json").json();
        let longest = &reply["waits"][0];
        longest["resource"] == "throttle" && (1.5..3.6).contains(&figure(longest, "seconds"))
    });
}

#[test]
fn a_deferring_workflow_is_idle_and_gets_its_own_weight_back_when_the_agent_is_killed() {
    let mut cluster = Cluster::start();
    let cgroup = cluster.scope.child("etl");
    let (dir, weight) = match is_hybrid() {
        true => (cgroup.v1_dir("cpu"), "cpu.shares"),
        false => {
            cluster.scope.enable_controller("cpu");
            (cgroup.dir.clone(), "cpu.weight")
        }
    };
    write(dir.join(weight), "300");
    let load = Load::start(Point::Cpu, &cgroup);
    write(dir.join("cgroup.procs"), load.id().to_string());
    cluster.apply_policy("kind = 'external'", "");
    eventually("it is idle", || {
        cluster.defer("etl");
        read(dir.join("cpu.idle")).trim() == "1"
    });
    cluster.agents[0].end(Signal::KILL);
    eventually("it is as before", || {
        ["cpu.idle", weight].map(|file| read(dir.join(file))) == ["0\n", "300\n"]
    });
}
