//! What the agent costs on a host with many cgroups.

use tenantry_tests::*;

use crate::report::Report;
use crate::size::scaled;

const CGROUPS: usize = 1000;

/// A cluster whose agent has a cgroup of its own, which gives the time of all its threads.
struct Measured {
    cluster: Cluster,
    own: Scope,
}

impl Measured {
    fn start() -> Self {
        let (mut cluster, own) = (Cluster::without_agents(), Scope::make());
        let join = cluster.dir().join("join");
        write(&join, format!("echo $$ > {}/cgroup.procs; exec \"$@\"", own.dir.display()));
        cluster.start_agent(&format!("sh -e '{}'", join.display()), "");
        Self { cluster, own }
    }

    /// Of a core, over the next seconds. The guardian leaves that cgroup, and is added.
    fn percent(&self, seconds: f64) -> f64 {
        let guardian = self.cluster.agents[0].guardian();
        100.0 * rate_over(seconds, || self.own.cpu_seconds() + cpu_seconds_of(guardian))
    }
}

/// Limits on cgroups that each have a sleeping process.
pub fn idle_limits(report: &mut Report) {
    let disk = Disk::make();
    let on_disk = format!("--disk-write 1MB/s --device {}", disk.name);
    let cases = [
        ("CPU limits", 5000, true, "--cpu 0.5"),
        ("disk limits", 5000, true, &on_disk),
        ("network limits", 4000, true, "--net-out 1MB/s"),
        ("children under one CPU limit", 2000, false, "--cpu 0.5"),
    ];
    for (name, cgroups, is_each_limited, flags) in cases {
        let (cgroups, measured) = (scaled::<usize>(cgroups), Measured::start());
        let cluster = &measured.cluster;
        let names: Vec<_> = (0..cgroups).map(|number| format!("idle/{number}")).collect();
        let _tenants: Vec<_> = names
            .iter()
            .map(|name| cluster.scope.child(name).sh("exec sleep 3000").start())
            .collect();
        let limited = if is_each_limited { names } else { vec!["idle".into()] };
        let set =
            |workflow: &String| _ = cluster.tenantry(&format!("limit set {workflow} {flags}")).ok();
        std::thread::scope(|threads| {
            limited.chunks(250).for_each(|some| _ = threads.spawn(|| some.iter().for_each(set)));
        });
        eventually("all are enforced", || {
            cluster.limits().iter().filter(|limit| limit["enforced"] == true).count()
                == limited.len()
        });
        // Setting the last of them is not part of holding them.
        std::thread::sleep(std::time::Duration::from_secs(8));
        report.at_most(
            &format!("{cgroups} {name}: part of a core"),
            measured.percent(20.0),
            2.0,
            "%",
        );
        if flags.contains("--cpu") {
            let _busy =
                cluster.scope.child("idle/7").sh("exec tenantry-workload spin 600 0.2").start();
            report.at_most("the same, with one of them busy", measured.percent(20.0), 2.0, "%");
        }
    }
}

/// Starts processes that each use the CPU and the network in every second, in a cgroup of their own.
pub fn start_busy_cgroups(cluster: &Cluster, network: &Namespace) -> Vec<Process> {
    let tick = format!("exec {} tenantry-workload tick 3600", network.enter());
    let start = |number| cluster.scope.child(&format!("tenant-{number}")).sh(&tick).start();
    let tenants = (0..scaled(CGROUPS)).map(start).collect();
    eventually("all are busy", || busy_cgroups(cluster) == scaled(CGROUPS));
    tenants
}

fn busy_cgroups(cluster: &Cluster) -> usize {
    let rows = rows_in(&cluster.tenantry("top --json").json(), "workflows");
    rows.iter().filter(|row| figure(row, "net_sent_bytes_per_second") > 0.0).count()
}

pub fn run(report: &mut Report) {
    let (network, measured) = (Namespace::make(), Measured::start());
    let cluster = &measured.cluster;
    let tenants = start_busy_cgroups(cluster, &network);

    let percent = || measured.percent(30.0);
    report.at_most(&format!("{} busy cgroups: part of a core", tenants.len()), percent(), 1.0, "%");
    cluster.limit("tenant-7", "--cpu 0.5 --net-out 1MB/s");
    report.at_most("the same, with two limits set", percent(), 1.0, "%");
    assert_eq!(busy_cgroups(cluster), tenants.len());
    report_memory(report, &cluster.agents[0]);
}

pub fn report_memory(report: &mut Report, agent: &Agent) {
    let [resident, peak] = agent.memory().map(|bytes| bytes / MIB);
    report.at_most("resident memory", resident, 50.0, "MiB");
    report.at_most("resident memory at its peak", peak, 50.0, "MiB");
    let in_kernel: f64 = descriptors_of(agent.id(), "map_id:", "memlock:").values().sum();
    report.at_most("resident memory and the probes' maps", resident + in_kernel / MIB, 50.0, "MiB");
}
