//! A data node's addresses and state, as text.

use crate::wire::node::AdminState;
use crate::wire::{Node, NodeAddress};

impl NodeAddress {
    /// How clients name the node: the address of its data transfers.
    pub fn name(&self) -> String {
        format!("{}:{}", self.ip, self.transfer_port)
    }

    /// One of its ports, with the host, as a URL spells it.
    pub fn at(&self, port: u32) -> String {
        let ip = &self.ip;
        if ip.contains(':') { format!("[{ip}]:{port}") } else { format!("{ip}:{port}") }
    }
}

impl Node {
    /// Its state, for an operator.
    pub fn state(&self, is_alive: bool) -> &'static str {
        match self.admin_state() {
            _ if !is_alive => "dead",
            AdminState::Decommissioned => "decommissioned",
            AdminState::Decommissioning => "decommissioning",
            AdminState::Normal => "live",
        }
    }
}
