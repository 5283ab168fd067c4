//! Latency targets for unmodified servers, as their clients measure them.

use tenantry_tests::*;

#[test]
fn redis_is_freed_from_cpu_hogs_that_keep_running() {
    let mut siege = Siege::of_redis();
    let free = siege.watch(4);
    let target = free.usual_p99() / 3.0;
    let held = siege.watch_under(target, 8);
    assert!(held.met(target) > 0.6 && held.hog > 0.3, "{free:?}, then {held:?}");
    assert!(siege.cluster.decisions().iter().all(|one| one["workflow"] == "hog"));
    assert!(siege.leave() < 10.0);
}

#[test]
fn slow_postgresql_is_freed_from_a_bulk_reader_and_the_probe_agrees_with_its_client() {
    let mut siege = Siege::of_postgresql("read");
    let free = siege.watch(5);
    let probed = siege.cluster.tenantry("latency --since 4s --json").json();
    let probed = named(probed["workflows"].as_array().unwrap(), "victim");
    assert_near("the probe's median", figure(probed, "p50_seconds"), free.median, 0.2);

    let target = free.usual_p99() / 4.0;
    let held = siege.watch_under(target, 8);
    assert!(held.met(target) > 0.6 && held.hog > 0.15 * free.hog, "{free:?}, then {held:?}");
    let limits = siege.cluster.limits();
    let [limit, _for_writing] = &limits[..] else { panic!("{limits:?}") };
    assert!(
        limit["workflow"] == "hog" && limit["point"] == "disk-read" && limit["source"] == "policy"
    );
    assert_eq!(limit["scope"], format!("device:a1/{}", siege.disk.name));
    assert!(siege.leave() < 10.0);
}

#[test]
fn a_target_that_cannot_be_met_even_alone_is_reported_and_the_others_run_on() {
    let siege = Siege::of_postgresql("read");
    let free = siege.watch(2);
    siege.cluster.apply_policy("kind = 'latency-slo'\nworkflow.victim.latency = '1ms'", "");
    let state = || {
        siege.cluster.tenantry("policy show --json").json()["policy"]["slos"][0]["state"].clone()
    };
    eventually("it is given up", || state() == "unattainable");
    assert!(siege.cluster.limits().is_empty());
    assert!(siege.watch(3).hog > 0.6 * free.hog);
    assert_eq!(siege.cluster.decisions().last().unwrap()["action"], "give-up");
}

#[test]
fn pushed_latencies_drive_the_policy() {
    let contest = Contest::start(Arena::Lock, &[("victim", 1), ("hog", 16)]);
    let cluster = &contest.cluster;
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
