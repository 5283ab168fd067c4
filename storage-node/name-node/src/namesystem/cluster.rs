//! The calls of data nodes and of operators, and the periodic checks.

use std::time::{Duration, Instant};

use tenantry_hdfs::wire::list_nodes::Which;
use tenantry_hdfs::wire::node::AdminState;
use tenantry_hdfs::wire::set_safe_mode::Action;
use tenantry_hdfs::wire::{
    self, BlockStatistics, Boolean, Decommission, Heartbeat, HeartbeatResponse, ListNodes, Nothing,
    Register, Registered, SetSafeMode, Statistics, heartbeat_response as response,
};
use tenantry_hdfs::{Kind, Result, bail, ensure, system};

use super::{Mode, Namesystem, Recovery};
use crate::blocks::{Health, Node, NodeId, Nodes};
use crate::caller::Caller;
use crate::edits::{self, edit::Change};
use crate::inode::Totals;
use crate::tree::ROOT;

/// Safe mode ends when at most one block in so many is missing.
const TOLERANCE: u64 = 1000;
/// Time for every running node to find a new name node, before their absence is made up for.
const GRACE: Duration = Duration::from_secs(5);
const REMOVALS_PER_REPORT: usize = 1000;

/// A summary of the store's state.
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
    /// Does the periodic checks. Returns the recoveries that the caller is to carry out.
    pub fn tick(&mut self) -> Vec<Recovery> {
        self.check_heartbeats();
        self.leave_safe_mode_if_ready();
        if self.mode != Mode::Serving {
            return Vec::new();
        }
        let is_reporting =
            |(_, node): (_, &Node)| node.health == Health::Live && !node.has_reported;
        if self.now.instant - self.started > GRACE && !self.blocks.nodes.all().any(is_reporting) {
            self.blocks.repair(&mut self.rng);
        }
        self.begin_recoveries()
    }

    /// Extends heartbeat and lease timeouts by a pause of the name node's own.
    pub fn discount_pause(&mut self, stall: Duration) {
        if !stall.is_zero() {
            let shift = |at: &mut Instant| *at = self.now.instant.min(*at + stall);
            self.blocks.nodes.times_seen().chain(self.leases.times_renewed()).for_each(shift);
        }
    }

    pub fn register(&mut self, request: Register) -> Result<Registered> {
        self.key.admit(&request.proof)?;
        ensure!(self.tree.size() != 0, Kind::Standby, "this name node has no namespace yet");
        if let Some(other) = request.cluster.filter(|cluster| *cluster != self.cluster) {
            bail!(
                Kind::Denied,
                "its folder belongs to the store {other}, and this is {}",
                self.cluster
            );
        }
        let nodes = &mut self.blocks.nodes;
        if nodes.find(&request.address.id).is_none() && nodes.all().count() >= Nodes::MAX {
            bail!(Kind::Denied, "the limit is {} data nodes", Nodes::MAX);
        }
        // This replaces any node that had this ID or this address before.
        let id = nodes.get_or_add(&request.address.id);
        let replaced =
            nodes.all().filter(|(_, node)| node.address.name() == request.address.name());
        for node in replaced.map(|(node, _)| node).chain([id]).collect::<Vec<_>>() {
            nodes[node].last_seen = None;
        }
        let died = nodes.update_health(self.now.instant, self.settings.dead_after);
        died.into_iter().for_each(|node| self.blocks.forget(node));

        let (node, session) = (&mut self.blocks.nodes[id], self.rng.u64(..));
        (node.address, node.rack, node.session) = (request.address, request.rack, session);
        (node.last_seen, node.has_reported, node.available) = (Some(self.now.instant), false, 0);
        self.check_heartbeats();
        self.blocks.rescan_soon();
        Ok(Registered { cluster: self.cluster.clone(), session })
    }

    pub fn report(&mut self, report: Heartbeat) -> Result<HeartbeatResponse> {
        self.key.admit(&report.proof)?;
        let nodes = &mut self.blocks.nodes;
        let is_current =
            |id: &NodeId| nodes[*id].session == report.session && nodes[*id].health != Health::Dead;
        let Some(id) = nodes.find(&report.node).filter(is_current) else {
            return Ok(HeartbeatResponse { must_register: true, ..HeartbeatResponse::default() });
        };
        let node = &mut nodes[id];
        (node.capacity, node.used, node.available) =
            (report.capacity, report.used, report.available);
        (node.transfers, node.last_seen, node.health) =
            (report.transfers, Some(self.now.instant), Health::Live);
        node.has_reported |=
            !report.has_more && (report.epoch.is_none() || report.epoch >= self.epoch);
        report.replicas.into_iter().for_each(|replica| self.blocks.on_report(id, replica));
        self.blocks.end_copies(&report.ended_copies);
        self.leave_safe_mode_if_ready();
        let reply = match self.epoch {
            Some(_) if self.mode == Mode::Serving => self.commands_for(id),
            _ => HeartbeatResponse::default(),
        };
        Ok(HeartbeatResponse { epoch: self.epoch, is_standby: Some(self.epoch.is_none()), ..reply })
    }

    pub fn set_safe_mode(&mut self, caller: &Caller, request: SetSafeMode) -> Result<Boolean> {
        let (mode, action) = match Action::try_from(request.action) {
            Ok(Action::Enter) => (Mode::Manual, "enter safe mode"),
            Ok(Action::Leave | Action::ForceExit) => (Mode::Serving, "leave safe mode"),
            _ => return Ok(Boolean { result: self.is_in_safe_mode() }),
        };
        caller.require_operator(action)?;
        self.mode = mode;
        if request.action() == Action::ForceExit {
            caller.require_operator("delete the blocks that a restore has left")?;
            self.commit(Change::ForgetSkipped(true));
        }
        Ok(Boolean { result: self.is_in_safe_mode() })
    }

    pub fn decommission(&mut self, caller: &Caller, request: Decommission) -> Result<wire::Nodes> {
        self.require_serving()?;
        let matches = |(_, node): &(NodeId, &Node)| {
            let address = &node.address;
            [&address.id, &address.host, &address.ip, &address.name()].contains(&&request.node)
        };
        let meant: Vec<_> = self.blocks.nodes.all().filter(matches).map(|(id, _)| id).collect();
        ensure!(
            !meant.is_empty(),
            Kind::BadParameter,
            "no data node is called {}; `tenantry fs df` lists them",
            request.node
        );
        let action = if request.is_draining { "decommission" } else { "recommission" };
        caller.require_operator(&format!("{action} {}", request.node))?;
        for id in &meant {
            let node = self.blocks.nodes[*id].address.id.clone();
            self.commit(edits::Drain { node, is_draining: request.is_draining });
        }
        self.check_heartbeats();
        Ok(wire::Nodes { nodes: meant.into_iter().map(|id| self.describe(id)).collect() })
    }

    pub fn list_nodes(&self, _: &Caller, request: ListNodes) -> Result<wire::Nodes> {
        let matches = |(node, is_alive): &(wire::Node, bool)| match request.which() {
            Which::All => true,
            Which::Live => *is_alive,
            Which::Dead => !is_alive,
            Which::Decommissioning => node.admin_state() == AdminState::Decommissioning,
            Which::EnteringMaintenance | Which::InMaintenance => false,
        };
        Ok(wire::Nodes { nodes: self.nodes().filter(matches).map(|(node, _)| node).collect() })
    }

    pub fn statistics(&self, _: &Caller, _: Nothing) -> Result<Statistics> {
        Ok(self.cluster_stats())
    }

    pub fn block_statistics(&self, _: &Caller, _: Nothing) -> Result<BlockStatistics> {
        let (counts, nodes) = (self.blocks.counts, self.blocks.nodes.all());
        Ok(BlockStatistics {
            under_replicated: counts.under_replicated,
            with_corrupt_replicas: self.blocks.with_corrupt() as u64,
            missing: counts.missing,
            missing_with_replication_one: counts.missing_with_replication_one,
            bytes_in_future: self.blocks.nodes.orphaned_bytes(),
            pending_deletion: nodes.map(|(_, node)| node.to_delete.len() as u64).sum(),
        })
    }

    pub fn overview(&self) -> Overview {
        let known = self.blocks.nodes.all().filter(|(_, node)| node.last_seen.is_some());
        let live_nodes = known.clone().filter(|(_, node)| node.health != Health::Dead).count();
        Overview {
            cluster: self.cluster.clone(),
            is_safe: self.is_in_safe_mode(),
            totals: self.totals(ROOT),
            blocks: self.blocks.size(),
            open_files: self.leases.count(),
            statistics: self.cluster_stats(),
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
        nodes.sort_for(&caller.ip.to_string(), &mut alive);
        let best = alive.first().ok_or_else(|| Kind::Io.because("no data node is alive"))?;
        Ok(nodes[*best].address.clone())
    }

    /// Whether the data nodes have reported nearly every block, now or at some time before.
    pub fn knows_its_blocks(&self) -> bool {
        let counts = self.blocks.counts;
        self.mode != Mode::Starting || counts.missing <= counts.finished / TOLERANCE
    }

    pub(super) fn leave_safe_mode_if_ready(&mut self) {
        if self.mode == Mode::Starting && self.knows_its_blocks() {
            self.mode = Mode::Serving;
        }
    }

    pub(super) fn check_heartbeats(&mut self) {
        for node in self.blocks.nodes.update_health(self.now.instant, self.settings.dead_after) {
            tracing::warn!("the data node {} is dead", self.blocks.nodes[node].address.name());
            self.blocks.forget(node);
        }
    }

    fn commands_for(&self, node: NodeId) -> HeartbeatResponse {
        let to_delete = self.blocks.nodes[node].to_delete.iter().take(REMOVALS_PER_REPORT);
        let copies = self.blocks.copies_from(node).map(|(block, copy)| {
            let locate =
                || self.located(block, 0, &[copy.target], self.blocks[block].length.max(1));
            response::Copy { serial: copy.serial, to: system("replication").scope(locate) }
        });
        HeartbeatResponse {
            removals: to_delete
                .map(|(&block, &stamp)| response::Removal { block, stamp })
                .collect(),
            copies: copies.collect(),
            ..HeartbeatResponse::default()
        }
    }

    fn cluster_stats(&self) -> Statistics {
        let alive =
            self.blocks.nodes.all().map(|(_, node)| node).filter(|it| it.health != Health::Dead);
        Statistics {
            capacity: alive.clone().map(|node| node.capacity).sum(),
            used: alive.clone().map(|node| node.used).sum(),
            available: alive.map(|node| node.available).sum(),
            under_replicated: self.blocks.counts.under_replicated,
            with_corrupt_replicas: self.blocks.with_corrupt() as u64,
            missing: self.blocks.counts.missing,
        }
    }

    /// With whether each is alive. For one that is leaving, this looks at every block.
    pub fn nodes(&self) -> impl Iterator<Item = (wire::Node, bool)> {
        let known = self.blocks.nodes.all().filter(|(_, node)| node.last_seen.is_some());
        known.map(|(id, node)| (self.describe(id), node.health != Health::Dead))
    }

    fn describe(&self, id: NodeId) -> wire::Node {
        let node = &self.blocks.nodes[id];
        let admin_state = match node.is_draining {
            false => AdminState::Normal,
            // What a dead node had is forgotten, and so is whether it was needed.
            true if node.health == Health::Dead
                || !node.has_reported
                || self.blocks.depends_on(id) =>
            {
                AdminState::Decommissioning
            }
            true => AdminState::Decommissioned,
        };
        let idle_time =
            node.last_seen.map(|last_seen| (self.now.instant - last_seen).as_millis() as u64);
        wire::Node {
            address: node.address.clone(),
            capacity: Some(node.capacity),
            used: Some(node.used),
            available: Some(node.available),
            pool_used: Some(node.used),
            last_update: idle_time.map(|idle_time| self.now.millis.saturating_sub(idle_time)),
            transfers: Some(node.transfers),
            rack: Some(node.rack.clone()),
            admin_state: Some(admin_state.into()),
        }
    }
}
