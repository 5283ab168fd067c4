//! The little that is kept of each pod and namespace.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::pod_object::PodObject;
use crate::{Annotated, Annotations};

/// That of the priority class `system-cluster-critical`. No class of a user's can reach it.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;
/// A CronJob's jobs end in the minute for which they were due, counted from 1970.
const SCHEDULED_MINUTE_DIGITS: usize = 8;

/// An object's identity.
pub type Uid = Arc<str>;

/// All that is watched. A copy takes a pointer for each object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Objects {
    /// Those that have not finished.
    pub pods: BTreeMap<Uid, Arc<Pod>>,
    /// By name.
    pub namespaces: BTreeMap<Arc<str>, Arc<Namespace>>,
    /// Why these may be out of date.
    #[serde(skip)]
    pub problem: Option<String>,
}

/// A pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pod {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Where it is scheduled.
    pub node: Option<String>,
    /// The name of its Deployment, StatefulSet, DaemonSet, CronJob, Job or other controller.
    pub workload: Option<String>,
    /// All of them, where one node's pods are watched.
    pub labels: BTreeMap<String, String>,
    /// Ours.
    pub annotations: Annotations,
    /// Whether it has one of the two system priority classes.
    pub is_critical: bool,
}

/// A namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Namespace {
    /// Its identity.
    pub uid: Uid,
    /// Ours.
    pub annotations: Annotations,
}

/// What is kept of one kind of object.
pub(crate) trait Summary: Sized + PartialEq {
    type Of;

    fn key(object: &Self::Of) -> Option<Arc<str>>;

    /// For a new object with a bad annotation, one of the `others` whose good value it keeps.
    fn predecessor<'a>(_: &Self::Of, _others: impl Iterator<Item = &'a Self>) -> Option<&'a Self> {
        None
    }

    /// None for one that lacks what every object has. `before` has the last good annotations.
    fn of(object: Self::Of, before: Option<&Self>, has_labels: bool) -> Option<Self>;
}

impl Summary for Pod {
    type Of = PodObject;

    fn key(pod: &PodObject) -> Option<Arc<str>> {
        pod.metadata.uid.as_deref().map(Into::into)
    }

    /// A typo in a pod template must not roll out replicas with no limit.
    fn predecessor<'a>(
        pod: &PodObject,
        mut others: impl Iterator<Item = &'a Self>,
    ) -> Option<&'a Self> {
        let ObjectMeta { annotations, namespace, .. } = &pod.metadata;
        Annotations::parse(annotations.as_ref()?, Annotated::Pod, None).errors.first()?;
        let (namespace, workload) = (namespace.as_ref()?, Some(workload_of(&pod.metadata)?));
        others.find(|it| {
            it.namespace == *namespace && it.workload == workload && !it.annotations.is_empty()
        })
    }

    fn of(
        PodObject { metadata, spec }: PodObject,
        before: Option<&Self>,
        has_labels: bool,
    ) -> Option<Self> {
        let (workload, spec) = (workload_of(&metadata), spec?);
        let annotations = metadata.annotations.unwrap_or_default();
        Some(Self {
            namespace: metadata.namespace?,
            name: metadata.name?,
            node: spec.node_name,
            workload,
            labels: metadata.labels.filter(|_| has_labels).unwrap_or_default(),
            is_critical: spec.priority >= Some(CRITICAL_PRIORITY),
            annotations: Annotations::parse(
                &annotations,
                Annotated::Pod,
                before.map(|it| &it.annotations),
            ),
        })
    }
}

impl Summary for Namespace {
    type Of = core::Namespace;

    fn key(namespace: &core::Namespace) -> Option<Arc<str>> {
        namespace.metadata.name.as_deref().map(Into::into)
    }

    fn of(namespace: core::Namespace, before: Option<&Self>, _: bool) -> Option<Self> {
        let uid: Uid = namespace.metadata.uid?.into();
        let all = namespace.metadata.annotations.unwrap_or_default();
        let before = before.filter(|it| it.uid == uid).map(|it| &it.annotations);
        Some(Self { annotations: Annotations::parse(&all, Annotated::Namespace, before), uid })
    }
}

/// A ReplicaSet's and a Job's own owners show in their names, which spares a watch on each.
fn workload_of(pod: &ObjectMeta) -> Option<String> {
    let owner = pod.owner_references.iter().flatten().find(|it| it.controller == Some(true))?;
    let (stem, suffix) = owner.name.rsplit_once('-').unwrap_or_default();
    let is_generated = match owner.kind.as_str() {
        "Node" => return None,
        "ReplicaSet" => (pod.labels.iter().flatten())
            .any(|(key, value)| key.ends_with("pod-template-hash") && value == suffix),
        "Job" => {
            suffix.len() == SCHEDULED_MINUTE_DIGITS && suffix.bytes().all(|it| it.is_ascii_digit())
        }
        _ => false,
    };
    let name = if is_generated { stem } else { &owner.name };
    // The API server does not check an owner's name.
    Some(name.replace('/', "_")).filter(|name| !name.trim_matches('.').is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn pod(mut metadata: Value) -> Option<Pod> {
        (metadata["namespace"], metadata["name"]) = ("shop".into(), "a".into());
        let pod = json!({"metadata": metadata, "spec": {"containers": []}});
        Pod::of(from_value(pod).unwrap(), None, false)
    }

    #[test]
    fn a_pod_belongs_to_the_workload_that_outlasts_a_rollout() {
        for (kind, name, workload) in [
            ("ReplicaSet", "cart-api-7d9f8b6c54", Some("cart-api")),
            ("ReplicaSet", "cart-api", Some("cart-api")),
            ("StatefulSet", "postgres-15", Some("postgres-15")),
            ("DaemonSet", "logs", Some("logs")),
            ("Job", "report-29140560", Some("report")),
            ("Job", "migrate-2", Some("migrate-2")),
            ("Node", "a1", None),
            ("Odd", "../x", Some(".._x")),
        ] {
            let owner = json!({"apiVersion": "", "uid": "", "kind": kind, "name": name, "controller": true});
            let labels = json!({"pod-template-hash": "7d9f8b6c54"});
            let pod = pod(json!({"ownerReferences": [owner], "labels": labels}));
            assert_eq!(pod.unwrap().workload.as_deref(), workload, "{name}");
        }
    }
}
