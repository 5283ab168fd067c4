//! Tenantry on a whole machine with pure cgroup v2. These run only in guests.

mod eviction;
mod memory;

use rustix::process::Signal;
use serde_json::Value;
use tenantry_tests::*;

/// With no scope of its own, an agent names the test's subtree by its path.
fn name_of(cgroup: &Cgroup) -> &str {
    &cgroup.path[1..]
}

#[test]
fn an_idle_host_shows_no_idle_task_and_no_wait_beyond_its_uptime() {
    let began = std::time::Instant::now();
    let cluster = Cluster::on_whole_host();
    let busy = || Cgroup::at("").cpu_seconds();
    let total = |field| cluster.rows("").iter().map(|row| figure(row, field)).sum::<f64>();
    eventually("it reports", || !cluster.rows("").is_empty());
    // Counted as somebody's, idleness would come to two cores.
    let (seen, truth) = (rate_over(5.0, || total("cpu_seconds")), rate_over(1.0, busy));
    assert!(seen < truth + 0.5, "{seen} cores, where the kernel has {truth}");
    for field in ["cpu_wait_seconds", "disk_read_latency_seconds", "disk_write_latency_seconds"] {
        assert!(total(field) < began.elapsed().as_secs_f64(), "{field}");
    }
}

#[test]
fn all_rows_add_up_to_what_the_device_and_the_cpus_did() {
    let (disk, cluster) = (Disk::make(), Cluster::on_whole_host());
    let written = disk.totals().written;
    let script = "dd if=/dev/zero of=large bs=1M count=32; \
                  dd if=/dev/zero of=small bs=4k count=300 oflag=sync";
    cluster.scope.sh(script).current_dir(&disk.mount).ok();
    disk.sync();

    let rows = cluster.final_rows("--by resource", "disk_write_bytes");
    let [all, own] = written_to(&disk, &rows, name_of(&cluster.scope));
    assert_near("bytes", all, disk.totals().written - written, 0.02);
    assert_near("the writer's", own, 33.2 * MIB, 0.02);
    assert!(written_to(&disk, &rows, "unattributed")[1] > MIB, "the journal's writes are shown");

    let cpus = std::thread::available_parallelism().unwrap().get();
    let _hogs: Vec<_> = (0..cpus).map(|_| sh("exec tenantry-workload spin 600").start()).collect();
    let cores = || {
        let rows = cluster.tenantry("top --json").json()["workflows"].take();
        rows.as_array().unwrap().iter().map(|row| figure(row, "cpu_cores")).sum::<f64>()
    };
    eventually("the rows add up to all CPUs", || (cores() / cpus as f64 - 1.0).abs() < 0.05);
}

/// The bytes written to one device, by every row together and by one alone.
fn written_to(disk: &Disk, rows: &[Value], name: &str) -> [f64; 2] {
    let rows = rows.iter().filter(|row| row["resource"] == format!("disk:{}", disk.name));
    let bytes = |row| figure(row, "disk_write_bytes");
    [rows.clone().map(bytes).sum(), rows.filter(|row| row["name"] == name).map(bytes).sum()]
}

#[test]
fn slow_the_rows_of_databases_and_rsync_and_the_journal_add_up_to_the_device() {
    for kind in [FileSystem::Ext4, FileSystem::Xfs] {
        let (disk, home) = (Disk::with(kind), scratch());
        Writer::ALL.iter().for_each(|writer| writer.prepare(&disk, home.path()));
        let (cluster, mut counted) = (Cluster::on_whole_host(), 0.0);
        for writer in Writer::ALL {
            let before = disk.totals().written;
            writer.run(&cluster.scope.child(writer.name()), &disk, home.path());
            disk.sync_metadata();
            let truth = disk.totals().written - before;
            let rows = cluster.final_rows("--by resource", "disk_write_bytes");
            let [all, unattributed] = written_to(&disk, &rows, "unattributed");
            let what = format!("{writer:?} on {kind:?}, with {unattributed} unattributed so far");
            assert_near(&what, all - std::mem::replace(&mut counted, all), truth, 0.05);
        }
    }
}

#[test]
fn slow_writes_to_lvm_dm_crypt_and_btrfs_are_counted_once_and_charged_to_the_writer() {
    let (group, [under_crypt, mirror]) = (VolumeGroup::make(), [512; 2].map(Disk::blank));
    let disks = [
        ("XFS on LVM", group.volume("data", FileSystem::Xfs)),
        ("ext4 on dm-crypt", Disk::encrypted(&under_crypt, FileSystem::Ext4)),
        ("btrfs", Disk::with(FileSystem::Btrfs)),
        ("a btrfs mirror", Disk::btrfs_with(&mirror, "raid1")),
    ];
    disks.iter().for_each(|(_, disk)| disk.sync());
    let cluster = Cluster::on_whole_host();
    let script = "dd if=/dev/zero of=buffered bs=1M count=16 conv=fsync
                  dd if=/dev/zero of=direct bs=1M count=16 oflag=direct
                  dd if=/dev/zero of=buffered bs=4k count=256 conv=notrunc";
    let before = disks.each_ref().map(|(_, disk)| disk.totals().written);
    for (_, disk) in &disks {
        cluster.scope.sh(script).current_dir(&disk.mount).ok();
        disk.sync();
    }

    let rows = cluster.final_rows("--by resource", "disk_write_bytes");
    for ((what, disk), before) in disks.iter().zip(before) {
        let [all, own] = written_to(disk, &rows, name_of(&cluster.scope));
        assert_near(&format!("all on {what}"), all, disk.totals().written - before, 0.02);
        assert_near(&format!("the writer's on {what}"), own, 33.0 * MIB, 0.05);
    }
    for lower in [&group.disk, &under_crypt] {
        assert_eq!(written_to(lower, &rows, ""), [0.0; 2], "{}", lower.name);
    }
}

#[test]
fn a_disk_limit_holds_for_writeback() {
    let (disk, cluster) = (Disk::make(), Cluster::on_whole_host());
    let writer = cluster.scope.child("etl");
    let flags = format!("--disk-write 4MiB/s --path {}", disk.mount.display());
    let script =
        "while [ ! -e go ]; do sleep 0.1; done; dd if=/dev/zero of=data bs=1M count=40 status=none";
    let mut process = writer.sh(script).current_dir(&disk.mount).start();
    eventually("it runs", || !writer.processes().is_empty());
    assert_eq!(cluster.limit(name_of(&writer), &flags)["caveat"], Value::Null);
    write(disk.mount.join("go"), "");
    assert!(process.wait().success());

    let before = disk.totals().written;
    // A limit yields to a `sync` from outside its workflow.
    let _flush = writer.sh("sync --file-system .").current_dir(&disk.mount).start();
    eventually("writeback begins", || disk.totals().written > before + 4.0 * MIB);
    assert_near("writeback", rate_over(5.0, || disk.totals().written), 4.0 * MIB, 0.25);
}

#[test]
fn a_disk_limit_without_a_path_is_shared_by_all_disks() {
    let cluster = Cluster::on_whole_host();
    let loads = ["a", "b"].map(|name| Load::start(Point::DiskRead, &cluster.scope.child(name)));
    cluster.limit(name_of(&cluster.scope), "--disk-read 4MiB/s");
    eventually("each has its half", || loads[0].rate_over(1.0) < 2.5 * MIB);
    assert_near("both", rate_over(4.0, || loads[0].total() + loads[1].total()), 4.0 * MIB, 0.25);
}

#[test]
fn limits_hold_and_release_needs_no_folder() {
    let mut cluster = Cluster::on_whole_host();
    let loads = [Point::NetOut, Point::Cpu].map(|point| {
        let cgroup = cluster.scope.child(point.name());
        let load = Load::start(point, &cgroup);
        cluster.limit(name_of(&cgroup), &load.limit_flags());
        assert_near(point.name(), load.rate_over(3.0), point.modest_rate().1, 0.25);
        load
    });
    cluster.end_controller(Signal::KILL);
    words(&binary(), "release").ok();
    for load in loads {
        eventually("it runs free", || load.runs_free());
    }
}

#[test]
fn the_root_cgroup_is_never_throttled_and_what_would_endanger_the_host_is_refused() {
    let cluster = Cluster::on_whole_host();
    let cgroup_of_init = read("/proc/1/cgroup");
    for (arguments, hint) in [
        ("attach -w web --pid 1 --move", "protected"),
        ("controller --listen 0.0.0.0:0", "--allow-plaintext"),
    ] {
        let outcome = cluster.tenantry(arguments).outcome();
        assert!(outcome.code == Some(1) && outcome.stderr.contains(hint), "{outcome:?}");
    }
    assert_eq!(read("/proc/1/cgroup"), cgroup_of_init);

    let reply = cluster.tenantry("limit set root --cpu 0.1 --net-in 1kB/s --json").json();
    let limits = rows_in(&reply, "limits");
    assert_eq!(limits.len(), 2, "{reply}");
    for limit in limits {
        assert_eq!(limit["enforced"], false);
        assert!(limit["caveat"].as_str().unwrap().contains("protected"), "{limit}");
    }
}

#[test]
fn memory_and_pressure_come_from_the_cgroup() {
    let cluster = Cluster::on_whole_host();
    Cgroup::at("").account_memory();
    let script = "dd if=/dev/zero of=\"$1\" bs=1M count=48 status=none; \
                  for hog in 1 2 3 4; do tenantry-workload spin 600 & done; wait";
    let _hogs = cluster.scope.sh(script).arg(cluster.dir().join("in-memory")).start();
    let row = || {
        let mut rows = cluster.rows("").into_iter();
        rows.find(|row| row["name"] == name_of(&cluster.scope)).unwrap_or_default()
    };
    eventually("it stalls", || row()["cpu_pressure_ratio"].as_f64().is_some_and(|part| part > 0.2));
    let truth = read(cluster.scope.dir.join("memory.current")).trim().parse().unwrap();
    assert_near("memory", figure(&row(), "memory_bytes"), truth, 0.05);
}

#[test]
fn the_kernel_holds_a_container_to_its_memory() {
    let cluster = Cluster::on_whole_host();
    Cgroup::at("").account_memory();
    let mut master = cluster.tenantry("resource-manager --listen 127.0.0.1:0").start();
    eventually("it listens", || cluster.dir().join("resource-manager.url").exists());
    let mut node = cluster.tenantry("node-manager --listen 127.0.0.1:0").start();
    let script = "cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.max; exec dd if=/dev/zero of=/dev/null bs=200M count=1";
    let outcome = cluster.tenantry("job run -w etl --memory 32MiB -- sh -c").arg(script).outcome();
    assert_eq!(outcome.stdout, format!("{}\n", 32 << 20), "{outcome:?}");
    assert!(outcome.stderr.contains("more than its 32.0 MiB of memory"), "{outcome:?}");
    eventually("it is charged", || cluster.rows("").iter().any(|row| row["name"] == "etl"));
    assert!(node.end(Signal::TERM).success() && master.end(Signal::TERM).success());
}

#[test]
fn top_and_doctor_need_nothing_else_to_be_running() {
    require_guest();
    let scope = Scope::make();
    let (_load, _audit) = (Load::start(Point::Cpu, &scope), Audit::begin());
    let reply = words(&binary(), "top --json").json();
    let rows = reply["workflows"].as_array().unwrap();
    let row = named(rows, name_of(&scope));
    assert_near("cores", figure(row, "cpu_cores"), 1.0, 0.25);

    let report = words(&binary(), "doctor --json").json();
    let checks = report["checks"].as_array().unwrap();
    let limited: Vec<_> = checks.iter().filter(|check| check["status"] != "ok").collect();
    let is_before_6_3 = read("/proc/sys/kernel/osrelease").starts_with("6.1.");
    assert_eq!(limited.len(), usize::from(is_before_6_3), "{report:#}");
    assert!(limited.iter().all(|check| check["name"] == "hops"), "{report:#}");
}

#[test]
fn slow_a_real_time_task_is_charged_like_any_other() {
    let cluster = Cluster::on_whole_host();
    cluster.scope.sh("chrt --fifo 1 tenantry-workload spin 2 0.5").ok();
    let rows = || cluster.rows(&format!("-w {}", name_of(&cluster.scope)));
    let seconds = || rows().first().map_or(0.0, |row| figure(row, "cpu_seconds"));
    eventually("its time arrives", || seconds() > 0.95 * cluster.scope.cpu_seconds());
    assert_near("CPU", seconds(), cluster.scope.cpu_seconds(), 0.05);
}

#[test]
fn slow_a_mirror_is_counted_once_and_gets_the_whole_of_a_limit() {
    let (home, cluster) = (scratch(), Cluster::on_whole_host());
    // An array with no superblock can be put together through sysfs alone.
    let build = "modprobe raid1; echo md_mirror > /sys/module/md_mod/parameters/new_array; \
                 md=/sys/block/md_mirror/md; echo none > $md/metadata_version; \
                 echo raid1 > $md/level; echo 2 > $md/raid_disks; echo 65536 > $md/component_size; \
                 for slot in 0 1; do \
                     truncate -s 64M $slot; leg=$(basename $(losetup --find --show $slot)); \
                     cat /sys/block/$leg/dev > $md/new_dev; echo $slot > $md/dev-$leg/slot; \
                     echo 65536 > $md/dev-$leg/size; losetup --detach /dev/$leg; \
                 done; echo none > $md/resync_start; echo active > $md/array_state";
    sh(build).current_dir(&home).ok();
    let script = "while :; do dd if=/dev/zero of=/dev/md_mirror bs=64k count=1k oflag=direct status=none; done";
    let _writer = cluster.scope.sh(script).start();
    let written = || {
        let stat = read("/sys/block/md_mirror/stat");
        512.0 * stat.split_whitespace().nth(6).unwrap().parse::<f64>().unwrap()
    };
    eventually("it writes", || written() > 0.0);
    cluster.limit(name_of(&cluster.scope), "--disk-write 2MiB/s");
    eventually("it has the whole limit", || (1.7..2.3).contains(&(rate_over(3.0, written) / MIB)));
    cluster.scope.kill();
    let row = cluster.final_row(name_of(&cluster.scope), "disk_write_bytes");
    assert_near("bytes", figure(&row, "disk_write_bytes"), written(), 0.02);
}
