//! Letting time pass for the namesystem, and carrying out the recoveries that it asks for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tenantry_hdfs::rpc::Connection;
use tenantry_hdfs::wire::{Block, Recover};
use tenantry_hdfs::{Key, calls, system};
use tenantry_meter::{Within, spawn_blocking};
use tokio::task::JoinSet;

use crate::namesystem::Recovery;
use crate::shell::{Lane, Shell};

const TICK: Duration = Duration::from_millis(200);
/// A longer one means that the name node has stalled, and has heard nobody meanwhile.
const LONGEST_TICK: Duration = Duration::from_secs(1);
/// For a node to sync or to cut a block.
const PATIENCE: Duration = Duration::from_secs(30);

/// Runs until it is dropped.
pub async fn run(shell: Arc<Shell>) {
    let (mut recoveries, mut last) = (JoinSet::new(), Instant::now());
    loop {
        tokio::time::sleep(TICK).await;
        let tend = shell.write(Lane::Protected, move |namesystem| {
            let now = namesystem.now.instant;
            namesystem.excuse((now - last).saturating_sub(LONGEST_TICK));
            Ok((now, namesystem.tend()))
        });
        let Ok((now, due)) = tend.within(system("heartbeats")).await else { continue };
        last = now;
        for recovery in due {
            recoveries.spawn(recover(shell.clone(), recovery).within(system("recovery")));
        }
        while recoveries.try_join_next().is_some() {}
    }
}

async fn recover(shell: Arc<Shell>, recovery: Recovery) {
    let recovery = Arc::new(recovery);
    let (attempt, key) = (recovery.clone(), shell.key.clone());
    let length = spawn_blocking(move || freeze_and_seal(&attempt, &key)).await.unwrap_or(None);
    loop {
        let recovery = recovery.clone();
        let end = shell.write(Lane::Protected, move |namesystem| {
            namesystem.end_recovery(&recovery, length);
            Ok(())
        });
        if end.await.is_ok() {
            return;
        }
        tokio::time::sleep(TICK).await;
    }
}

/// The block's length, if the attempt has succeeded.
fn freeze_and_seal(recovery: &Recovery, key: &Key) -> Option<u64> {
    let request = |length| Recover {
        proof: key.proof(),
        block: Block { length: Some(length), ..recovery.block.clone() },
        new_stamp: recovery.new_stamp,
    };
    let freeze = recovery.nodes.iter().filter_map(|node| {
        let mut node = Connection::new(&node.at(node.rpc_port), calls::DATA_NODE, "name-node")
            .for_daemon(key)
            .waiting(PATIENCE);
        Some((node.call(calls::FREEZE, request(0)).ok()?, node))
    });
    let (answers, nodes): (Vec<_>, Vec<_>) = freeze.unzip();
    let length = recovery.settle(&answers)?;
    let mut is_settled = length == 0;
    for (answer, mut node) in answers.iter().zip(nodes) {
        if length > 0 && answer.length >= length && recovery.can_use(answer) {
            is_settled |= node.call(calls::SEAL, request(length)).is_ok();
        }
    }
    is_settled.then_some(length)
}
