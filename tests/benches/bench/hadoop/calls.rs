//! The name node: what its calls cost, and what a million files do.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use tenantry_hdfs::calls;
use tenantry_hdfs::rpc::Connection;
use tenantry_hdfs::wire::{Complete, Rename};
use tenantry_tests::*;

use super::{echo, with_both_stacks};
use crate::client::{address, begin_file, connect, run_clients};
use crate::report::Report;
use crate::samples::rounds;
use crate::slices::Rounds;

const CLIENTS: usize = 50;
const FILES_IN_A_DIRECTORY: usize = 100;
const FILES_IN_A_ROUND: usize = 50_000;
/// After which Hadoop's compiler has done its work.
const WARM_UP_ROUNDS: usize = 2;

/// A name, the files from one to the next, and the call for a file.
type Operation = (&'static str, usize, fn(&mut Connection, usize));

const OPERATIONS: [Operation; 4] = [
    ("create", 1, create),
    ("stat", 1, |name_node, file| {
        assert!(name_node.status(&path(file)).expect("a reply").is_some())
    }),
    ("list", 5, |name_node, file| {
        let entries = name_node.list(&directory(file), false).expect("a listing");
        assert_eq!(entries.len(), FILES_IN_A_DIRECTORY);
    }),
    ("rename", 1, |name_node, file| {
        let rename = Rename { from: path(file), to: path(file) + ".old", ..Rename::default() };
        assert!(name_node.call(calls::RENAME, rename).expect("a reply").result);
    }),
];

fn directory(file: usize) -> String {
    format!("/data/day-{:05}", file / FILES_IN_A_DIRECTORY)
}

fn path(file: usize) -> String {
    format!("{}/part-{:05}.parquet", directory(file), file % FILES_IN_A_DIRECTORY)
}

/// An empty file, which takes two calls.
fn create(name_node: &mut Connection, file: usize) {
    let (path, client) = (path(file), format!("client-{}", file % CLIENTS));
    let file = begin_file(name_node, &path, &client, 1);
    let complete = Complete { path, client, last: None, file };
    assert!(name_node.call(calls::COMPLETE, complete).expect("a closed file").result);
}

fn run_operation(name_node: &str, (_, step, call): Operation, files: std::ops::Range<usize>) {
    run_clients(name_node, CLIENTS, |client, connection| {
        let own = files.clone().step_by(step).skip(client).step_by(CLIENTS);
        own.for_each(|file| call(connection, file));
    });
}

pub fn cost(report: &mut Report) {
    with_both_stacks(&["name-node", "data-node"], |stacks| {
        let round = |round: usize| -> [f64; 8] {
            let files = round * FILES_IN_A_ROUND..(round + 1) * FILES_IN_A_ROUND;
            let costs = OPERATIONS.map(|operation @ (_, step, _)| {
                let seconds = stacks
                    .cpu_seconds("name-node", |at| run_operation(at, operation, files.clone()));
                seconds.map(|seconds| 1e6 * seconds / (FILES_IN_A_ROUND / step) as f64)
            });
            costs.as_flattened().try_into().expect("two figures for each")
        };
        rounds(WARM_UP_ROUNDS, round);
        let costs = rounds(5, |number| round(WARM_UP_ROUNDS + number));
        for ((name, ..), [ours, hadoops]) in OPERATIONS.into_iter().zip(costs.as_chunks().0) {
            println!("{name}: {ours:.1} µs of the name node's CPU, and Hadoop's {hadoops:.1}");
            report.median_at_least("  calls for the same CPU", &hadoops.over(ours), 2.5, "x");
        }
        let [floor] = rounds(5, |_| [1e6 * echo::seconds_for_a_call(CLIENTS, FILES_IN_A_ROUND)]);
        println!("a server that only sends each call back: {floor:.1} µs");
    });
}

/// Without an agent no probe runs and nothing is reported, though the library still counts.
pub fn metering(report: &mut Report) {
    const STATS_IN_A_SLICE: usize = 5000;
    let (metered, unmetered) = (Jobs::start("--nodes 1"), Store::start(1, ""));
    let id = metered.pids("name-node")[0];
    let sides = [(metered.url("hdfs"), id), (unmetered.url.clone(), unmetered.id(0))];
    let nanoseconds = |side: usize, operation| {
        let (url, id) = &sides[side];
        let before = cpu_seconds_of(*id);
        run_operation(&address(url), operation, 0..STATS_IN_A_SLICE);
        1e9 * (cpu_seconds_of(*id) - before) / STATS_IN_A_SLICE as f64
    };
    (0..2).for_each(|side| _ = nanoseconds(side, OPERATIONS[0]));
    let stat = |side| nanoseconds(side, OPERATIONS[1]);
    let more = Rounds::<2>::measure(Duration::from_secs(60), stat).excess(0, &[1]);
    let without = median(&[(); 15].map(|()| stat(1)));
    println!(
        "stat: {without:.0} ns of the name node's CPU with no agent, and {more} more with one"
    );
    report.at_most("  the difference", without * more.percent / 100.0, 350.0, "ns");
}

pub fn million(report: &mut Report) {
    Namespace::make().run_inside(|| {
        let (mut store, mut hadoop) = (Store::start(0, ""), Hadoop::install());
        let name_nodes = [address(&store.url), Hadoop::NAME_NODE.into()];
        let await_status = |name_node: &str, path: &str| {
            within(300.0, "it serves", || matches!(connect(name_node).status(path), Ok(Some(_))));
        };
        hadoop.start("name-node");
        await_status(Hadoop::NAME_NODE, "/");
        let [fewer, more] = [0..100_000, 100_000..1_000_000].map(|files| {
            for name_node in &name_nodes {
                run_operation(name_node, OPERATIONS[0], files.clone());
                for command in ["safe-mode enter", "checkpoint", "safe-mode leave"] {
                    store.fs(&format!("--name-node {name_node} {command}")).ok();
                }
            }
            let [start, hadoops_start, memory, heap] = rounds(3, |_| {
                let seconds = |side: usize, restart: &mut dyn FnMut()| {
                    let began = Instant::now();
                    restart();
                    await_status(&name_nodes[side], &path(files.end - 1));
                    began.elapsed().as_secs_f64()
                };
                store.end(0, Signal::KILL);
                hadoop.kill("name-node");
                let ours = seconds(0, &mut || store.ensure_running(0));
                let hadoops = seconds(1, &mut || hadoop.start("name-node"));
                let memory = resident_bytes_of(store.id(0));
                [ours, hadoops, memory / MIB, hadoop.live_heap("name-node") / MIB]
            });
            println!(
                "{} files: {memory:.0} MiB resident, and Hadoop's live heap {heap:.0}",
                files.end
            );
            report.median_at_most("  memory, over Hadoop's", &memory.over(&heap), 1.0, "x");
            println!("a start from a checkpoint takes {start} s, and Hadoop's {hadoops_start}");
            report.median_at_most("  start, over Hadoop's", &start.over(&hadoops_start), 0.2, "x");
            [memory, heap]
        });
        let [ours, hadoops] =
            [0, 1].map(|side| more[side].with(&fewer[side], |a, b| (a - b) * MIB / 900_000.0));
        println!("each further file takes {ours:.0} bytes, and {hadoops:.0} of Hadoop's live heap");
        report.median_at_most("  memory, over Hadoop's", &ours.over(&hadoops), 1.0, "x");
    });
}
