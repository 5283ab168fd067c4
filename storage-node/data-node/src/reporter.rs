//! The data node's side of the talk with one name node: reports go up, and the leader's orders come back.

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

use crate::news::Audience;
use crate::{Node, transfers};

const HEARTBEAT: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(30);
/// A connection that has been cut off comes back only at TCP's ever slower pace, and its name node
/// may be the next leader.
const PATIENCE_AMONG_SEVERAL: Duration = Duration::from_secs(3);
/// News for a name node that is away for longer is dropped. It hears of every replica when it is back.
const KEEP_NEWS_FOR: Duration = Duration::from_secs(600);
/// The rest are ordered again, so news need not wait for a long run of deletions.
const REMOVE_FOR: Duration = Duration::from_millis(50);

pub struct Reporter {
    node: Arc<Node>,
    name_node: Connection,
    audience: Audience,
    calls: String,
    address: NodeAddress,
    rack: String,
    session: Option<u64>,
    /// The copies that have started, until the name node has heard of their end.
    copies: HashSet<u64>,
}

impl Reporter {
    pub fn new(
        node: Arc<Node>,
        (audience, calls): (Audience, &str),
        address: NodeAddress,
        rack: String,
    ) -> Self {
        let patience = if calls == node.name_nodes { PATIENCE } else { PATIENCE_AMONG_SEVERAL };
        let name_node = Connection::new(calls, calls::NAME_NODE, "data-node")
            .for_daemon(&node.key)
            .waiting(patience);
        Self {
            node,
            name_node,
            audience,
            calls: calls.into(),
            address,
            rack,
            session: None,
            copies: HashSet::new(),
        }
    }

    /// Outlasts any absence of the name node, but not its refusal.
    pub fn run(mut self, stop: &Stop) -> anyhow::Result<()> {
        let (mut is_in_touch, mut heard_at) = (true, Instant::now());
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
            if is_in_touch {
                heard_at = Instant::now();
                continue;
            }
            if heard_at.elapsed() > KEEP_NEWS_FOR && self.session.take().is_some() {
                self.node.volume.news.unsubscribe(self.audience);
            }
            thread::sleep(RETRY_AFTER);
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
        let registered = match self.name_node.call(calls::REGISTER, request) {
            Ok(registered) => registered,
            Err(why) => return Ok(Err(why)),
        };
        self.node.identity.lock().join(registered.cluster)?;
        self.node.volume.announce_all(self.audience);
        self.copies.clear();
        self.session = Some(registered.session);
        tracing::info!("the data node {} reports to {}", self.address.name(), self.calls);
        Ok(self.report(registered.session, Duration::ZERO))
    }

    /// Waits up to `patience` for news.
    fn report(&mut self, session: u64, patience: Duration) -> Result<()> {
        let (node, volume) = (&self.node, &self.node.volume);
        // Read before the news, which so has all that an older leader's orders have done.
        let epoch = node.fence.lock().epoch();
        let (bulletin, (capacity, available)) =
            (volume.news.take(self.audience, patience), volume.space().unwrap_or_default());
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
            epoch: Some(epoch),
        };
        match self.name_node.call(calls::REPORT, report) {
            Ok(orders) if orders.must_register => self.session = None,
            Ok(orders) => {
                self.copies.retain(|serial| !bulletin.ended_copies.contains(serial));
                let node = self.node.clone();
                let mut fence = node.fence.lock();
                if !orders.is_standby() && fence.admits(orders.epoch(), Instant::now()) {
                    node.volume.news.confirm(&bulletin);
                    self.obey(orders);
                }
            }
            Err(why) => {
                volume.news.put_back(self.audience, bulletin);
                return Err(why);
            }
        }
        Ok(())
    }

    fn obey(&mut self, orders: Orders) {
        for order in orders.copies.into_iter().filter(|order| self.copies.insert(order.serial)) {
            let (node, audience, serial) = (self.node.clone(), self.audience, order.serial);
            if system("replication")
                .scope(|| self.node.seats.spawn(move || copy(order, audience, &node)))
                .is_err()
            {
                self.node.volume.news.end_copy(audience, serial);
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

fn copy(Copy { serial, to }: Copy, audience: Audience, node: &Node) {
    if let Err(why) = transfers::copy(to.errand(""), to.nodes, node) {
        tracing::warn!("cannot copy block {}: {why}", to.block.id);
        // It will be ordered again, perhaps to a node that has died and is not yet missed.
        thread::sleep(HEARTBEAT);
    }
    node.volume.news.end_copy(audience, serial);
}
