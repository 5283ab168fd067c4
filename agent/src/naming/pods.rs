//! The names of Kubernetes pods, and which of them are never throttled.

use std::fs;
use std::path::Path;

use tenantry_kubernetes::{Pod, WORKFLOW_PREFIX};
use tenantry_model::Workflow;

use super::workloads;
use crate::config::{Config, Pods};

const SYSTEM_NAMESPACE: &str = "kube-system";

/// For a pod that the API server has not told of. The kubelet logs to NAMESPACE_POD_UID, and
/// neither name can hold an underscore.
pub fn from_logs(root: &Path, uid: &str) -> Option<Pod> {
    fs::read_dir(root.join("var/log/pods")).ok()?.flatten().find_map(|entry| {
        let folder = entry.file_name();
        let (namespace, name) =
            folder.to_str()?.strip_suffix(uid)?.strip_suffix('_')?.split_once('_')?;
        let workload = workloads::of(name).map(Into::into);
        Some(Pod { namespace: namespace.into(), name: name.into(), workload, ..Pod::default() })
    })
}

/// All that a pod's owner can choose comes after its namespace, whose limits therefore cover it.
pub fn name(pod: &Pod, uid: &str, config: &Config) -> String {
    let mut parts = vec![format!("{WORKFLOW_PREFIX}{}", pod.namespace)];
    parts.extend(config.pod_labels.iter().filter_map(|key| {
        let without_domain = key.rsplit('/').next()?;
        Some(format!("{without_domain}={}", pod.labels.get(key)?))
    }));
    if let Pods::ByWorkload = config.pods {
        parts.extend(pod.workload.clone());
    }
    let above = parts.join("/");
    // Cut off at its end, the name would be the same for all replicas.
    let fits = above.len() + pod.name.len() + 1 < Workflow::MAX_BYTES;
    if fits { format!("{above}/{}", pod.name) } else { format!("{above:.180}/{uid:.13}") }
}

/// The UID of a static pod is a hash, with no dashes.
pub fn is_critical(pod: &Pod, uid: &str) -> bool {
    pod.is_critical || pod.namespace == SYSTEM_NAMESPACE || !uid.contains('-')
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "5f1c2a9e-0b3d-4c7a-9e21-7d6f8a1b2c3d";

    #[test]
    fn the_chosen_labels_and_the_workload_come_between_the_namespace_and_the_pod() {
        let mut pod = Pod {
            namespace: "shop".into(),
            name: "cart-1".into(),
            workload: Some("cart".into()),
            labels: [("example.com/team".into(), "pay".into())].into(),
            ..Pod::default()
        };
        let named = |pod: &Pod, config| name(pod, UID, &toml::from_str(config).unwrap());
        assert_eq!(named(&pod, ""), "k8s:shop/cart-1");
        let config = "pods = 'by-workload'\npod-labels = ['tier', 'example.com/team']";
        assert_eq!(named(&pod, config), "k8s:shop/team=pay/cart/cart-1");
        pod.name = "x".repeat(250);
        assert_eq!(named(&pod, config), "k8s:shop/team=pay/cart/5f1c2a9e-0b3d");
    }
}
