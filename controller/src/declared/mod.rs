//! The limits, weights and targets that annotations and labels state.
//!
//! They follow from what the API server and the agents say now, so they are not in the journal.
//! `events` tells the pods' owners what comes of them.

pub mod events;
pub mod held;
mod inventory;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use tenantry_kubernetes::{Namespace, Objects, Pod, Regarding, Uid, WORKFLOW_PREFIX};
use tenantry_model::{Aliases, Label, Limit, LimitId, Scope, Source, Workflow};
use tenantry_policy::{Additions, Rules};

pub use self::inventory::Inventory;

const MAX_LIMITS: usize = 500_000;
/// So that one tenant cannot take all the room.
const MAX_LIMITS_PER_NAMESPACE: usize = 100_000;
/// Those of the journal and of the policy are far below this.
const FIRST_ID: LimitId = 1 << 63;

#[derive(Default)]
pub struct Declared {
    pub limits: Vec<Limit>,
    pub additions: Additions,
    /// Of all hosts.
    pub aliases: Aliases,
    /// The objects that have annotations which are ignored, each with one message.
    pub ignored: BTreeMap<Regarding, String>,
    /// How many limits there was no room for.
    pub excess: usize,
}

/// All that bears on a pod's annotations.
struct Context<'a> {
    objects: &'a Objects,
    /// By host.
    inventories: BTreeMap<&'a str, Vec<&'a Inventory>>,
    policy: Option<&'a Rules>,
    limits_by_namespace: BTreeMap<&'a str, usize>,
}

impl Declared {
    /// `policy` is the operator's.
    pub fn new<'a>(
        objects: &'a Objects,
        inventories: impl Iterator<Item = (&'a Label, &'a Inventory)>,
        policy: Option<&'a Rules>,
    ) -> Self {
        let mut declared = Self::default();
        let mut context = Context {
            objects,
            inventories: BTreeMap::new(),
            policy,
            limits_by_namespace: BTreeMap::new(),
        };
        for (name, namespace) in &objects.namespaces {
            declared.add_namespace(name, namespace);
        }
        for (host, inventory) in inventories {
            inventory.limits.iter().for_each(|limit| declared.add_limit(limit.clone()));
            declared.aliases.merge(&inventory.aliases);
            context.inventories.entry(host.as_str()).or_default().push(inventory);
        }
        for (uid, pod) in &objects.pods {
            let mut errors = pod.annotations.errors.clone();
            if !pod.annotations.is_empty() {
                errors.extend(declared.add_pod(uid, pod, &mut context).err());
            }
            declared
                .ignored
                .extend((!errors.is_empty()).then(|| (regarding(uid, pod), errors.join(". "))));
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
        self.additions.expects_targets |= annotations.allows_targets();
        if !annotations.errors.is_empty() {
            let regarding = Regarding { uid: uid.clone(), namespace: name.into(), pod: None };
            self.ignored.insert(regarding, annotations.errors.join(". "));
        }
    }

    fn add_pod<'a>(
        &mut self,
        uid: &Uid,
        pod: &'a Pod,
        context: &mut Context<'a>,
    ) -> Result<(), String> {
        let Some(host) = pod.node.as_ref().and_then(|node| node.parse::<Label>().ok()) else {
            return Ok(());
        };
        let workflow = context.name_of(uid, pod, &host)?;
        for (point, rate) in pod.annotations.limits() {
            let count = context.limits_by_namespace.entry(&pod.namespace).or_default();
            *count += 1;
            if *count > MAX_LIMITS_PER_NAMESPACE {
                return Err(format!(
                    "its namespace's pods have {MAX_LIMITS_PER_NAMESPACE} limits already"
                ));
            }
            let limit = Limit::new(workflow.clone(), point.into(), Scope::Host(host.clone()), rate);
            self.add_limit(Limit { source: Source::Kubernetes, ..limit });
        }
        let Some(target) = pod.annotations.target() else { return Ok(()) };
        if let Some(why) = context.why_no_target(pod, &workflow) {
            return Err(format!("tenantry/latency is ignored: {why}"));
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

impl Context<'_> {
    /// As its node's agent has it, or else the default. It fails if the name covers other work too.
    fn name_of(&self, uid: &Uid, pod: &Pod, host: &Label) -> Result<Workflow, String> {
        let on_host = self.inventories.get(host.as_str()).map_or(&[][..], Vec::as_slice);
        let namespace = namespace_workflow(&pod.namespace);
        let workflow = on_host.iter().find_map(|inventory| inventory.pods.get(uid)).cloned();
        let workflow =
            workflow.unwrap_or_else(|| Workflow::sanitized(&format!("{namespace}/{}", pod.name)));
        let last = workflow.parts().last().unwrap_or_default();
        let why = if !namespace.covers(&workflow)
            || !(pod.name.starts_with(last) || uid.starts_with(last))
        {
            "a rule of its node's agent gives it another name".into()
        } else if has_children(&workflow, on_host) {
            format!("{workflow} is also the name of a workload; rename the pod")
        } else {
            return Ok(workflow);
        };
        Err(format!("its annotations are ignored: {why}"))
    }

    fn why_no_target(&self, pod: &Pod, workflow: &Workflow) -> Option<&'static str> {
        let namespace = self.objects.namespaces.get(pod.namespace.as_str());
        if !namespace.is_some_and(|it| it.annotations.allows_targets()) {
            return Some(r#"its namespace lacks tenantry/allow-latency: "true""#);
        }
        // A target is for all hosts.
        if pod.workload.is_none() && self.inventories.values().any(|it| has_children(workflow, it))
        {
            return Some("a workload has the same name; rename the pod");
        }
        self.policy?.why_no_target(workflow)
    }
}

fn has_children(workflow: &Workflow, inventories: &[&Inventory]) -> bool {
    inventories.iter().any(|inventory| inventory.parents.contains(workflow.as_str()))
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
        let pods = found.iter().map(|&(uid, name)| (uid.into(), name.into()));
        let containers =
            tenantry_api::v1::Containers { pods: pods.collect(), ..Default::default() };
        let inventory = Inventory::new(containers, &"a1".parse().unwrap());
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
            let declared = declared(&objects, &[("1", claimed)]);
            assert_eq!((declared.limits.len(), declared.ignored.len()), (1, 1));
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
