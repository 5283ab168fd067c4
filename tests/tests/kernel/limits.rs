//! Limits on one host.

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

#[test]
fn protected_work_is_never_throttled_and_the_limit_says_so() {
    let cluster = Cluster::start();
    let load = Load::start(Point::Cpu, &cluster.scope.child("system.slice/ssh.service"));
    let reply = cluster.tenantry("limit set ssh.service --cpu 0.1 --json").json();
    assert_eq!(reply["limits"][0]["enforced"], false);
    assert!(reply["limits"][0]["caveat"].as_str().unwrap().contains("protected"), "{reply}");
    eventually("it runs free", || load.runs_free());
}

#[test]
fn a_cgroup_is_protected_for_running_the_kubelet_but_not_for_a_users_namesake() {
    let (home, cluster) = (scratch(), Cluster::start());
    let program = home.path().join("k3s-server");
    sh("chmod 755 \"${0%/*}\"; cp $(command -v sleep) \"$0\"").arg(&program).ok();
    let start = |unit: &str, user: &str| {
        let script = format!("exec setpriv --reuid={user} {} 600", program.display());
        let process = cluster.scope.child(&format!("system.slice/{unit}")).sh(script).start();
        eventually("it runs", || read(format!("/proc/{}/comm", process.id())) == "k3s-server\n");
        process
    };
    let _processes = [start("node.service", "0"), start("forged.service", "65534")];
    cluster.scope.child("system.slice/ssh.socket");

    cluster.limit("forged.service", "--cpu 0.1");
    for (unit, why) in
        [("node.service", "never throttled: it runs k3s-server"), ("ssh.socket", "protected")]
    {
        let reply =
            cluster.tenantry(&format!("limit set {unit} --cpu 0.1 --net-out 1kB/s --json")).json();
        let limits = rows_in(&reply, "limits");
        assert_eq!(limits.len(), 2, "{reply}");
        for limit in limits {
            let has_quota = limit["mechanism"].to_string().to_lowercase().contains("cpu");
            assert!(limit["enforced"] == false && !has_quota, "{limit}");
            assert!(limit["caveat"].as_str().unwrap().contains(why), "{limit}");
        }
    }
}
