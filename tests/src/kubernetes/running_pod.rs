//! Pods that run on a [`Node`], as the kernel sees them.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Node, pod_image};
use crate::cgroup::below;
use crate::{Cgroup, read, signal};

/// The spec of a pod whose one container, `main`, runs a shell script. It has the guest's `/usr`
/// and the tests' workloads.
pub fn script_pod_spec(script: &str, resources: &Value) -> Value {
    json!({
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": false,
        "containers": [{
            "name": "main",
            "image": pod_image::NAME,
            "command": ["/bin/sh", "-c", script],
            "resources": resources,
            "volumeMounts": [
                {"name": "usr", "mountPath": "/usr", "readOnly": true},
                {"name": "workloads", "mountPath": "/sbin", "readOnly": true},
            ],
        }],
        "volumes": [
            {"name": "usr", "hostPath": {"path": "/usr"}},
            {"name": "workloads", "hostPath": {"path": "/guest/bin"}},
        ],
    })
}

/// A pod whose first container has started.
pub struct RunningPod {
    /// Its name in its namespace.
    pub name: String,
    /// Its path at the API server.
    pub path: String,
    /// Its IP address.
    pub address: String,
    /// The systemd slice of the whole pod.
    pub slice: String,
    /// That slice's cgroup.
    pub cgroup: Cgroup,
    /// The first container's.
    pub container: Cgroup,
}

impl RunningPod {
    /// None, unless this object of the API server's is running and is not being deleted.
    pub fn of(pod: &Value) -> Option<Self> {
        let text = |field: &str| Some(pod.pointer(field)?.as_str()?.to_owned());
        text("/status/containerStatuses/0/state/running/startedAt")?;
        if text("/metadata/deletionTimestamp").is_some() {
            return None;
        }
        let id = text("/status/containerStatuses/0/containerID")?;
        let scope = format!("cri-containerd-{}.scope", id.strip_prefix("containerd://")?);
        let root = Cgroup::at("").dir;
        let dir =
            below(&root.join("kubepods.slice")).into_iter().find(|it| it.ends_with(&scope))?;
        let slice = dir.parent()?.strip_prefix(&root).ok()?;
        let name = text("/metadata/name")?;
        Some(Self {
            path: format!("/api/v1/namespaces/{}/pods/{name}", text("/metadata/namespace")?),
            name,
            address: text("/status/podIP")?,
            slice: slice.file_name()?.to_str()?.into(),
            cgroup: Cgroup::at(&format!("/{}", slice.display())),
            container: Cgroup::at(&format!("/{}/{scope}", slice.display())),
        })
    }

    /// Stops its container's processes, so that others have the guest's one CPU.
    pub fn pause(&self) {
        self.container.processes().into_iter().for_each(|pid| signal(pid, Signal::STOP));
    }

    /// Lets them go on.
    pub fn resume(&self) {
        self.container.processes().into_iter().for_each(|pid| signal(pid, Signal::CONT));
    }

    /// A file of the pod's cgroup.
    pub fn setting(&self, file: &str) -> String {
        read(self.cgroup.dir.join(file)).trim().into()
    }
}

impl Node {
    /// Creates a pod, and waits until it runs.
    #[track_caller]
    pub fn run_pod(&self, namespace: &str, name: &str, spec: &Value) -> RunningPod {
        let pods = format!("/api/v1/namespaces/{namespace}/pods");
        self.create(&pods, &json!({"metadata": {"name": name}, "spec": spec}));
        self.await_pods(&format!("{pods}?fieldSelector=metadata.name={name}"), 1).remove(0)
    }

    /// Waits until the collection at `path` has exactly `count` pods, and all of them run.
    #[track_caller]
    pub fn await_pods(&self, path: &str, count: usize) -> Vec<RunningPod> {
        let mut running = Vec::new();
        self.until(&format!("{count} running in {path}"), || {
            let all = self.list(path);
            running = all.iter().filter_map(RunningPod::of).collect();
            all.len() == count && running.len() == count
        });
        running
    }
}
