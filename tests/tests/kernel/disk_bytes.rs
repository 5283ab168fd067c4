//! Buffered writes, against the device's own counters.
//!
//! A file system's journal is nobody's in particular, and an agent that watches a subtree does not
//! see its thread. So these disks have their journals on another device. `whole_host` has the sum
//! with the journal in it.

use serde_json::Value;
use tenantry_tests::*;

const BLOCK: f64 = 4096.0;

fn written(rows: &[Value], name: &str, disk: &Disk) -> f64 {
    let resource = format!("disk:{}", disk.name);
    let own = rows.iter().filter(|row| row["name"] == name && row["resource"] == resource);
    own.map(|row| figure(row, "disk_write_bytes")).sum()
}

fn final_rows(cluster: &Cluster) -> Vec<Value> {
    cluster.final_rows("--by resource", "disk_write_bytes")
}

/// Writes of a mebibyte leave it in the cache in large folios, where the file system has them.
fn cache_a_file(disk: &Disk) {
    sh("dd if=/dev/zero of=data bs=1M count=32 conv=fsync").current_dir(&disk.mount).ok();
    disk.sync();
}

fn fio(flags: &str) -> String {
    format!("fio --name=a --thread --filename=data --invalidate=0 --bs=4k {flags}")
}

#[test]
fn small_writes_are_charged_the_blocks_that_the_device_writes() {
    let journals = [(); 2].map(|()| Disk::blank(80));
    let disks = [(0, FileSystem::Ext4), (1, FileSystem::Xfs)]
        .map(|(at, kind)| (kind, Disk::journalling_to(&journals[at], kind)));
    let cluster = Cluster::start();
    let synced = [
        ("fdatasync", fio("--rw=randwrite --number_ios=200 --fdatasync=1")),
        ("o-sync", "dd if=/dev/zero of=data bs=1k count=400 oflag=sync conv=notrunc".into()),
        ("mmap", fio("--ioengine=mmap --rw=write:124k --number_ios=256 --fadvise_hint=0")),
    ];
    // The first two take turns within the same folios.
    let unsynced = [
        ("one-of-two", fio("--rw=write:28k --number_ios=500"), 500.0),
        ("two-of-two", fio("--rw=write:20k --offset=8k --bs=12k --number_ios=500"), 1500.0),
        ("rewrites", fio("--rw=write --offset=20m --size=400k --loops=5"), 100.0),
        ("appends", "dd if=/dev/zero of=log bs=512 count=2000 oflag=append".into(), 250.0),
        (
            "deletes",
            "fill() { dd if=/dev/zero of=$1 bs=1M count=$2; }
             fill deleted 4; fill truncated 5; rm deleted; truncate -s 1M truncated; fill kept 9"
                .into(),
            2560.0,
        ),
    ];

    let mut truths = Vec::new();
    for (kind, disk) in &disks {
        cache_a_file(disk);
        for (name, script) in &synced {
            let before = disk.totals().written;
            cluster.scope.child(name).sh(script).current_dir(&disk.mount).ok();
            disk.sync();
            truths.push((kind, disk, name, disk.totals().written - before));
        }
    }
    let before = disks.each_ref().map(|(_, disk)| disk.totals().written);
    for (kind, disk) in &disks {
        for (name, script, blocks) in &unsynced {
            cluster.scope.child(name).sh(script).current_dir(&disk.mount).ok();
            truths.push((kind, disk, name, blocks * BLOCK));
        }
    }

    let early = final_rows(&cluster);
    disks.iter().for_each(|(_, disk)| disk.sync());
    let late = final_rows(&cluster);
    for (when, rows) in [("before writeback", &early), ("after it", &late)] {
        for (kind, disk, name, truth) in &truths {
            let what = format!("{name} on {kind:?}, {when}");
            assert_near(&what, written(rows, name, disk), *truth, 0.05);
        }
    }
    for ((kind, disk), before) in disks.iter().zip(before) {
        let sum = unsynced.iter().map(|(name, ..)| written(&late, name, disk)).sum();
        assert_near(&format!("all on {kind:?}"), sum, disk.totals().written - before, 0.05);
    }
}

#[test]
fn slow_databases_and_rsync_are_charged_what_the_device_writes() {
    let cluster = Cluster::start();
    for kind in [FileSystem::Ext4, FileSystem::Xfs] {
        let (journal, home) = (Disk::blank(80), scratch());
        let disk = Disk::journalling_to(&journal, kind);
        let name_of = |writer: Writer| format!("{}-{kind:?}", writer.name());
        let truths = Writer::ALL.map(|writer| {
            writer.prepare(&disk, home.path());
            writer.run(&cluster.scope.child(&name_of(writer)), &disk, home.path())
        });
        let rows = final_rows(&cluster);
        for (name, truth) in Writer::ALL.map(name_of).iter().zip(truths) {
            assert_near(name, written(&rows, name, &disk), truth, 0.05);
        }
    }
}

#[test]
fn on_btrfs_two_writers_of_one_file_are_charged_their_own_blocks() {
    let (disk, cluster) = (Disk::with(FileSystem::Btrfs), Cluster::start());
    cache_a_file(&disk);
    let writers = [
        ("scattered", fio("--rw=write:28k --number_ios=500"), 500.0),
        ("bulk", "dd if=/dev/zero of=data bs=1M seek=20 count=8 conv=notrunc".into(), 2048.0),
    ];
    for (name, script, _) in &writers {
        cluster.scope.child(name).sh(script).current_dir(&disk.mount).ok();
    }
    disk.sync();
    let rows = final_rows(&cluster);
    for (name, _, blocks) in writers {
        assert_near(name, written(&rows, name, &disk), blocks * BLOCK, 0.05);
    }
}

#[test]
fn deleted_data_comes_off_later_buffered_writes_and_never_off_direct_ones() {
    let (disk, cluster) = (Disk::make(), Cluster::start());
    let cgroup = cluster.scope.child("etl");
    let after = |script: &str| {
        cgroup.sh(script).current_dir(&disk.mount).ok();
        written(&final_rows(&cluster), "etl", &disk)
    };
    let fill = "dd if=/dev/zero bs=1M";
    assert_near("dirtied", after(&format!("{fill} of=scratch count=8")), 8.0 * MIB, 0.02);
    let direct = format!("rm scratch; {fill} of=direct count=4 oflag=direct");
    assert_near("with a direct write", after(&direct), 12.0 * MIB, 0.02);
    let kept = after(&format!("{fill} of=kept count=12"));
    assert_near("with a buffered one", kept, 16.0 * MIB, 0.02);
}
