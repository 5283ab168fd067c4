//! What a workload pays for being observed, and for a limit that it does not reach.
//!
//! Each round does the same work with nothing loaded, with an agent, and with limits. The noise in
//! that is above a percent, so the kernel also times the probes. Its timing counts as theirs.

use aya::sys::{Stats, enable_stats};
use rustix::process::Signal;
use tenantry_tests::*;

use crate::probes::totals;
use crate::report::Report;
use crate::samples::rounds;

const ROUNDS: usize = 7;
const UNREACHED: &str = "--cpu 64 --disk-iops 5000000/s --net-out 900Gbit/s --net-in 900Gbit/s";

/// A server, and a fixed amount of work for it. Both are scripts.
struct Workload {
    name: &'static str,
    prepare: &'static str,
    server: &'static str,
    port: Option<u16>,
    work: &'static str,
    most_percent: f64,
}

const WORKLOADS: [Workload; 4] = [
    Workload {
        name: "pgbench",
        prepare: "$NOBODY initdb --no-sync --no-locale --auth=trust --username=postgres data",
        server: "$NOBODY postgres -D data -c unix_socket_directories= -c dynamic_shared_memory_type=mmap",
        port: Some(5432),
        work: "export PGHOST=127.0.0.1 PGUSER=postgres
               [ -e filled ] || pgbench --initialize --scale 4 > filled
               pgbench --client 4 --transactions 1000",
        most_percent: 1.0,
    },
    Workload {
        name: "fio",
        prepare: "dd if=/dev/zero of=file bs=1M count=128 conv=fsync",
        server: "sleep infinity",
        port: None,
        work: "fio --name=load --filename=file --direct=1 --rw=randread --bs=4k --ioengine=libaio --iodepth=16 --io_size=512m",
        most_percent: 1.0,
    },
    Workload {
        name: "iperf3",
        prepare: "",
        server: "iperf3 --server",
        port: Some(5201),
        work: "iperf3 --client 127.0.0.1 --bytes 8G",
        most_percent: 1.0,
    },
    Workload {
        name: "Redis",
        prepare: "",
        server: "redis-server --save ''",
        port: Some(6379),
        work: "redis-benchmark -t get -n 150000",
        most_percent: 3.0,
    },
];

pub fn run(report: &mut Report) {
    WORKLOADS.iter().for_each(|workload| compare(report, workload));

    let jobs = Jobs::start("--nodes 1");
    let agent = jobs.pids("agent")[0];
    let [share] = rounds(3, |round| {
        [timed_percent(agent, &jobs.cgroup(), || {
            drop(jobs.terasort(4_000_000 + round as u64, 2, ""))
        })]
    });
    report.median_at_most("TeraSort: probes and agent, as timed", &share, 1.0, "%");
}

fn compare(report: &mut Report, workload: &Workload) {
    let (mut cluster, disk, network) = (Cluster::without_agents(), Disk::make(), Namespace::make());
    let cgroup = cluster.scope.child("load");
    let sh = |script: &str| {
        let mut command = cgroup.sh(format!("exec {} sh -ec \"$1\" 2>&1", network.enter()));
        // PostgreSQL will not run as root.
        command
            .arg(script)
            .env("NOBODY", format!("unshare --map-user={NOBODY}"))
            .current_dir(&disk.mount);
        command
    };
    sh(workload.prepare).ok();
    let _server = sh(&format!("exec {}", workload.server)).start();
    workload.port.into_iter().for_each(|port| network.await_listener(port));
    let work = || drop(sh(workload.work).ok());
    let cost = |agent: Option<u32>| {
        let used = || cgroup.cpu_seconds() + agent.map_or(0.0, cpu_seconds_of);
        let before = used();
        work();
        used() - before
    };
    eventually("the server is ready", || sh(workload.work).outcome().code == Some(0));

    let [bare, observed, limited, timed, timed_limited] = rounds(ROUNDS, |_| {
        let bare = cost(None);
        cluster.start_agent("", "");
        let agent = cluster.agents[0].id();
        let (observed, timed) = (cost(Some(agent)), timed_percent(agent, &cgroup, work));
        cluster.limit("load", &format!("{UNREACHED} --device {}", disk.name));
        let (limited, timed_limited) = (cost(Some(agent)), timed_percent(agent, &cgroup, work));
        cluster.tenantry("limit clear load").ok();
        cluster.agents[0].end(Signal::TERM);
        [bare, observed, limited, timed, timed_limited]
    });
    let more = |with: f64, without: f64| 100.0 * (with / without - 1.0);
    println!("{}: {bare} s of CPU with nothing loaded", workload.name);
    report.median_at_most(
        "  more CPU when watched",
        &observed.with(&bare, more),
        workload.most_percent,
        "%",
    );
    report.median_at_most("  probes and agent, as timed", &timed, workload.most_percent, "%");
    report.median_at_most("  more again under limits", &limited.with(&observed, more), 1.0, "%");
    let added = timed_limited.with(&timed, |limited, free| limited - free);
    report.median_at_most("  that in probes and agent, as timed", &added, 1.0, "%");
}

/// The time of an agent and its probes, in percent of the rest of a cgroup's.
fn timed_percent(agent: u32, cgroup: &Cgroup, work: impl Fn()) -> f64 {
    let _counting = enable_stats(Stats::RunTime).expect("root's right to time programs");
    let sample = || {
        let probes: f64 = totals(agent).values().map(|[nanoseconds, _]| nanoseconds / 1e9).sum();
        [probes, cpu_seconds_of(agent), cgroup.cpu_seconds()]
    };
    let before = sample();
    work();
    let after = sample();
    let [probes, agent, all] = [0, 1, 2].map(|at| after[at] - before[at]);
    100.0 * (probes + agent) / (all - probes)
}
