//! Data nodes that come, go and go bad.

use std::io::Write;

use rustix::process::Signal;
use tenantry_hdfs::calls;
use tenantry_hdfs::client::{Layout, Writer};
use tenantry_hdfs::rpc::Connection;
use tenantry_tests::*;

fn writer(store: &Store, path: &str) -> Writer {
    let name_node =
        Connection::new(store.url.trim_start_matches("hdfs://"), calls::NAME_NODE, "root");
    Writer::create(name_node, path, Layout::default()).unwrap()
}

#[test]
fn a_write_outlives_two_of_its_three_nodes_and_their_stale_replicas_are_replaced() {
    let mut store = Store::start(3, "");
    let (bytes, mut file) = (store.sample("file", 3_000_000), writer(&store, "/file"));
    for (piece, victim) in bytes.chunks(1_000_000).zip([Some(1), Some(3), None]) {
        file.write_all(piece).unwrap();
        victim.into_iter().for_each(|node| store.end(node, Signal::KILL));
    }
    file.close().unwrap();
    assert!(store.contents("/file") == bytes);

    [1, 3].into_iter().for_each(|node| store.ensure_running(node));
    eventually("all three have it", || store.block_locations("/file")[0].len() == 3);
    assert!(std::fs::read(&store.replicas(1)[0]).unwrap() == bytes);
}

#[test]
fn flushed_bytes_can_be_read_at_once_and_recovery_shuts_the_writer_out() {
    let store = Store::start(3, "");
    let mut file = writer(&store, "/log");
    file.write_all(b"flushed").and_then(|()| file.flush()).unwrap();
    assert_eq!(store.contents("/log"), b"flushed");
    assert_eq!(store.hadoop("-cat /log").ok(), "flushed");
    assert!(store.fs("put --append /dev/null /log").outcome().stderr.contains("another client"));

    store.fs("recover /log").ok();
    assert!(file.write_all(b" too late").and_then(|()| file.flush()).is_err());
    assert_eq!(store.contents("/log"), b"flushed");
}

#[test]
fn the_only_replica_is_not_served_once_it_is_corrupt_and_is_not_deleted() {
    let store =
        Store::at([DaemonSpec::with("--replication 1"), DaemonSpec::with("--scan-every 1s")]);
    store.sample("file", 5000);
    store.fs("put file /file").ok();
    let replica = store.replicas(1).remove(0);
    sh("printf 'not what was written' | dd of=\"$0\" bs=1 seek=4000 conv=notrunc")
        .arg(&replica)
        .ok();
    eventually("the scanner finds it", || store.fs("fsck").outcome().code == Some(1));

    let outcome = store.fs("cat /file").outcome();
    assert!(
        outcome.stdout.is_empty() && outcome.stderr.contains("no data node has a healthy replica")
    );
    assert!(store.metrics().contains("tenantry_store_missing_blocks 1\n"));
    assert!(replica.exists());
}

#[test]
fn blocks_span_racks_and_leave_a_node_that_is_decommissioned() {
    let racks = ["a", "a", "b", "b"].map(|rack| DaemonSpec::with(&format!("--rack {rack}")));
    let mut store = Store::at(
        [DaemonSpec::with("--block-size 64KiB --replication 2")].into_iter().chain(racks),
    );
    let bytes = store.sample("file", 2 << 20);
    store.fs("put file /file").ok();
    let name = store.nodes()[0]["node"].as_str().unwrap().to_owned();
    store.fs(&format!("decommission {name}")).ok();
    eventually("it has left", || store.nodes()[0]["state"] == "decommissioned");
    store.end(1, Signal::KILL);

    let blocks_of = |node| {
        Vec::from_iter(store.replicas(node).iter().map(|it| it.file_name().unwrap().to_owned()))
    };
    assert_eq!(blocks_of(2).len(), 32, "the other node of its rack has them all");
    assert_eq!(blocks_of(3).len() + blocks_of(4).len(), 32);
    assert!(store.contents("/file") == bytes);

    store.fs("setrep 1 /file").ok();
    eventually("spare replicas go", || {
        (2..=4).map(|node| store.replicas(node).len()).sum::<usize>() == 32
    });
}

#[test]
fn replicas_spread_over_hosts_and_those_from_before_the_hosts_joined_move() {
    let on = |host: usize| {
        DaemonSpec::with(&format!("--listen 127.0.2.{host}:0 --rpc-port 0 --http-port 0"))
    };
    let mut store = Store::at([DaemonSpec::with("--block-size 64KiB"), on(1), on(1), on(1)]);
    let bytes = store.sample("file", 1 << 20);
    store.fs("put file /early").ok();
    [2, 2, 3, 3].into_iter().for_each(|host| store.add(on(host)));
    store.await_health();
    store.fs("put file /late").ok();

    let is_spread = |path| {
        store.block_locations(path).into_iter().all(|mut nodes| {
            nodes.sort();
            nodes.iter().map(|node| &node[..9]).eq(["127.0.2.1", "127.0.2.2", "127.0.2.3"])
        })
    };
    eventually("all have reported", || {
        store.block_locations("/late").iter().all(|it| it.len() == 3)
    });
    assert!(is_spread("/late"), "{:?}", store.block_locations("/late"));
    eventually("the early blocks have moved", || is_spread("/early"));
    assert!(store.block_locations("/early").len() == 16 && store.contents("/early") == bytes);
}

#[test]
fn nothing_changes_until_the_blocks_are_reported_or_the_operator_says_so() {
    let mut store = Store::start(1, "");
    store.fs("put /etc/passwd /file").ok();
    [1, 0].into_iter().for_each(|daemon| store.end(daemon, Signal::TERM));
    store.ensure_running(0);
    assert!(
        store.fs("rm /file").outcome().stderr.contains("safe mode. No data node has reported 1 of")
    );
    store.fs("safe-mode leave").ok();
    store.fs("mkdir /now").ok();
}

#[test]
fn a_data_node_joins_no_other_store_and_none_without_its_token() {
    let (mut first, second) = (Store::start(1, ""), Store::start(0, ""));
    first.fs("put /etc/passwd /file").ok();
    first.end(1, Signal::TERM);
    for (token, words_of_refusal) in [(&second, "belongs to the store"), (&first, "store.token")] {
        let start = format!(
            "data-node --listen 127.0.0.1:0 --rpc-port 0 --http-port 0 --name-node {}",
            second.url
        );
        let outcome = words(&binary(), &start)
            .arg("--data")
            .arg(first.folder(1))
            .arg("--dir")
            .arg(token.folder(0))
            .outcome();
        assert!(
            outcome.code == Some(1) && outcome.stderr.contains(words_of_refusal),
            "{outcome:?}"
        );
    }
    assert_eq!(first.replicas(1).len(), 1);
}

#[test]
fn locations_and_redirects_use_the_advertised_address() {
    let host = Namespace::make();
    let spec = |flags: &str| DaemonSpec { launcher: host.enter(), ..DaemonSpec::with(flags) };
    let store = Store::at([
        spec(""),
        spec("--listen 127.0.0.1:9866 --advertise localhost --advertise-ports 9866,9867,19864"),
    ]);
    store.fs("put /etc/passwd /file").ok();
    assert_eq!(store.block_locations("/file"), [["localhost:9866"]]);
    let open = format!(
        "{} curl -sf --noproxy '*' '{}/webhdfs/v1/file?op=OPEN&noredirect=true'",
        host.enter(),
        store.http
    );
    let location = sh(open).json()["Location"].take();
    assert!(
        location.as_str().unwrap().starts_with("http://localhost:19864/webhdfs/v1/file?op=OPEN")
    );
}
