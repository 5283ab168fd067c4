//! The load generator counts what the store and its disk have really done.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::Value;
use tenantry_tests::*;

fn total(store: &Store, arguments: &str) -> Value {
    let lines = store.fs(&format!("load {arguments} --json")).ok();
    let total: Value = serde_json::from_str(lines.lines().last().unwrap()).unwrap();
    assert!(total["is_total"] == true && total["errors"] == 0, "{total}");
    total
}

fn store_on(disk: &Disk, flags: &str) -> Store {
    let data_node =
        DaemonSpec { folder: Some(disk.mount.join("store")), ..DaemonSpec::with(flags) };
    Store::at([DaemonSpec::with("--replication 1"), data_node])
}

#[test]
fn every_kind_runs_and_leaves_nothing_behind() {
    let store = Store::start(1, "--replication 1");
    for kind in
        ["read --data 4MiB", "write", "list --entries 20", "stat", "rename", "mkdir", "renew"]
    {
        let total = total(&store, &format!("{kind} --clients 2 --for 300ms"));
        assert!(figure(&total, "requests") > 0.0, "{kind}: {total}");
    }
    assert!(!store.fs("ls /user/root").ok().contains("load-"));
}

#[test]
fn a_load_that_is_interrupted_while_it_prepares_leaves_nothing_behind() {
    let store = Store::start(0, "");
    let mut load = store.fs("load list --entries 1000000").spawn().unwrap();
    let is_there = || store.fs("ls /user/root").outcome().stdout.contains("load-");
    eventually("it has begun", is_there);
    signal(load.id(), Signal::INT);
    assert_eq!(load.wait().unwrap().code(), Some(1));
    assert!(!is_there());
}

#[test]
fn reads_reach_the_disk_only_if_the_data_node_drops_its_cache() {
    for (flags, part) in [("", 0.0), ("--drop-cache", 1.0)] {
        let disk = Disk::make();
        let store = store_on(&disk, flags);
        let load = "read --size 4MiB --data 8MiB --path /stock";
        store.fs(&format!("load {load} --prepare")).ok();
        let before = disk.totals().read;
        let bytes =
            figure(&total(&store, &format!("{load} --rate 5/s --clients 1 --for 2s")), "bytes");
        let read = disk.totals().read - before;
        assert!((read / bytes - part).abs() < 0.3, "{flags}: {read} of {bytes} bytes");
    }
}

#[test]
fn a_block_reaches_the_disk_before_it_is_closed() {
    let disk = Disk::make();
    let (store, before) = (store_on(&disk, ""), disk.totals().written);
    let mut put = store.fs("put - /open").stdin(Stdio::piped()).spawn().unwrap();
    std::io::Write::write_all(put.stdin.as_mut().unwrap(), &vec![1; 16 << 20]).unwrap();
    // The kernel by itself would wait for half a minute.
    within(5.0, "half is written", || disk.totals().written - before > 8.0 * MIB);
    assert!(put.wait().unwrap().success());
}

#[test]
fn an_open_loop_counts_a_stall_against_every_request_that_fell_due_in_it() {
    let store = Store::start(0, "");
    let mut load = store.fs("load stat --rate 100/s --clients 1 --for 3s --json");
    let mut load = load.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(load.stdout.take().unwrap()).lines();
    lines.next();
    signal(store.id(0), Signal::STOP);
    std::thread::sleep(std::time::Duration::from_secs(1));
    signal(store.id(0), Signal::CONT);
    let total: Value = serde_json::from_str(&lines.last().unwrap().unwrap()).unwrap();
    assert!(load.wait().unwrap().success());
    assert_near("requests", figure(&total, "requests"), 300.0, 0.15);
    // A closed loop would have one slow request among 300.
    assert!(figure(&total, "p99_seconds") > 0.8 && figure(&total, "mean_seconds") > 0.1, "{total}");
}

#[test]
fn flags_that_make_no_sense_are_refused_with_the_reason() {
    let store = Store::start(0, "");
    for (arguments, reason) in [
        ("stat --size 1KiB", "--size and --replication are for read and write"),
        ("write --data 1MiB", "--data is for read"),
        ("read --size 0", "1 byte at least"),
        ("read --data 100TiB", "more than 100000 files"),
        ("list --prepare", "--path"),
        ("stat --clients 2000", "1024"),
    ] {
        let outcome = store.fs(&format!("load {arguments}")).outcome();
        assert!(outcome.code == Some(2) && outcome.stderr.contains(reason), "{outcome:?}");
    }
}
