//! What a workload pays for being observed, and for a limit that it does not reach.
//!
//! An agent sets the probes up for a running workload, and its own CPU time is taken. It is then
//! killed, and its programs are attached and detached in short slices, as are empty ones on the
//! same hooks. Two of the four states have nothing attached, and show the error of the method.

mod programs;
mod workloads;

use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tenantry_tests::*;

use self::programs::Programs;
pub use self::workloads::*;
use crate::report::Report;
use crate::slices::Rounds;

const PERIOD: Duration = Duration::from_secs(60);
const SLICE: Duration = Duration::from_millis(25);
/// For the kernel to patch its code, and for caches to fill again.
const SETTLING: Duration = Duration::from_millis(5);
const AGENT_PERIOD: Duration = Duration::from_secs(5);
/// The kernel's own throttles enforce the first two, and the probes the others.
const IN_KERNEL: &str = "--cpu 64 --disk-iops 5000000/s";
const IN_PROBES: &str = "--net-out 900Gbit/s --net-in 900Gbit/s";

const OFF: [usize; 2] = [0, 1];
const EMPTY: usize = 2;
const ON: usize = 3;

pub fn watched(report: &mut Report, workload: &Workload) {
    let mut cluster = Cluster::start();
    let running = workload.start(&cluster.scope);
    let agent = cluster.agents[0].id();
    let own = agent_percent(agent, || running.cpu_seconds(), || running.cost(SLICE));
    let probes = Programs::of_agent(agent, &cluster.scope);
    cluster.agents[0].end(Signal::KILL);
    compare(report, workload.name, workload.most_percent, own, probes, || running.cost(SLICE));
}

pub fn terasort(report: &mut Report) {
    let jobs = Jobs::start("--nodes 1");
    jobs.job("example teragen -D rows=300000 -output /random");
    let cost = || {
        let before = machine_cpu_seconds();
        jobs.tenantry("job example terasort -input /random -output /sorted").ok();
        let cost = machine_cpu_seconds() - before;
        jobs.tenantry("fs rm -r /sorted").ok();
        cost
    };
    let agent = jobs.pids("agent")[0];
    let own = agent_percent(agent, machine_cpu_seconds, cost);
    let probes = Programs::of_agent(agent, &jobs.cgroup());
    signal(agent, Signal::KILL);
    eventually("the agent is gone", || !is_alive(agent));
    compare(report, "TeraSort", 1.0, own, probes, cost);
}

/// The agent's CPU time, in percent of the workload's.
fn agent_percent(agent: u32, workload_cpu: impl Fn() -> f64, slice: impl Fn() -> f64) -> f64 {
    let (own, workloads, began) = (cpu_seconds_of(agent), workload_cpu(), Instant::now());
    while began.elapsed() < AGENT_PERIOD {
        slice();
    }
    100.0 * (cpu_seconds_of(agent) - own) / (workload_cpu() - workloads)
}

fn compare(
    report: &mut Report,
    name: &str,
    most_percent: f64,
    agent_percent: f64,
    mut probes: Programs,
    cost: impl Fn() -> f64,
) {
    let mut empty = probes.empty_copy();
    let rounds = Rounds::<4>::measure(period(), |state| {
        let _links = match state {
            ON => probes.attach(),
            EMPTY => empty.attach(),
            _ => Vec::new(),
        };
        sleep(SETTLING);
        cost()
    });
    let (error, floor, on) =
        (rounds.excess(OFF[0], &OFF[1..]), rounds.excess(EMPTY, &OFF), rounds.excess(ON, &OFF));
    println!("{name}, in {} rounds:", rounds.count());
    println!(
        "  off {error}, empty programs {floor}, the probes {on}, the agent {agent_percent:.2}%"
    );
    report.at_most("  off against off", error.percent, 0.5, "%");
    let most = most_percent.max((100.0 * (floor.percent + 1.0)).round() / 100.0);
    report.at_most("  more CPU for the same work", on.percent + agent_percent, most, "%");
}

/// Here the agent stays, and each switch is a command.
pub fn unreached_limits(report: &mut Report) {
    for workload in [&PGBENCH, &FIO, &IPERF3, &REDIS] {
        let cluster = Cluster::start();
        let running = workload.start(&cluster.scope);
        let in_kernel = format!("{IN_KERNEL} --device {}", running.disk.name);
        let limits = [None, Some(in_kernel.clone()), Some(format!("{in_kernel} {IN_PROBES}"))];
        let rounds = Rounds::<3>::measure(period(), |state| {
            let limit = limits[state].as_ref().map(|flags| cluster.limit("load", flags));
            sleep(4 * SLICE);
            let cost = running.cost(4 * SLICE);
            if limit.is_some() {
                cluster.tenantry("limit clear load").ok();
            }
            cost
        });
        let [floor, more] = [1, 2].map(|state| rounds.excess(state, &[0]));
        println!("{}, in {} rounds:", workload.name, rounds.count());
        println!("  the kernel's two throttles {floor}, all four limits {more}");
        report.at_most("  more CPU under four limits", more.percent.max(0.0), 0.5, "%");
    }
}

fn period() -> Duration {
    let seconds = std::env::var("TENANTRY_TEST_SECONDS").map(|it| it.parse().expect("seconds"));
    seconds.map_or(PERIOD, Duration::from_secs)
}
