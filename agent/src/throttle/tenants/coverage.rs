//! Which tenants a limit on a workflow covers.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tenantry_model::{AnyPoint, LimitId, Workflow};
use tenantry_probes::{Identity, MAX_LIMITS_ON_TENANT, TenantId};

use crate::observe::tenants::{Known, Tenants};
use crate::throttle::Share;
use crate::tree::{CgroupId, Tree};

#[derive(Default)]
pub struct Coverage {
    /// Those that it holds, each with the cgroup of its server.
    pub tenants: Vec<(TenantId, CgroupId)>,
    /// Why it does not hold some others.
    pub failure: Option<String>,
    pub caveat: Option<String>,
}

/// For each share that covers any tenant.
pub fn of_shares(
    shares: &[Share<AnyPoint>],
    tenants: &Tenants,
    tree: &Tree,
) -> BTreeMap<LimitId, Coverage> {
    let mut by_workflow: HashMap<&str, Vec<&Share<AnyPoint>>> = HashMap::default();
    for share in shares.iter().filter(|it| it.point.kernel().is_some() && !it.point.is_memory()) {
        by_workflow.entry(share.workflow.as_str()).or_default().push(share);
    }
    let all = || tenants.all().filter(|_| !by_workflow.is_empty());
    let is_io_worker =
        |known: &Known| matches!(&known.tenant.identity, Identity::Process(word) if word == "io");
    let with_io_workers: Vec<_> =
        all().filter(|(_, known)| is_io_worker(known)).map(|(_, it)| it.tenant.server).collect();

    let mut coverages: BTreeMap<LimitId, Coverage> = BTreeMap::new();
    for (id, Known { tenant, name, .. }) in all() {
        let Some(server) = tree.get(tenant.server) else { continue };
        // The throttle on a server's own cgroup holds all that the server does.
        let covering = |workflow: &Workflow| -> Vec<_> {
            let shares = workflow.lineage().filter_map(|name| by_workflow.get(name)).flatten();
            shares.filter(|share| !share.workflow.covers(&server.name.workflow)).collect()
        };
        let workflow = &name.workflow;
        for (count, share) in covering(workflow).into_iter().enumerate() {
            // Likewise, the throttle on a hop holds what it passes on.
            if matches!(tenant.identity, Identity::Unlinked(_)) && share.workflow != *workflow {
                continue;
            }
            let coverage = coverages.entry(share.limit).or_default();
            if name.is_protected {
                coverage.failure = Some(format!("{workflow} is protected, and never throttled"));
            } else if name.is_inseparable {
                coverage.failure = Some(format!("{workflow} is held only with all of its server"));
            } else if count >= MAX_LIMITS_ON_TENANT {
                coverage.failure = Some(format!("{count} other limits cover {workflow}"));
            } else {
                coverage.tenants.push((id, server.id));
            }
            if share.point.is_disk() && with_io_workers.contains(&server.id) {
                coverage.caveat =
                    Some("what I/O workers read for it escapes; set io_method".into());
            }
        }
        for share in name.may_be.iter().flat_map(covering) {
            coverages.entry(share.limit).or_default().caveat = Some(format!(
                "it does not cover {workflow}, whose role or database has a space in its name"
            ));
        }
    }
    coverages
}
