//! No client waits long for a daemon that has stopped, and no daemon for a client.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Signal, Uid};
use tenantry_tests::*;

const PER_PEER: usize = 2048;

#[track_caller]
fn within_15_seconds(command: &mut Command) -> Outcome {
    let (began, outcome) = (Instant::now(), command.outcome());
    assert!(began.elapsed().as_secs() < 15, "{command:?} took {:?}", began.elapsed());
    outcome
}

/// The kernel gives a socket to the user of the thread that makes it.
fn connect_as(uid: u32, address: &str, count: usize) -> Vec<TcpStream> {
    tenants::allow_many_connections();
    let address = address.rsplit('/').next().unwrap().to_owned();
    let connect = move || {
        rustix::thread::set_thread_uid(Uid::from_raw(uid)).unwrap();
        (0..count).map(|_| TcpStream::connect(&address).unwrap()).collect()
    };
    thread::spawn(connect).join().unwrap()
}

fn is_open(mut stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    loop {
        match stream.read(&mut [0; 1024]) {
            Ok(1..) => {}
            outcome => return outcome.is_err_and(|why| why.kind() == ErrorKind::WouldBlock),
        }
    }
}

/// Side by side, since each only waits.
#[test]
fn stopped_daemons_and_silent_clients_are_given_up_within_15_seconds() {
    let (jobs, store) = (Jobs::start("--nodes 1"), Store::start(3, "--block-size 1MiB"));
    thread::scope(|threads| {
        threads.spawn(|| stop_the_masters(&jobs));
        threads.spawn(|| stop_a_data_node(&store));
        threads.spawn(|| stay_silent(&Store::start(1, "")));
    });
}

fn stop_the_masters(jobs: &Jobs) {
    let masters = ["controller", "name-node", "resource-manager"].map(|kind| jobs.pids(kind)[0]);
    masters.iter().for_each(|master| signal(*master, Signal::STOP));
    let outcomes = thread::scope(|threads| {
        let run = |command| threads.spawn(move || within_15_seconds(&mut jobs.tenantry(command)));
        ["fs ls", "job list", "job run -- true", "limit list"].map(run).map(|it| it.join())
    });
    masters.iter().for_each(|master| signal(*master, Signal::CONT));
    for outcome in outcomes.map(Result::unwrap) {
        let says_why = ["no answer", "out of reach"].iter().any(|it| outcome.stderr.contains(it));
        assert!(outcome.code == Some(1) && says_why, "{outcome:?}");
    }
}

fn stop_a_data_node(store: &Store) {
    let bytes = store.sample("file", 12 << 20);
    store.fs("put file /before").ok();
    signal(store.id(2), Signal::STOP);
    thread::scope(|threads| {
        for command in ["get /before copy", "put file /after"] {
            threads.spawn(|| assert_eq!(within_15_seconds(&mut store.fs(command)).code, Some(0)));
        }
    });
    signal(store.id(2), Signal::CONT);
    assert!(std::fs::read(store.scratch().join("copy")).unwrap() == bytes);
    assert!(store.contents("/after") == bytes);
}

fn stay_silent(store: &Store) {
    let flood = connect_as(NOBODY, &store.http, PER_PEER + 100);
    let open = |streams: &[TcpStream]| streams.iter().filter(|it| is_open(it)).count();
    within(5.0, "those above the cap are closed", || open(&flood) <= PER_PEER);
    store.curl("-f --max-time 5", "/?op=LISTSTATUS").ok();

    let node = store.nodes()[0]["node"].as_str().unwrap().to_owned();
    let ports = [&store.http, &store.url, &node];
    let halfway = ports.map(|port| connect_as(NOBODY - 1, port, 1).remove(0));
    for (mut stream, start) in halfway.iter().zip([&b"GET / HTTP/1.1\r\nHo"[..], b"hrpc", b"\0"]) {
        stream.write_all(start).unwrap();
    }
    assert_eq!(open(&halfway), 3);
    within(15.0, "all are closed", || open(&halfway) + open(&flood) == 0);
}

#[test]
fn slow_stalled_uploads_shut_out_no_other_tenant_and_end_after_a_minute() {
    let store = Store::start(1, "");
    store.fs("chmod 777 /").ok();
    let redirect = store.curl("-X PUT", "/file?op=CREATE&noredirect=true").json();
    let address = redirect["Location"].as_str().unwrap().split('/').nth(2).unwrap();
    let uploads = connect_as(NOBODY, address, 1024);
    for (number, mut upload) in uploads.iter().enumerate() {
        let target = format!("PUT /webhdfs/v1/{number}?op=CREATE HTTP/1.1");
        write!(upload, "{target}\r\nHost: {address}\r\nContent-Length: 9\r\n\r\nhalf").unwrap();
    }
    eventually("all have begun", || store.fs("ls /").ok().lines().count() > 1024);
    store.curl("-fLT /etc/passwd --max-time 15", "/another?op=CREATE").ok();

    thread::sleep(Duration::from_secs(45));
    within(120.0, "they are closed", || !uploads.iter().any(is_open));
}
