//! A throttle hurts only its target.

use std::time::Instant;

use rustix::process::Signal;
use tenantry_tests::*;

fn is_blocked(process: &Process) -> bool {
    read(format!("/proc/{}/status", process.id())).contains("State:\tD")
}

/// Starts a command that waits for `SIGCONT`, so that a limit can be set on it first. With cgroup v1
/// a process that comes later runs unthrottled until the agent has moved it.
fn start_stopped(cgroup: &Cgroup, command: &str) -> Process {
    let process = cgroup.sh(format!("kill -STOP $$; exec {command}")).start();
    eventually("it stops", || read(format!("/proc/{}/status", process.id())).contains("State:\tT"));
    process
}

#[test]
fn a_neighbour_is_not_held_at_the_pages_that_a_throttled_reader_has_asked_for() {
    let (disk, cluster) = (Disk::make(), Cluster::start());
    let [etl, web] = ["etl", "web"].map(|name| cluster.scope.child(name));
    let (shared, own) = (disk.fill("shared", 16), disk.fill("own", 64));
    let _resident = etl.sh("exec sleep 600").start();
    let mut reader = start_stopped(&etl, &format!("cat {shared}"));
    cluster.limit("etl", &format!("--disk-read 100kB/s --device {}", disk.name));
    signal(reader.id(), Signal::CONT);
    eventually("it waits", || is_blocked(&reader));

    // At the limit's rate, this would take 168 seconds.
    let mut neighbour = web.sh(format!("exec cat {shared}")).start();
    within(15.0, "the neighbour has read it all", || neighbour.has_ended());
    eventually("the list tells of it", || cluster.caveat().contains("since cat"));

    reader.wait();
    eventually("it is in force again", || cluster.limits()[0]["enforced"] == true);
    let _reader = etl.sh(format!("exec dd if={own} bs=4k iflag=direct")).start();
    eventually("it reads", || rate_over(0.3, || disk.totals().read) > 0.0);
    assert_near("afterwards", rate_over(2.0, || disk.totals().read), 1e5, 0.25);
    etl.kill();
}

#[test]
fn a_killed_task_does_not_wait_for_its_throttled_request() {
    let (disk, cluster) = (Disk::make(), Cluster::start());
    let file = disk.fill("data", 16);
    let mut run =
        cluster.tenantry(&format!("run -w etl --disk-write 1kB/s --device {} --", disk.name));
    let mut writer = run
        .args([
            "dd",
            "if=/dev/zero",
            &format!("of={file}"),
            "bs=1M",
            "oflag=direct",
            "conv=notrunc",
        ])
        .start();
    eventually("it waits", || {
        read(format!("/proc/{}/comm", writer.id())) == "dd\n" && is_blocked(&writer)
    });
    signal(writer.id(), Signal::KILL);
    // Its request would take 1,000 seconds.
    within(if in_guest() { 10.0 } else { 2.0 }, "it is gone", || writer.has_ended());
}

#[test]
fn slow_a_killed_task_gets_the_cpu_time_to_free_its_memory() {
    let cluster = Cluster::start();
    let cgroup = cluster.scope.child("etl");
    let mib = if in_guest() { 400.0 } else { 2000.0 };
    let mut process = cgroup.sh(format!("exec dd if=/dev/zero of=/dev/null bs={mib}M")).start();
    eventually("it has its memory", || resident_bytes_of(process.id()) > mib * MIB);
    cluster.limit("etl", "--cpu 0.01");
    signal(process.id(), Signal::KILL);
    within(if in_guest() { 10.0 } else { 2.0 }, "it is gone", || process.has_ended());
}

#[test]
fn slow_a_limit_does_not_yield_to_a_neighbour_that_waits_for_a_slow_disk() {
    let (disk, cluster) = (Disk::slow(), Cluster::start());
    let [etl, web] = ["etl", "web"].map(|name| cluster.scope.child(name));
    let job = "exec fio --name=a --thread --time_based --runtime=600";
    let hog = format!(
        "{job} --rw=randread --direct=1 --ioengine=libaio --iodepth=16 --filename={}",
        disk.fill("hog", 8)
    );
    let reads =
        format!("{job} --rw=randread --bs=1m --numjobs=4 --filename={}", disk.fill("reads", 32));
    let syncs = format!("{job} --rw=write --fsync=1 --filename={}", disk.fill("syncs", 1));
    let _loads = [etl.sh(hog), web.sh(reads), web.sh(syncs)].map(|mut load| load.start());
    eventually("the disk is busy", || rate_over(0.5, || disk.totals().busy) > 0.8);
    cluster.limit("etl", &format!("--disk-read 40kB/s --device {}", disk.name));
    let began = Instant::now();
    while began.elapsed().as_secs() < 8 {
        assert_eq!(cluster.caveat(), "");
        std::thread::sleep(std::time::Duration::from_millis(500));
    }
    cluster.tenantry("limit clear etl").ok();
    cluster.scope.kill();
}

#[test]
fn slow_a_limit_does_not_yield_to_a_neighbour_with_many_short_reads() {
    let cluster = Cluster::start();
    let hog = Load::start(Point::DiskRead, &cluster.scope.child("etl"));
    let file = hog.disk().unwrap().fill("reads", 128);
    let job = "exec fio --name=a --thread --time_based --runtime=600 --rw=randread --thinktime=50 --thinktime_spin=50";
    let web = cluster.scope.child("web");
    let _neighbour = web.sh(format!("{job} --filename={file}")).start();
    cluster.limit("etl", &hog.limit_flags());
    std::thread::sleep(std::time::Duration::from_secs(20));
    assert_eq!(cluster.caveat(), "");
    web.kill();
}

/// Without `dioread_nolock`, a commit of the journal waits for the data of every file that has grown.
#[test]
fn a_neighbours_fsync_does_not_wait_for_throttled_writeback() {
    let (disk, cluster) = (Disk::make(), Cluster::start());
    let remount = "umount \"$1\"; mount -o dioread_lock \"$0\" \"$1\"";
    sh(remount).arg(disk.node()).arg(&disk.mount).ok();
    let [hog, neighbour] = ["hog", "db"].map(|name| cluster.scope.child(name));
    // The writer ends once the limit yields, and a workflow with no process has another caveat.
    let _resident = hog.sh("exec sleep 600").start();
    let file = disk.mount.join("hog");
    let write = format!("dd if=/dev/zero of={} bs=1M count=24 conv=fsync", file.display());
    let mut writer = start_stopped(&hog, &write);
    cluster.limit("hog", &format!("--disk-write 200kB/s --device {}", disk.name));
    signal(writer.id(), Signal::CONT);
    eventually("its data waits", || {
        assert!(!writer.has_ended(), "the writer was not throttled");
        is_blocked(&writer) && file.metadata().is_ok_and(|file| file.len() == 24 << 20)
    });

    // At the limit's rate, that data would take two minutes.
    let mut sync = neighbour
        .sh("exec dd if=/dev/zero of=log count=1 conv=fsync status=none")
        .current_dir(&disk.mount)
        .start();
    within(if in_guest() { 15.0 } else { 2.0 }, "the neighbour's fsync returns", || {
        sync.has_ended()
    });
    // The guests' kernels are known to make it wait.
    if in_guest() {
        eventually("the list tells of it", || {
            cluster.caveat().contains("yielded briefly, since dd")
        });
    }
    writer.end(Signal::KILL);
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
