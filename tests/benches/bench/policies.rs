//! The policies with their default settings, each beside a run with no policy.

use tenantry_tests::scenarios::{Measurement, Scenario, Server, Testbed, Work};
use tenantry_tests::*;

use crate::report::Report;

const SECONDS: usize = 63;

pub fn redis(report: &mut Report) {
    let bystander = Work::Disk { writes: false, kib: 64, depth: 4 };
    let hogs = [(Work::Cpu { threads: 8 }, 1), (bystander, 1)];
    let mut testbed = Testbed::start(Scenario::of(Server::Redis, &hogs));
    let alone = testbed.measure_alone(23);
    println!(
        "alone, its p99 is {:.2} ms, and {:.0}% of seconds meet the target",
        alone.median_p99() * 1e3,
        100.0 * alone.met(1e-3)
    );
    let free = testbed.measure(10);
    let throttled = protect(report, &mut testbed, &free, 1e-3);
    // They share one CPU.
    let left = 1.0 - throttled.server_cores;
    report.at_least(
        "the hogs' part of what Redis leaves",
        100.0 * throttled.rate(0) / left,
        90.0,
        "%",
    );
}

pub fn postgresql_reader(report: &mut Report) {
    postgresql(report, false);
}

pub fn postgresql_writer(report: &mut Report) {
    postgresql(report, true);
}

fn postgresql(report: &mut Report, writes: bool) {
    const TARGET: f64 = 0.05;
    let hogs = [(Work::Disk { writes, kib: 256, depth: 32 }, 1)];
    let mut testbed = Testbed::start(Scenario::of(Server::Postgresql, &hogs));
    let free = testbed.measure(10);
    // If no static limit meets the target, there is nothing to compare with, which counts as a miss.
    let best = testbed.best_static_run(&free, TARGET).map_or(f64::NAN, |fixed| fixed.rate(0));
    testbed.limit(&[]);
    let throttled = protect(report, &mut testbed, &free, TARGET);
    println!(
        "the hog has {:.1} MiB/s when free, and {:.1} at the best hand-set limit",
        free.rate(0) / MIB,
        best / MIB
    );
    report.at_least("the hog's part of that", 100.0 * throttled.rate(0) / best, 80.0, "%");
}

/// The first group of hogs is in the server's way. A second one is a bystander.
fn protect(
    report: &mut Report,
    testbed: &mut Testbed,
    free: &Measurement,
    target: f64,
) -> Measurement {
    let what = format!("with no policy, p99 over a target of {} ms", target * 1e3);
    report.at_least(&what, free.median_p99() / target, 3.0, "x");
    testbed.protect("'latency-slo'", target, "");
    let throttled = testbed.measure(SECONDS);
    println!(
        "the p99 goes from {:.2} to {:.2} ms",
        free.median_p99() * 1e3,
        throttled.median_p99() * 1e3
    );
    report.at_most(
        "the p99 of the fourth second, over the target",
        throttled.p99s[3] / target,
        1.0,
        "x",
    );
    report.at_least("seconds that meet it, from then on", 100.0 * throttled.met(target), 95.0, "%");
    let (culprits, decisions) = (testbed.workflows(0), testbed.cluster.decisions());
    let others =
        decisions.iter().filter(|one| !culprits.iter().any(|name| one["workflow"] == *name));
    report.at_most("decisions about anybody but the hog", others.count() as f64, 0.0, "");
    if throttled.hogs.len() > 1 {
        report.at_least("the bystander keeps", 100.0 * throttled.rate(1) / free.rate(1), 90.0, "%");
    }
    report.at_most("all is released after the client has left", testbed.stop_client(), 10.0, "s");
    throttled
}

pub fn targets_and_weights(report: &mut Report) {
    let disk = Work::Disk { writes: false, kib: 64, depth: 16 };
    let both =
        [(Server::Threaded { reads: false }, Work::Cpu { threads: 4 }), (Server::Postgresql, disk)];
    for (server, work) in both {
        for fair in ["bottleneck-fair", "dominant-resource-fair"] {
            let testbed = Testbed::start(Scenario::of(server, &[(work, 2)]));
            let (target, weight) =
                (testbed.target(), format!("workflow.{}0.weight = 2", work.name()));
            testbed.protect(&format!("['latency-slo', '{fair}']"), target, &weight);
            let throttled = testbed.measure(SECONDS);
            println!("{}, under {fair}", testbed.scenario);
            report.at_least(
                "  seconds that meet the target",
                100.0 * throttled.met(target),
                95.0,
                "%",
            );
            report.error(
                "  weights of 2:1",
                throttled.hogs[0][0] / throttled.hogs[0][1],
                2.0,
                10.0,
            );
        }
    }
}

pub fn fairness(report: &mut Report) {
    for bottleneck in [Bottleneck::Cpu, Bottleneck::Disk, Bottleneck::Link, Bottleneck::Lock] {
        let contention = Contention::start(bottleneck, &[("one", 1), ("four", 4), ("sixteen", 16)]);
        let free = contention.rates_over(10.0);
        let first = contention.rates_under("kind = 'bottleneck-fair'", 1.0);
        let fair = contention.rates_over(20.0);
        println!("{bottleneck:?}: Jain's index is {:.2} with no policy", jain(&free));
        report.at_least("  the index in the sixth second", 100.0 * jain(&first), 98.0, "%");
        report.at_least("  the index over 20 s more", 100.0 * jain(&fair), 98.0, "%");
        report.at_least(
            "  throughput",
            100.0 * fair.iter().sum::<f64>() / free.iter().sum::<f64>(),
            90.0,
            "%",
        );
        drop(contention);

        let contention = Contention::start(bottleneck, &[("four", 4), ("sixteen", 16)]);
        let weighted =
            contention.rates_under("kind = 'bottleneck-fair'\nworkflow.four.weight = 2", 20.0);
        report.error("  weights of 2:1, on 4 and 16 threads", weighted[0] / weighted[1], 2.0, 10.0);
    }
}

pub fn dominant(report: &mut Report) {
    let contention = Contention::of_two_resources(16, 4);
    let show = |what: &str, shares: &[f64]| {
        format!("{what}: {:.0}% of CPU, {:.0}% of disk", 100.0 * shares[0], 100.0 * shares[1])
    };
    println!("{}", show("no policy", &contention.rates_over(10.0)));
    for (calc, scan) in [(2.0, 1.0), (1.0, 1.0), (1.0, 2.0)] {
        let policy = format!(
            "kind = 'dominant-resource-fair'\nworkflow.calc.weight = {calc}\nworkflow.scan.weight = {scan}"
        );
        let shares = contention.rates_under(&policy, 20.0);
        report.error(
            &show(&format!("weights {calc}:{scan}"), &shares),
            shares[0] / shares[1],
            calc / scan,
            10.0,
        );
    }
}
