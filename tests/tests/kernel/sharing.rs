//! One limit over two hosts.

use tenantry_tests::*;

#[test]
fn slow_a_cpu_limit_holds_in_total_and_follows_demand() {
    let hosts = TwoHosts::start();
    let [first, second] = hosts.cgroups("etl");
    let both = || first.cpu_seconds() + second.cpu_seconds();
    let loads = [&first, &second].map(|cgroup| Load::start(Point::Cpu, cgroup));
    hosts.cluster.limit("etl", "--cpu 0.4");
    assert_near("both busy", rate_over(3.0, both), 0.4, 0.25);

    for (asleep, awake) in [(&loads[0], &loads[1]), (&loads[1], &loads[0])] {
        asleep.set_busy(false);
        awake.set_busy(true);
        eventually("the busy host has it all", || awake.rate_over(1.0) > 0.33);
        assert_near("one busy", rate_over(2.0, both), 0.4, 0.25);
    }
    let rows = hosts.cluster.rows("--by host");
    assert_eq!([&rows[0]["host"], &rows[1]["host"]], ["h1", "h2"]);
}

#[test]
fn slow_hosts_that_want_90_and_5_of_100_get_it_and_under_overload_the_sum_is_100() {
    const MBIT: f64 = 1e6 / 8.0;
    let (hosts, links) = (TwoHosts::start(), [Link::make(), Link::make()]);
    let cgroups = hosts.cgroups("etl");
    hosts.cluster.tenantry("limit set etl --net-out 100Mbit/s").ok();
    let send = |wants: [&str; 2]| {
        [0, 1].map(|at| {
            let Link { near, far } = &links[at];
            let server = far.iperf3_server();
            let client = near.iperf3_client(&format!("10.77.0.2 -l 32k --bitrate {}", wants[at]));
            (cgroups[at].sh(client).start(), server)
        })
    };
    let mbit = |seconds, links: &[Link]| {
        rate_over(seconds, || links.iter().map(|link| link.traffic().sent).sum()) / MBIT
    };

    let modest = send(["90M", "5M"]);
    eventually("the large host gets its 90", || (85.0..96.0).contains(&mbit(3.0, &links[..1])));
    assert_near("the small host", mbit(3.0, &links[1..]), 5.0, 0.25);
    drop(modest);

    let _greedy = send(["0", "0"]);
    eventually("the small host gets its half", || (40.0..60.0).contains(&mbit(1.0, &links[1..])));
    assert_near("both", mbit(4.0, &links), 100.0, margin(0.15));
}

#[test]
fn a_limit_on_one_host_leaves_the_other_alone() {
    let hosts = TwoHosts::start();
    let loads = hosts.cgroups("etl").map(|cgroup| Load::start(Point::Cpu, &cgroup));
    assert_eq!(hosts.cluster.limit("etl", "--cpu 0.2 --host h1")["scope"], "host:h1");
    assert_near("h1", loads[0].rate_over(2.0), 0.2, 0.25);
    eventually("h2 runs free", || loads[1].runs_free());
}
