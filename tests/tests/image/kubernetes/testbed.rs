//! A node, the pods that are on it before Tenantry is, and the ways to ask Tenantry.

use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};
use tenantry_tests::kubernetes::{Node, RunningPod, script_pod_spec};
use tenantry_tests::*;

pub const SPIN: &str = "exec tenantry-workload spin 86400";
pub const WEB_PORT: u16 = 8080;
/// The node's, to which `upload` sends.
pub const UPLOAD_PORT: u16 = 7000;
/// The CPU time of each request to `web`.
pub const REQUEST_SECONDS: f64 = 0.03;
/// It follows the sum of the pods' requests.
pub const BURSTABLE_WEIGHT: &str =
    "/sys/fs/cgroup/kubepods.slice/kubepods-burstable.slice/cpu.weight";

/// The pods stay to the end, so the audit covers what the kubelet has set for each.
pub struct Testbed {
    /// While Tenantry is installed.
    pub audit: Option<Audit>,
    pub node: Node,
    /// In `shop`, with requests and limits of its own. It spins, like those of `batch`, but is paused.
    pub report: RunningPod,
    pub batch: [RunningPod; 2],
    /// In `shop`.
    pub upload: RunningPod,
    /// In `shop`, with a request that is much too small.
    pub web: RunningPod,
    /// In `analytics`, and paused.
    pub hog: RunningPod,
    /// With only these pods.
    pub burstable_weight: String,
    /// The controller's data folder.
    volume: PathBuf,
}

impl Testbed {
    pub fn start() -> Self {
        let node = Node::start(&[&crate::archive()]);
        for namespace in ["shop", "batch", "analytics"] {
            node.create_namespace(namespace, &json!({}));
        }
        let run = |namespace, name, script: &str, resources: Value| {
            let pod = node.run_pod(namespace, name, &script_pod_spec(script, &resources));
            pod.pause();
            pod
        };
        let request = |cpu| json!({"requests": {"cpu": cpu}});
        let own =
            json!({"requests": {"cpu": "100m"}, "limits": {"cpu": "400m", "memory": "128Mi"}});
        let serve =
            format!("exec tenantry-workload compute 0.0.0.0:{WEB_PORT} {}", 1e3 * REQUEST_SECONDS);
        let send =
            format!("while :; do busybox nc {} {UPLOAD_PORT} </dev/zero; done", Node::ADDRESS);
        Self {
            audit: None,
            report: run("shop", "report", SPIN, own),
            batch: ["import", "export"].map(|name| run("batch", name, SPIN, request("50m"))),
            upload: run("shop", "upload", &send, request("10m")),
            web: run("shop", "web", &serve, request("10m")),
            hog: run(
                "analytics",
                "hog",
                "while :; do tenantry-workload mix 4 10; done",
                request("400m"),
            ),
            burstable_weight: read(BURSTABLE_WEIGHT),
            volume: node.add_volume(),
            node,
        }
    }

    /// A command in the controller's pod, as the chart's notes have it.
    pub fn exec(&self, command: &str) -> Command {
        self.node.kubectl(&format!("-n tenantry exec tenantry-controller-0 -- {command}"))
    }

    /// The controller's reply, or null. This is for polling, where kubectl would take seconds.
    pub fn ask(&self, route: &str) -> Value {
        let mut curl = words("curl", &format!("-sf http://localhost/v1/{route} --unix-socket"));
        let reply = curl.arg(self.volume.join("controller.sock")).outcome();
        serde_json::from_str(&reply.stdout).unwrap_or_default()
    }

    pub fn await_agent(&self) {
        self.node
            .until("the agent reports", || self.ask("hosts")["hosts"][0]["name"] == Node::NAME);
    }

    /// Sets annotations, or with null removes them.
    pub fn annotate(&self, path: &str, annotations: &Value) {
        self.node.patch(path, &json!({"metadata": {"annotations": annotations}}));
    }

    /// Waits until a workflow's limit at a point is listed as enforced, and returns its row.
    #[track_caller]
    pub fn await_limit(&self, workflow: &str, point: &str) -> Value {
        let mut found = None;
        self.node.until(&format!("{point} of {workflow} is enforced"), || {
            let limits = self.ask("limits")["limits"].as_array().cloned().unwrap_or_default();
            found = limits.into_iter().find(|row| {
                row["workflow"] == workflow && row["point"] == point && row["enforced"] == true
            });
            found.is_some()
        });
        found.expect("a limit")
    }

    /// Waits for an Event of Tenantry's on a pod, and returns its note.
    #[track_caller]
    pub fn await_event(&self, pod: &RunningPod, reason: &str, with: &str) -> String {
        let selector = format!("fieldSelector=regarding.name={},reason={reason}", pod.name);
        let mut found = None;
        self.node.until(&format!("an Event {reason} on {} with {with:?}", pod.name), || {
            let events = self.node.list(&format!("/apis/events.k8s.io/v1/events?{selector}"));
            let mut notes = events.iter().filter_map(|event| event["note"].as_str());
            found = notes.find(|note| note.contains(with)).map(String::from);
            found.is_some()
        });
        found.inspect(|note| println!("{reason}: {note}")).expect("an Event")
    }
}

impl Drop for Testbed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for route in ["hosts", "limits", "policy", "decisions", "incidents"] {
                println!("{route}: {}", self.ask(route));
            }
        }
    }
}

/// Lets the pods run, and asserts that the kernel counts so many cores for them together, within 5%.
#[track_caller]
pub fn assert_held<'a>(what: &str, pods: impl IntoIterator<Item = &'a RunningPod>, cores: f64) {
    let pods = Vec::from_iter(pods);
    pods.iter().for_each(|pod| pod.resume());
    // A limit on several pods is split by the demand that they show.
    sleep(Duration::from_secs(5));
    let used = rate_over(20.0, || pods.iter().map(|pod| pod.cgroup.cpu_seconds()).sum());
    pods.iter().for_each(|pod| pod.pause());
    assert_near(what, used, cores, 0.05);
}
