//! The probes' cost for each event, beside that of the usual tools for the same events.
//!
//! All figures are the kernel's own run-time statistics, which include its two readings of the clock.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use aya::programs::{ProgramInfo, loaded_programs};
use aya::sys::{Stats, enable_stats};
use tenantry_tests::*;

use crate::report::Report;
use crate::samples::rounds;

/// tcptop needs kprobes, which not every kernel has. This sums the same: bytes by process and direction.
const PACKETS_PEER: &str =
    "unshare --mount sh -ec 'mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing
    exec bpftrace -e \"$0\"' '
    tracepoint:net:net_dev_queue { @sent[pid] = sum(args->len) }
    tracepoint:net:netif_receive_skb { @received[pid] = sum(args->len) }'";

/// For each of a process's programs, its nanoseconds and its runs so far.
pub fn totals(process: u32) -> BTreeMap<String, [f64; 2]> {
    let own = descriptors_of(process, "prog_id:", "prog_id:");
    let programs = loaded_programs().flatten().filter(|program| own.contains_key(&program.id()));
    let describe = |program: ProgramInfo| {
        let totals = [program.run_time().as_nanos() as f64, program.run_count() as f64];
        (program.name_as_str().unwrap_or_default().to_owned(), totals)
    };
    programs.map(describe).collect()
}

/// One kind of event. Our first program runs once for each, and the others do the rest of its work.
struct Event<'a> {
    name: &'a str,
    programs: &'a [&'a str],
    peer: &'a str,
}

pub fn run(report: &mut Report) {
    let (cluster, disk) = (Cluster::start(), Disk::make());
    let (cgroup, agent) = (cluster.scope.child("load"), cluster.agents[0].id());
    let _counting = enable_stats(Stats::RunTime).expect("root's right to time programs");
    let run = |script: &str| drop(cgroup.sh(script).current_dir(&disk.mount).ok());
    let mut compare =
        |name, programs, peer| compare(report, agent, &Event { name, programs, peer });

    let load = cgroup.sh("exec taskset -c 0 tenantry-workload ping-pong 600").start();
    compare("a report of CPU time", &["cpu_ran"], "runqlat");
    drop(load);
    // A loop device would have the peer see each request twice.
    let folder = scratch();
    let fio = "exec fio --name=load --thread --size=64m --direct=1 --rw=randread --bs=4k --time_based --runtime=600";
    let load = cgroup.sh(fio).current_dir(folder.path()).start();
    compare("a block request", &["disk_queued", "disk_rq_done"], "biolatency");
    drop(load);
    let link = Link::make();
    let _echo = cgroup.sh(format!("exec {} tenantry-workload echo", link.far.enter())).start();
    link.far.await_listener(7000);
    let client = format!(
        "exec {} tenantry-workload client lines 10.77.0.2:7000 1 1e9 ping",
        link.near.enter()
    );
    let load = cgroup.sh(client).start();
    compare("a TCP packet, out and in", &["net_out", "net_in"], PACKETS_PEER);
    drop(load);

    let before = totals(agent);
    run("dd if=/dev/zero of=data bs=4k count=64k");
    run(&format!("tenantry-workload churn '{}' 0 5000 0", cgroup.dir.display()));
    for (name, after) in totals(agent) {
        let [time, runs] = [0, 1].map(|at| after[at] - before[&name][at]);
        if runs >= 5000.0 {
            println!("{name}: {:.0} ns", time / runs);
        }
    }
}

/// Both watch the same events at the same time.
fn compare(report: &mut Report, agent: u32, event: &Event) {
    let peer = sh(format!("exec {}", event.peer)).start();
    let sum = |process: u32, names: Option<&[&str]>| -> f64 {
        let is_meant = |name: &str| names.is_none_or(|names| names.contains(&name));
        totals(process).iter().filter(|(name, _)| is_meant(name)).map(|(_, [time, _])| time).sum()
    };
    let sample = || {
        [
            sum(agent, Some(event.programs)),
            sum(peer.id(), None),
            totals(agent)[event.programs[0]][1],
        ]
    };
    eventually("the peer is attached", || sample()[1] > 0.0);
    sleep(Duration::from_secs(1));
    let [ours, peers] = rounds(5, |_| {
        let before = sample();
        sleep(Duration::from_secs(1));
        let after = sample();
        [0, 1].map(|side| (after[side] - before[side]) / (after[2] - before[2]))
    });
    println!("{}: {ours:.0} ns, and the peer's {peers:.0}", event.name);
    report.median_at_most("  over the peer's", &ours.over(&peers), 1.0, "x");
}
