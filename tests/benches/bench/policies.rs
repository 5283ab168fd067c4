//! The policies with their default settings, each beside a run with no policy.

use std::thread::sleep;
use std::time::Duration;

use tenantry_tests::*;

use crate::report::Report;

const SECONDS: usize = 60;

pub fn redis(report: &mut Report) {
    let mut siege = Siege::of_redis();
    let alone = siege.watch_alone(20);
    println!(
        "alone, its p99 is {:.2} ms, and {:.0}% of seconds meet the target",
        alone.usual_p99() * 1e3,
        100.0 * alone.met(1e-3)
    );
    let (free, held) = protect(report, &mut siege, 1e-3);
    // They share one CPU.
    report.at_least(
        "the hogs' part of what Redis leaves",
        100.0 * held.hog / (1.0 - held.victim_cpu),
        50.0,
        "%",
    );
    println!(
        "without the policy they have {:.2} cores, and Redis {:.2}",
        free.hog, free.victim_cpu
    );
}

pub fn postgresql_reader(report: &mut Report) {
    postgresql(report, "read");
}

pub fn postgresql_writer(report: &mut Report) {
    postgresql(report, "write");
}

fn postgresql(report: &mut Report, rw: &str) {
    const TARGET: f64 = 0.05;
    let mut siege = Siege::of_postgresql(rw);
    // The highest limit that meets the target in 19 seconds of 20, to within 2% of the disk.
    let (mut meets, mut misses, mut best) = (0.0, siege.watch(2).hog, 0.0);
    for _ in 0..6 {
        let rate = f64::midpoint(meets, misses);
        siege
            .cluster
            .limit("hog", &format!("--disk-{rw} {rate:.0}B/s --device {}", siege.disk.name));
        sleep(Duration::from_secs(1));
        let fortunes = siege.watch(20);
        match fortunes.met(TARGET) >= 0.95 {
            true => (meets, best) = (rate, fortunes.hog),
            false => misses = rate,
        }
    }
    siege.cluster.tenantry("limit clear hog").ok();
    let (free, held) = protect(report, &mut siege, TARGET);
    println!(
        "the hog has {:.1} MiB/s when free, and {:.1} at the best hand-set limit",
        free.hog / MIB,
        best / MIB
    );
    report.at_least("the hog's part of that", 100.0 * held.hog / best, 80.0, "%");
}

fn protect(report: &mut Report, siege: &mut Siege, target: f64) -> (Fortunes, Fortunes) {
    sleep(Duration::from_secs(1));
    let free = siege.watch(10);
    report.at_least(
        &format!("with no policy, p99 over a target of {} ms", target * 1e3),
        free.usual_p99() / target,
        3.0,
        "x",
    );
    let held = siege.watch_under(target, SECONDS);
    println!("the p99 goes from {:.2} to {:.2} ms", free.usual_p99() * 1e3, held.usual_p99() * 1e3);
    report.at_most("the p99 of the sixth second, over the target", held.p99s[0] / target, 1.0, "x");
    report.at_least("seconds that meet it, from then on", 100.0 * held.met(target), 95.0, "%");
    let others = siege.cluster.decisions().iter().filter(|one| one["workflow"] != "hog").count();
    report.at_most("decisions about anybody but the hog", others as f64, 0.0, "");
    report.at_least("the bystander keeps", 100.0 * held.bystander / free.bystander, 90.0, "%");
    report.at_most("all is released after the client has left", siege.leave(), 10.0, "s");
    (free, held)
}

pub fn fairness(report: &mut Report) {
    for arena in [Arena::Cpu, Arena::Disk, Arena::Link, Arena::Lock] {
        let contest = Contest::start(arena, &[("one", 1), ("four", 4), ("sixteen", 16)]);
        let free = contest.rates_over(10.0);
        let first = contest.rates_under("kind = 'bottleneck-fair'", 1.0);
        let fair = contest.rates_over(20.0);
        println!("{arena:?}: Jain's index is {:.2} with no policy", jain(&free));
        report.at_least("  the index in the sixth second", 100.0 * jain(&first), 98.0, "%");
        report.at_least("  the index over 20 s more", 100.0 * jain(&fair), 98.0, "%");
        report.at_least(
            "  throughput",
            100.0 * fair.iter().sum::<f64>() / free.iter().sum::<f64>(),
            90.0,
            "%",
        );
        drop(contest);

        let contest = Contest::start(arena, &[("four", 4), ("sixteen", 16)]);
        let weighted =
            contest.rates_under("kind = 'bottleneck-fair'\nworkflow.four.weight = 2", 20.0);
        report.error("  weights of 2:1, on 4 and 16 threads", weighted[0] / weighted[1], 2.0, 10.0);
    }
}

pub fn dominant(report: &mut Report) {
    let contest = Contest::of_two_resources(16, 4);
    let show = |what: &str, shares: &[f64]| {
        format!("{what}: {:.0}% of CPU, {:.0}% of disk", 100.0 * shares[0], 100.0 * shares[1])
    };
    println!("{}", show("no policy", &contest.rates_over(10.0)));
    for (calc, scan) in [(1.0, 1.0), (2.0, 1.0), (1.0, 2.0)] {
        let policy = format!(
            "kind = 'dominant-resource-fair'\nworkflow.calc.weight = {calc}\nworkflow.scan.weight = {scan}"
        );
        let shares = contest.rates_under(&policy, 20.0);
        report.error(
            &show(&format!("weights {calc}:{scan}"), &shares),
            shares[0] / shares[1],
            calc / scan,
            10.0,
        );
    }
}
