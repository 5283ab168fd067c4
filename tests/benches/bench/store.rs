//! How many files the name node holds, how soon it has them back, and what a checkpoint of them delays.
//!
//! The files are made over RPC like any others. Only the data nodes are simulated here, since five
//! million replicas would take hours to sync.

use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tenantry_hdfs::control;
use tenantry_hdfs::rpc::Connection;
use tenantry_hdfs::wire::replica::State;
use tenantry_hdfs::wire::{
    AddBlock, Block, Complete, NodeAddress, Nothing, Permission, Register, Replica, SetPermission,
};
use tenantry_hdfs::{Key, calls, wire};
use tenantry_rpc::Client;
use tenantry_tests::*;

use crate::client::{address, begin_file, connect};
use crate::report::Report;
use crate::samples::rounds;
use crate::size::scaled;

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
                // They run no commands, and so have fenced off every leader.
                epoch: u64::MAX,
                ..Default::default()
            };
            let reply = self.control.call_blocking(control::HEARTBEAT, &report).expect("a reply");
            assert!(!reply.must_register);
        }
    }

    fn fill(&self, directory: usize) -> Vec<Replica> {
        let (mut name_node, client) = (self.connect(), format!("client-{directory}"));
        let begin = |number| {
            let (path, client) = (path(directory, number), client.clone());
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
    let directories = scaled(DIRECTORIES);
    let (mut store, files) = (Store::start(0, ""), (directories * FILES_IN_EACH) as f64);
    let memory = |store: &Store| resident_bytes_of(store.id(0));
    let (nodes, began) = (SimulatedNodes::register(&store), Instant::now());
    nodes.report(&[]);
    let write = |writer| -> Vec<_> {
        (writer..directories).step_by(WRITERS).flat_map(|it| nodes.fill(it)).collect()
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
    report.at_most(
        &format!("{files} files: resident memory for each"),
        memory(&store) / files,
        250.0,
        "B",
    );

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

    let [seconds, during, after] = rounds(5, |_| {
        nodes.report(&[]);
        let began = Instant::now();
        let during = longest_call(&nodes, || {
            nodes.connect().call(calls::SAVE, Nothing {}).expect("a checkpoint");
        });
        let took = began.elapsed();
        [took.as_secs_f64(), during, longest_call(&nodes, || thread::sleep(took))]
    });
    println!("a checkpoint takes {seconds:.1} s");
    report.median_at_most("the longest call during a checkpoint", &during, 20.0, "ms");
    report.median_at_most("the longest call in as long a time after it", &after, 20.0, "ms");
}

/// In milliseconds, of a client that changes files all over the tree, one after another, during `work`.
fn longest_call(nodes: &SimulatedNodes, work: impl FnOnce() + Send) -> f64 {
    let (mut name_node, mut longest) = (nodes.connect(), Duration::ZERO);
    let directories = scaled(DIRECTORIES);
    thread::scope(|threads| {
        let worker = threads.spawn(work);
        while !worker.is_finished() {
            let path = path(fastrand::usize(..directories), fastrand::usize(..FILES_IN_EACH));
            let (permission, began) = (Permission { mode: fastrand::u32(..0o777) }, Instant::now());
            name_node
                .call(calls::SET_PERMISSION, SetPermission { path, permission })
                .expect("a file");
            longest = longest.max(began.elapsed());
        }
    });
    1e3 * longest.as_secs_f64()
}

fn path(directory: usize, file: usize) -> String {
    format!("/data/day-{directory:05}/part-{file:05}.parquet")
}
