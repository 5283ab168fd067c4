//! What the controller is told of this host's pods and containers.

use std::collections::{BTreeMap, BTreeSet};

use tenantry_api::v1::{Containers, LabelLimit};
use tenantry_kubernetes::WORKFLOW_PREFIX;

use crate::naming::containers::Container;
use crate::tree::{Cgroup, Tree};

/// Where a service's replicas differ, the tightest label holds.
pub fn containers(tree: &Tree) -> Containers {
    let (runtimes, config) = (&tree.namer().runtimes, &tree.namer().config);
    let (mut pods, mut aliases, mut limits) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    let mut warnings = BTreeSet::from_iter(runtimes.objects.problem.clone());
    // So that their limits are here before they are.
    for uid in runtimes.objects.pods.keys() {
        let known = runtimes.describe(&Container::Pod(uid.to_string()), config);
        pods.extend(known.map(|it| (uid.to_string(), it.workflow.to_string())));
    }
    let live = || tree.all().filter(|cgroup| cgroup.is_live);
    for cgroup in live().filter(|cgroup| is_outermost(tree, cgroup)) {
        let (workflow, Some(known)) = (&cgroup.name.workflow, &cgroup.name.container) else {
            continue;
        };
        if let Container::Pod(uid) = &known.container {
            pods.insert(uid.clone(), workflow.to_string());
        }
        let limited = known.compose.as_ref().map_or(&known.workflow, |it| &it.service);
        if *workflow != known.workflow {
            let why = || {
                format!("{limited}'s labels are ignored: a rule or `attach` calls it {workflow}")
            };
            warnings.extend((!known.labels.is_empty()).then(why));
            continue;
        }
        aliases
            .extend(known.compose.as_ref().map(|it| (it.alias.to_string(), workflow.to_string())));
        for (point, rate) in known.labels.limits() {
            let tightest = limits.entry((limited, point)).or_insert(f64::INFINITY);
            *tightest = rate.per_second().min(*tightest);
        }
        warnings.extend(known.labels.errors.iter().map(|why| format!("{limited}'s label {why}")));
    }
    let names = live().map(|it| it.name.workflow.as_str()).chain(pods.values().map(String::as_str));
    let namespaces = names.filter(|name| name.starts_with(WORKFLOW_PREFIX));
    let namespaces = BTreeSet::from_iter(namespaces.filter_map(|name| name.split('/').next()));
    let limits = limits.into_iter().map(|((workflow, point), rate)| LabelLimit {
        workflow: workflow.to_string(),
        point: point.name().into(),
        rate,
    });
    Containers {
        namespaces: namespaces.into_iter().map(Into::into).collect(),
        pods: pods.into_iter().collect(),
        aliases: aliases.into_iter().collect(),
        limits: limits.collect(),
        warnings: warnings.into_iter().collect(),
    }
}

/// Whether it is a container's own cgroup, and not one inside that.
fn is_outermost(tree: &Tree, cgroup: &Cgroup) -> bool {
    let is_container = |cgroup: &Cgroup| cgroup.name.container.is_some();
    is_container(cgroup) && !tree.ancestry(cgroup.id).nth(1).is_some_and(is_container)
}
