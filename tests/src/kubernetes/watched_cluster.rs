//! Tenantry's daemons on a real API server, with the chart's RBAC roles. There is no kubelet, so
//! the harness makes each pod's cgroup where a kubelet would.

use serde_json::{Value, json};

use super::ApiServer;
use crate::cgroup::enter;
use crate::{Cgroup, Cluster, Process, Run, await_some, eventually, is_hybrid, rows_in, sh, write};

/// A controller, and the agent of the node `a1`.
pub struct WatchedCluster {
    /// The daemons.
    pub cluster: Cluster,
    /// What they watch.
    pub api: ApiServer,
}

/// A pod on `a1`.
pub struct Pod {
    /// In the API server.
    pub path: String,
    /// Its identity.
    pub uid: String,
    /// Where its processes run.
    pub cgroup: Cgroup,
}

impl Pod {
    /// Starts a process that wants so many cores. Under cgroup v1 a kubelet makes the CPU
    /// controller's cgroup too. It joins that first, or the agent might move it to one of its own.
    pub fn spin(&self, cores: f64) -> Process {
        let join = if is_hybrid() { enter(&self.cgroup.v1_dir("cpu")) } else { String::new() };
        sh(format!("exec {join} {} tenantry-workload spin 900 {cores}", self.cgroup.enter()))
            .start()
    }
}

/// A pod on a node. `metadata` has its name at least.
pub fn pod_manifest(metadata: Value, node: &str) -> Value {
    let containers = json!([{"name": "main", "image": "none"}]);
    json!({"metadata": metadata, "spec": {"nodeName": node, "containers": containers}})
}

impl WatchedCluster {
    /// With this config for the agent.
    pub fn start(config: &str) -> Self {
        Self::on(ApiServer::start(), config)
    }

    /// On an API server that may have objects already.
    pub fn on(api: ApiServer, config: &str) -> Self {
        api.create_namespace("tenantry", &json!({}));
        let roles = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/kubernetes/rbac.yaml");
        api.kubectl("create --validate=false --namespace tenantry --filename").arg(roles).ok();
        let [of_controller, of_agent] = ["tenantry-controller", "tenantry-agent"]
            .map(|account| api.kubeconfig_of("tenantry", account).display().to_string());
        let launcher = format!("env TENANTRY_KUBECONFIG={of_controller}");
        let cluster = Cluster::launch(&launcher, "--listen 127.0.0.1:0");
        write(cluster.dir().join("agent.toml"), config);
        std::fs::copy(of_agent, cluster.dir().join("agent.kubeconfig")).expect("a copy");
        std::fs::copy(of_controller, cluster.dir().join("kubeconfig")).expect("a copy");
        let mut watched = Self { cluster, api };
        watched.start_agent();
        eventually("both daemons watch", || watched.warnings().is_empty());
        watched
    }

    /// Starts `a1`'s agent.
    pub fn start_agent(&mut self) {
        let dir = self.cluster.dir().display();
        let flags = format!("--config {dir}/agent.toml --kubeconfig {dir}/agent.kubeconfig");
        self.cluster.start_agent("", &flags);
    }

    /// Starts the controller again, with more flags.
    pub fn restart_controller(&mut self, flags: &str) {
        let flags = format!("--kubeconfig {}/kubeconfig {flags}", self.cluster.dir().display());
        self.cluster.restart_controller_with(&flags);
    }

    /// Creates a pod from a [`pod_manifest`], and its cgroup.
    #[track_caller]
    pub fn create_pod(&self, namespace: &str, manifest: &Value) -> Pod {
        let pods = format!("/api/v1/namespaces/{namespace}/pods");
        let metadata = self.api.create(&pods, manifest)["metadata"].take();
        let [name, uid] = ["name", "uid"].map(|key| metadata[key].as_str().expect("text"));
        let cgroup = self.cluster.scope.child(&format!("kubepods/burstable/pod{uid}"));
        Pod { path: format!("{pods}/{name}"), uid: uid.into(), cgroup }
    }

    /// Kills its processes, and removes its cgroup and then the object.
    pub fn delete_pod(&self, pod: Pod) {
        pod.cgroup.kill();
        std::fs::remove_dir(&pod.cgroup.dir).expect("an empty cgroup");
        self.api.delete(&pod.path);
    }

    /// Sets annotations of the object at `path`. A null removes one.
    #[track_caller]
    pub fn annotate(&self, path: &str, annotations: Value) {
        self.api.patch(path, &json!({"metadata": {"annotations": annotations}}));
    }

    /// The warnings of `tenantry status`.
    pub fn warnings(&self) -> Vec<String> {
        let warnings = rows_in(&self.cluster.tenantry("status --json").json(), "warnings");
        warnings.iter().map(|it| it.as_str().expect("text").into()).collect()
    }

    /// The Events on an object, as `kubectl describe` finds them.
    fn events_on(&self, namespace: &str, uid: &str) -> Vec<Value> {
        let selector = format!("fieldSelector=involvedObject.uid%3D{uid}");
        self.api.list(&format!("/api/v1/namespaces/{namespace}/events?{selector}"))
    }

    /// Waits for an Event with this reason and this text in its message, and returns it.
    #[track_caller]
    pub fn await_event(&self, namespace: &str, uid: &str, reason: &str, text: &str) -> Value {
        let event = await_some(&format!("there is an Event {reason} with {text:?}"), || {
            let has_text = |it: &Value| it["message"].as_str().is_some_and(|it| it.contains(text));
            let mut events = self.events_on(namespace, uid).into_iter();
            events.find(|event| event["reason"] == reason && has_text(event))
        });
        println!("{reason}: {}", event["message"]);
        event
    }
}
