//! The data nodes' registrations and heartbeats, and the periodic checks.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use tenantry_hdfs::wire::{
    Heartbeat, HeartbeatResponse, Register, Registered, heartbeat_response as response,
};
use tenantry_hdfs::{Kind, Result, bail, ensure, system};

use super::{Mode, Namesystem, Recovery};
use crate::blocks::{Health, Node, NodeId, Nodes};

/// Safe mode ends when at most one block in so many is missing.
const BLOCKS_PER_MISSING: u64 = 1000;
/// Time for every running node to find a new name node, before any block is replicated anew.
const REPAIR_DELAY: Duration = Duration::from_secs(5);
const REMOVALS_PER_REPORT: usize = 1000;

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
        if self.now.instant - self.started > REPAIR_DELAY
            && !self.blocks.nodes.all().any(is_reporting)
        {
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

    pub fn register(&mut self, request: Register, peer: IpAddr) -> Result<Registered> {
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
        node.host_ips = request.address.ip.parse::<IpAddr>().into_iter().chain([peer]).collect();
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
        node.has_reported |= !report.has_more && self.epoch.is_none_or(|own| report.epoch >= own);
        report.replicas.into_iter().for_each(|replica| self.blocks.on_report(id, replica));
        self.blocks.end_copies(&report.ended_copies);
        self.leave_safe_mode_if_ready();
        let reply = match self.epoch {
            Some(_) if self.mode == Mode::Serving => self.commands_for(id),
            _ => HeartbeatResponse::default(),
        };
        Ok(HeartbeatResponse { epoch: self.epoch, is_standby: Some(self.epoch.is_none()), ..reply })
    }

    /// Whether the data nodes have reported nearly every block, now or at some time before.
    pub fn knows_its_blocks(&self) -> bool {
        let counts = self.blocks.counts;
        self.mode != Mode::Starting || counts.missing <= counts.finished / BLOCKS_PER_MISSING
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
}
