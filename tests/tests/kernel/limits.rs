//! Limits on one host.

use std::path::PathBuf;

use tenantry_tests::*;

fn holds_from_the_first_second_and_lifts(point: Point) {
    let cluster = Cluster::start();
    let load = Load::start(point, &cluster.scope.child("etl/nightly"));
    let (limit, rate) = (cluster.limit("etl", &load.limit_flags()), point.modest_rate().1);
    let (first, most) = (load.rate_over(1.0), rate + figure(&limit, "burst"));
    assert!(first <= most * (1.0 + margin(0.1)), "{first} in the first second, of {limit}");
    assert_near(point.name(), load.rate_over(3.0), rate, 0.25);
    // One second holds few of a network bucket's bursts.
    assert_near("measured", figure(&cluster.limits()[0], "measured"), rate, 0.5);

    cluster.tenantry("limit clear etl").ok();
    eventually("it runs free again", || load.runs_free());
}

#[test]
fn a_cpu_limit_holds() {
    holds_from_the_first_second_and_lifts(Point::Cpu);
}

#[test]
fn a_disk_read_limit_holds() {
    holds_from_the_first_second_and_lifts(Point::DiskRead);
}

#[test]
fn a_disk_write_limit_holds() {
    holds_from_the_first_second_and_lifts(Point::DiskWrite);
}

#[test]
fn a_disk_iops_limit_holds() {
    holds_from_the_first_second_and_lifts(Point::DiskIops);
}

#[test]
fn a_net_out_limit_holds() {
    holds_from_the_first_second_and_lifts(Point::NetOut);
}

#[test]
fn a_net_in_limit_holds() {
    holds_from_the_first_second_and_lifts(Point::NetIn);
}

#[test]
fn a_disk_limit_that_is_cut_brings_neither_a_flood_nor_a_stall() {
    let cluster = Cluster::start();
    let load = Load::start(Point::DiskRead, &cluster.scope.child("etl"));
    let path = load.disk().unwrap().mount.display();
    for _ in 0..3 {
        cluster.limit("etl", &format!("--disk-read 4MiB/s --path {path}"));
        eventually("it has the higher rate", || (3.0..5.0).contains(&(load.rate_over(0.5) / MIB)));
        cluster.limit("etl", &format!("--disk-read 1MiB/s --path {path}"));
        assert_near("the lower rate", load.rate_over(1.5), MIB, 0.4);
    }
}

#[test]
fn one_limit_covers_a_workflows_scattered_cgroups_and_no_neighbour() {
    let cluster = Cluster::start();
    let [here, there, neighbour] = ["a", "b", "web"].map(|name| cluster.scope.child(name));
    for cgroup in [&here, &there] {
        cluster.tenantry(&format!("attach -w etl --cgroup {}", cgroup.path)).ok();
    }
    let _loads = [&here, &neighbour].map(|cgroup| Load::start(Point::Cpu, cgroup));
    cluster.limit("etl", "--cpu 0.3");
    let _latecomer = there.sh("exec tenantry-workload spin 600").start();
    eventually("the latecomer has its half", || {
        (0.1..0.2).contains(&rate_over(1.0, || there.cpu_seconds()))
    });
    assert_near("both", rate_over(3.0, || here.cpu_seconds() + there.cpu_seconds()), 0.3, 0.25);
    assert!(rate_over(1.0, || neighbour.cpu_seconds()) > 0.4);
}

#[test]
fn a_limit_holds_on_loopback_and_for_udp() {
    let (namespace, cluster) = (Namespace::make(), Cluster::start());
    cluster.tenantry("limit set etl --net-out 500kB/s").ok();
    for flags in ["127.0.0.1 --length 8k", "::1 --udp --bitrate 50M --length 8k"] {
        let (_server, script) = (namespace.iperf3_server(), namespace.iperf3_client(flags));
        let sent = || namespace.traffic("lo").sent;
        let (before, _client) = (sent(), cluster.scope.child("etl").sh(script).start());
        eventually("it sends under the limit", || {
            sent() > before + 5e5 && cluster.limits()[0]["enforced"] == true
        });
        assert_near(flags, rate_over(4.0, sent), 5e5, 0.25);
    }
}

#[test]
fn a_folder_on_a_partition_finds_its_disk_and_no_other() {
    let (disk, cluster) = (Disk::partitioned(), Cluster::start());
    let elsewhere = Load::start(Point::DiskWrite, &cluster.scope.child("etl/elsewhere"));
    let writer = cluster.scope.child("etl/writer");
    let script =
        "while :; do dd if=/dev/zero of=data bs=64k count=2k oflag=direct status=none; done";
    let _writer = writer.sh(script).current_dir(&disk.mount).start();
    let limit =
        cluster.limit("etl", &format!("--disk-write 2MiB/s --path {}", disk.mount.display()));
    assert_eq!(limit["scope"], format!("device:a1/{}", disk.name));
    let caveat = limit["caveat"].as_str().unwrap_or_default();
    assert_eq!(caveat.contains("buffered writes escape"), is_hybrid(), "{limit}");

    eventually("the writer has the whole limit", || {
        (1.5..2.5).contains(&(rate_over(2.0, || disk.totals().written) / MIB))
    });
    assert!(elsewhere.runs_free());
    writer.kill();
}

#[test]
fn one_request_of_8_mib_under_1_mib_a_second_takes_about_8_seconds() {
    let (disk, cluster) = (Disk::make(), Cluster::start());
    let file = disk.fill("data", 8);
    let mut run =
        cluster.tenantry(&format!("run -w etl --disk-read 1MiB/s --device {} --", disk.name));
    run.args(["dd", &format!("if={file}"), "of=/dev/null", "bs=8M", "count=1", "iflag=direct"]);
    let said = run.env("LC_ALL", "C").outcome().stderr;
    assert_near("seconds", number_after(&said, "copied,"), 8.0, 0.25);
}

/// A busy cgroup whose quota somebody else manages.
struct Managed {
    load: Load,
    dir: PathBuf,
}

impl Managed {
    fn start(cluster: &Cluster) -> Self {
        let cgroup = cluster.scope.child("etl");
        let load = Load::start(Point::Cpu, &cgroup);
        if is_hybrid() {
            write(cgroup.twin("cpu").join("cgroup.procs"), load.id().to_string());
            return Self { load, dir: cgroup.twin("cpu") };
        }
        for above in [&Cgroup::at(""), &*cluster.scope] {
            write(above.dir.join("cgroup.subtree_control"), "+cpu");
        }
        Self { load, dir: cgroup.dir }
    }

    fn set(&self, cores: f64) {
        let quota = |period: f64| (cores * period).to_string();
        if is_hybrid() {
            write(self.dir.join("cpu.cfs_quota_us"), quota(self.numbers()[1]));
        } else {
            write(self.dir.join("cpu.max"), format!("{} 100000", quota(1e5)));
        }
    }

    fn cores(&self) -> f64 {
        self.numbers()[0] / self.numbers()[1]
    }

    fn numbers(&self) -> Vec<f64> {
        let files =
            if is_hybrid() { &["cpu.cfs_quota_us", "cpu.cfs_period_us"][..] } else { &["cpu.max"] };
        let text: String = files.iter().map(|file| read(self.dir.join(file))).collect();
        text.split_whitespace().map(|number| number.parse().unwrap_or(-1.0)).collect()
    }
}

#[test]
fn somebody_elses_quota_is_never_loosened_and_comes_back() {
    let cluster = Cluster::start();
    let managed = Managed::start(&cluster);
    managed.set(0.25);
    let limit = cluster.limit("etl", "--cpu 0.5");
    assert!(limit["caveat"].as_str().unwrap().contains("tighter limit of its own"), "{limit}");
    assert_near("theirs", managed.load.rate_over(2.0), 0.25, 0.25);

    cluster.limit("etl", "--cpu 0.125");
    assert_eq!(managed.cores(), 0.125);
    cluster.tenantry("limit clear etl").ok();
    eventually("their quota is back", || managed.cores() == 0.25);
}

#[test]
fn a_quota_that_is_changed_under_a_limit_is_reported_and_kept() {
    let cluster = Cluster::start();
    let managed = Managed::start(&cluster);
    cluster.limit("etl", "--cpu 0.5");
    let caveat = || cluster.limits()[0]["caveat"].as_str().unwrap_or_default().to_owned();

    managed.set(0.75);
    eventually("the drift is reported", || caveat().contains("someone else changed"));
    eventually("the tighter value holds", || managed.cores() == 0.5);
    managed.set(0.25);
    eventually("the new drift is reported", || caveat().contains("0.25"));
    cluster.tenantry("limit clear etl").ok();
    assert_near("theirs", managed.load.rate_over(2.0), 0.25, 0.25);
    assert_eq!(managed.cores(), 0.25);
}

#[test]
fn slow_a_throttled_writer_does_not_hold_up_the_fsync_of_a_neighbour_on_its_journal() {
    let (disk, cluster) = (Disk::make(), Cluster::start());
    let [hog, neighbour] = ["hog", "db"].map(|name| cluster.scope.child(name));
    // Both append, so that each of their syncs needs a commit of the journal.
    let script = "while :; do dd if=/dev/zero of=hog bs=1M count=16 conv=fsync status=none; done";
    let _hog = hog.sh(script).current_dir(&disk.mount).start();
    let script = "exec dd if=/dev/zero of=log bs=512 count=256k oflag=sync status=none";
    let _neighbour = neighbour.sh(script).current_dir(&disk.mount).start();
    let syncs = || disk.mount.join("log").metadata().map_or(0.0, |log| log.len() as f64 / 512.0);
    eventually("the neighbour writes", || syncs() > 0.0);

    let before = rate_over(3.0, syncs);
    cluster.limit("hog", &format!("--disk-write 2MiB/s --device {}", disk.name));
    let after = rate_over(12.0, syncs);
    println!("{after:.0} syncs a second, from {before:.0}");
    assert!(after > 0.75 * before, "{after} syncs a second, down from {before}");
    cluster.tenantry("limit clear hog").ok();
    cluster.scope.kill();
}

#[test]
fn protected_work_is_never_throttled_and_the_limit_says_so() {
    let cluster = Cluster::start();
    let load = Load::start(Point::Cpu, &cluster.scope.child("system.slice/ssh.service"));
    let reply = cluster.tenantry("limit set ssh.service --cpu 0.1 --json").json();
    assert_eq!(reply["limits"][0]["enforced"], false);
    assert!(reply["limits"][0]["caveat"].as_str().unwrap().contains("protected"), "{reply}");
    eventually("it runs free", || load.runs_free());
}
