//! Accounting for memory, and limits on it.

use rustix::process::Signal;
use serde_json::Value;
use tenantry_tests::*;

fn start() -> Cluster {
    let cluster = Cluster::start();
    cluster.scope.account_memory();
    cluster
}

/// Returns once it has its memory, with the seconds that this took.
pub fn allocate(cluster: &Cluster, cgroup: &Cgroup, mib: u32) -> (Process, f64) {
    let log = cluster.dir().join(format!("allocated-{}", fastrand::u32(..)));
    write(&log, "");
    let process =
        cgroup.sh(format!("exec tenantry-workload allocate {mib} > \"$1\"")).arg(&log).start();
    eventually("it has its memory", || read(&log).ends_with('\n'));
    let seconds = read(&log).trim().parse().expect("a time");
    let [anon, high] = [cgroup.memory_stat("anon"), cgroup.bytes("memory.high")].map(|it| it / MIB);
    println!("{mib} MiB took {seconds:.2} s; it has {anon:.0} under a memory.high of {high:.0}");
    (process, seconds)
}

fn row(cluster: &Cluster, name: &str) -> Value {
    cluster.rows("").into_iter().find(|row| row["name"] == name).unwrap_or_default()
}

fn is_enforced(cluster: &Cluster) -> bool {
    cluster.limits()[0]["enforced"] == true
}

#[test]
fn a_memory_limit_holds_a_reader_yields_to_a_heap_and_ends_with_the_agent() {
    let (disk, mut cluster, killed) = (NullDisk::make(60), start(), oom_kills());
    let etl = cluster.scope.child("etl");
    etl.set_mib("memory.high", 1024);
    etl.set_mib("memory.low", 8);
    let _reader = disk.read_in(&etl);
    eventually("it has a cache", || etl.memory_stat("file") > 100.0 * MIB);
    cluster.tenantry("limit set etl --memory 48MiB").ok();
    eventually("it is enforced", || is_enforced(&cluster));
    assert_eq!(etl.bytes("memory.high"), 48.0 * MIB);
    assert!(etl.bytes("memory.current") < 50.0 * MIB);

    // The kernel alone would let it have a few pages every two seconds.
    let (mut heap, seconds) = allocate(&cluster, &etl, 100);
    assert!(seconds < 5.0, "{seconds} s");
    eventually("it says why", || cluster.caveat().contains("cannot be reclaimed"));
    assert!(!is_enforced(&cluster));
    eventually("the cache is still bounded", || etl.bytes("memory.high") < 200.0 * MIB);
    heap.end(Signal::KILL);
    eventually("it is enforced again", || is_enforced(&cluster));

    cluster.agents[0].end(Signal::KILL);
    eventually("the owner's limit is back", || etl.bytes("memory.high") == 1024.0 * MIB);
    assert_eq!((etl.bytes("memory.low"), oom_kills()), (8.0 * MIB, killed));
}

#[test]
fn slow_sizes_refaults_and_stalls_agree_with_the_kernels_own_counts() {
    let (disk, _swap, cluster) = (NullDisk::make(200), Swap::on(128), start());
    let etl = cluster.scope.child("etl");
    let _heap = allocate(&cluster, &etl, 64);
    etl.set_mib("memory.high", 56);
    // The device's cache lasts for as long as it is open.
    let _open = std::fs::File::open(disk.node()).unwrap();
    let passes = "for pass in 1 2 3; do dd if=\"$1\" of=/dev/null bs=128k count=600; done";
    etl.sh(passes).arg(disk.node()).ok();
    let _second_heap = allocate(&cluster, &etl, 16);

    let row = cluster.final_row("etl", "memory_stall_seconds");
    let refaults = ["file", "anon"].map(|it| etl.memory_stat(&format!("workingset_refault_{it}")));
    let pressure = read(etl.dir.join("memory.pressure")).replace('=', " ");
    let stalled_us = number_after(&pressure, "total");
    for (field, truth) in [
        ("memory_bytes", etl.bytes("memory.current")),
        ("memory_anon_bytes", etl.memory_stat("anon")),
        ("memory_cached_bytes", etl.memory_stat("file")),
        ("memory_swap_bytes", etl.bytes("memory.swap.current")),
        ("memory_refault_bytes", 4096.0 * (refaults[0] + refaults[1])),
        ("memory_stall_seconds", stalled_us / 1e6),
    ] {
        assert_near(field, figure(&row, field), truth, 0.02);
    }
    let metrics = cluster.curl("GET", "/metrics").ok();
    assert!(metrics.contains("tenantry_workflow_memory_refault_bytes_total{"), "{metrics}");
}

#[test]
fn slow_an_oom_kill_is_counted_although_its_cgroup_goes_at_once() {
    let cluster = start();
    let job = cluster.scope.child("job");
    job.set_mib("memory.max", 20);
    sh(format!("{} tenantry-workload allocate 100 || rmdir \"$0\"", job.enter()))
        .arg(&job.dir)
        .ok();
    cluster.scope.child("other-job").sh("kill -KILL $$").outcome();
    eventually("it is counted", || row(&cluster, "job")["oom_kills"] == 1);
    assert_eq!(cluster.final_row("other-job", "cpu_seconds")["oom_kills"], 0);
}

#[test]
fn slow_what_has_no_memory_cgroup_is_not_measured_until_it_is_limited() {
    let (disk, cluster) = (NullDisk::make(40), Cluster::start());
    let etl = cluster.scope.child("etl");
    let _reader = disk.read_in(&etl);
    eventually("it is seen", || row(&cluster, "etl")["cpu_pressure_ratio"].is_number());
    for field in ["memory_cached_bytes", "memory_refault_bytes"] {
        assert_eq!(row(&cluster, "etl")[field], Value::Null);
    }
    let limit = cluster.limit("etl", "--memory 32MiB");
    assert!(limit["caveat"].to_string().contains("had no memory controller"), "{limit}");
    eventually("it is held", || etl.memory_stat("pgsteal") > 0.0);
}

#[test]
fn slow_one_limit_is_shared_by_cgroups_and_each_keeps_its_heap() {
    let disk = NullDisk::make(60);
    let cluster = Cluster::with_config("[[rule]]\ncgroup = '/*/job-*'\nworkflow = 'etl'");
    cluster.scope.account_memory();
    let [heap, scan] = ["job-1", "job-2"].map(|name| cluster.scope.child(name));
    let (_heap, _reader) = (allocate(&cluster, &heap, 120), disk.read_in(&scan));
    cluster.tenantry("limit set etl --memory 200MiB").ok();
    eventually("it is enforced", || is_enforced(&cluster) && scan.memory_stat("pgsteal") > 0.0);
    std::thread::sleep(std::time::Duration::from_secs(3));
    let highs = [&heap, &scan].map(|cgroup| cgroup.bytes("memory.high") / MIB);
    assert!(highs[0] > 128.0 && (190.0..210.0).contains(&(highs[0] + highs[1])), "{highs:?}");
    let truth = heap.bytes("memory.current") + scan.bytes("memory.current");
    assert_near("measured", figure(&cluster.limits()[0], "measured"), truth, 0.05);
}

#[test]
fn slow_a_writer_is_brought_down_to_its_limit_and_goes_on() {
    let (disk, cluster, killed) = (NullDisk::make(30), start(), oom_kills());
    let etl = cluster.scope.child("etl");
    let _writer = disk.write_in(&etl);
    eventually("it has a cache", || etl.memory_stat("file") > 400.0 * MIB);
    cluster.tenantry("limit set etl --memory 64MiB").ok();
    eventually("it is enforced", || is_enforced(&cluster));
    let evicted = rate_over(8.0, || 4096.0 * etl.memory_stat("pgsteal"));
    assert!(evicted > 15.0 * MIB && is_enforced(&cluster), "{evicted}: {}", cluster.caveat());
    assert!(etl.bytes("memory.current") < 70.0 * MIB && oom_kills() == killed);
}

#[test]
fn slow_a_workflow_that_thrashes_in_its_own_limit_is_told_so() {
    let (disks, cluster) = ([40, 40].map(NullDisk::make), start());
    let [db, scan] = ["db", "scan"].map(|name| cluster.scope.child(name));
    let _balloon = Balloon::leaving(200.0);
    let _scan = disks[0].read_in(&scan);
    let _open = std::fs::File::open(disks[1].node()).unwrap();
    let passes = "while :; do dd if=\"$1\" of=/dev/null bs=128k count=400 status=none; done";
    db.set_mib("memory.max", 24);
    let _db = db.sh(passes).arg(disks[1].node()).start();
    eventually("the host is short", || scan.memory_stat("pgsteal") > 50_000.0);
    let reply = cluster.tenantry("explain db --since 5s --json").json();
    let waits = rows_in(&reply, "waits");
    let seconds = |is_it: &dyn Fn(&Value) -> bool| -> f64 {
        waits.iter().filter(|it| is_it(it)).map(|it| figure(it, "seconds")).sum()
    };
    let at_limit = seconds(&|wait| wait["point"] == "memory");
    let behind = seconds(&|wait| wait["resource"] == "cache" || wait["resource"] == "memory");
    assert!(at_limit > 0.5 && behind < 0.05 * at_limit, "{reply:#}");
    assert_eq!(reply["diagnosis"]["cause"], "limit", "{reply:#}");
}
