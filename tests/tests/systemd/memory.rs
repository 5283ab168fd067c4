//! Limits on the memory of units.

use rustix::process::Signal;
use tenantry_tests::*;

fn reader(name: &str, disk: &NullDisk, settings: &str) -> Service {
    let command = format!("ExecStart=/usr/bin/dd if={} of=/dev/null bs=128k", disk.node());
    Service::start(name, &format!("{command}\n{settings}"))
}

#[test]
fn slow_a_memory_limit_goes_through_systemd_and_the_units_own_comes_back() {
    let (disk, mut cluster) = (NullDisk::make(30), Cluster::on_whole_host());
    let service = reader("scan", &disk, "MemoryHigh=50%\nMemoryLow=16M");
    let properties = || ["MemoryHigh", "MemoryLow"].map(|name| service.property(name));
    let own = properties();
    sleep_until_read(&disk, 300.0);
    cluster.tenantry("limit set scan.service --memory 64MiB").ok();
    if is_hybrid() {
        eventually("it says why not", || cluster.caveat().contains("cgroup v1"));
        assert_eq!((&cluster.limits()[0]["enforced"], properties()), (&false.into(), own));
        let rows = cluster.rows("");
        assert!(figure(named(&rows, "scan.service"), "memory_cached_bytes") > 200.0 * MIB);
        return;
    }
    eventually("it is enforced", || cluster.limits()[0]["enforced"] == true);
    assert_eq!(cluster.limits()[0]["mechanism"], "systemd MemoryHigh");
    for action in ["daemon-reload", "restart scan.service"] {
        systemctl(action);
        sleep_until_read(&disk, 100.0);
        assert_eq!(service.cgroup.bytes("memory.high"), 64.0 * MIB, "{action}");
        assert!(service.cgroup.bytes("memory.current") < 66.0 * MIB, "{action}");
    }
    cluster.agents[0].end(Signal::KILL);
    eventually("its own limit is back", || properties() == own);
    systemctl("daemon-reload");
    assert_eq!((properties(), service.property("DropInPaths")), (own, "".into()));
}

#[test]
fn slow_a_memory_limit_that_was_written_past_systemd_is_left_alone() {
    if is_hybrid() {
        return assert!(!Cgroup::at("/system.slice").dir.join("memory.high").exists());
    }
    let disk = NullDisk::make(5);
    let service = reader("scan", &disk, "");
    write(service.cgroup.dir.join("memory.high"), "500M");
    let cluster = Cluster::on_whole_host();
    cluster.tenantry("limit set scan.service --memory 256MiB").ok();
    eventually("it says why not", || cluster.caveat().contains("past systemd"));
    assert_eq!(service.cgroup.bytes("memory.high"), 500.0 * MIB);
}

fn sleep_until_read(disk: &NullDisk, mib: f64) {
    let before = disk.read_bytes();
    eventually("it reads", || disk.read_bytes() > before + mib * MIB);
}
