//! From what the probes know a tenant by to its workflow.

use foldhash::HashMap;
use tenantry_model::Workflow;
use tenantry_probes::{Identity, Tenant};

use super::callers::Callers;
use crate::host::postgresql;
use crate::naming::{address_workflow, other_tenants, own_work, process_workflow};
use crate::tree::{Cgroup, CgroupId, Tree};

#[derive(Clone, Debug, PartialEq)]
pub struct TenantName {
    pub workflow: Workflow,
    pub is_protected: bool,
    /// Whether it is not one tenant's work, so that only a limit on all of its server holds it.
    pub is_inseparable: bool,
    /// What it would be if the first word of its title were its role, where that is not certain.
    pub may_be: Option<Workflow>,
}

impl Default for TenantName {
    fn default() -> Self {
        Self { is_protected: true, ..Self::inseparable(Workflow::other()) }
    }
}

impl TenantName {
    fn inseparable(workflow: Workflow) -> Self {
        Self { workflow, is_protected: false, is_inseparable: true, may_be: None }
    }
}

/// Names the tenants of one look at the table. It reads each server's titles once at most.
#[derive(Default)]
pub struct Names {
    title_prefixes: HashMap<CgroupId, Vec<String>>,
}

impl Names {
    /// None if its server or its name is not known.
    pub fn of(&mut self, tenant: &Tenant, tree: &Tree, callers: &Callers) -> Option<TenantName> {
        let (cgroup, namer) = (tree.get(tenant.server)?, tree.namer());
        let server = &cgroup.name.workflow;
        let (mut is_protected, mut may_be) = (false, None);
        let workflow = match &tenant.identity {
            Identity::Session(title) => {
                let session = self.without_cluster(title, cgroup, tree);
                let words: Vec<_> = session.split(' ').collect();
                if let [role, .., _, database] = words[..] {
                    may_be = Some(namer.session_workflow(server, &format!("{role} {database}")));
                }
                namer.session_workflow(server, session)
            }
            Identity::Process(word) => process_workflow(server, word),
            Identity::Cgroup(caller) => match tree.get(*caller) {
                Some(caller) => {
                    is_protected = caller.name.protected;
                    caller.name.workflow.clone()
                }
                // It is outside the scope, and a Unix socket has no address.
                None => return Some(TenantName::inseparable(own_work(server, "local-caller"))),
            },
            Identity::Unlinked(hop) => own_work(&tree.get(*hop)?.name.workflow, "unknown-caller"),
            Identity::Address(address) => address_workflow(server, *address),
            Identity::Named(number) => callers.workflow(*number)?.clone(),
        };
        is_protected |=
            namer.protects(&workflow) || (cgroup.name.protected && server.covers(&workflow));
        let is_inseparable =
            matches!(tenant.identity, Identity::Process(_) | Identity::Unlinked(_))
                || workflow == own_work(server, "walsender");
        Some(TenantName { workflow, is_protected, is_inseparable, may_be })
    }

    /// A role's name may have a colon too, so only the server's own processes can tell. If none of
    /// them is to be seen, a cluster's name is by far the likelier.
    fn without_cluster<'a>(&mut self, title: &'a str, server: &Cgroup, tree: &Tree) -> &'a str {
        let Some((_, after_colon)) = title.split_once(": ") else { return title };
        let read = || postgresql::title_prefixes(&tree.dir(server));
        let prefixes = self.title_prefixes.entry(server.id).or_insert_with(read);
        let rests = prefixes.iter().filter_map(|prefix| title.strip_prefix(prefix));
        rests.min_by_key(|rest| rest.len()).unwrap_or(after_colon)
    }
}

/// The tenants of a server that came while the table was full.
pub fn of_others(server: &Cgroup) -> TenantName {
    let workflow = other_tenants(&server.name.workflow);
    TenantName { is_protected: server.name.protected, ..TenantName::inseparable(workflow) }
}
