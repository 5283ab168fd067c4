//! Benchmarks on real daemons. Each prints a table, and the run fails if a figure misses its target.

mod agent;
mod client;
mod hadoop;
mod ingest;
mod jobs;
mod kubernetes;
mod limits;
mod meter;
mod network_limits;
mod overhead;
mod policies;
mod probes;
mod recorder;
mod report;
mod samples;
mod scenarios;
mod sharing;
mod size;
mod slices;
mod store;
mod tenants;

use std::process::ExitCode;

use crate::report::Report;

type Benchmark = fn(&mut Report);

const BENCHMARKS: [(&str, Benchmark); 45] = [
    ("limits", limits::run),
    ("network-limits", network_limits::run),
    ("network-costs", network_limits::costs),
    ("sharing", sharing::run),
    ("agent", agent::run),
    ("idle-limits", agent::idle_limits),
    ("probes", probes::run),
    ("overhead-pgbench", |report| overhead::watched(report, &overhead::PGBENCH)),
    ("overhead-fio", |report| overhead::watched(report, &overhead::FIO)),
    ("overhead-iperf3", |report| overhead::watched(report, &overhead::IPERF3)),
    ("overhead-compile", |report| overhead::watched(report, &overhead::COMPILE)),
    ("overhead-terasort", overhead::terasort),
    ("overhead-redis", |report| overhead::watched(report, &overhead::REDIS)),
    ("overhead-ping-pong", |report| overhead::watched(report, &overhead::PING_PONG)),
    ("overhead-limits", overhead::unreached_limits),
    ("ingest", ingest::run),
    ("kubernetes", kubernetes::run),
    ("recorder-cost", recorder::cost),
    ("recorder-queries", recorder::queries),
    ("meter-costs", meter::costs),
    ("meter-accuracy", meter::accuracy),
    ("meter-limits", meter::limits),
    ("meter-backlog", meter::backlog),
    ("tenants-pgbench", tenants::pgbench),
    ("tenants-unsplit", tenants::unsplit),
    ("tenants-roles", tenants::roles),
    ("tenants-connections", tenants::connections),
    ("policy-redis", policies::redis),
    ("policy-postgresql-reader", policies::postgresql_reader),
    ("policy-postgresql-writer", policies::postgresql_writer),
    ("policy-fairness", policies::fairness),
    ("policy-dominant", policies::dominant),
    ("policy-combined", policies::targets_and_weights),
    ("policy-utilisation", scenarios::utilisation),
    ("scenarios", scenarios::run),
    ("store-capacity", store::capacity),
    ("store-metering", hadoop::calls::metering),
    ("jobs-terasort", jobs::terasort),
    ("hadoop-calls", hadoop::calls::cost),
    ("hadoop-million", hadoop::calls::million),
    ("hadoop-blocks", hadoop::blocks::cost),
    ("hadoop-terasort", hadoop::jobs::terasort),
    ("hadoop-wordcount", hadoop::jobs::word_count),
    ("hadoop-streaming", hadoop::jobs::streaming),
    ("hadoop-yarn", hadoop::yarn::run),
];

fn main() -> ExitCode {
    let filter = std::env::args().skip(1).find(|word| !word.starts_with('-')).unwrap_or_default();
    let is_a_name = BENCHMARKS.iter().any(|(name, _)| *name == filter);
    let matches = |name: &str| if is_a_name { name == filter } else { name.contains(&filter) };
    let chosen: Vec<_> = BENCHMARKS.iter().filter(|(name, _)| matches(name)).collect();
    if chosen.is_empty() {
        eprintln!("error: the benchmarks are {}", BENCHMARKS.map(|(name, _)| name).join(", "));
        return ExitCode::FAILURE;
    }
    let mut report = Report::default();
    for (name, run) in chosen {
        println!("\n== {name}");
        run(&mut report);
    }
    report.finish()
}
