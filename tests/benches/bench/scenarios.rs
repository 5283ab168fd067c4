//! The latency policy on scenarios that are drawn from seeds, and how busy it lets a host be.

use tenantry_tests::scenarios::{Comparison, Layout, Measurement, Scenario, Server, Testbed, Work};
use tenantry_tests::*;

use crate::report::Report;

const SCENARIOS: u64 = 40;

/// `TENANTRY_TEST_SEED` has the first seed, or a range such as `7..9`.
pub fn run(report: &mut Report) {
    let seeds = std::env::var("TENANTRY_TEST_SEED").unwrap_or_else(|_| "1".into());
    let seeds: Vec<u64> = seeds.split("..").map(|seed| seed.parse().expect("a seed")).collect();
    let seeds = seeds[0]..seeds.get(1).copied().unwrap_or(seeds[0] + SCENARIOS);
    let all: Vec<_> = seeds.map(compare).collect();

    let count =
        |is_it: &dyn Fn(&Comparison) -> bool| all.iter().filter(|one| is_it(one)).count() as f64;
    let holds = |one: &Comparison| one.under_policy.holds(one.target);
    let attainable = count(&|one| one.fixed.is_some());
    println!(
        "\nof {} scenarios, static limits meet {attainable}, and the policy {}",
        all.len(),
        count(&holds)
    );
    report.at_most(
        "worse than no policy",
        count(&|one| one.under_policy.is_worse_than(&one.free)),
        0.0,
        "",
    );
    let met = count(&|one| one.fixed.is_some() && holds(one));
    report.at_least("met, of those that static limits meet", 100.0 * met / attainable, 90.0, "%");
    let kept: Vec<_> = all.iter().filter_map(Comparison::kept).map(|part| 100.0 * part).collect();
    let mean = kept.iter().sum::<f64>() / kept.len() as f64;
    report.at_least("the background keeps, each group counted as 100% at most", mean, 85.0, "%");
}

fn compare(seed: u64) -> Comparison {
    let testbed = Testbed::start(Scenario::draw(seed));
    println!("\nseed {seed}: {}", testbed.scenario);
    let comparison @ Comparison { target, .. } = Comparison::run(&testbed);
    println!("  the target is {:.1} ms", 1e3 * target);
    println!("  no control: {}", comparison.free);
    println!(
        "  static limits: {}",
        comparison.fixed.as_ref().map_or("none meet it".into(), Measurement::to_string)
    );
    println!("  the policy: {}", comparison.under_policy);
    println!(
        "  {}, in {:.0}% of the seconds{}{}",
        if comparison.under_policy.holds(target) { "met" } else { "MISSED" },
        100.0 * comparison.under_policy.met(target),
        comparison
            .kept()
            .map(|part| format!("; the background keeps {:.0}%", 100.0 * part))
            .unwrap_or_default(),
        if comparison.under_policy.is_worse_than(&comparison.free) {
            "; WORSE than no policy"
        } else {
            ""
        },
    );
    comparison
}

/// Redis shares a CPU with four batch jobs. Under each kind of control, this finds the most that
/// those can do while its p99 holds.
pub fn utilisation(report: &mut Report) {
    const TARGET: f64 = 0.002;
    const JOBS: u32 = 4;
    const SECONDS: usize = 37;
    let start = |work, jobs| {
        Testbed::start(Scenario {
            layout: Layout::Siblings,
            ..Scenario::of(Server::Redis, &[(work, jobs)])
        })
    };
    let busy = |measurement: &Measurement| 100.0 * (measurement.server_cores + measurement.rate(0));
    let show = |control: &str, measurement: &Measurement| {
        let (p99, met) = (1e3 * measurement.median_p99(), 100.0 * measurement.met(TARGET));
        println!(
            "{control}: {:.0}% busy, a p99 of {p99:.2} ms, met in {met:.0}% of the seconds",
            busy(measurement)
        );
    };
    // With no limit and with weights, it is the jobs' own demand that has to be held down.
    let by_demand = |control: &str, prepare: &dyn Fn(&Testbed)| {
        for millicores in [250, 150, 100, 50, 25, 10] {
            let testbed = start(Work::SomeCpu { millicores }, JOBS);
            prepare(&testbed);
            let is_lost = |p99s: &[f64]| {
                p99s.len() > 9 && p99s.iter().filter(|p99| **p99 > TARGET).count() > 4
            };
            let measurement = testbed.measure_until(SECONDS, |_| true, is_lost);
            show(control, &measurement);
            if measurement.holds(TARGET) {
                return;
            }
        }
    };
    by_demand("no control", &|_| {});
    by_demand("cpu.weight of 10000 for Redis", &|testbed| {
        for cgroup in testbed.server_cgroups() {
            match is_hybrid() {
                true => write(cgroup.v1_dir("cpu").join("cpu.shares"), "102400"),
                false => write(cgroup.dir.join("cpu.weight"), "10000"),
            }
        }
    });

    let testbed = start(Work::Cpu { threads: 1 }, JOBS);
    show("Redis alone", &testbed.measure_alone(SECONDS));
    match testbed.best_static_run(&testbed.measure(6), TARGET) {
        Some(fixed) => show("static limits", &fixed),
        None => println!("static limits: none meet the target"),
    }
    let under_policy = testbed.measure_under_policy(TARGET);
    show("the policy", &under_policy);
    report.at_least("seconds that meet the target", 100.0 * under_policy.met(TARGET), 97.0, "%");
    report.at_least("the CPU is busy", busy(&under_policy), 95.0, "%");
}
