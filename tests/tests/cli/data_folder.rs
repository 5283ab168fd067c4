//! A controller whose files are damaged, or whose disk is full.

use std::fs;

use rustix::process::Signal;
use tenantry_tests::*;

#[test]
fn damaged_history_is_set_aside_and_damaged_limits_stop_the_controller() {
    let mut cluster = Cluster::without_agents();
    cluster.tenantry("limit set nightly --cpu 1").ok();
    cluster.end_controller(Signal::KILL);
    let [history, limits] = ["history.redb", "limits.redb"].map(|name| cluster.dir().join(name));
    sh("truncate --size=-4K \"$0\"").arg(&history).ok();
    cluster.restart_controller();
    cluster.tenantry("limit set web --cpu 1").ok();
    assert_eq!(cluster.limits().len(), 2);
    sh("ls \"$0\".damaged-*").arg(&history).ok();

    cluster.end_controller(Signal::KILL);
    let intact = fs::read(&limits).unwrap();
    let name = intact.windows(7).position(|bytes| bytes == b"nightly").unwrap();
    let mut flipped = intact.clone();
    flipped[name] ^= 1;
    let assert_refused = |why: &str| {
        let start = "timeout 20 tenantry controller --listen 127.0.0.1:0 --dir \"$0\"";
        let Outcome { code, stderr, .. } = sh(start).arg(cluster.dir()).outcome();
        assert!(
            code == Some(1) && stderr.contains(why) && stderr.contains("tenantry restore"),
            "{stderr}"
        );
    };
    for damaged in [&flipped[..], &intact[..name], &[]] {
        write(&limits, damaged);
        assert_refused("limits.redb is damaged");
    }
    fs::remove_file(&limits).unwrap();
    assert_refused("limits.redb is missing");
}

#[test]
fn on_a_full_disk_limits_can_be_cleared_even_after_a_restart_and_status_tells() {
    let disk = Disk::small(32);
    let up = Up::start_in(scratch_in(&disk.mount), "");
    ["a", "b"].iter().for_each(|name| _ = up.tenantry(&format!("limit set {name} --cpu 1")).ok());
    disk.fill_up();

    let status = up.tenantry("status").outcome();
    assert!(status.code == Some(1) && status.stdout.contains("is full"), "{status:?}");
    up.tenantry("limit clear a").ok();

    signal(up.pids("controller")[0], Signal::KILL);
    eventually("another controller clears one", || up.tenantry("limit clear b").succeeds());
    assert!(is_alive(up.pids("agent")[0]));
    assert_eq!(up.tenantry("limit list --json").json()["limits"], serde_json::json!([]));
}
