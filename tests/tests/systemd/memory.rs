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
    await_reads(&disk, 300.0);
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
        await_reads(&disk, 100.0);
        assert_eq!(service.cgroup.bytes("memory.high"), 64.0 * MIB, "{action}");
        assert!(service.cgroup.bytes("memory.current") < 66.0 * MIB, "{action}");
    }
    cluster.agents[0].end(Signal::KILL);
    eventually("its own limit is back", || properties() == own);
    systemctl("daemon-reload");
    assert_eq!((properties(), service.property("DropInPaths")), (own, "".into()));
}

#[test]
fn slow_sizes_that_were_written_to_a_units_cgroup_directly_outlast_its_limits() {
    let disk = NullDisk::make(30);
    let service = reader("scan", &disk, "");
    let cluster = Cluster::on_whole_host();
    if is_hybrid() {
        let limit = service.cgroup.v1_dir("memory").join("memory.limit_in_bytes");
        write(&limit, (600 << 20).to_string());
        cluster.tenantry("limit set scan.service --memory 256MiB").ok();
        eventually("it says why not", || cluster.caveat().contains("cgroup v1"));
        return assert_eq!(read(limit).trim(), (600 << 20).to_string());
    }
    let sizes =
        || ["memory.low", "memory.high", "memory.max"].map(|it| service.cgroup.bytes(it) / MIB);
    for (file, mib) in [("memory.low", 8), ("memory.high", 500), ("memory.max", 600)] {
        service.cgroup.set_mib(file, mib);
    }
    cluster.limit("scan.service", "--cpu 0.5");
    assert_eq!(sizes(), [8.0, 500.0, 600.0]);
    cluster.limit("scan.service", "--memory 256MiB");
    assert_eq!(sizes(), [8.0, 256.0, 600.0]);
    service.cgroup.set_mib("memory.high", 400);
    eventually("the tighter one holds", || sizes()[1] == 256.0);
    cluster.tenantry("limit clear --all").ok();
    eventually("the owner's last word holds", || sizes() == [8.0, 400.0, 600.0]);
}

fn await_reads(disk: &NullDisk, mib: f64) {
    let before = disk.read_bytes();
    eventually("it reads", || disk.read_bytes() > before + mib * MIB);
}
