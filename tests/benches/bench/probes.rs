//! Each program's cost per event, from the kernel's own run-time statistics. These include the
//! kernel's two readings of the clock.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use aya::programs::loaded_programs;
use aya::sys::{Stats, enable_stats};
use tenantry_tests::*;

use crate::report::Report;

/// For each of the agent's programs, its nanoseconds and its runs so far.
fn totals(agent: &Agent) -> BTreeMap<String, [f64; 2]> {
    let own = agent.programs();
    let programs = loaded_programs().flatten().filter(|program| own.contains(&program.id()));
    let describe = |program: aya::programs::ProgramInfo| {
        let totals = [program.run_time().as_nanos() as f64, program.run_count() as f64];
        (program.name_as_str().unwrap_or_default().to_owned(), totals)
    };
    programs.map(describe).collect()
}

pub fn run(_: &mut Report) {
    let (cluster, disk) = (Cluster::start(), Disk::make());
    let cgroup = cluster.scope.child("load");
    let _counting = enable_stats(Stats::RunTime).expect("root's right to time programs");
    let measure = |under: &str, programs: &[&str], work: &dyn Fn()| {
        let before = totals(&cluster.agents[0]);
        work();
        let after = totals(&cluster.agents[0]);
        for &name in programs {
            let [time, runs] = [0, 1].map(|at| after[name][at] - before[name][at]);
            assert!(runs > 0.0, "{name} never ran");
            println!("{name:<15} {:>6.0} ns  {runs:>9} events  {under}", time / runs);
        }
    };
    let run = |script: &str| drop(cgroup.sh(script).current_dir(&disk.mount).ok());
    let wait = || sleep(Duration::from_secs(3));

    measure("two threads in ping-pong", &["cpu_ran", "cpu_waited"], &|| {
        run("taskset -c 0 tenantry-workload ping-pong 3");
    });
    measure("buffered 4 KiB writes", &["disk_dirtied"], &|| {
        run("dd if=/dev/zero of=data bs=4k count=64k");
    });
    disk.sync();
    let load = Load::start(Point::DiskIops, &cgroup);
    measure("direct 4 KiB reads and writes", &["disk_queued", "disk_rq_done"], &wait);
    drop(load);

    let link = Link::make();
    let _server = link.far.iperf3_server();
    let client = link.near.iperf3_client("10.77.0.2 --udp --bidir --bitrate 0 --length 64");
    let client = cgroup.sh(client).start();
    measure("64-byte UDP packets", &["net_out", "net_in"], &wait);
    cluster.limit("load", "--net-out 100Gbit/s --net-in 100Gbit/s");
    measure("the same, under limits that are not reached", &["net_out", "net_in"], &wait);
    drop(client);
    let _echo = cgroup.sh(format!("exec {} tenantry-workload echo", link.far.enter())).start();
    link.far.await_listener(7000);
    let asking = sh(format!(
        "exec {} tenantry-workload ask lines 10.77.0.2:7000 1 1e9 ping",
        link.near.enter()
    ))
    .start();
    measure("a TCP server's requests and replies", &["request_came", "reply_left"], &wait);
    drop(asking);

    measure("5,000 cgroups that come and go", &["cgroup_created", "cgroup_removed"], &|| {
        run(&format!("tenantry-workload churn '{}' 0 5000 0", cgroup.dir.display()));
    });
}
