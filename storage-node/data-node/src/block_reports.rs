//! Incremental block reports: for each name node, the latest state of each changed replica.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tenantry_hdfs::wire::Replica;

/// So that a report fits into a call.
const REPLICAS_PER_REPORT: usize = 4000;
/// As long as Hadoop's client sleeps after a close that has come too early.
const ACK_TIMEOUT: Duration = Duration::from_millis(400);

/// A name node, by its place in the list of them.
pub type NameNodeId = usize;

#[derive(Default)]
pub struct BlockReports {
    state: Mutex<State>,
    added: Condvar,
    acked: Condvar,
}

#[derive(Default)]
struct State {
    /// Only for the name nodes that this node has a session with.
    backlogs: BTreeMap<NameNodeId, Backlog>,
    /// The sequence number of the latest change.
    latest: u64,
    /// The latest that the leader has acknowledged.
    acked: u64,
}

#[derive(Default)]
struct Backlog {
    replicas: BTreeMap<u64, Replica>,
    ended_copies: Vec<u64>,
}

#[derive(Default)]
pub struct BlockReport {
    pub replicas: Vec<Replica>,
    pub ended_copies: Vec<u64>,
    pub has_more: bool,
    latest: u64,
}

impl BlockReports {
    /// Queues changes for a name node from now on.
    pub fn subscribe(&self, nn_id: NameNodeId) {
        self.state.lock().backlogs.insert(nn_id, Backlog::default());
    }

    pub fn unsubscribe(&self, nn_id: NameNodeId) {
        self.state.lock().backlogs.remove(&nn_id);
    }

    pub fn add(&self, replica: Replica) -> u64 {
        let mut state = self.state.lock();
        for backlog in state.backlogs.values_mut() {
            backlog.replicas.insert(replica.block, replica);
        }
        state.latest += 1;
        self.added.notify_all();
        state.latest
    }

    /// Queues a replica for one name node only.
    pub fn add_for(&self, nn_id: NameNodeId, replica: Replica) {
        self.amend(nn_id, |backlog| _ = backlog.replicas.insert(replica.block, replica));
    }

    pub fn end_copy(&self, nn_id: NameNodeId, serial: u64) {
        self.amend(nn_id, |backlog| backlog.ended_copies.push(serial));
        self.added.notify_all();
    }

    /// The next report's worth, as soon as there is any, or else after `timeout`.
    pub fn take(&self, nn_id: NameNodeId, timeout: Duration) -> BlockReport {
        let mut state = self.state.lock();
        let is_quiet = |state: &mut State| {
            let backlog = state.backlogs.get(&nn_id);
            backlog.is_none_or(|it| it.replicas.is_empty() && it.ended_copies.is_empty())
        };
        self.added.wait_while_for(&mut state, is_quiet, timeout);
        let latest = state.latest;
        let Some(backlog) = state.backlogs.get_mut(&nn_id) else { return BlockReport::default() };
        let replicas = std::iter::from_fn(|| Some(backlog.replicas.pop_last()?.1));
        BlockReport {
            replicas: replicas.take(REPLICAS_PER_REPORT).collect(),
            ended_copies: std::mem::take(&mut backlog.ended_copies),
            has_more: !backlog.replicas.is_empty(),
            latest,
        }
    }

    pub fn put_back(&self, nn_id: NameNodeId, batch: BlockReport) {
        self.amend(nn_id, |backlog| {
            for replica in batch.replicas {
                backlog.replicas.entry(replica.block).or_insert(replica);
            }
            backlog.ended_copies.extend(batch.ended_copies);
        });
    }

    /// The leader has acknowledged it.
    pub fn confirm(&self, batch: &BlockReport) {
        if !batch.has_more {
            self.state.lock().acked = batch.latest;
            self.acked.notify_all();
        }
    }

    /// Waits briefly for the leader's ack, so that the client's first close succeeds.
    pub fn await_ack(&self, number: u64) {
        let mut state = self.state.lock();
        self.acked.wait_while_for(&mut state, |state| state.acked < number, ACK_TIMEOUT);
    }

    fn amend(&self, nn_id: NameNodeId, change: impl FnOnce(&mut Backlog)) {
        self.state.lock().backlogs.get_mut(&nn_id).map(change);
    }
}
