//! Heartbeats to one name node: block reports go up, and the leader's commands come back.

use std::collections::HashSet;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use tenantry_hdfs::control::{HEARTBEAT, REGISTER, daemon_client};
use tenantry_hdfs::wire::heartbeat_response::Copy;
use tenantry_hdfs::wire::{Heartbeat, HeartbeatResponse, NodeAddress, Register};
use tenantry_hdfs::{Kind, Result, system};
use tenantry_rpc::{Backoff, Client};
use tenantry_service::Stop;

use crate::block_reports::{BlockReport, NameNodeId};
use crate::{Node, transfers};

const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_millis(400);
const TIMEOUT: Duration = Duration::from_secs(30);
/// Short, since TCP's backoff is slow to end after a partition, and this may be the next leader.
const HA_TIMEOUT: Duration = Duration::from_secs(3);
/// Changes for a name node that is down for longer are dropped. It gets a full report later.
const KEEP_REPORTS_FOR: Duration = Duration::from_secs(600);
/// The rest are requested again, so reports need not wait for a long run of deletions.
const REMOVE_FOR: Duration = Duration::from_millis(50);

pub struct Reporter {
    node: Arc<Node>,
    name_node: Client,
    nn_id: NameNodeId,
    address: NodeAddress,
    rack: String,
    session: Option<u64>,
    /// The copies that have started, until the name node has acknowledged their end.
    copies: HashSet<u64>,
}

impl Reporter {
    pub fn new(
        node: Arc<Node>,
        (nn_id, remote): (NameNodeId, &str),
        address: NodeAddress,
        rack: String,
    ) -> Self {
        let timeout = if remote == node.name_nodes { TIMEOUT } else { HA_TIMEOUT };
        let name_node = daemon_client(remote, &node.key).with_timeout(timeout);
        Self { node, name_node, nn_id, address, rack, session: None, copies: HashSet::new() }
    }

    /// Retries while the name node is unreachable, but fails if it denies access.
    pub fn run(mut self, stop: &Stop) -> anyhow::Result<()> {
        let (mut is_connected, mut last_reply) = (true, Instant::now());
        let mut backoff = Backoff::up_to(LONGEST_RETRY);
        while !stop.is_cancelled() {
            let outcome = match self.session {
                Some(session) => self.report(session, HEARTBEAT_EVERY),
                None => self.register()?,
            };
            match &outcome {
                Err(why) if why.kind == Kind::Denied => {
                    return outcome.context("the name node refuses this node");
                }
                Err(why) if is_connected => tracing::warn!("{why}; trying again"),
                _ => {}
            }
            is_connected = outcome.is_ok();
            if is_connected {
                last_reply = Instant::now();
                backoff.reset();
                continue;
            }
            if last_reply.elapsed() > KEEP_REPORTS_FOR {
                self.end_session();
            }
            thread::sleep(backoff.delay());
        }
        Ok(())
    }

    /// The outer error is this node's own.
    fn register(&mut self) -> anyhow::Result<Result<()>> {
        let request = Register {
            proof: self.node.key.proof(),
            address: self.address.clone(),
            rack: self.rack.clone(),
            cluster: self.node.identity.lock().cluster.clone(),
        };
        let registered = match self.name_node.call_blocking(REGISTER, &request) {
            Ok(registered) => registered,
            Err(why) => return Ok(Err(why.into())),
        };
        self.node.identity.lock().join(registered.cluster)?;
        self.node.volume.report_all(self.nn_id);
        self.copies.clear();
        self.session = Some(registered.session);
        tracing::info!(
            "the data node {} reports to {}",
            self.address.name(),
            self.name_node.address()
        );
        Ok(self.report(registered.session, Duration::ZERO))
    }

    /// Waits up to `timeout` for changes.
    fn report(&mut self, session: u64, timeout: Duration) -> Result<()> {
        let (node, volume) = (&self.node, &self.node.volume);
        // Read before the report, which so has all that an older leader's commands have done.
        let epoch = node.fence.lock().epoch();
        let (batch, (capacity, available)) =
            (volume.reports.take(self.nn_id, timeout), volume.space().unwrap_or_default());
        let report = Heartbeat {
            proof: node.key.proof(),
            node: self.address.id.clone(),
            session,
            capacity,
            used: volume.used(),
            available,
            transfers: node.threads.count() as u32,
            replicas: batch.replicas.clone(),
            has_more: batch.has_more,
            ended_copies: batch.ended_copies.clone(),
            epoch,
        };
        match self.name_node.call_blocking(HEARTBEAT, &report) {
            Ok(reply) => self.on_reply(&batch, reply),
            Err(why) => {
                volume.reports.put_back(self.nn_id, batch);
                return Err(why.into());
            }
        }
        Ok(())
    }

    fn on_reply(&mut self, batch: &BlockReport, reply: HeartbeatResponse) {
        if reply.must_register {
            self.end_session();
            return;
        }
        self.copies.retain(|serial| !batch.ended_copies.contains(serial));
        let node = self.node.clone();
        let mut fence = node.fence.lock();
        if !reply.is_standby() && fence.admits(reply.epoch(), Instant::now()) {
            node.volume.reports.confirm(batch);
            self.run_commands(reply);
        }
    }

    /// The next one starts with a full report, so no changes are queued until then.
    fn end_session(&mut self) {
        self.session = None;
        self.node.volume.reports.unsubscribe(self.nn_id);
    }

    fn run_commands(&mut self, reply: HeartbeatResponse) {
        for command in reply.copies.into_iter().filter(|command| self.copies.insert(command.serial))
        {
            let (node, nn_id, serial) = (self.node.clone(), self.nn_id, command.serial);
            if system("replication")
                .scope(|| self.node.threads.spawn(move || copy(command, nn_id, &node)))
                .is_err()
            {
                self.node.volume.reports.end_copy(nn_id, serial);
            }
        }
        let began = Instant::now();
        for removal in reply.removals.iter().take_while(|_| began.elapsed() < REMOVE_FOR) {
            if let Err(why) =
                system("removal").scope(|| self.node.volume.remove(removal.block, removal.stamp))
            {
                tracing::warn!("cannot remove block {}: {why}", removal.block);
            }
        }
    }
}

fn copy(Copy { serial, to }: Copy, nn_id: NameNodeId, node: &Node) {
    if let Err(why) = transfers::copy(to.header(""), to.nodes, node) {
        tracing::warn!("cannot copy block {}: {why}", to.block.id);
        // It will be requested again, perhaps to a dead node that is not yet marked as dead.
        thread::sleep(HEARTBEAT_EVERY);
    }
    node.volume.reports.end_copy(nn_id, serial);
}

#[cfg(test)]
mod tests {
    use tenantry_hdfs::Key;
    use tenantry_hdfs::wire::Replica;

    use super::*;
    use crate::identity::Identity;
    use crate::transfers::Throttler;
    use crate::volume::Volume;

    #[test]
    fn no_changes_are_queued_for_a_name_node_that_has_ended_the_session() {
        let folder = tempfile::tempdir().unwrap();
        let blocks = folder.path().join("blocks");
        let node = Arc::new(Node {
            identity: Identity::load(folder.path(), &blocks).unwrap().into(),
            volume: Volume::open(&blocks).unwrap(),
            key: Key::derive("test"),
            name_nodes: String::new(),
            fence: Default::default(),
            threads: Default::default(),
            reads: Throttler::new("store.block-read"),
            writes: Throttler::new("store.block-write"),
        });
        let is_queued = || {
            node.volume.reports.add(Replica::default());
            !node.volume.reports.take(0, Duration::ZERO).replicas.is_empty()
        };
        let mut reporter =
            Reporter::new(node.clone(), (0, ""), NodeAddress::default(), String::new());
        node.volume.report_all(0);
        assert!(is_queued());

        let reply = HeartbeatResponse { must_register: true, ..HeartbeatResponse::default() };
        reporter.on_reply(&BlockReport::default(), reply);
        assert!(!is_queued());
    }
}
