//! From what the probes know a tenant by to its workflow.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tenantry_model::Workflow;
use tenantry_probes::{Identity, Tenant};

use super::callers::Callers;
use crate::host::postgresql;
use crate::naming::{address_workflow, other_tenants, own_work, process_workflow};
use crate::tree::{Cgroup, CgroupId, Tree};

/// Reading a server's cluster name takes a file for each of its processes.
const KEEP_CLUSTER_NAMES_FOR: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub struct TenantName {
    pub workflow: Workflow,
    /// Whether no limit may hold it: it is protected, or is not one tenant's work.
    pub is_protected: bool,
}

impl Default for TenantName {
    fn default() -> Self {
        Self { workflow: Workflow::other(), is_protected: true }
    }
}

#[derive(Default)]
pub struct Names {
    cluster_names: HashMap<CgroupId, Vec<String>>,
    read_at: Option<Instant>,
}

impl Names {
    pub fn expire(&mut self, now: Instant) {
        if self.read_at.is_none_or(|at| now >= at + KEEP_CLUSTER_NAMES_FOR) {
            *self = Self { read_at: Some(now), ..Self::default() };
        }
    }

    /// None if its server or its name is not known.
    pub fn of(&mut self, tenant: &Tenant, tree: &Tree, callers: &Callers) -> Option<TenantName> {
        let (cgroup, namer) = (tree.get(tenant.server)?, tree.namer());
        let server = &cgroup.name.workflow;
        let (workflow, is_protected) = match &tenant.identity {
            Identity::Session(title) => {
                (namer.session_workflow(server, self.without_cluster(title, cgroup, tree)), false)
            }
            Identity::Process(word) => (process_workflow(server, word), true),
            Identity::Cgroup(caller) => match tree.get(*caller) {
                Some(caller) => (caller.name.workflow.clone(), caller.name.protected),
                // It is outside the scope, and a Unix socket has no address.
                None => (own_work(server, "local-caller"), true),
            },
            Identity::Unlinked(hop) => {
                (own_work(&tree.get(*hop)?.name.workflow, "unknown-caller"), true)
            }
            Identity::Address(address) => (address_workflow(server, *address), false),
            Identity::Named(number) => (callers.workflow(*number)?.clone(), false),
        };
        let is_protected = is_protected
            || namer.protects(&workflow)
            || workflow == *server
            || workflow == own_work(server, "walsender")
            || (cgroup.name.protected && server.covers(&workflow));
        Some(TenantName { workflow, is_protected })
    }

    /// A role's name may have a colon too, so only the server's own processes can tell.
    fn without_cluster<'a>(&mut self, title: &'a str, server: &Cgroup, tree: &Tree) -> &'a str {
        if !title.contains(": ") {
            return title;
        }
        let read = || postgresql::cluster_names(&tree.dir(server));
        let names = self.cluster_names.entry(server.id).or_default();
        let strip = |names: &[String]| {
            let rests =
                names.iter().filter_map(|name| title.strip_prefix(name)?.strip_prefix(": "));
            rests.min_by_key(|rest| rest.len())
        };
        if strip(names).is_none() {
            *names = read();
        }
        strip(names).unwrap_or(title)
    }
}

/// The tenants of a server that came while the table was full.
pub fn of_others(server: &Cgroup) -> TenantName {
    TenantName { workflow: other_tenants(&server.name.workflow), is_protected: true }
}
