//! The calls of data nodes and of operators, and what time alone does.

use std::time::{Duration, Instant};

use tenantry_hdfs::wire::list_nodes::Which;
use tenantry_hdfs::wire::node::Duty;
use tenantry_hdfs::wire::set_safe_mode::Action;
use tenantry_hdfs::wire::{
    self, BlockStatistics, Decommission, ListNodes, Nothing, Orders, Register, Registered, Report,
    SetSafeMode, Statistics, Verdict, orders,
};
use tenantry_hdfs::{Kind, Result, system};

use super::{Mode, Namesystem, Recovery};
use crate::blocks::{Health, Node, NodeId, Nodes};
use crate::caller::Caller;
use crate::edits::{self, edit::Change};
use crate::tree::{ROOT, Totals};

/// Safe mode ends when at most one block in so many is missing.
const TOLERANCE: u64 = 1000;
/// Time for every running node to find a new name node, before their absence is made up for.
const GRACE: Duration = Duration::from_secs(5);
const REMOVALS_PER_REPORT: usize = 1000;

/// The state of the store at a glance.
pub struct Overview {
    pub cluster: String,
    pub is_safe: bool,
    pub totals: Totals,
    pub blocks: usize,
    pub open_files: usize,
    pub statistics: Statistics,
    pub orphaned_bytes: u64,
    pub live_nodes: usize,
    pub dead_nodes: usize,
}

impl Namesystem {
    /// Lets time pass. Returns the recoveries that the caller is to carry out.
    pub fn tend(&mut self) -> Vec<Recovery> {
        self.examine_nodes();
        self.leave_safe_mode_if_ready();
        if self.mode != Mode::Serving {
            return Vec::new();
        }
        let is_reporting =
            |(_, node): (_, &Node)| node.health == Health::Well && !node.has_reported;
        if self.now.instant - self.started > GRACE && !self.blocks.nodes.all().any(is_reporting) {
            self.blocks.repair(&mut self.rng);
        }
        self.begin_recoveries()
    }

    /// Holds a stall of the name node's own against no data node and no writer.
    pub fn excuse(&mut self, stall: Duration) {
        if !stall.is_zero() {
            let excuse = |heard: &mut Instant| *heard = self.now.instant.min(*heard + stall);
            self.blocks.nodes.times_heard().chain(self.leases.times_renewed()).for_each(excuse);
        }
    }

    pub fn register(&mut self, _: &Caller, request: Register) -> Result<Registered> {
        self.key.admit(&request.proof)?;
        if self.tree.size() == 0 {
            return Err(Kind::Standby.because("this name node has no namespace yet"));
        }
        if let Some(other) = request.cluster.filter(|cluster| *cluster != self.cluster) {
            let why =
                format!("its folder belongs to the store {other}, and this is {}", self.cluster);
            return Err(Kind::Denied.because(why));
        }
        let nodes = &mut self.blocks.nodes;
        if nodes.find(&request.address.id).is_none() && nodes.all().count() >= Nodes::MAX {
            return Err(Kind::Denied.because(format!("the limit is {} data nodes", Nodes::MAX)));
        }
        // Whichever node had this ID or this address before is no more.
        let id = nodes.enrol(&request.address.id);
        let ousted = nodes.all().filter(|(_, node)| node.address.name() == request.address.name());
        for node in ousted.map(|(node, _)| node).chain([id]).collect::<Vec<_>>() {
            nodes[node].heard = None;
        }
        let died = nodes.examine(self.now.instant, self.settings.dead_after);
        died.into_iter().for_each(|node| self.blocks.forget(node));

        let (node, session) = (&mut self.blocks.nodes[id], self.rng.u64(..));
        (node.address, node.rack, node.session) = (request.address, request.rack, session);
        (node.heard, node.has_reported, node.available) = (Some(self.now.instant), false, 0);
        self.examine_nodes();
        self.blocks.survey_soon();
        Ok(Registered { cluster: self.cluster.clone(), session })
    }

    pub fn report(&mut self, _: &Caller, report: Report) -> Result<Orders> {
        self.key.admit(&report.proof)?;
        let nodes = &mut self.blocks.nodes;
        let is_current =
            |id: &NodeId| nodes[*id].session == report.session && nodes[*id].health != Health::Dead;
        let Some(id) = nodes.find(&report.node).filter(is_current) else {
            return Ok(Orders { must_register: true, ..Orders::default() });
        };
        let node = &mut nodes[id];
        (node.capacity, node.used, node.available) =
            (report.capacity, report.used, report.available);
        (node.transfers, node.heard, node.health) =
            (report.transfers, Some(self.now.instant), Health::Well);
        node.has_reported |=
            !report.has_more && (report.epoch.is_none() || report.epoch >= self.epoch);
        report.replicas.into_iter().for_each(|replica| self.blocks.note(id, replica));
        self.blocks.end_copies(&report.ended_copies);
        self.leave_safe_mode_if_ready();
        let orders = match self.epoch {
            Some(_) if self.mode == Mode::Serving => self.orders_for(id),
            _ => Orders::default(),
        };
        Ok(Orders { epoch: self.epoch, is_standby: Some(self.epoch.is_none()), ..orders })
    }

    pub fn set_safe_mode(&mut self, caller: &Caller, request: SetSafeMode) -> Result<Verdict> {
        let mode = match Action::try_from(request.action) {
            Ok(Action::Enter) => Mode::Held,
            Ok(Action::Leave | Action::ForceExit) => Mode::Serving,
            _ => return Ok(Verdict { result: self.is_in_safe_mode() }),
        };
        caller.require_operator(if mode == Mode::Held {
            "enter safe mode"
        } else {
            "leave safe mode"
        })?;
        self.mode = mode;
        if request.action() == Action::ForceExit {
            caller.require_operator("delete the blocks that a restore has left")?;
            self.commit(Change::ForgetSkipped(true));
        }
        Ok(Verdict { result: self.is_in_safe_mode() })
    }

    pub fn decommission(&mut self, caller: &Caller, request: Decommission) -> Result<wire::Nodes> {
        self.require_serving()?;
        let is_meant = |(_, node): &(NodeId, &Node)| {
            let address = &node.address;
            [&address.id, &address.host, &address.ip, &address.name()].contains(&&request.node)
        };
        let meant: Vec<_> = self.blocks.nodes.all().filter(is_meant).map(|(id, _)| id).collect();
        if meant.is_empty() {
            let why =
                format!("no data node is called {}; `tenantry fs df` lists them", request.node);
            return Err(Kind::BadParameter.because(why));
        }
        let action = if request.is_leaving { "decommission" } else { "recommission" };
        caller.require_operator(&format!("{action} {}", request.node))?;
        for id in &meant {
            let node = self.blocks.nodes[*id].address.id.clone();
            self.commit(Change::Duty(edits::Duty { node, is_leaving: request.is_leaving }));
        }
        self.examine_nodes();
        Ok(wire::Nodes { nodes: meant.into_iter().map(|id| self.describe(id)).collect() })
    }

    pub fn list_nodes(&self, _: &Caller, request: ListNodes) -> Result<wire::Nodes> {
        let is_meant = |(node, is_alive): &(wire::Node, bool)| match request.which() {
            Which::All => true,
            Which::Live => *is_alive,
            Which::Dead => !is_alive,
            Which::Leaving => node.duty() == Duty::Leaving,
            Which::EnteringMaintenance | Which::InMaintenance => false,
        };
        Ok(wire::Nodes { nodes: self.nodes().filter(is_meant).map(|(node, _)| node).collect() })
    }

    pub fn statistics(&self, _: &Caller, _: Nothing) -> Result<Statistics> {
        Ok(self.sum_up())
    }

    pub fn block_statistics(&self, _: &Caller, _: Nothing) -> Result<BlockStatistics> {
        let (census, nodes) = (self.blocks.census, self.blocks.nodes.all());
        Ok(BlockStatistics {
            under_replicated: census.under_replicated,
            with_corrupt_replicas: self.blocks.with_spoilt() as u64,
            missing: census.missing,
            missing_with_replication_one: census.missing_with_replication_one,
            bytes_in_future: self.blocks.nodes.orphaned_bytes(),
            pending_deletion: nodes.map(|(_, node)| node.doomed.len() as u64).sum(),
        })
    }

    pub fn overview(&self) -> Overview {
        let known = self.blocks.nodes.all().filter(|(_, node)| node.heard.is_some());
        let live_nodes = known.clone().filter(|(_, node)| node.health != Health::Dead).count();
        Overview {
            cluster: self.cluster.clone(),
            is_safe: self.is_in_safe_mode(),
            totals: self.totals(ROOT),
            blocks: self.blocks.size(),
            open_files: self.leases.count(),
            statistics: self.sum_up(),
            orphaned_bytes: self.blocks.nodes.orphaned_bytes(),
            live_nodes,
            dead_nodes: known.count() - live_nodes,
        }
    }

    /// A healthy node to serve a WebHDFS request: one with the bytes at `offset`, if there are any.
    pub fn gateway(
        &self,
        caller: &Caller,
        reading: Option<(String, u64)>,
    ) -> Result<wire::NodeAddress> {
        let locate = |(path, offset)| self.locate(caller, wire::Locate { path, offset, length: 1 });
        let locations = reading.map(locate).transpose()?.and_then(|reply| reply.locations);
        if let Some(node) =
            locations.iter().flat_map(|it| &it.blocks).flat_map(|it| &it.nodes).next()
        {
            return Ok(node.address.clone());
        }
        let nodes = &self.blocks.nodes;
        let mut alive: Vec<_> =
            nodes.all().filter(|(_, it)| it.health != Health::Dead).map(|it| it.0).collect();
        nodes.order_for(&caller.ip.to_string(), &mut alive);
        let best = alive.first().ok_or_else(|| Kind::Io.because("no data node is alive"))?;
        Ok(nodes[*best].address.clone())
    }

    /// Whether the data nodes have reported nearly every block, now or at some time before.
    pub fn knows_its_blocks(&self) -> bool {
        let census = self.blocks.census;
        self.mode != Mode::Starting || census.missing <= census.finished / TOLERANCE
    }

    pub(super) fn leave_safe_mode_if_ready(&mut self) {
        if self.mode == Mode::Starting && self.knows_its_blocks() {
            self.mode = Mode::Serving;
        }
    }

    pub(super) fn examine_nodes(&mut self) {
        for node in self.blocks.nodes.examine(self.now.instant, self.settings.dead_after) {
            tracing::warn!("the data node {} is dead", self.blocks.nodes[node].address.name());
            self.blocks.forget(node);
        }
    }

    fn orders_for(&self, node: NodeId) -> Orders {
        let doomed = self.blocks.nodes[node].doomed.iter().take(REMOVALS_PER_REPORT);
        let copies = self.blocks.copies_from(node).map(|(block, copy)| {
            let locate =
                || self.located(block, 0, &[copy.target], self.blocks[block].length.max(1));
            orders::Copy { serial: copy.serial, to: system("replication").scope(locate) }
        });
        Orders {
            removals: doomed.map(|(&block, &stamp)| orders::Removal { block, stamp }).collect(),
            copies: copies.collect(),
            ..Orders::default()
        }
    }

    fn sum_up(&self) -> Statistics {
        let alive =
            self.blocks.nodes.all().map(|(_, node)| node).filter(|it| it.health != Health::Dead);
        Statistics {
            capacity: alive.clone().map(|node| node.capacity).sum(),
            used: alive.clone().map(|node| node.used).sum(),
            available: alive.map(|node| node.available).sum(),
            under_replicated: self.blocks.census.under_replicated,
            with_corrupt_replicas: self.blocks.with_spoilt() as u64,
            missing: self.blocks.census.missing,
        }
    }

    /// With whether each is alive. For one that is leaving, this looks at every block.
    pub fn nodes(&self) -> impl Iterator<Item = (wire::Node, bool)> {
        let known = self.blocks.nodes.all().filter(|(_, node)| node.heard.is_some());
        known.map(|(id, node)| (self.describe(id), node.health != Health::Dead))
    }

    fn describe(&self, id: NodeId) -> wire::Node {
        let node = &self.blocks.nodes[id];
        let duty = match node.is_leaving {
            false => Duty::Serving,
            // What a dead node had is forgotten, and so is whether it was needed.
            true if node.health == Health::Dead
                || !node.has_reported
                || self.blocks.depends_on(id) =>
            {
                Duty::Leaving
            }
            true => Duty::Left,
        };
        let silence = node.heard.map(|heard| (self.now.instant - heard).as_millis() as u64);
        wire::Node {
            address: node.address.clone(),
            capacity: Some(node.capacity),
            used: Some(node.used),
            available: Some(node.available),
            pool_used: Some(node.used),
            heard_at: silence.map(|silence| self.now.millis.saturating_sub(silence)),
            transfers: Some(node.transfers),
            rack: Some(node.rack.clone()),
            duty: Some(duty.into()),
        }
    }
}
