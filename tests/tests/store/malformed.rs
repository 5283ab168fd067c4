//! What is malformed or too large gets a quick error, and costs little memory.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use tenantry_hdfs::rpc::Connection;
use tenantry_hdfs::transfer::Pipeline;
use tenantry_hdfs::wire::{ListNodes, Stage, WriteBlock};
use tenantry_hdfs::{Kind, Scheme, calls};
use tenantry_tests::*;

fn connect(store: &Store) -> Connection {
    Connection::new(store.url.trim_start_matches("hdfs://"), calls::NAME_NODE, "root")
}

/// All that the port says before it hangs up, which it must do by itself.
fn answer_to(address: &str, bytes: &[u8]) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), Vec::new());
    stream
        .set_read_timeout(Some(Duration::from_secs(5)))
        .and_then(|()| stream.write_all(bytes))
        .unwrap();
    if let Err(error) = stream.read_to_end(&mut answer) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&answer).into()
}

#[test]
fn bad_frames_end_their_connection_and_nothing_else() {
    let store = Store::start(1, "");
    let node = connect(&store)
        .call(calls::LIST_NODES, ListNodes { which: 1 })
        .unwrap()
        .nodes
        .remove(0)
        .address;
    for rpc in [store.url.trim_start_matches("hdfs://"), &node.at(node.rpc_port)] {
        assert!(answer_to(rpc, b"GET / HTTP/1.1\r\n\r\n").contains("version 9 of Hadoop's RPC"));
        assert!(answer_to(rpc, b"hrpc\x09\0\0\x7f\xff\xff\xff").contains("at most 262144 bytes"));
        assert!(answer_to(rpc, b"hrpc\x09\0\0\0\0\0\x02\x7f\0").contains("longer than its frame"));
    }
    assert!(answer_to(&node.name(), b"\0\x1b\x50").contains("version 28"));
    assert!(answer_to(&node.name(), b"\0\x1c\x57").contains("operation 87 is not supported"));
    assert!(
        answer_to(&node.name(), b"\0\x1c\x50\xff\xff\xff\xff\x7f").contains("at most 262144 bytes")
    );
    assert!(answer_to(&node.name(), b"\0\x1c\x51\0").contains("token is not for block"));

    store.fs("put /etc/passwd /file").ok();
    for daemon in [0, 1] {
        assert!(
            number_after(&read(format!("/proc/{}/status", store.id(daemon))), "VmHWM:") < 100_000.0
        );
    }
}

#[test]
fn a_readers_token_does_not_write() {
    let store = Store::start(1, "");
    store.fs("put /etc/passwd /file").ok();
    let located = connect(&store).locate("/file").unwrap().blocks.remove(0);
    let request = WriteBlock {
        header: located.header("reader"),
        downstream: located.nodes,
        stage: Stage::RecoverStream.into(),
        new_stamp: u64::MAX,
        checksums: Scheme::DEFAULT.into(),
        ..WriteBlock::default()
    };
    assert!(Pipeline::open(request).err().unwrap().why.message.contains("only for reading"));
    assert_eq!(store.fs("cat /file").ok(), read("/etc/passwd"));
}

#[test]
fn paths_have_limits() {
    let store = Store::start(0, "");
    for (path, words) in [
        ("/a".repeat(1001), "1000 levels"),
        ("/abcdefghi".repeat(801), "8000 bytes"),
        (format!("/{}", "a".repeat(256)), "255 bytes"),
        ("/a:b".into(), "colon"),
    ] {
        assert!(store.fs(&format!("mkdir -p {path}")).outcome().stderr.contains(words), "{words}");
    }
    assert_eq!(connect(&store).status("relative").unwrap_err().kind, Kind::InvalidPath);

    let deep = "/a".repeat(600);
    store.fs(&format!("mkdir -p {deep} /b{deep}")).ok();
    assert!(store.fs(&format!("mv /a /b{deep}")).outcome().stderr.contains("1000 levels"));
    store.fs(&format!("mv /a /b{}/c", "/a".repeat(300))).ok();
}
