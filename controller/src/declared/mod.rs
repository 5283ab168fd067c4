//! The limits, weights and targets that annotations and labels state.
//!
//! They follow from what the API server and the agents say now, so they are not in the journal.
//! `events` tells the pods' owners what comes of them.

pub mod events;
pub mod held;
mod inventory;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use tenantry_kubernetes::{Namespace, Objects, Pod, Regarding, Uid, WORKFLOW_PREFIX};
use tenantry_model::{Label, Limit, LimitId, Scope, Source, Workflow};
use tenantry_policy::{Additions, Rules};

pub use self::inventory::{Aliases, Inventory};

const MAX_LIMITS: usize = 100_000;
/// Those of the journal and of the policy are far below this.
const FIRST_ID: LimitId = 1 << 63;

#[derive(Default)]
pub struct Declared {
    pub limits: Vec<Limit>,
    pub additions: Additions,
    /// Of all hosts.
    pub aliases: Aliases,
    /// The annotations that are ignored, each with a message.
    pub ignored: Vec<(Regarding, String)>,
    /// How many limits there was no room for.
    pub excess: usize,
}

/// Where the agents have found each pod, and what they call it.
#[derive(Default)]
struct Placements<'a> {
    by_uid: BTreeMap<&'a Uid, (&'a Label, &'a Workflow)>,
    names: BTreeSet<(&'a Label, &'a str)>,
}

impl Declared {
    /// `policy` is the operator's.
    pub fn new<'a>(
        objects: &Objects,
        inventories: impl Iterator<Item = (&'a Label, &'a Inventory)>,
        policy: Option<&Rules>,
    ) -> Self {
        let (mut declared, mut placements) = (Self::default(), Placements::default());
        for (host, inventory) in inventories {
            inventory.limits.iter().for_each(|limit| declared.add_limit(limit.clone()));
            declared.aliases.0.extend(inventory.aliases.0.clone());
            for (uid, workflow) in &inventory.pods {
                placements.by_uid.insert(uid, (host, workflow));
                placements.names.insert((host, workflow.as_str()));
            }
        }
        for (name, namespace) in &objects.namespaces {
            declared.add_namespace(name, namespace);
        }
        for (uid, pod) in &objects.pods {
            let namespace = objects.namespaces.get(pod.namespace.as_str());
            let may_have_target = namespace.is_some_and(|it| it.annotations.allows_targets());
            let mut errors = pod.annotations.errors.clone();
            if !pod.annotations.is_empty() {
                errors.extend(
                    declared.add_pod((uid, pod), &placements, may_have_target, policy).err(),
                );
            }
            declared.ignored.extend(errors.into_iter().map(|why| (regarding(uid, pod), why)));
        }
        declared.limits.sort_by_key(|limit| limit.id);
        declared.limits.dedup_by_key(|limit| limit.id);
        declared
    }

    fn add_namespace(&mut self, name: &str, Namespace { uid, annotations }: &Namespace) {
        let workflow = namespace_workflow(name);
        for (point, rate) in annotations.limits() {
            let limit = Limit::new(workflow.clone(), point.into(), Scope::Cluster, rate);
            self.add_limit(Limit { source: Source::Kubernetes, ..limit });
        }
        self.additions.weights.extend(annotations.weight().map(|weight| (workflow, weight)));
        let regarding = || Regarding { uid: uid.clone(), namespace: name.into(), pod: None };
        self.ignored.extend(annotations.errors.iter().map(|why| (regarding(), why.clone())));
    }

    fn add_pod(
        &mut self,
        (uid, pod): (&Uid, &Pod),
        placements: &Placements,
        may_have_target: bool,
        policy: Option<&Rules>,
    ) -> Result<(), String> {
        let place = placements.of(uid, pod);
        if let Some((host, workflow)) = &place {
            if placements.is_shared(host, workflow) {
                return Err(format!(
                    "its annotations are ignored: {workflow} is also the name of a workload; rename the pod"
                ));
            }
            for (point, rate) in pod.annotations.limits() {
                let limit =
                    Limit::new(workflow.clone(), point.into(), Scope::Host(host.clone()), rate);
                self.add_limit(Limit { source: Source::Kubernetes, ..limit });
            }
        }
        let Some(target) = pod.annotations.target() else { return Ok(()) };
        let ignored = |why| format!("tenantry/latency is ignored: {why}");
        if !may_have_target {
            return Err(ignored(r#"its namespace lacks tenantry/allow-latency: "true""#));
        }
        let Some((_, workflow)) = place else { return Ok(()) };
        if let Some(why) = policy.and_then(|policy| policy.why_no_target(&workflow)) {
            return Err(ignored(why));
        }
        self.additions.targets.insert(workflow, target);
        Ok(())
    }

    /// Its ID follows from what it is, so agents keep its throttles through a restart or a failover.
    fn add_limit(&mut self, limit: Limit) {
        if self.limits.len() >= MAX_LIMITS {
            return self.excess += 1;
        }
        let mut hasher = DefaultHasher::new();
        (limit.key(), limit.rate.per_second().to_bits()).hash(&mut hasher);
        self.limits.push(Limit { id: FIRST_ID | hasher.finish(), ..limit });
    }
}

impl Placements<'_> {
    /// Until its agent has found it, a scheduled pod has the default name.
    fn of(&self, uid: &Uid, pod: &Pod) -> Option<(Label, Workflow)> {
        let namespace = namespace_workflow(&pod.namespace);
        let found =
            self.by_uid.get(uid).filter(|(_, it)| namespace.covers(it) && **it != namespace);
        found.map(|&(host, workflow)| (host.clone(), workflow.clone())).or_else(|| {
            let workflow = Workflow::sanitized(&format!("{namespace}/{}", pod.name));
            Some((pod.node.as_ref()?.parse().ok()?, workflow))
        })
    }

    /// Whether a limit on this name would cover other pods, as on a pod named like a Deployment.
    fn is_shared(&self, host: &Label, workflow: &Workflow) -> bool {
        let prefix = format!("{workflow}/");
        let next = self.names.range((host, prefix.as_str())..).next();
        next.is_some_and(|(at, name)| *at == host && name.starts_with(&prefix))
    }
}

fn namespace_workflow(name: &str) -> Workflow {
    Workflow::sanitized(&format!("{WORKFLOW_PREFIX}{name}"))
}

fn regarding(uid: &Uid, pod: &Pod) -> Regarding {
    Regarding { uid: uid.clone(), namespace: pod.namespace.clone(), pod: Some(pod.name.clone()) }
}

#[cfg(test)]
pub mod tests {
    use tenantry_kubernetes::{Annotated, Annotations};

    use super::*;

    fn annotations(pairs: &[(&str, &str)], on: Annotated) -> Annotations {
        let all = pairs.iter().map(|(key, value)| (format!("tenantry/{key}"), value.to_string()));
        Annotations::parse(&all.collect(), on, None)
    }

    /// The namespace `shop` and its pod `cart`, whose UID is `1`.
    pub fn objects(of_namespace: &[(&str, &str)], of_pod: &[(&str, &str)]) -> Objects {
        let pod = Pod {
            namespace: "shop".into(),
            name: "cart".into(),
            node: Some("a1".into()),
            annotations: annotations(of_pod, Annotated::Pod),
            ..Pod::default()
        };
        let annotations = annotations(of_namespace, Annotated::Namespace);
        let namespace = Namespace { uid: "0".into(), annotations };
        Objects {
            pods: [("1".into(), pod.into())].into(),
            namespaces: [("shop".into(), namespace.into())].into(),
            problem: None,
        }
    }

    fn declared(objects: &Objects, found: &[(&str, &str)]) -> Declared {
        let pods = found.iter().map(|&(uid, name)| (uid.into(), Workflow::sanitized(name)));
        let inventory = Inventory { pods: pods.collect(), ..Inventory::default() };
        Declared::new(objects, [(&"a1".parse().unwrap(), &inventory)].into_iter(), None)
    }

    fn limits(declared: &Declared) -> Vec<String> {
        let line = |it: &Limit| format!("{} {} {}", it.workflow, it.scope, it.rate);
        let mut lines = Vec::from_iter(declared.limits.iter().map(line));
        lines.sort();
        lines
    }

    #[test]
    fn a_pods_limit_is_on_its_agents_name_for_it_and_stands_beside_its_namespaces() {
        let objects = objects(&[("cpu", "1")], &[("cpu", "4")]);
        assert_eq!(
            limits(&declared(&objects, &[("1", "k8s:shop/web/cart")])),
            ["k8s:shop cluster 1 core", "k8s:shop/web/cart host:a1 4 cores"]
        );
        for claimed in ["k8s:bank/cart", "k8s:shop"] {
            let limits = limits(&declared(&objects, &[("1", claimed)]));
            assert_eq!(limits[1], "k8s:shop/cart host:a1 4 cores");
        }
    }

    #[test]
    fn a_pod_that_is_named_like_a_workload_cannot_limit_that() {
        let declared = declared(&objects(&[], &[("cpu", "10m")]), &[("2", "k8s:shop/cart/cart-1")]);
        assert_eq!((declared.limits.len(), declared.ignored.len()), (0, 1));
    }

    #[test]
    fn a_target_needs_its_namespaces_permission() {
        let count = |allows| {
            let it = declared(&objects(&[("allow-latency", allows)], &[("latency", "9ms")]), &[]);
            (it.additions.targets.len(), it.ignored.len())
        };
        assert_eq!([count("true"), count("false")], [(1, 0), (0, 1)]);
    }

    #[test]
    fn a_limit_keeps_its_id_until_its_rate_changes() {
        let id = |rate| declared(&objects(&[], &[("cpu", rate)]), &[]).limits[0].id;
        assert!(id("500m") == id("0.5") && id("500m") != id("400m"));
    }
}
