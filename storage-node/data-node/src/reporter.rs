//! The data node's side of the talk with the name node: reports go up, and orders come back.

use std::collections::HashSet;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use tenantry_hdfs::rpc::Connection;
use tenantry_hdfs::wire::orders::Copy;
use tenantry_hdfs::wire::{NodeAddress, Orders, Register, Report};
use tenantry_hdfs::{Kind, Result, calls, system};
use tenantry_service::Stop;

use crate::identity::Identity;
use crate::{Node, transfers};

const HEARTBEAT: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(30);
/// The rest are ordered again, so news need not wait for a long run of deletions.
const REMOVE_FOR: Duration = Duration::from_millis(50);

pub struct Reporter {
    node: Arc<Node>,
    name_node: Connection,
    identity: Identity,
    address: NodeAddress,
    rack: String,
    session: Option<u64>,
    /// The copies that have started, until the name node has heard of their end.
    copies: HashSet<u64>,
}

impl Reporter {
    pub fn new(node: Arc<Node>, identity: Identity, address: NodeAddress, rack: String) -> Self {
        let name_node =
            Connection::new(&node.name_node, calls::NAME_NODE, "data-node").waiting(PATIENCE);
        Self { node, name_node, identity, address, rack, session: None, copies: HashSet::new() }
    }

    /// Outlasts any absence of the name node, but not its refusal.
    pub fn run(mut self, stop: &Stop) -> anyhow::Result<()> {
        let mut is_in_touch = true;
        while !stop.is_cancelled() {
            let outcome = match self.session {
                Some(session) => self.report(session, HEARTBEAT),
                None => self.register()?,
            };
            match &outcome {
                Err(why) if why.kind == Kind::Denied => {
                    return outcome.context("the name node refuses this node");
                }
                Err(why) if is_in_touch => tracing::warn!("{why}; trying again"),
                _ => {}
            }
            is_in_touch = outcome.is_ok();
            if !is_in_touch {
                thread::sleep(RETRY_AFTER);
            }
        }
        Ok(())
    }

    /// The outer error is this node's own.
    fn register(&mut self) -> anyhow::Result<Result<()>> {
        let request = Register {
            proof: self.node.key.proof(),
            address: self.address.clone(),
            rack: self.rack.clone(),
            cluster: self.identity.cluster.clone(),
        };
        let registered = match self.name_node.call(calls::REGISTER, request) {
            Ok(registered) => registered,
            Err(why) => return Ok(Err(why)),
        };
        self.identity.join(registered.cluster)?;
        self.node.volume.announce_all();
        self.copies.clear();
        self.session = Some(registered.session);
        tracing::info!("the data node {} reports to {}", self.address.name(), self.node.name_node);
        Ok(self.report(registered.session, Duration::ZERO))
    }

    /// Waits up to `patience` for news.
    fn report(&mut self, session: u64, patience: Duration) -> Result<()> {
        let (node, volume) = (&self.node, &self.node.volume);
        let (bulletin, (capacity, available)) =
            (volume.news.take(patience), volume.space().unwrap_or_default());
        let report = Report {
            proof: node.key.proof(),
            node: self.address.id.clone(),
            session,
            capacity,
            used: volume.used(),
            available,
            transfers: node.seats.threads() as u32,
            replicas: bulletin.replicas.clone(),
            has_more: bulletin.has_more,
            ended_copies: bulletin.ended_copies.clone(),
        };
        match self.name_node.call(calls::REPORT, report) {
            Ok(orders) if orders.must_register => self.session = None,
            Ok(orders) => {
                volume.news.confirm(&bulletin);
                self.copies.retain(|serial| !bulletin.ended_copies.contains(serial));
                self.obey(orders);
            }
            Err(why) => {
                volume.news.put_back(bulletin);
                return Err(why);
            }
        }
        Ok(())
    }

    fn obey(&mut self, orders: Orders) {
        for order in orders.copies.into_iter().filter(|order| self.copies.insert(order.serial)) {
            let (node, serial) = (self.node.clone(), order.serial);
            if system("replication")
                .scope(|| self.node.seats.spawn(move || copy(order, &node)))
                .is_err()
            {
                self.node.volume.news.end_copy(serial);
            }
        }
        let began = Instant::now();
        for removal in orders.removals.iter().take_while(|_| began.elapsed() < REMOVE_FOR) {
            if let Err(why) =
                system("removal").scope(|| self.node.volume.remove(removal.block, removal.stamp))
            {
                tracing::warn!("cannot remove block {}: {why}", removal.block);
            }
        }
    }
}

fn copy(Copy { serial, to }: Copy, node: &Node) {
    if let Err(why) = transfers::copy(to.errand(""), to.nodes, node) {
        tracing::warn!("cannot copy block {}: {why}", to.block.id);
        // It will be ordered again, perhaps to a node that has died and is not yet missed.
        thread::sleep(HEARTBEAT);
    }
    node.volume.news.end_copy(serial);
}
