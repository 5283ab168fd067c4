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
    let seconds = state.duration_ms.max(1) as f64 / 1e3;
    let in_scope = state.added().filter(|(key, _)| limit.scope.has_device(key.device.as_ref()));
    let rates =
        in_scope.map(|(key, usage)| (&key.workflow, point.share_of(&usage).map(|it| it / seconds)));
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

#[cfg(test)]
mod tests {
    use tenantry_api::v1::{Series, UsageReport};
    use tenantry_model::{Counter, Rate, Scope, Usage};
    use tenantry_usage::LocalState;

    use super::*;

    /// How many pods a limit of 1 MB/s on `sda` holds, after a report in which one has written.
    fn held_pods(device: &str, bytes: u64, duration_ms: u64) -> usize {
        let pod = Workflow::sanitized("k8s:shop/cart");
        let series = Series {
            workflow: pod.to_string(),
            device: Some(device.into()),
            usage: Usage::from_iter([(Counter::DiskWriteBytes, bytes)]).to_words(),
            ..Series::default()
        };
        let report = UsageReport {
            elapsed_ms: duration_ms,
            recorded_ms: duration_ms,
            series: vec![series],
            ..UsageReport::default()
        };
        let scope = Scope::new("a1".parse().ok(), "sda".parse().ok());
        let rate = Rate::new(1e6, Point::DiskWrite.unit()).unwrap();
        let limit = Limit::new(pod.clone(), Point::DiskWrite.into(), scope, rate);
        let inventory = Inventory { pods: [(Uid::from("1"), pod)].into(), ..Inventory::default() };
        let mut local = LocalState::new("a1".parse().unwrap());
        pods_at(&limit, 1e6, &inventory, local.on_report(&report)).len()
    }

    #[test]
    fn a_pod_is_held_by_its_rate_on_the_limits_device_however_long_the_report_is() {
        assert_eq!(held_pods("sda", 500_000, 500), 1);
        assert_eq!(held_pods("sda", 1_000_000, 2000), 0);
        assert_eq!(held_pods("sdb", 1_000_000, 1000), 0);
    }
}
