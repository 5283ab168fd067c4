//! Which pods a limit holds back now, and which pods an incident is about.

use std::collections::BTreeMap;

use tenantry_api::v1::Incident;
use tenantry_kubernetes::Uid;
use tenantry_model::{Limit, Point, Workflow};
use tenantry_usage::{HostSample, HostState};

use super::Inventory;

/// Under a limit on several pods, one that uses less than this part of the busiest's is not held back.
const NOTABLE_PART: f64 = 0.1;
/// Work that uses less than this part of a limit's share waits at another limit.
const USED_UP: f64 = 0.7;

/// The pods that are busy at a limit whose share binds on their host.
pub fn pods_at<'a>(
    limit: &Limit,
    share: f64,
    inventory: &'a Inventory,
    state: &HostState,
) -> Vec<&'a Uid> {
    let covered = inventory.pods.iter().filter(|(_, name)| limit.workflow.covers(name));
    let mut uses: BTreeMap<_, _> = covered.map(|(uid, name)| (name.as_str(), (uid, 0.0))).collect();
    let Some(point) = limit.point.kernel().filter(|it| *it != Point::MemoryLow && !uses.is_empty())
    else {
        return Vec::new();
    };
    let rates = state.added().map(|(key, usage)| (&key.workflow, point.share_of(&usage)));
    let sizes =
        state.levels().map(|(name, levels)| (name, point.size_of(levels).map(|it| it as f64)));
    for (workflow, amount) in rates.chain(sizes) {
        let pod = workflow.lineage().rev().find(|name| uses.contains_key(name));
        if let Some(((_, used), amount)) = pod.and_then(|pod| uses.get_mut(pod)).zip(amount) {
            *used += amount;
        }
    }
    let total: f64 = uses.values().map(|(_, used)| used).sum();
    if total < USED_UP * share && limit.low_priority.is_none() {
        return Vec::new();
    }
    let most = uses.values().map(|(_, used)| *used).fold(0.0, f64::max);
    let busy = uses.into_values().filter(|(_, used)| *used > NOTABLE_PART * most);
    busy.map(|(uid, _)| uid).collect()
}

/// The victim's pods on the incident's host. A victim may also be a tenant inside a pod.
pub fn victims<'a>(incident: &Incident, inventory: &'a Inventory) -> impl Iterator<Item = &'a Uid> {
    let pods = inventory.pods.iter().filter(|(_, name)| name.is_related_to(&incident.workflow));
    pods.map(|(uid, _)| uid)
}

/// Of the main culprit's workflows, the one with the most load on the resource now.
pub fn busiest_culprit(incident: &Incident, state: &HostState) -> Option<Workflow> {
    let culprit: Workflow = incident.culprits.first()?.workflow.parse().ok()?;
    let busiest = || {
        let sample =
            state.has_rates().then(|| HostSample::new(state, &state.delta(), 0.0).sample)?;
        let users = sample.resource(&incident.resource.as_ref()?.parse().ok()?)?.users.iter();
        let own = users.filter(|user| culprit.covers(&user.workflow) && user.load > 0.0);
        own.max_by(|a, b| a.load.total_cmp(&b.load)).map(|user| user.workflow.clone())
    };
    busiest().or(Some(culprit.clone()))
}
