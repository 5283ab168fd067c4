//! Network limits delay packets, and harm neither connections nor neighbours.

use rustix::process::Signal;
use tenantry_tests::*;

/// Sets a limit on a workflow that may have no process yet, and returns its cgroup.
pub fn limited(cluster: &Cluster, workflow: &str, flags: &str) -> Cgroup {
    let cgroup = cluster.scope.child(workflow);
    cluster.tenantry(&format!("limit set {workflow} {flags}")).ok();
    cgroup
}

/// Starts an iperf3 client in `cgroup` at the near end, with its server at the far end.
pub fn iperf3(link: &Link, cgroup: &Cgroup, flags: &str) -> [Process; 2] {
    let server = link.far.iperf3_server();
    [cgroup.sh(link.near.iperf3_client(&format!("10.77.0.2 {flags}"))).start(), server]
}

#[test]
fn many_connections_under_a_tight_limit_all_live_and_share_the_rate() {
    let cluster = Cluster::start();
    let long = Transfer { warm_up: 2.0, seconds: 11.0, is_bulk_only: true, ..Transfer::BRIEF };
    let cases = [
        ("--net-out 2Mbit/s", 250e3, Transfer { connections: 32, ..long }),
        ("--net-out 1Mbit/s", 125e3, Transfer { connections: 16, route: Route::Routed, ..long }),
        ("--net-in 2Mbit/s", 250e3, Transfer { connections: 32, is_inbound: true, ..long }),
        ("--net-out 4kB/s", 4e3, long),
    ];
    let start = |(number, (flags, _, transfer)): (usize, &(&str, f64, Transfer))| {
        (*transfer, limited(&cluster, &format!("case{number}"), flags))
    };
    let outcomes = transfer_together(&Vec::from_iter(cases.iter().enumerate().map(start)));

    assert_eq!(Vec::from_iter(outcomes.iter().map(|seen| seen.died)), [0; 4]);
    for ((flags, rate, _), seen) in cases.iter().zip(&outcomes) {
        assert!(seen.received.iter().all(|bytes| *bytes > 0.0), "{flags}: {seen:?}");
        // The slowest rate has room for just one packet of 32 or 64 KiB.
        assert_near(flags, seen.rate, *rate, f64::max(0.1, 65_536.0 / (rate * long.seconds)));
    }
}

#[test]
fn lookups_and_small_requests_go_ahead_of_bulk_flows_in_both_directions() {
    let cluster = Cluster::start();
    let bulk = Transfer { connections: 16, seconds: 3.0, ..Transfer::BRIEF };
    let fast = if in_guest() { 2e6 } else { 12.5e6 };
    let cases = [
        ("out", fast, bulk),
        ("out", fast, Transfer { route: Route::Routed, ..bulk }),
        // A turn of all 16 flows takes a second, so a packet that waited for them would show.
        ("out", 1e6, Transfer { route: Route::LoopbackV6, ..bulk }),
        ("in", 1e6, Transfer { route: Route::Routed, is_inbound: true, ..bulk }),
    ];
    let start = |(number, &(way, rate, transfer)): (usize, &(&str, f64, Transfer))| {
        (transfer, limited(&cluster, &format!("case{number}"), &format!("--net-{way} {rate}B/s")))
    };
    let outcomes = transfer_together(&Vec::from_iter(cases.iter().enumerate().map(start)));

    for ((_, rate, _), seen) in cases.iter().zip(outcomes) {
        let times = seen.small_times();
        assert!(times.iter().all(|time| time.is_finite()) && seen.died == 0, "{seen:?}");
        let usual = if in_guest() { 0.3 } else { 0.05 };
        assert!(times[times.len() * 9 / 10] < usual, "{times:?}");
        assert_near("the rate", seen.rate, *rate, margin(0.1));
    }
}

#[test]
fn nested_limits_all_hold_across_namespaces() {
    let cluster = Cluster::start();
    let child = limited(&cluster, "etl/child", "--net-out 1MB/s");
    cluster.tenantry("limit set etl --net-out 5MB/s").ok();
    let cgroups = [child, cluster.scope.child("etl/one"), cluster.scope.child("etl/other")];
    let links = [(); 3].map(|()| Link::make());
    let _loads = [0, 1, 2].map(|at| iperf3(&links[at], &cgroups[at], "--parallel 2"));
    eventually("all send", || links.iter().all(|link| link.traffic().sent > 5e5));

    let sent = || links.each_ref().map(|link| link.traffic().sent);
    let before = sent();
    let all = rate_over(2.0, || sent().iter().sum());
    let grown = Vec::from_iter(sent().iter().zip(before).map(|(now, before)| now - before));
    assert_near("all", all, 5e6, margin(0.1));
    for (bytes, part) in grown.iter().zip([0.2, 0.4, 0.4]) {
        assert_near("a part", bytes / grown.iter().sum::<f64>(), part, margin(0.15));
    }
}

#[test]
fn a_new_child_cgroup_is_limited_before_the_agent_knows_of_it() {
    let (cluster, link) = (Cluster::start(), Link::make());
    let etl = limited(&cluster, "etl", "--net-out 100kB/s");
    let first = iperf3(&link, &etl, "");
    eventually("it is queued", || link.near.packets_queued() > Some(0));
    // A stopped agent learns of no cgroup, and the kernel goes on queueing for two seconds.
    let _server = link.far.iperf3_server_at(5202);
    signal(first[0].id(), Signal::STOP);
    signal(cluster.agents[0].id(), Signal::STOP);
    let before = link.traffic().sent;
    let mut task = etl.child("task").sh(link.near.iperf3_client("10.77.0.2 --port 5202")).start();
    task.await_end_for(0.6);
    let sent = link.traffic().sent - before;
    signal(cluster.agents[0].id(), Signal::CONT);
    assert!(!task.has_ended() && sent < 1e6, "{sent} bytes");
}

#[test]
fn neither_a_neighbour_nor_the_other_direction_is_queued() {
    let (cluster, link) = (Cluster::start(), Link::make());
    let etl = limited(&cluster, "etl", "--net-out 50kB/s");
    let _upload = iperf3(&link, &etl, "");
    eventually("the upload is queued", || link.near.packets_queued() > Some(0));

    let _servers = [5202, 5203].map(|port| link.far.iperf3_server_at(port));
    let _download = etl.sh(link.near.iperf3_client("10.77.0.2 --port 5202 --reverse")).start();
    let neighbour = cluster.scope.child("web");
    let _neighbour = neighbour.sh(link.near.iperf3_client("10.77.0.2 --port 5203")).start();
    let (before, queued_before) = (link.traffic(), link.near.packets_queued().unwrap());
    // At the limit, even the download's acknowledgements would take longer than this may.
    within(20.0, "both have moved 2 GB, or 40 MB under emulation", || {
        let (now, enough) = (link.traffic(), if in_guest() { 4e7 } else { 2e9 });
        now.received - before.received > enough && now.sent - before.sent > enough
    });
    let queued = link.near.packets_queued().unwrap() - queued_before;
    assert!(queued < 500, "{queued} packets were queued");
}

#[test]
fn a_flood_of_udp_is_cut_to_the_limit_and_its_drops_are_counted() {
    let (cluster, link) = (Cluster::start(), Link::make());
    let etl = limited(&cluster, "etl", "--net-in 500kB/s");
    let [client, server] = iperf3(&link, &etl, "--reverse --udp --bitrate 20M --length 1400");
    let read_by_client = || number_after(&read(format!("/proc/{}/io", client.id())), "rchar:");
    eventually("it is queued", || link.near.packets_queued() > Some(200));
    assert_near("the rate", rate_over(1.5, read_by_client), 5e5, 0.15);

    signal(server.id(), Signal::STOP);
    let row = cluster.final_row("etl", "net_received_bytes");
    let [passed, dropped] = ["net_received_bytes", "net_dropped_packets"].map(|f| figure(&row, f));
    assert_near("bytes", passed, read_by_client() * 1428.0 / 1400.0, 0.05);
    assert_near("all that came", passed + dropped * 1428.0, link.traffic().received, 0.02);
}

#[test]
fn a_reply_that_waits_for_the_limit_is_timed_as_its_caller_sees_it() {
    let (cluster, network) = (Cluster::start(), Namespace::make());
    let redis = format!("exec {} redis-server --save ''", network.enter());
    let _server = limited(&cluster, "server", "--net-out 200kB/s").sh(redis).start();
    network.await_listener(6379);
    let log = cluster.dir().join("answers");
    // Each reply is one packet of 20 kB, and so takes a tenth of a second.
    let client_command = format!(
        "exec {} tenantry-workload client lines 127.0.0.1:6379 1 1000 \"$1\" > {}",
        network.enter(),
        log.display()
    );
    let request = r#"eval "return {ok=string.rep('x',20000)}" 0"#;
    let _client = cluster.scope.child("client").sh(client_command).arg(request).start();

    let rows = || rows_in(&cluster.tenantry("latency --since 1m --json").json(), "workflows");
    eventually("it is timed", || rows().first().is_some_and(|row| figure(row, "requests") >= 15.0));
    let times = client_latencies(&log);
    assert_near("the caller's time", median(&times), 0.1, 0.2);
    assert_near("the median", figure(&rows()[0], "p50_seconds"), median(&times), margin(0.15));
}
