//! The data nodes, as their heartbeats show them.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::ops::{Index, IndexMut};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use tenantry_hdfs::wire::replica::State;
use tenantry_hdfs::wire::{NodeAddress, Replica};

use super::BlockId;

/// Nodes report every second.
const STALE_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(u16);

/// The best comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Live,
    /// Its replicas still count, but it gets no new ones and is read last.
    Stale,
    /// Or without a heartbeat so far.
    #[default]
    Dead,
}

#[derive(Default)]
pub struct Node {
    /// As it is advertised, so its `ip` may be a host name.
    pub address: NodeAddress,
    /// Those that a client on its host may call from: the one that it has registered from, and any
    /// that it advertises.
    pub host_ips: Vec<IpAddr>,
    pub rack: String,
    pub health: Health,
    pub session: u64,
    pub last_seen: Option<Instant>,
    /// Whether it has reported all that it had when it registered, and since it has known this leader.
    pub has_reported: bool,
    pub is_draining: bool,
    pub capacity: u64,
    pub used: u64,
    pub available: u64,
    pub transfers: u32,
    /// The lengths of its replicas of blocks that were written after a backup that has been restored.
    pub orphans: BTreeMap<BlockId, u64>,
    /// The replicas that it is to delete, each up to a stamp, until it says that it has.
    pub to_delete: BTreeMap<BlockId, u64>,
}

impl Node {
    /// Whether its replicas count towards a block's replication.
    pub fn serves(&self) -> bool {
        self.health != Health::Dead && !self.is_draining
    }
}

/// Over how many hosts and racks some nodes are. The hosts count first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spread {
    pub hosts: usize,
    pub racks: usize,
}

#[derive(Default)]
pub struct Nodes {
    by_id: IndexMap<String, Node>,
    serving: usize,
    /// Of all that serve.
    pub(super) spread: Spread,
}

impl Nodes {
    /// Dead ones included, until the name node restarts.
    pub const MAX: usize = 10_000;

    pub fn all(&self) -> impl Iterator<Item = (NodeId, &Node)> + Clone {
        self.by_id.values().enumerate().map(|(at, node)| (NodeId(at as u16), node))
    }

    pub fn find(&self, id: &str) -> Option<NodeId> {
        self.by_id.get_index_of(id).map(|at| NodeId(at as u16))
    }

    /// Finds a node, or adds it as one that has sent no heartbeat.
    pub fn get_or_add(&mut self, id: &str) -> NodeId {
        let entry = self.by_id.entry(id.into());
        let at = entry.index();
        let address = || NodeAddress { id: id.into(), ..NodeAddress::default() };
        entry.or_insert_with(|| Node { address: address(), ..Node::default() });
        NodeId(at as u16)
    }

    pub fn times_seen(&mut self) -> impl Iterator<Item = &mut Instant> {
        let alive = self.by_id.values_mut().filter(|node| node.health != Health::Dead);
        alive.filter_map(|node| node.last_seen.as_mut())
    }

    /// Makes each count as one that has yet to report in full.
    pub fn await_reports(&mut self) {
        self.by_id.values_mut().for_each(|node| node.has_reported = false);
    }

    /// An ID above the `last` may yet be given out, so such a replica stays.
    pub fn invalidate_orphans(&mut self, last: BlockId) {
        for node in self.by_id.values_mut() {
            let orphans = node.orphans.extract_if(..=last, |_, _| true);
            node.to_delete.extend(orphans.map(|(block, _)| (block, u64::MAX)));
        }
    }

    pub fn orphaned_bytes(&self) -> u64 {
        self.by_id.values().flat_map(|node| node.orphans.values()).sum()
    }

    /// How many serve, as of the last [`Self::update_health`].
    pub fn serving(&self) -> usize {
        self.serving
    }

    /// Brings each node's health up to date, and returns those that have just died.
    pub fn update_health(&mut self, now: Instant, dead_after: Duration) -> Vec<NodeId> {
        let mut died = Vec::new();
        for (at, node) in self.by_id.values_mut().enumerate() {
            let health = match node.last_seen.map(|last_seen| now - last_seen) {
                Some(idle_time) if idle_time > dead_after => Health::Dead,
                Some(idle_time) if idle_time > STALE_AFTER => Health::Stale,
                Some(_) => Health::Live,
                None => Health::Dead,
            };
            if health == Health::Dead && node.health != Health::Dead {
                node.to_delete.clear();
                died.push(NodeId(at as u16));
            }
            node.health = health;
        }
        let serving = self.by_id.values().filter(|node| node.serves());
        self.serving = serving.clone().count();
        let (hosts, racks): (HashSet<_>, HashSet<_>) =
            serving.map(|node| (&node.address.ip, &node.rack)).unzip();
        self.spread = Spread { hosts: hosts.len(), racks: racks.len() };
        died
    }

    pub fn invalidate(&mut self, node: NodeId, block: BlockId, up_to_stamp: u64) {
        self[node].to_delete.insert(block, up_to_stamp);
    }

    /// Whether a reported replica is still to be deleted, and so does not count.
    pub fn is_pending_deletion(&mut self, node: NodeId, replica: &Replica) -> bool {
        let to_delete = &mut self[node].to_delete;
        let matches = to_delete.get(&replica.block).is_some_and(|stamp| replica.stamp <= *stamp);
        if !matches || replica.state() == State::Gone {
            to_delete.remove(&replica.block);
            return false;
        }
        true
    }
}

impl Index<NodeId> for Nodes {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.by_id[usize::from(id.0)]
    }
}

impl IndexMut<NodeId> for Nodes {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.by_id[usize::from(id.0)]
    }
}
