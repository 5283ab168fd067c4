//! Ordinary programs, measured by Tenantry and by the kernel.

use std::time::{Duration, Instant};

use tenantry_tests::*;

fn assert_cpu(cluster: &Cluster, name: &str, cgroup: &Cgroup) -> serde_json::Value {
    let row = cluster.final_row(name, "cpu_seconds");
    assert_near("CPU", figure(&row, "cpu_seconds"), cgroup.cpu_seconds(), margin(0.01));
    row
}

fn assert_traffic(row: &serde_json::Value, truth: Traffic) {
    assert_near("sent", figure(row, "net_sent_bytes"), truth.sent, 0.02);
    assert_near("received", figure(row, "net_received_bytes"), truth.received, 0.02);
}

#[test]
fn fio_is_charged_what_it_issues() {
    let (disk, cluster) = (Disk::make(), Cluster::start());
    let (cgroup, file) = (cluster.scope.child("fio"), disk.fill("data", 32));
    let jobs = "--name=direct --rw=randrw --bs=16k --direct=1 \
                --name=deep --rw=randwrite --bs=256k --direct=1 --ioengine=libaio --iodepth=16 \
                --name=cached --rw=read --bs=1m \
                --name=buffered --rw=write --bs=64k --end_fsync=1";
    let report = cgroup
        .sh(format!("fio --output-format=json --thread --stonewall --filename='{file}' {jobs}"))
        .json();
    let issued = |direction: &str| -> f64 {
        let jobs = report["jobs"].as_array().unwrap();
        jobs.iter().map(|job| figure(&job[direction], "io_bytes")).sum()
    };

    assert_cpu(&cluster, "fio", &cgroup);
    let rows = cluster.rows("--by resource");
    let row = rows.iter().find(|row| row["resource"] == format!("disk:{}", disk.name)).unwrap();
    assert_near("read", figure(row, "disk_read_bytes"), issued("read"), 0.02);
    assert_near("written", figure(row, "disk_write_bytes"), issued("write"), 0.02);
}

#[test]
fn disk_operations_and_their_latency_match_what_fio_saw() {
    let (disk, cluster) = (Disk::make(), Cluster::start());
    let (cgroup, file) = (cluster.scope.child("fio"), disk.fill("data", 8));
    let script = "--output-format=json --thread --name=a --rw=randread --bs=4k --direct=1";
    let report = cgroup.sh(format!("fio --filename='{file}' {script}")).json();
    let reads = &report["jobs"][0]["read"];

    let rows = cluster.final_rows("--by resource", "disk_read_ops");
    let row = rows.iter().find(|row| row["resource"] == format!("disk:{}", disk.name)).unwrap();
    assert_near("reads", figure(row, "disk_read_ops"), figure(reads, "total_ios"), 0.02);
    // fio's figure also has the system call and the wake-up in it.
    let mean_ns = 1e9 * figure(row, "disk_read_latency_seconds") / figure(row, "disk_read_ops");
    let part = mean_ns / figure(&reads["lat_ns"], "mean");
    assert!((0.1..1.0).contains(&part), "the device took {part} of fio's latency");
}

#[test]
fn a_busy_disks_operations_are_all_counted_and_their_sample_has_the_kernels_latency() {
    let (disk, cluster) = (Disk::make(), Cluster::start());
    let (cgroup, file) = (cluster.scope.child("fio"), disk.fill("data", 8));
    let before = disk.totals();
    let load = "--rw=randread --bs=4k --direct=1 --ioengine=libaio --iodepth=16 --loops=100";
    cgroup.sh(format!("fio --thread --name=a --filename='{file}' {load}")).ok();
    let after = disk.totals();

    let rows = cluster.final_rows("--by resource", "disk_read_ops");
    let row = rows.iter().find(|row| row["resource"] == format!("disk:{}", disk.name)).unwrap();
    assert_near("reads", figure(row, "disk_read_ops"), after.ops - before.ops, 0.001);
    let latency = figure(row, "disk_read_latency_seconds");
    assert_near("their latency", latency, after.latency - before.latency, 0.15);
}

fn service_seconds(cluster: &Cluster, disk: &Disk, workflow: &str) -> f64 {
    cluster.final_rows("--by resource", "disk_read_ops");
    let resources = rows_in(&cluster.tenantry("resources --since 1m --json").json(), "resources");
    let users = rows_in(named(&resources, &format!("disk:{}", disk.name)), "workflows");
    figure(named(&users, workflow), "load_seconds")
}

#[test]
fn a_busy_disks_service_time_leaves_out_the_wait_for_a_batch_to_be_submitted() {
    // The agent starts last, so it sees no read that has the disk to itself.
    let disk = Disk::make();
    let (file, cluster) = (disk.fill("data", 8), Cluster::start());
    let (cgroup, before) = (cluster.scope.child("fio"), Instant::now());
    let load = "--rw=randread --bs=4k --direct=1 --ioengine=libaio --time_based --runtime=3 \
                --iodepth=128 --iodepth_batch_submit=128 --iodepth_batch_complete_min=128";
    cgroup.sh(format!("fio --thread --name=a --filename='{file}' {load}")).ok();
    let seconds = before.elapsed().as_secs_f64();

    let service = service_seconds(&cluster, &disk, "fio");
    assert!((1.0..1.5 * seconds).contains(&service), "{service} s of service in {seconds} s");
}

#[test]
fn a_busy_disks_service_time_does_not_follow_a_first_read_that_stalled() {
    let disk = Disk::slow();
    let (file, cluster) = (disk.fill("data", 8), Cluster::start());
    let read = |name, blocks| {
        let script = format!("dd if='{file}' of=/dev/null iflag=direct {blocks}");
        cluster.scope.child(name).sh(script).ok();
    };
    // Nothing is learned from a device's first operation, and each size has its own estimate.
    read("alone", "bs=4k count=1");
    std::thread::scope(|threads| {
        threads.spawn(|| disk.stall(Duration::from_secs(2)));
        read("stalled", "bs=16k count=1");
    });
    read("after", "bs=16k count=2");
    let (cgroup, before) = (cluster.scope.child("fio"), disk.totals());
    let load = "--rw=randread --bs=16k --direct=1 --ioengine=libaio --iodepth=16 --loops=2";
    cgroup.sh(format!("fio --thread --name=a --filename='{file}' {load}")).ok();
    let busy = disk.totals().busy - before.busy;

    assert!(service_seconds(&cluster, &disk, "stalled") > 0.2, "the first read has not stalled");
    assert_near("service", service_seconds(&cluster, &disk, "fio"), busy, 0.25);
}

#[test]
fn iperf3_is_charged_what_crosses_its_link_however_it_sends() {
    let (link, cluster) = (Link::make(), Cluster::start());
    let _server = link.far.iperf3_server();
    let ways = [
        ("tcp4", "10.77.0.2 --bidir --bitrate 200M"),
        ("sendfile6", "fd77::2 --zerocopy --bidir --bitrate 200M"),
        ("udp4", "10.77.0.2 --udp --bidir --bitrate 5M"),
        ("udp6", "fd77::2 --udp --bidir --bitrate 5M"),
    ];
    let crossed = ways.map(|(name, flags)| {
        let (cgroup, before) = (cluster.scope.child(name), link.traffic());
        cgroup.sh(format!("{} iperf3 --time 1 --client {flags}", link.near.enter())).ok();
        let after = link.traffic();
        link.far.await_listener(5201);
        let (sent, received) = (after.sent - before.sent, after.received - before.received);
        (name, cgroup, Traffic { sent, received })
    });

    let rows = cluster.final_rows("", "cpu_seconds");
    for (name, cgroup, truth) in crossed {
        let row = named(&rows, name);
        assert_traffic(row, truth);
        assert_near("CPU", figure(row, "cpu_seconds"), cgroup.cpu_seconds(), margin(0.01));
    }
}

#[test]
fn a_compiler_run_of_many_short_processes_is_charged_its_cpu() {
    let (sources, cluster) = (scratch(), Cluster::start());
    let cgroup = cluster.scope.child("build");
    for number in 0..if in_guest() { 2 } else { 40 } {
        let source = format!("#include <stdio.h>\nint f{number}(void) {{ return puts(\"\"); }}\n");
        write(sources.path().join(format!("{number}.c")), source);
    }
    cgroup.sh("ls *.c | xargs -P 4 -n 1 cc -O2 -c").current_dir(&sources).ok();
    assert_cpu(&cluster, "build", &cgroup);
}

#[test]
fn redis_is_charged_its_cpu_and_its_small_packets() {
    let (link, cluster) = (Link::make(), Cluster::start());
    let cgroup = cluster.scope.child("redis");
    let serve = format!("exec {} redis-server --protected-mode no --save ''", link.near.enter());
    let _server = cgroup.sh(serve).start();
    link.near.await_listener(6379);
    let requests = if in_guest() { 2000 } else { 50_000 };
    let flags = format!("-h 10.77.0.1 -c 8 -t set,get -n {requests}");
    sh(format!("{} redis-benchmark {flags}", link.far.enter())).ok();
    cgroup.kill();
    assert_traffic(&assert_cpu(&cluster, "redis", &cgroup), link.traffic());
}

#[test]
fn waiting_for_a_cpu_matches_the_schedulers_own_figure() {
    let cluster = Cluster::start();
    let spin = "taskset -c 0 tenantry-workload spin";
    let _hog = cluster.scope.child("hog").sh(format!("exec {spin} 60")).start();
    // The shell's own figures, read by itself, so that no other process adds to the workflow's.
    let script = "taskset -pc 0 $$ > /dev/null; turn=0; \
                  while read ran waited turns < /proc/$$/schedstat && [ $ran -lt 1500000000 ]; \
                  do turn=$((turn + 1)); done; echo $waited";
    let waited: f64 = cluster.scope.child("victim").sh(script).ok().trim().parse().unwrap();
    let row = cluster.final_rows("-w victim", "cpu_wait_seconds").remove(0);
    assert_near("wait", figure(&row, "cpu_wait_seconds"), waited / 1e9, margin(0.1));
}
