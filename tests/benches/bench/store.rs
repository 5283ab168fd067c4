//! How many files the name node holds, and how soon it has them back.
//!
//! The files are made over RPC like any others. Only the data nodes are simulated here, since five
//! million replicas would take hours to sync.

use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tenantry_hdfs::control;
use tenantry_hdfs::rpc::Connection;
use tenantry_hdfs::wire::replica::State;
use tenantry_hdfs::wire::{AddBlock, Block, Complete, NodeAddress, Register, Replica};
use tenantry_hdfs::{Key, calls, wire};
use tenantry_rpc::Client;
use tenantry_tests::*;

use crate::client::{address, begin_file, connect};
use crate::report::Report;

const DIRECTORIES: usize = 5000;
const FILES_IN_EACH: usize = 1000;
const WRITERS: usize = 100;
const LENGTH: u64 = 1 << 20;

struct SimulatedNodes {
    address: String,
    key: Key,
    control: Client,
    sessions: Vec<(String, u64)>,
}

impl SimulatedNodes {
    fn register(store: &Store) -> Self {
        let key = Key::derive(read(store.folder(0).join("store.token")).trim());
        let control = control::daemon_client(&address(&store.url), &key);
        let mut nodes = Self { address: address(&store.url), key, control, sessions: Vec::new() };
        for port in 1..=3 {
            let address = NodeAddress {
                id: format!("node-{port}"),
                transfer_port: port,
                ..Default::default()
            };
            let (id, rack) = (address.id.clone(), "/rack".into());
            let request = Register { proof: nodes.key.proof(), address, rack, cluster: None };
            let registered =
                nodes.control.call_blocking(control::REGISTER, &request).expect("a session");
            nodes.sessions.push((id, registered.session));
        }
        nodes
    }

    fn connect(&self) -> Connection {
        connect(&self.address)
    }

    fn report(&self, replicas: &[Replica]) {
        for (node, session) in self.sessions.clone() {
            let (proof, replicas) = (self.key.proof(), replicas.to_vec());
            let report = wire::Heartbeat {
                proof,
                node,
                session,
                replicas,
                available: 1 << 50,
                ..Default::default()
            };
            let reply = self.control.call_blocking(control::HEARTBEAT, &report).expect("a reply");
            assert!(!reply.must_register);
        }
    }

    fn fill(&self, directory: usize) -> Vec<Replica> {
        let (mut name_node, client) = (self.connect(), format!("client-{directory}"));
        let begin = |number| {
            let (path, client) =
                (format!("/data/day-{directory:05}/part-{number:05}.parquet"), client.clone());
            let file = begin_file(&mut name_node, &path, &client, 3);
            let add =
                AddBlock { path: path.clone(), client: client.clone(), file, ..Default::default() };
            let block = name_node.call(calls::ADD_BLOCK, add).expect("a block").located.block;
            Complete { path, client, last: Some(Block { length: Some(LENGTH), ..block }), file }
        };
        let files: Vec<_> = (0..FILES_IN_EACH).map(begin).collect();
        let replica = |it: &Block| Replica {
            block: it.id,
            stamp: it.stamp,
            length: LENGTH,
            state: State::Finished.into(),
            is_salvaged: None,
        };
        let replicas: Vec<_> = files.iter().flat_map(|file| &file.last).map(replica).collect();
        self.report(&replicas);
        for file in files {
            assert!(name_node.call(calls::COMPLETE, file).expect("a closed file").result);
        }
        replicas
    }
}

pub fn capacity(report: &mut Report) {
    let (mut store, files) = (Store::start(0, ""), (DIRECTORIES * FILES_IN_EACH) as f64);
    let memory = |store: &Store| resident_bytes_of(store.id(0));
    let (nodes, began) = (SimulatedNodes::register(&store), Instant::now());
    nodes.report(&[]);
    let write = |writer| -> Vec<_> {
        (writer..DIRECTORIES).step_by(WRITERS).flat_map(|it| nodes.fill(it)).collect()
    };
    let mut replicas: Vec<_> = thread::scope(|threads| {
        let writers: Vec<_> =
            (0..WRITERS).map(|writer| threads.spawn(move || write(writer))).collect();
        while !writers.iter().all(|writer| writer.is_finished()) {
            nodes.report(&[]);
            thread::sleep(Duration::from_secs(1));
        }
        writers.into_iter().flat_map(|writer| writer.join().expect("its files")).collect()
    });
    println!("made {:.0} files a second", files / began.elapsed().as_secs_f64());
    report.at_most("5 million files: resident memory for each", memory(&store) / files, 250.0, "B");

    replicas.sort_by_key(|replica| std::cmp::Reverse(replica.block));
    store.end(0, Signal::KILL);
    let began = Instant::now();
    store.ensure_running(0);
    println!("listening again after {:.1} s", began.elapsed().as_secs_f64());
    let nodes = SimulatedNodes::register(&store);
    replicas.chunks(4000).for_each(|chunk| nodes.report(chunk));
    assert!(store.fs("safe-mode").ok().contains("off"));
    report.at_most(
        "from SIGKILL to serving, all replicas reported",
        began.elapsed().as_secs_f64(),
        20.0,
        "s",
    );
    assert_eq!(store.fs("du -s --json /").json()["entries"][0]["files"], files as u64);
    report.at_most("resident memory for each, after that", memory(&store) / files, 250.0, "B");
}
