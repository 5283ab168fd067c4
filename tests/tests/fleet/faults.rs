//! Seeded faults under load. Nothing acknowledged is lost, no two leaders write, and failover is quick.

use std::collections::BTreeMap;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use prost::encoding::decode_varint;
use rustix::process::Signal;
use serde_json::Value;
use tenantry_tests::*;

use crate::load::Clients;

const FAILOVER_SECONDS: f64 = 10.0;
/// Longer than a lease, so that the leaders have stood down.
const WITHOUT_QUORUM: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillLeader,
    PauseLeader,
    /// Its key is deleted behind its back, so it goes on while another is elected.
    DeleteLeaderKey,
    KillHost,
    PauseHost,
    CutHostOff,
    IsolateHost,
    KillEtcdLeader,
    PauseEtcdLeader,
    LoseQuorum,
}

use Fault::*;

#[test]
fn a_few_faults_lose_nothing() {
    run(1, &[KillHost, DeleteLeaderKey, PauseLeader]);
}

#[test]
fn slow_a_hundred_faults_lose_nothing() {
    let seed = std::env::var("TENANTRY_TEST_SEED").map_or(2, |seed| seed.parse().unwrap());
    let mut faults = [
        KillLeader,
        PauseLeader,
        DeleteLeaderKey,
        KillHost,
        PauseHost,
        CutHostOff,
        IsolateHost,
        KillEtcdLeader,
        PauseEtcdLeader,
        LoseQuorum,
    ]
    .repeat(10);
    fastrand::Rng::with_seed(seed).shuffle(&mut faults);
    run(seed, &faults);
}

fn run(seed: u64, faults: &[Fault]) {
    let (mut fleet, mut rng) = (Fleet::bare(), fastrand::Rng::with_seed(seed));
    fleet.etcd.watch();
    fleet.start_all(&[MASTERS, WORKERS].concat());
    let (shell, mut waits) = (fleet.shell(), BTreeMap::<Fault, Vec<f64>>::new());
    let clients = Clients::start(&shell);
    for (number, &fault) in faults.iter().enumerate() {
        sleep(Duration::from_millis(rng.u64(500..2000)));
        let master = MASTERS[rng.usize(..3)];
        let host = match fault {
            KillEtcdLeader | PauseEtcdLeader => fleet.etcd.leader(),
            _ => fleet.leader(master),
        };
        let mut began = Instant::now();
        fault.inject(&mut fleet, master, host, true);
        if fault == LoseQuorum {
            sleep(WITHOUT_QUORUM);
            began = Instant::now();
            fault.inject(&mut fleet, master, host, false);
        }
        let took = seconds_until_writable(&shell, began, number);
        println!("{number}: {fault:?}, {master} on host {host}: writes after {took:.1?} s");
        waits.entry(fault).or_default().push(took.into_iter().fold(0.0, f64::max));
        if fault != LoseQuorum {
            fault.inject(&mut fleet, master, host, false);
        }
        fleet.await_health();
    }
    shell.sh("tenantry backup backups").ok();
    clients.stop_and_check(&shell);
    await_healthy_files(&shell);
    check_writers(&fleet.etcd);
    for (fault, waits) in &mut waits {
        waits.sort_by(f64::total_cmp);
        println!(
            "{fault:?}: median {:.1} s, longest {:.1} s",
            median(waits),
            waits[waits.len() - 1]
        );
    }
    assert!(waits.values().flatten().all(|wait| *wait < FAILOVER_SECONDS));
}

impl Fault {
    /// Begins it, or ends it.
    fn inject(self, fleet: &mut Fleet, master: &'static str, host: u8, begins: bool) {
        let everything = [MASTERS, WORKERS].concat();
        let (daemons, members) = match self {
            CutHostOff => return fleet.cut_off(host, begins),
            IsolateHost => return fleet.isolate(host, begins),
            DeleteLeaderKey if begins => {
                return drop(
                    fleet.etcd.control(host, &format!("del /tenantry/{master}/leader")).ok(),
                );
            }
            DeleteLeaderKey => return,
            KillLeader | PauseLeader => (vec![master], vec![]),
            KillHost | PauseHost => (everything, vec![host]),
            KillEtcdLeader | PauseEtcdLeader => (vec![], vec![host]),
            LoseQuorum => (vec![], vec![host, host % 3 + 1]),
        };
        let signal = match (self, begins) {
            (PauseLeader | PauseHost | PauseEtcdLeader, true) => Some(Signal::STOP),
            (PauseLeader | PauseHost | PauseEtcdLeader, false) => Some(Signal::CONT),
            _ => begins.then_some(Signal::KILL),
        };
        for member in members {
            match signal {
                Some(signal) => fleet.etcd.signal(member, signal),
                None => fleet.etcd.ensure_running(member),
            }
        }
        for kind in daemons {
            match signal {
                Some(signal) => fleet.signal(kind, host, signal),
                None => fleet.start(kind, host),
            }
        }
    }
}

/// For each kind of master, from the fault until a user's command has changed something.
fn seconds_until_writable(shell: &AdminShell, began: Instant, number: usize) -> [f64; 3] {
    let changes = [
        "tenantry limit set probe --cpu 1 --host nowhere".into(),
        format!("tenantry fs mkdir -p /probes/{number}"),
        "tenantry job run -w probe --detach -- true".into(),
    ];
    scope(|threads| {
        let probe = |change: String| {
            threads.spawn(move || {
                within(60.0, &change, || shell.sh(&change).succeeds());
                began.elapsed().as_secs_f64()
            })
        };
        changes.map(probe).map(|thread| thread.join().unwrap())
    })
}

/// A `put` that has failed may leave an open file, which is settled only when its lease expires.
fn await_healthy_files(shell: &AdminShell) {
    let mut last = None;
    within(120.0, "every closed file has all its replicas", || {
        sleep(Duration::from_millis(200));
        let report = shell.sh("tenantry fs fsck --json /").outcome().stdout;
        let Ok(findings) = serde_json::from_str::<Value>(&report) else { return false };
        // It lists the files that are open, and those that lack a block or a replica.
        let mut unhealthy = rows_in(&findings, "details");
        unhealthy.retain(|file| file["is_open"] == false);
        if last.replace(unhealthy.len()) != Some(unhealthy.len()) {
            println!("fsck: {} unhealthy files, such as {:?}", unhealthy.len(), unhealthy.first());
        }
        unhealthy.is_empty() && figure(&findings, "blocks") > 0.0
    });
}

/// By etcd's own order of things: each record is from whoever was elected last, and takes the next place.
fn check_writers(etcd: &Etcd) {
    let (writes, mut records, mut elections) = (etcd.writes(), 0, 0);
    let revisions = Vec::from_iter(writes.keys());
    let gap = revisions.windows(2).find(|pair| *pair[1] != pair[0] + 1);
    assert_eq!(gap, None, "some writes went unseen");
    for master in MASTERS {
        let (mut epoch, mut last) = (0, (0, 0));
        for Write { key, head } in writes.values().flatten().filter(|write| !write.head.is_empty())
        {
            match key
                .strip_prefix(&format!("/tenantry/{master}/"))
                .map(|key| key.split_once('/').ok_or(key))
            {
                Some(Err("epoch")) => {
                    let next = str::from_utf8(head).unwrap().parse().unwrap();
                    assert!(next > epoch || next == 0, "{master}: epoch {next} after {epoch}");
                    (epoch, elections) = (next, elections + 1);
                }
                Some(Ok(("log", index))) => {
                    let index: u64 = index.parse().unwrap();
                    let writer = decode_varint(&mut &head[1..]).unwrap();
                    assert_eq!(writer, epoch, "{key} is from a deposed leader");
                    // A request that was slow may have gone in twice.
                    assert!(
                        index == last.0 + 1 || (index <= last.0 && writer == last.1),
                        "{key} after {last:?}"
                    );
                    (last, records) = ((index.max(last.0), writer), records + 1);
                }
                _ => {}
            }
        }
        assert!(last.0 > 0, "{master} has written nothing");
    }
    println!(
        "{records} records in {} revisions, from {} terms",
        writes.len(),
        elections - MASTERS.len()
    );
}
