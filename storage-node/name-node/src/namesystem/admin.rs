//! The calls of operators: safe mode, decommissioning, and reports on the store and its nodes.

use tenantry_hdfs::wire::list_nodes::Which;
use tenantry_hdfs::wire::node::AdminState;
use tenantry_hdfs::wire::set_safe_mode::Action;
use tenantry_hdfs::wire::{
    self, BlockStatistics, Boolean, Decommission, ListNodes, Nothing, SetSafeMode, Statistics,
};
use tenantry_hdfs::{Kind, Result, ensure};

use super::{Mode, Namesystem};
use crate::blocks::{Health, Node, NodeId};
use crate::caller::Caller;
use crate::edits::{self, edit::Change};
use crate::inode::Totals;
use crate::tree::ROOT;

/// A summary of the store's state.
pub struct Overview {
    pub cluster: String,
    pub is_in_safe_mode: bool,
    pub totals: Totals,
    pub blocks: usize,
    pub open_files: usize,
    pub statistics: Statistics,
    pub orphaned_bytes: u64,
    pub live_nodes: usize,
    pub dead_nodes: usize,
}

impl Namesystem {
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
            is_in_safe_mode: self.is_in_safe_mode(),
            totals: self.totals(ROOT),
            blocks: self.blocks.size(),
            open_files: self.leases.count(),
            statistics: self.cluster_stats(),
            orphaned_bytes: self.blocks.nodes.orphaned_bytes(),
            live_nodes,
            dead_nodes: known.count() - live_nodes,
        }
    }

    /// With whether each is alive. For one that is leaving, this looks at every block.
    pub fn nodes(&self) -> impl Iterator<Item = (wire::Node, bool)> {
        let known = self.blocks.nodes.all().filter(|(_, node)| node.last_seen.is_some());
        known.map(|(id, node)| (self.describe(id), node.health != Health::Dead))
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
