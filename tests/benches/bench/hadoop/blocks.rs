//! The data node: what a gibibyte costs to take and to give. Reads come from the page cache.

use std::io::{self, Write};

use tenantry_hdfs::calls;
use tenantry_hdfs::client::{Layout, Reader, Writer};
use tenantry_hdfs::wire::Delete;
use tenantry_tests::*;

use super::with_both_stacks;
use crate::client::{connect, run_clients};
use crate::report::Report;
use crate::samples::rounds;

const CLIENTS: usize = 2;
const MEBIBYTES_IN_A_FILE: usize = 1024 / CLIENTS;
const READS: usize = 4;

pub fn cost(report: &mut Report) {
    let mut mebibyte = vec![0; 1 << 20];
    fastrand::fill(&mut mebibyte);
    let put = |name_node: &str| {
        run_clients(name_node, CLIENTS, |client, name_node| {
            let layout = Layout { replication: Some(1), ..Layout::default() };
            let created = Writer::create(name_node.sibling(), &format!("/bulk/{client}"), layout);
            let mut file = created.expect("a file");
            (0..MEBIBYTES_IN_A_FILE).for_each(|_| file.write_all(&mebibyte).expect("room"));
            file.close().expect("a closed file");
        });
    };
    let get = |name_node: &str| {
        run_clients(name_node, CLIENTS, |client, name_node| {
            for _ in 0..READS {
                let mut file = Reader::open(name_node, &format!("/bulk/{client}")).expect("a file");
                let bytes = io::copy(&mut file, &mut io::sink()).expect("its bytes");
                assert_eq!(bytes, (MEBIBYTES_IN_A_FILE as u64) << 20);
            }
        });
    };
    with_both_stacks(&["name-node", "data-node"], |stacks| {
        let scope = Scope::make();
        write(stacks.ours.folder().join("original"), mebibyte.repeat(1024));
        let round = |_| {
            let [write, hadoops_write] = stacks.cpu_seconds("data-node", put);
            let [read, hadoops_read] =
                stacks.cpu_seconds("data-node", get).map(|seconds| seconds / READS as f64);
            let before = scope.cpu_seconds();
            scope
                .sh("cp --reflink=never original copy; sync copy")
                .current_dir(stacks.ours.folder())
                .ok();
            let copy = scope.cpu_seconds() - before;

            stacks.ours.sh("rm copy").ok();
            for name_node in stacks.name_nodes() {
                let delete = Delete { path: "/bulk".into(), recursive: true };
                assert!(connect(&name_node).call(calls::DELETE, delete).expect("a reply").result);
            }
            // The data nodes remove the replicas after a heartbeat, which is no part of a write.
            std::thread::sleep(std::time::Duration::from_secs(7));
            [write, hadoops_write, read, hadoops_read, copy]
        };
        rounds(2, round);
        let [write, hadoops_write, read, hadoops_read, copy] = rounds(5, round);
        println!("cp and sync: {copy} s of CPU for a GiB");
        for (name, ours, hadoops) in [("write", write, hadoops_write), ("read", read, hadoops_read)]
        {
            println!("{name}: {ours} s of the data node's CPU, and Hadoop's {hadoops}");
            report.median_at_least("  bytes for the same CPU", &hadoops.over(&ours), 2.0, "x");
        }
    });
}
