//! What the controller is told of this host's pods and containers.

use std::collections::{BTreeMap, BTreeSet};

use tenantry_api::v1::{Containers, LabelLimit};

use crate::naming::containers::Container;
use crate::tree::Tree;

/// Of those that have a cgroup. Where a service's replicas differ, the tightest label holds.
pub fn containers(tree: &Tree) -> Containers {
    let (mut containers, mut limits) = (Containers::default(), BTreeMap::new());
    let mut warnings = BTreeSet::from_iter(tree.namer().runtimes.objects.problem.clone());
    let live = tree.all().filter(|cgroup| cgroup.is_live);
    for known in live.filter_map(|cgroup| cgroup.name.container.as_deref()) {
        if let Container::Pod(uid) = &known.container {
            containers.pods.insert(uid.clone(), known.workflow.to_string());
        }
        if let Some(compose) = &known.compose {
            containers.aliases.insert(compose.alias.to_string(), known.workflow.to_string());
        }
        let limited = known.compose.as_ref().map_or(&known.workflow, |it| &it.service);
        for (point, rate) in known.labels.limits() {
            let tightest = limits.entry((limited, point)).or_insert(f64::INFINITY);
            *tightest = rate.per_second().min(*tightest);
        }
        warnings.extend(known.labels.errors.iter().map(|why| format!("{limited}'s label {why}")));
    }
    let limits = limits.into_iter().map(|((workflow, point), rate)| LabelLimit {
        workflow: workflow.to_string(),
        point: point.name().into(),
        rate,
    });
    Containers { limits: limits.collect(), warnings: warnings.into_iter().collect(), ..containers }
}
