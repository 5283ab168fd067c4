//! The store and the scheduler beside Hadoop's, with the same clients, disk and durability.
//!
//! Wherever there are two of something, ours comes first. Ours is metered, with its agent running.

pub mod blocks;
pub mod calls;
mod echo;
pub mod jobs;
pub mod yarn;

use tenantry_tests::*;

use crate::client::address;

struct Stacks {
    ours: Jobs,
    hadoop: Hadoop,
}

/// Both run in a network of their own, and so do the threads and processes that `benchmark` starts.
fn with_both_stacks(hadoops: &[&'static str], benchmark: impl FnOnce(&Stacks) + Send) {
    Namespace::make().run_inside(|| {
        let mut stacks = Stacks { ours: Jobs::start("--nodes 1"), hadoop: Hadoop::install() };
        stacks.hadoop.start_all(hadoops);
        benchmark(&stacks);
    });
}

impl Stacks {
    fn name_nodes(&self) -> [String; 2] {
        [address(&self.ours.url("hdfs")), Hadoop::NAME_NODE.into()]
    }

    /// What `work` costs the process of a daemon, on each side.
    fn cpu_seconds(&self, daemon: &str, work: impl Fn(&str)) -> [f64; 2] {
        let ours = self.ours.pids(daemon)[0];
        let (ids, name_nodes) = ([ours, self.hadoop.id(daemon)], self.name_nodes());
        [0, 1].map(|side| {
            let before = cpu_seconds_of(ids[side]);
            work(&name_nodes[side]);
            cpu_seconds_of(ids[side]) - before
        })
    }
}
