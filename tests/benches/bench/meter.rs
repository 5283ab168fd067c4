//! The meter library: what it costs, how closely it counts, and how closely its limits hold.

use tenantry_tests::*;

use crate::report::Report;
use crate::size::scaled;

pub fn costs(report: &mut Report) {
    // With the probes loaded the clock is slower, which would flatter us.
    let clock = figure(&words("tenantry-workload", "thread-clock").json(), "nanoseconds");
    let cluster = Cluster::start();
    let costs = json_lines(&cluster.metered(&cluster.scope.child("daemon"), "", "costs").ok());
    let time = |name| figure(named(&costs, name), "nanoseconds");
    println!("a read of CLOCK_THREAD_CPUTIME_ID takes {clock:.0} ns");
    for name in ["scope", "poll"] {
        let what = format!("a change of workflow by {name}, {:.1} ns", time(name));
        report.at_most(&what, 100.0 * time(name) / clock, 12.5, "%");
    }
    for name in ["record", "pass", "pass_blocking"] {
        report.at_most(name, time(name), 50.0, "ns");
    }
    println!("a metered mutex takes {:.0} ns to lock and unlock", time("mutex"));
    report.at_most(
        "allocations in all of these",
        costs.iter().map(|row| figure(row, "allocations")).sum(),
        0.0,
        "",
    );
}

pub fn accuracy(report: &mut Report) {
    for Comparison { what, seen, truth, .. } in compare_four_workflows(10.0) {
        report.error(&what, seen, truth, if what.starts_with("all") { 1.0 } else { 3.0 });
    }
}

pub fn limits(report: &mut Report) {
    let Churn { rates, newcomer } = Churn::run(10.0);
    for (change, rate) in rates {
        report.error(&format!("one point, over 10 s after {change}"), rate, Churn::LIMIT, 5.0);
    }
    // Two hosts get a half each, and this one has two instances.
    report.error(
        "the new instance's share, in its second second",
        newcomer,
        Churn::LIMIT / 4.0,
        25.0,
    );

    let (writers, limit) = (TwoWriters::start(), Point::DiskWrite.modest_rate().1);
    for (who, process, daemon) in [
        ("both", true, Steady::GREEDY),
        ("the daemon", false, Steady::GREEDY),
        ("the process", true, 0.0),
    ] {
        writers.process.set_busy(process);
        writers.daemon.want(daemon);
        report.error(
            &format!("disk-write, over 10 s as {who} write"),
            writers.process.rate_over(10.0),
            limit,
            10.0,
        );
    }
}

pub fn backlog(report: &mut Report) {
    let cluster = Cluster::start();
    cluster.tenantry("limit set etl --point test.request=20/s").ok();
    let role = format!("flood {} 10", scaled(10_200_u32));
    let flood = cluster.metered(&cluster.scope.child("daemon"), "", &role).json();
    println!(
        "{} requests wait, in {:.1} MiB",
        flood["waiting"],
        figure(&flood, "memory_bytes") / MIB
    );
    for (quantile, most) in [("p50", 10.0), ("p99", 25.0)] {
        let [calm, flooded] = ["calm", "flooded"].map(|phase| figure(&flood[phase], quantile));
        report.error(
            &format!("another's {quantile} beside them, against {:.0} µs", calm * 1e6),
            flooded,
            calm,
            most,
        );
    }
}
