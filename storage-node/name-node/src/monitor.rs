//! The heartbeat, lease and replication monitor: ticks the namesystem, and runs its block recoveries.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tenantry_hdfs::control::{INIT_RECOVERY, UPDATE_REPLICA, daemon_client};
use tenantry_hdfs::wire::{Block, Recover};
use tenantry_hdfs::{Key, system};
use tenantry_meter::Within;
use tokio::task::JoinSet;

use crate::namesystem::Recovery;
use crate::server::{Qos, Server};

const TICK: Duration = Duration::from_millis(200);
/// A longer one means that the name node has stalled, and has handled no heartbeat meanwhile.
const LONGEST_TICK: Duration = Duration::from_secs(1);
/// For a node to sync or to cut a block.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Runs until it is dropped.
pub async fn run(server: Arc<Server>) {
    let (mut recoveries, mut last) = (JoinSet::new(), Instant::now());
    loop {
        tokio::time::sleep(TICK).await;
        let tick = server.write(Qos::Protected, move |namesystem| {
            let now = namesystem.now.instant;
            namesystem.discount_pause((now - last).saturating_sub(LONGEST_TICK));
            Ok((now, namesystem.tick()))
        });
        let Ok((now, due)) = tick.within(system("heartbeats")).await else { continue };
        last = now;
        for recovery in due {
            recoveries.spawn(recover(server.clone(), recovery).within(system("recovery")));
        }
        while recoveries.try_join_next().is_some() {}
    }
}

async fn recover(server: Arc<Server>, recovery: Recovery) {
    let recovery = Arc::new(recovery);
    let length = recover_replicas(&recovery, &server.key).await;
    loop {
        let recovery = recovery.clone();
        let end = server.write(Qos::Protected, move |namesystem| {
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
async fn recover_replicas(recovery: &Recovery, key: &Key) -> Option<u64> {
    let request = |length| Recover {
        proof: key.proof(),
        block: Block { length: Some(length), ..recovery.block.clone() },
        new_stamp: recovery.new_stamp,
    };
    let (mut answers, mut nodes) = (Vec::new(), Vec::new());
    for node in &recovery.nodes {
        let node = daemon_client(&node.at(node.rpc_port), key).with_timeout(TIMEOUT);
        if let Ok(answer) = node.call(INIT_RECOVERY, &request(0)).await {
            answers.push(answer);
            nodes.push(node);
        }
    }
    let length = recovery.pick_length(&answers)?;
    let mut is_recovered = length == 0;
    for (answer, node) in answers.iter().zip(nodes) {
        if length > 0 && answer.length >= length && recovery.can_use(answer) {
            is_recovered |= node.call(UPDATE_REPLICA, &request(length)).await.is_ok();
        }
    }
    is_recovered.then_some(length)
}
