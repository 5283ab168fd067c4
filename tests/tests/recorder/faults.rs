//! Whatever becomes of the recorder's disk, throttles go on, and answers say what they lack.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;
use tenantry_tests::*;

use crate::clock::{now, seconds_ago};

/// A cluster whose agent records on this disk, and its workflow `etl`, which spins.
fn recording_on(disk: &Disk) -> (Cluster, Process) {
    let mut cluster = Cluster::without_agents();
    symlink(&disk.mount, cluster.dir().join("recorder")).expect("a link");
    cluster.start_agent("", "");
    let etl = cluster.scope.child("etl").sh("exec tenantry-workload spin 120 0.3").start();
    eventually("it runs", || rate_over(0.5, || cluster.scope.child("etl").cpu_seconds()) > 0.08);
    eventually("it is recorded", || disk.mount.join("series/v1/1s.wal").exists());
    (cluster, etl)
}

/// The command replies once the agent has confirmed the limit, or else after five seconds.
#[track_caller]
fn assert_throttles_at_once(cluster: &Cluster) {
    let etl = cluster.scope.child("etl");
    cluster.limit("etl", "--cpu 0.02");
    let cores = rate_over(1.5, || etl.cpu_seconds());
    assert!(cores < 0.05, "{cores}");
    cluster.tenantry("limit clear etl").ok();
}

fn explain(cluster: &Cluster, period: &str) -> Value {
    cluster.tenantry(&format!("explain etl {period} --json")).json()
}

fn problems(cluster: &Cluster) -> String {
    cluster.curl("GET", "/v1/hosts").json()["hosts"][0]["problems"].to_string()
}

#[test]
fn on_a_full_disk_it_answers_from_memory_says_so_and_writes_later() {
    let disk = Disk::small(16);
    let (mut cluster, _etl) = recording_on(&disk);
    disk.fill_up();
    // Enough rows to need another block.
    let _many = Vec::from_iter(
        (0..40).map(|it| cluster.scope.child(&format!("job-{it}")).sh("exec sleep 60").start()),
    );
    eventually("the problem shows", || problems(&cluster).contains("No space left"));
    assert_throttles_at_once(&cluster);
    let period = format!("--from {} --to {}", seconds_ago(3.0), seconds_ago(1.0));
    let answer = explain(&cluster, &period)["waits"].take();
    assert!(answer[0].is_object(), "{answer}");

    std::fs::remove_file(disk.mount.join("filler")).unwrap();
    eventually("the problem is gone", || !problems(&cluster).contains("recorder"));
    cluster.agents[0].end(Signal::KILL);
    cluster.start_agent("", "");
    eventually("it was written", || explain(&cluster, &period)["waits"] == answer);
}

#[test]
fn a_disk_that_hangs_delays_neither_a_throttle_nor_an_answer() {
    struct Frozen(PathBuf);
    impl Drop for Frozen {
        fn drop(&mut self) {
            words("fsfreeze", "--unfreeze").arg(&self.0).ok();
        }
    }
    let disk = Disk::small(16);
    let (cluster, _etl) = recording_on(&disk);
    words("fsfreeze", "--freeze").arg(&disk.mount).ok();
    let _frozen = Frozen(disk.mount.clone());
    sleep(Duration::from_secs(4));
    assert_throttles_at_once(&cluster);
    let reply = explain(&cluster, "--since 3s");
    assert!(reply["waits"][0].is_object() && reply["period"]["missing_count"] == 0, "{reply}");
}

#[test]
fn a_damaged_segment_is_missing_and_a_query_that_hangs_times_out_and_neither_delays_a_throttle() {
    let disk = Disk::small(16);
    let (mut cluster, _etl) = recording_on(&disk);
    cluster.agents[0].end(Signal::TERM);
    let period = format!("--from {} --to {}", seconds_ago(3.0), now());
    cluster.start_agent("", "");
    let segment =
        std::fs::read_dir(disk.mount.join("series/v1/1s")).unwrap().next().unwrap().unwrap();
    let file = segment.path().join("waits.parquet");
    eventually("it is read", || explain(&cluster, &period)["waits"][0].is_object());

    sh("printf x | dd of=\"$0\" bs=1 seek=50 conv=notrunc").arg(&file).ok();
    let reply = explain(&cluster, &period);
    assert!(reply["period"]["missing"].to_string().contains("is damaged"), "{reply}");
    assert_eq!(reply["diagnosis"]["cause"], "unmeasured", "{reply}");

    // Reading a pipe that nobody writes never ends.
    sh("rm \"$0\"; mkfifo \"$0\"").arg(&file).ok();
    std::thread::scope(|threads| {
        let queries = [(); 4].map(|()| threads.spawn(|| explain(&cluster, &period)));
        sleep(Duration::from_millis(500));
        assert_throttles_at_once(&cluster);
        assert!(queries.iter().all(|query| !query.is_finished()));
        for reply in queries.map(|query| query.join().unwrap()) {
            assert!(
                reply["period"]["missing"].to_string().contains("not answered in time"),
                "{reply}"
            );
        }
    });
}

#[test]
fn a_power_cut_loses_five_seconds_at_most() {
    let disk = Disk::volatile();
    let (mut cluster, _etl) = recording_on(&disk);
    let began = Instant::now();
    // Just before the third write.
    sleep(Duration::from_millis(5800));
    cluster.agents[0].end(Signal::KILL);
    let period =
        format!("--from {} --to {}", seconds_ago(began.elapsed().as_secs_f64()), seconds_ago(4.9));
    disk.cut_power();
    disk.restore_power();
    cluster.start_agent("", "");
    eventually("it is there", || explain(&cluster, &period)["waits"][0].is_object());
}
