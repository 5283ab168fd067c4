//! Fair shares, by the kernel's counters.

use tenantry_tests::*;

#[track_caller]
fn evens_out(bottleneck: Bottleneck) {
    let contention = Contention::start(bottleneck, &[("one", 1), ("four", 4), ("sixteen", 16)]);
    let free = contention.rates_over(3.0);
    let fair = contention.rates_under("kind = 'bottleneck-fair'", 5.0);
    let kept = fair.iter().sum::<f64>() / free.iter().sum::<f64>();
    assert!(jain(&free) < 0.9 && jain(&fair) > 0.95 && kept > 0.75, "{free:?}, then {fair:?}");
    let weighted =
        contention.rates_under("kind = 'bottleneck-fair'\nworkflow.four.weight = 2", 5.0);
    assert_near("the ratio", weighted[1] / weighted[2], 2.0, 0.25);
}

#[test]
fn slow_threads_buy_no_more_of_the_cpu() {
    evens_out(Bottleneck::Cpu);
}

#[test]
fn slow_threads_buy_no_more_of_a_disk() {
    evens_out(Bottleneck::Disk);
}

#[test]
fn slow_connections_buy_no_more_of_a_link() {
    evens_out(Bottleneck::Link);
}

#[test]
fn slow_threads_buy_no_more_of_a_lock() {
    evens_out(Bottleneck::Lock);
}

#[test]
fn slow_dominant_shares_follow_the_weights() {
    let contention = Contention::of_two_resources(16, 8);
    let shares =
        contention.rates_under("kind = 'dominant-resource-fair'\nworkflow.scan.weight = 2", 6.0);
    assert_near("the ratio", shares[1] / shares[0], 2.0, 0.25);
}

#[test]
fn a_bursty_service_alone_is_never_throttled() {
    let cluster = Cluster::start();
    let bursts = "while :; do timeout 0.7 tenantry-workload mix 16 10 || sleep 0.3; done";
    let _service = cluster.scope.child("service").sh(bursts).start();
    for kind in ["bottleneck-fair", "dominant-resource-fair"] {
        cluster.apply_policy(&format!("kind = '{kind}'"), "");
        std::thread::sleep(std::time::Duration::from_secs(3));
    }
    assert!(cluster.tenantry("top --once").ok().contains("service"));
    assert_eq!(cluster.decisions().first(), None);
}
