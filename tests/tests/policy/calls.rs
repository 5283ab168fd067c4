//! Who calls whom, as the probes see it.

use serde_json::Value;
use tenantry_tests::scenarios::nginx_proxy;
use tenantry_tests::*;

fn backends_of(cluster: &Cluster, workflow: &str) -> Vec<String> {
    let calls = rows_in(&cluster.tenantry(&format!("explain {workflow} --json")).json(), "calls");
    let name =
        |call: &Value| format!("{}@{}", call["backend"], call["backend_host"]).replace('"', "");
    calls.iter().map(name).collect()
}

#[test]
fn a_connection_that_is_older_than_the_agent_counts_and_one_with_no_replies_does_not() {
    let (mut cluster, [talks, sinks]) =
        (Cluster::without_agents(), [(); 2].map(|()| Namespace::make()));
    let start = |workflow: &str, network: &Namespace, command: &str| {
        cluster.scope.child(workflow).sh(format!("exec {} {command}", network.enter())).start()
    };
    let _servers = [
        start("db", &talks, "tenantry-workload echo"),
        start("logs", &sinks, "tenantry-workload echo --discard"),
    ];
    [&talks, &sinks].iter().for_each(|network| network.await_listener(7000));
    let _clients = [
        start("web", &talks, "tenantry-workload client lines 127.0.0.1:7000 1 20 hello"),
        start(
            "web",
            &sinks,
            "bash -c 'while sleep 0.05; do echo line; done > /dev/tcp/127.0.0.1/7000'",
        ),
    ];
    cluster.start_agent("", "");
    eventually("the call is seen", || !backends_of(&cluster, "web").is_empty());
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!(backends_of(&cluster, "web"), ["db@a1"]);
    assert!(backends_of(&cluster, "db").is_empty());
}

#[test]
fn the_agent_is_no_backend_of_a_command_that_run_has_started() {
    let (mut cluster, network) = (Cluster::without_agents(), Namespace::make());
    cluster.start_agent(&cluster.scope.child("daemons").enter(), "");
    let serve = format!("exec {} tenantry-workload echo", network.enter());
    let _server = cluster.scope.child("db").sh(serve).start();
    network.await_listener(7000);
    let client = "tenantry-workload client lines 127.0.0.1:7000 1 20 hello";
    let _client = cluster.tenantry(&format!("run -w web -- {} {client}", network.enter())).start();
    let explain = || cluster.tenantry("explain web --json").outcome().stdout;
    eventually("the call is seen", || explain().contains("\"db\""));
    assert_eq!(backends_of(&cluster, "web"), ["db@a1"]);
}

#[test]
fn a_backend_on_another_host_is_found_through_nat_and_its_neighbour_is_throttled_there() {
    let (hosts, link) = (TwoHosts::start(), Link::make());
    let (cluster, [front, _], [_, back], [_, hog]) =
        (&hosts.cluster, hosts.cgroups("web"), hosts.cgroups("app"), hosts.cgroups("batch"));
    let rule = "add table ip nat; add chain ip nat in { type nat hook prerouting priority -100; }; \
                add rule ip nat in tcp dport 80 dnat to 10.77.0.2:7000";
    as_owner(|| sh(format!("{} nft \"$0\"", link.far.enter())).arg(rule).ok());
    let serve = "taskset -c 0 tenantry-workload compute 0.0.0.0:7000 4";
    let _backend = back.sh(format!("exec {} {serve}", link.far.enter())).start();
    link.far.await_listener(7000);
    let folder = scratch();
    let nginx = nginx_proxy(folder.path(), "10.77.0.2:80");
    let _front = front.sh(format!("exec {} taskset -c 1 {nginx}", link.near.enter())).start();
    link.near.await_listener(8000);
    let client_command = "taskset -c 1 tenantry-workload client http 127.0.0.1:8000 4 50 /";
    let _client = sh(format!("exec {} {client_command}", link.near.enter())).start();
    eventually("the call is seen", || backends_of(cluster, "web") == ["app@h2"]);

    let _hog = hog.sh("exec taskset -c 0 tenantry-workload mix 16 10").start();
    cluster.apply_policy("kind = 'latency-slo'\nworkflow.web.latency = '25ms'", "");
    eventually("the hog is throttled", || !cluster.limits().is_empty());
    let slo = || cluster.tenantry("policy show --json").json()["policy"]["slos"][0].clone();
    eventually("the target is met", || slo()["state"] == "met");
    assert!(
        cluster.limits().iter().all(|one| one["workflow"] == "batch" && one["scope"] == "host:h2")
    );
}
