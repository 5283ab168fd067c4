//! Disk limits on units whose data is on LVM, dm-crypt, XFS or btrfs.

use rustix::process::Signal;
use tenantry_tests::*;

const LIMIT: f64 = MIB;

/// A service that reads or writes each disk as fast as it can, with fio's pattern `rw`.
fn busy_service(name: &str, jobs: &[(&Disk, &str)], settings: &str) -> Service {
    let mut command =
        "ExecStart=/usr/bin/fio --thread --bs=32k --direct=1 --time_based --runtime=900".to_owned();
    for (disk, rw) in jobs {
        command += &format!(" --name={rw} --rw={rw} --filename={}", disk.fill(rw, 4));
    }
    Service::start(name, &format!("{command}\n{settings}"))
}

fn limit_on(disk: &Disk, point: &str) -> String {
    format!("--{point} 1MiB/s --path {}", disk.mount.display())
}

#[track_caller]
fn assert_held(what: &str, rate: f64, bytes: impl Fn() -> f64) {
    eventually(what, || (0.5 * rate..1.5 * rate).contains(&rate_over(1.0, &bytes)));
    assert_near(what, rate_over(3.0, bytes), rate, 0.2);
}

#[track_caller]
fn assert_free(what: &str, bytes: impl Fn() -> f64) {
    within(20.0, &format!("{what} runs free"), || rate_over(0.5, &bytes) > 2.5 * LIMIT);
}

#[test]
fn a_limit_on_a_logical_volume_holds_there_alone_and_ends_with_clear() {
    let group = VolumeGroup::make();
    let [limited, other] = ["limited", "other"].map(|name| group.volume(name, FileSystem::Ext4));
    let service = busy_service("lvm", &[(&limited, "randread"), (&other, "randread")], "");
    let cluster = service.paused(Cluster::on_whole_host);

    cluster.limit(&service.name, &limit_on(&limited, "disk-read"));
    assert_held("the volume", LIMIT, || limited.totals().read);
    assert_free("the other volume", || other.totals().read);

    cluster.tenantry("limit clear --all").ok();
    assert_free("after clear, it", || limited.totals().read);
    systemctl("restart lvm.service");
    assert_free("after a restart, it", || limited.totals().read);
}

/// A limit with `--path` and one without, through a reload and a restart, and each way to end them.
fn limits_hold_and_end(name: &str, disk: &Disk) {
    let service = busy_service(name, &[(disk, "randread"), (disk, "randwrite")], "");
    let mut cluster = service.paused(Cluster::on_whole_host);
    let (read, written) = (|| disk.totals().read, || disk.totals().written);
    let restart = format!("restart {}", service.name);
    let assert_gone = |when: &str| {
        assert_free(&format!("{when}, reading"), read);
        assert_free(&format!("{when}, writing"), written);
    };

    let narrow = format!("--disk-write 1MiB/s {}", limit_on(disk, "disk-read"));
    for flags in [&narrow, "--disk-read 1MiB/s --disk-write 1MiB/s"] {
        cluster.tenantry("limit clear --all").outcome();
        assert_gone("without a limit");
        cluster.limit(&service.name, flags);
        for action in ["daemon-reload", &restart] {
            systemctl(action);
            assert_held(&format!("reading with {flags}, after {action}"), LIMIT, read);
            assert_held(&format!("writing with {flags}, after {action}"), LIMIT, written);
        }
        let limits = cluster.limits();
        assert!(limits.iter().all(|limit| limit["enforced"] == true), "{limits:?}");
    }

    cluster.end_controller(Signal::KILL);
    words(&binary(), "release").ok();
    assert_gone("after release");
    systemctl(&restart);
    assert_gone("after a restart");
}

#[test]
fn slow_limits_hold_and_end_on_xfs_on_lvm() {
    let group = VolumeGroup::make();
    limits_hold_and_end("xfs-on-lvm", &group.volume("data", FileSystem::Xfs));
}

#[test]
fn slow_limits_hold_and_end_on_dm_crypt() {
    let lower = Disk::blank(512);
    limits_hold_and_end("crypt", &Disk::encrypted(&lower, FileSystem::Ext4));
}

#[test]
fn slow_limits_hold_and_end_on_btrfs() {
    limits_hold_and_end("btrfs", &Disk::with(FileSystem::Btrfs));
}

#[test]
fn slow_a_units_own_write_limit_stays_beside_our_read_limit() {
    let disk = Disk::make();
    let own = format!("IOWriteBandwidthMax={} 2000000", disk.node());
    let service = busy_service("both", &[(&disk, "randread"), (&disk, "randwrite")], &own);
    let cluster = service.paused(Cluster::on_whole_host);
    let (read, written) = (|| disk.totals().read, || disk.totals().written);

    cluster.limit(&service.name, &limit_on(&disk, "disk-read"));
    for action in ["is-active both.service", "daemon-reload"] {
        systemctl(action);
        assert_held("our limit", LIMIT, read);
        assert_held("its own", 2e6, written);
    }
    cluster.tenantry("limit clear --all").ok();
    assert_free("reading", read);
    assert_held("its own, after clear", 2e6, written);
}

#[test]
fn slow_a_read_limit_that_the_owner_sets_during_ours_stands() {
    let disk = Disk::make();
    // With this one, the owner has the I/O controller on from start to end.
    let _neighbour = Service::start("accounted", "ExecStart=/usr/bin/sleep 900\nIOAccounting=yes");
    let control = Service::start("read-control", "ExecStart=/usr/bin/sleep 900");
    let limited = busy_service("read-limited", &[(&disk, "randread")], "");
    let cluster = limited.paused(Cluster::on_whole_host);

    cluster.limit(&limited.name, &limit_on(&disk, "disk-read"));
    for service in [&limited, &control] {
        let own = format!("IOReadBandwidthMax={} 2000000", disk.node());
        words("systemctl", &format!("set-property --runtime {}", service.name)).arg(own).ok();
    }
    assert_held("the lower one", LIMIT, || disk.totals().read);
    cluster.tenantry("limit clear --all").ok();
    assert_held("the owner's", 2e6, || disk.totals().read);
    systemctl("daemon-reload");
    expect_like(&[(&limited.name, &control.name)]);
}
