//! The runs of metered daemons that tests and benchmarks share.

use serde_json::Value;

use crate::*;

/// What Tenantry reported, beside the truth.
pub struct Comparison {
    /// Whose figure, and which.
    pub what: String,
    /// Tenantry's.
    pub seen: f64,
    /// The kernel's, or the daemon's own.
    pub truth: f64,
    /// What the meter and the daemon's clock readings took on top of that.
    pub overhead: f64,
}

/// Runs four workflows in one unprivileged tokio process beside a CPU hog, and compares each one's
/// figures with its own account of them, and the sums with the kernel's.
pub fn compare_four_workflows(seconds: f64) -> Vec<Comparison> {
    let (disk, link) = (Disk::make(), Link::make());
    link.near.join(&link.far, 1);
    let file = disk.fill("data", 16);
    sh("chmod 666 \"$0\"").arg(&file).ok();
    let _echo = sh(format!("exec {} tenantry-workload echo", link.far.enter())).start();
    link.far.await_listener(7000);
    let cluster = Cluster::with_config(&format!("trust = [{NOBODY}]"));
    let _hog = cluster
        .scope
        .child("hog")
        .sh("tenantry-workload spin 600 & tenantry-workload spin 600")
        .start();

    let daemon = cluster.scope.child("daemon");
    // From the cache, the program adds nothing to the disk reads of its cgroup.
    sh("cat \"$(command -v tenantry-workload)\" > /dev/null").ok();
    let before = disk.totals();
    let role = format!("--user {NOBODY} mixed {seconds} {file} 10.77.0.2:7000 10.77.1.2:7000");
    let truths = json_lines(&cluster.metered(&daemon, &link.near.enter(), &role).ok());
    cluster.scope.kill();
    let mut rows = cluster.final_rows("", "cpu_seconds");
    rows.retain(|row| row["name"] != "hog");
    let mut on_disk = cluster.rows("--by resource");
    on_disk.retain(|row| row["resource"] == format!("disk:{}", disk.name));

    let mut all = Vec::new();
    let mut compare = |whose: &str, field: &str, rows: &[Value], truth: f64| {
        let rows = rows.iter().filter(|row| whose == "all rows" || row["name"] == whose);
        let seen = rows.map(|row| figure(row, field)).sum();
        let own = truths.iter().find(|own| own["name"] == whose && field == "cpu_seconds");
        let overhead = own.map_or(0.0, |own| figure(own, "meter_seconds"));
        all.push(Comparison { what: format!("{whose}, {field}"), seen, truth, overhead });
    };
    for truth in &truths {
        let name = truth["name"].as_str().expect("a name");
        compare(name, "cpu_seconds", &rows, figure(truth, "cpu_seconds"));
        for field in
            ["disk_read_bytes", "disk_write_bytes"].into_iter().filter(|field| truth[field] != 0)
        {
            compare(name, field, &on_disk, figure(truth, field));
        }
    }
    let [shared, own] = ["link0", "link1"].map(|interface| link.near.traffic(interface));
    let [disk_bytes, bulk_bytes] =
        ["disk", "bulk"].map(|name| figure(named(&truths, name), "echoed"));
    for (field, shared, own) in [
        ("net_sent_bytes", shared.sent, own.sent),
        ("net_received_bytes", shared.received, own.received),
    ] {
        compare("tiny", field, &rows, own);
        compare("disk", field, &rows, shared * disk_bytes / (disk_bytes + bulk_bytes));
        compare("bulk", field, &rows, shared * bulk_bytes / (disk_bytes + bulk_bytes));
        compare("all rows", field, &rows, shared + own);
    }
    compare("all rows", "cpu_seconds", &rows, daemon.cpu_seconds());
    compare("all rows", "disk_read_bytes", &on_disk, disk.totals().read - before.read);
    compare("all rows", "disk_write_bytes", &on_disk, disk.totals().written - before.written);
    assert!(figure(named(&rows, "heavy"), "cpu_wait_seconds") > 0.0, "{rows:?}");
    all
}

/// Instances of one point on two hosts, of which one starts, one idles, one surges and one dies.
pub struct Churn {
    /// For each of those, the total rate over the seconds that follow it.
    pub rates: [(&'static str, f64); 4],
    /// The rate of the new instance, in the second second of its life.
    pub newcomer: f64,
}

impl Churn {
    /// The limit over all of them.
    pub const LIMIT: f64 = 400.0;

    /// Runs it, with so many `seconds` after each change.
    pub fn run(seconds: f64) -> Self {
        let hosts = TwoHosts::start();
        let cgroups = hosts.cgroups("daemon");
        let start = |host: usize| {
            Steady::plain(&hosts.cluster.dir().join(format!("h{}", host + 1)), &cgroups[host])
        };
        let (first, second) = (start(0), start(1));
        eventually("both run", || first.total() > 0.0 && second.total() > 0.0);
        hosts.cluster.limit("etl", &format!("--point test.request={}/s", Self::LIMIT));
        eventually("the burst is spent", || {
            rate_over(1.0, || first.total() + second.total()) < 1.1 * Self::LIMIT
        });

        let third = start(0);
        let total = || first.total() + second.total() + third.total();
        let (started, newcomer) = std::thread::scope(|threads| {
            let started = threads.spawn(|| rate_over(seconds, total));
            third.rate_over(1.0);
            let newcomer = third.rate_over(1.0);
            (started.join().expect("a rate"), newcomer)
        });
        let after = |change: &dyn Fn()| {
            change();
            rate_over(seconds, total)
        };
        let rates = [
            ("one starts", started),
            ("one idles", after(&|| second.want(0.0))),
            ("it surges", after(&|| second.want(Steady::GREEDY))),
            ("one dies", after(&|| signal(first.id(), rustix::process::Signal::KILL))),
        ];
        Self { rates, newcomer }
    }
}

/// One `--disk-write` limit on a workflow that writes from its own process and through a daemon.
pub struct TwoWriters {
    /// The daemon.
    pub daemon: Steady,
    /// The process, whose disk they share.
    pub process: Load,
    _cluster: Cluster,
}

impl TwoWriters {
    /// Starts both, and limits them to the modest rate.
    pub fn start() -> Self {
        let cluster = Cluster::start();
        let process = Load::start(Point::DiskWrite, &cluster.scope.child("etl"));
        let flags = format!("--write {}", process.disk().expect("a disk").fill("daemons", 8));
        let daemon = Steady::start(cluster.dir(), &cluster.scope.child("daemon"), "", ["", &flags]);
        eventually("the daemon writes", || daemon.total() > 0.0);
        cluster.limit("etl", &process.limit_flags());
        eventually("the bursts are spent", || {
            process.rate_over(1.0) < 1.3 * Point::DiskWrite.modest_rate().1
        });
        Self { process, daemon, _cluster: cluster }
    }
}
