//! What the agent costs on a crowded host.

use tenantry_tests::*;

use crate::report::Report;

const CGROUPS: usize = 1000;

pub fn run(report: &mut Report) {
    let (network, mut cluster) = (Namespace::make(), Cluster::without_agents());
    // A cgroup of its own gives all of its threads' time. The guardian leaves it, and is added.
    let own = Scope::make();
    let join = cluster.dir().join("join");
    write(&join, format!("echo $$ > {}/cgroup.procs; exec \"$@\"", own.dir.display()));
    cluster.start_agent(&format!("sh -e '{}'", join.display()), "");

    let tick = format!("exec {} tenantry-workload tick 600", network.enter());
    let start = |number| cluster.scope.child(&format!("tenant-{number}")).sh(&tick).start();
    let _tenants: Vec<_> = (0..CGROUPS).map(start).collect();
    let busy = || {
        let rows = cluster.tenantry("top --json").json()["workflows"].take();
        let is_busy = |row: &&serde_json::Value| figure(row, "net_sent_bytes_per_second") > 0.0;
        rows.as_array().map_or(0, |rows| rows.iter().filter(is_busy).count())
    };
    eventually("all are busy", || busy() == CGROUPS);

    let (agent, guardian) = (&cluster.agents[0], cluster.agents[0].guardian());
    let guardian_seconds = || {
        let stat = read(format!("/proc/{guardian}/schedstat"));
        stat.split(' ').flat_map(str::parse::<f64>).next().expect("a run time") / 1e9
    };
    let percent = || 100.0 * rate_over(30.0, || own.cpu_seconds() + guardian_seconds());
    report.at_most("1,000 busy cgroups: part of a core", percent(), 1.0, "%");
    cluster.limit("tenant-7", "--cpu 0.5 --net-out 1MB/s");
    report.at_most("the same, with two limits set", percent(), 1.0, "%");
    assert_eq!(busy(), CGROUPS);

    let [resident, peak] = agent.memory().map(|bytes| bytes / MIB);
    report.at_most("resident memory", resident, 50.0, "MiB");
    report.at_most("resident memory at its peak", peak, 50.0, "MiB");
    let in_kernel: f64 = descriptors_of(agent.id(), "map_id:", "memlock:").values().sum();
    report.at_most("resident memory and the probes' maps", resident + in_kernel / MIB, 50.0, "MiB");
}
