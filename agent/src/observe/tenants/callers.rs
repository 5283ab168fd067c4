//! Tells the probes of the callers that are not on this host: by rules on their addresses, and by
//! the connections whose other ends the controller has found.

use std::net::IpAddr;

use foldhash::HashMap;
use tenantry_model::Workflow;
use tenantry_probes::{Callers as KernelCallers, Error};

use crate::naming::Namer;

/// The probes know each workflow by a number.
#[derive(Default)]
pub struct Callers {
    rules: Vec<(IpAddr, u8, u64)>,
    /// Whether a write has failed since those, so that the probes may have any part of the rules.
    is_incomplete: bool,
    of_rules: HashMap<u64, Workflow>,
    connections: HashMap<u64, u64>,
    /// Those of this list of connections, and of the one before, whose tenants may be yet to come.
    of_connections: [HashMap<u64, Workflow>; 2],
}

impl Callers {
    pub fn workflow(&self, number: u64) -> Option<&Workflow> {
        [&self.of_rules].into_iter().chain(&self.of_connections).find_map(|all| all.get(&number))
    }

    /// Says whether the rules have changed.
    pub fn follow_rules(
        &mut self,
        namer: &Namer,
        kernel: &mut KernelCallers,
    ) -> Result<bool, Error> {
        let rule = |(network, prefix, workflow)| (network, prefix, number_of(workflow));
        let rules: Vec<_> = namer.address_rules().map(rule).collect();
        if rules == self.rules && !self.is_incomplete {
            return Ok(false);
        }
        self.of_rules = namer.address_rules().map(|(.., to)| (number_of(to), to.clone())).collect();
        self.is_incomplete = true;
        kernel.set_rules(&rules)?;
        (self.rules, self.is_incomplete) = (rules, false);
        Ok(true)
    }

    /// Replaces the connections. Those that do not fit stay known by their addresses.
    pub fn set_connections<'a>(
        &mut self,
        callers: impl Iterator<Item = (Workflow, &'a [u64])>,
        kernel: &mut KernelCallers,
    ) {
        let (mut wanted, mut names) = (HashMap::default(), HashMap::default());
        for (workflow, connections) in callers {
            let number = number_of(&workflow);
            wanted.extend(connections.iter().map(|connection| (*connection, number)));
            names.insert(number, workflow);
        }
        if wanted == self.connections {
            return;
        }
        let ended = self.connections.keys().filter(|known| !wanted.contains_key(known));
        ended.for_each(|connection| kernel.forget_connection(*connection));
        wanted.retain(|connection, number| {
            self.connections.get(connection) == Some(number)
                || kernel.set_connection(*connection, *number).is_ok()
        });
        self.connections = wanted;
        self.of_connections = [names, std::mem::take(&mut self.of_connections[0])];
    }
}

fn number_of(workflow: &Workflow) -> u64 {
    let mut number = [0; 8];
    blake3::Hasher::new().update(workflow.as_str().as_bytes()).finalize_xof().fill(&mut number);
    u64::from_le_bytes(number)
}
