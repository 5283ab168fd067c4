//! Latency targets for unmodified servers, as their clients measure them.

use serde_json::Value;
use tenantry_tests::scenarios::{Layout, Measurement, Scenario, Server, Testbed, Work};
use tenantry_tests::*;

const SPINNER: Work = Work::Cpu { threads: 2 };
const BULK_READER: Work = Work::Disk { writes: false, kib: 256, depth: 32 };

/// Runs with no policy, and then under one whose target is this part of the p99.
fn protect(testbed: &Testbed, part: f64, seconds: usize) -> (Measurement, f64, Measurement) {
    let free = testbed.measure(3);
    let target = part * free.median_p99();
    testbed.protect("'latency-slo'", target, "");
    let throttled = testbed.measure(seconds);
    println!("with no policy, {free}; against {:.1} ms, {throttled}", 1e3 * target);
    (free, target, throttled)
}

fn slo(cluster: &Cluster) -> Value {
    cluster.tenantry("policy show --json").json()["policy"]["slos"][0].clone()
}

#[track_caller]
fn assert_only_throttled(testbed: &Testbed, group: usize) {
    let hogs = testbed.workflows(group);
    let decisions = testbed.cluster.decisions();
    let throttles: Vec<_> = decisions.iter().filter(|one| one["action"] == "throttle").collect();
    let is_right = throttles.iter().all(|one| hogs.iter().any(|hog| one["workflow"] == *hog));
    assert!(is_right && !throttles.is_empty(), "{decisions:?}");
}

#[test]
fn slow_redis_is_freed_from_cpu_hogs_in_other_pods_that_keep_running() {
    let scenario = Scenario::of(Server::Redis, &[(SPINNER, 12)]);
    let mut testbed = Testbed::start(Scenario { layout: Layout::Pods, ..scenario });
    let (_, target, throttled) = protect(&testbed, 0.5, 8);
    assert!(throttled.met(target) > 0.6 && throttled.rate(0) > 0.5);
    assert_only_throttled(&testbed, 0);
    assert!(testbed.stop_client() < 10.0);
}

#[test]
fn slow_a_target_holds_beside_24_hogs_with_the_cpu_full() {
    let testbed = Testbed::start(Scenario::of(Server::Threaded { reads: false }, &[(SPINNER, 24)]));
    let (_, target, throttled) = protect(&testbed, 0.25, 10);
    assert!(throttled.met(target) > 0.8 && throttled.rate(0) + throttled.server_cores > 0.85);
    assert!(testbed.cluster.decisions().iter().all(|one| one["action"] != "release"));
}

fn the_batch_work_is_throttled_and_the_backend_never(is_unix: bool) {
    let server = Server::Nginx { is_unix, reads: false };
    let testbed = Testbed::start(Scenario::of(server, &[(Work::Cpu { threads: 8 }, 1)]));
    let (_, target, throttled) = protect(&testbed, 0.5, 7);
    assert!(throttled.met(target) > 0.6);
    assert_only_throttled(&testbed, 0);
    let explained = testbed.cluster.tenantry("explain victim").ok();
    assert!(explained.contains("victim on a1 calls app on a1"), "{explained}");
    let reply = testbed.cluster.tenantry("explain victim --json").json();
    let wait = &reply["backend_waits"][0];
    assert!(wait["workflow"] == "app" && wait["behind"][0]["workflow"] == "cpu0", "{reply}");
}

#[test]
fn a_target_on_nginx_protects_its_backend_behind_a_unix_socket() {
    the_batch_work_is_throttled_and_the_backend_never(true);
}

#[test]
fn slow_a_target_on_nginx_protects_its_backend_over_tcp() {
    the_batch_work_is_throttled_and_the_backend_never(false);
}

#[test]
fn slow_postgresql_is_freed_from_a_bulk_reader_also_where_flushes_queue() {
    for flushes in [false, true] {
        let scenario = Scenario::of(Server::Postgresql, &[(BULK_READER, 1)]);
        let mut testbed = Testbed::start(Scenario { flushes, ..scenario });
        let (free, target, throttled) = protect(&testbed, 0.25, 12);
        assert!(throttled.met(target) > 0.7 && throttled.rate(0) > 0.15 * free.rate(0));
        let limit = &testbed.cluster.limits()[0];
        assert!(limit["workflow"] == "disk0" && limit["point"] == "disk-read");
        assert_eq!(limit["scope"], format!("device:a1/{}", testbed.disk.name));
        assert!(testbed.stop_client() < 10.0);
    }
}

#[test]
fn slow_redis_is_freed_from_bulk_senders_on_its_link() {
    let hogs = [(Work::Network { connections: 4 }, 2)];
    let testbed = Testbed::start(Scenario::of(Server::Redis, &hogs));
    let (free, target, throttled) = protect(&testbed, 0.25, 15);
    assert!(throttled.met(target) > 0.7 && throttled.rate(0) > 0.5 * free.rate(0));
}

#[test]
fn slow_a_sender_that_wakes_up_does_not_fill_the_link() {
    let mut scenario = Scenario::of(Server::Redis, &[(Work::Network { connections: 4 }, 1)]);
    scenario.hogs[0].is_bursty = true;
    let testbed = Testbed::start(scenario);
    testbed.protect("'latency-slo'", 0.01, "");
    let throttled = testbed.measure(40);
    println!("{throttled}");
    assert!(throttled.p99s[0] > 0.01 && throttled.met(0.01) > 0.88 && throttled.rate(0) > 1e6);
}

#[test]
fn slow_a_gain_is_kept_when_the_target_is_still_missed_and_the_miss_is_shown() {
    let scenario =
        Scenario::of(Server::Threaded { reads: false }, &[(Work::Cpu { threads: 8 }, 1)]);
    let testbed = Testbed::start(scenario);
    let (free, _, throttled) = protect(&testbed, 0.01, 12);
    assert!(throttled.median_p99() < free.median_p99() / 2.0);
    let slo = slo(&testbed.cluster);
    assert!(slo["state"] == "missed" && slo["reason"].to_string().contains("stay"), "{slo}");
    assert!(!testbed.cluster.limits().is_empty());
}

#[test]
fn a_target_holds_while_the_rest_is_shared_by_weight() {
    let testbed = Testbed::start(Scenario::of(
        Server::Threaded { reads: false },
        &[(Work::Cpu { threads: 4 }, 2)],
    ));
    let target = testbed.measure(3).median_p99() / 2.0;
    testbed.protect("['latency-slo', 'bottleneck-fair']", target, "workflow.cpu0.weight = 2");
    let throttled = testbed.measure(12);
    assert!(throttled.met(target) > 0.7, "{throttled}");
    assert_near("the ratio", throttled.hogs[0][0] / throttled.hogs[0][1], 2.0, 0.2);
}

#[test]
fn calls_that_block_on_purpose_are_named_as_a_likely_cause() {
    let (cluster, network) = (Cluster::start(), Namespace::make());
    let script = format!("exec {} redis-server --save ''", network.enter());
    let _server = cluster.scope.child("queue").sh(script).start();
    network.await_listener(6379);
    let wait = format!("exec {} redis-cli -r -1 blpop q 0.3", network.enter());
    let _clients = [sh(&wait).start(), sh(&wait).start()];
    cluster.apply_policy("kind = 'latency-slo'\nworkflow.queue.latency = '5ms'", "");
    eventually("it is given up", || slo(&cluster)["state"] == "unattainable");
    assert!(slo(&cluster)["reason"].to_string().contains("block on purpose"));
    assert_eq!(cluster.decisions().last().unwrap()["action"], "give-up");
}

/// Seeds other than those of the benchmark.
#[test]
fn slow_drawn_scenarios_are_no_worse_under_the_policy() {
    let first = std::env::var("TENANTRY_TEST_SEED").map_or(1000, |seed| seed.parse().unwrap());
    for seed in first..first + 3 {
        let testbed = Testbed::start(Scenario::draw(seed));
        let (target, free) = (testbed.target(), testbed.measure(8));
        let throttled = testbed.measure_under_policy(target);
        println!(
            "seed {seed}: {}\n  {free}\n  against {:.1} ms, {throttled}",
            testbed.scenario,
            1e3 * target
        );
        assert!(!throttled.is_worse_than(&free));
    }
}

#[test]
fn pushed_latencies_drive_the_policy() {
    let contention = Contention::start(Bottleneck::Lock, &[("victim", 1), ("hog", 16)]);
    let cluster = &contention.cluster;
    cluster.apply_policy(
        "kind = 'latency-slo'\nworkflow.victim = { latency = '5ms', percentile = 'mean' }",
        "",
    );
    eventually("the hog is throttled", || {
        let pushed = r#"{"workflow": "victim", "seconds": [0.02, 0.04]}"#;
        cluster.curl("POST", "/v1/latency").args(["--json", pushed]).ok();
        std::thread::sleep(std::time::Duration::from_millis(200));
        cluster
            .limits()
            .iter()
            .any(|one| one["workflow"] == "hog" && one["point"] == "test.request")
    });
    let rows = cluster.tenantry("latency --json").json();
    let victim = named(rows["workflows"].as_array().unwrap(), "victim");
    assert_eq!((figure(victim, "p50_seconds"), victim["source"].as_str()), (0.02, Some("pushed")));
}
