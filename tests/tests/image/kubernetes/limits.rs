//! Limits on pods, by the kernel's counters, and what becomes of the kubelet's own settings.

use std::net::TcpListener;
use std::thread;

use serde_json::{Value, json};
use tenantry_tests::kubernetes::{Node, RunningPod, script_pod_spec};
use tenantry_tests::*;

use super::testbed::{SPIN, Testbed, UPLOAD_PORT, assert_held};

/// The files in which the kubelet keeps a pod's requests and limits.
const KUBELETS_FILES: [&str; 3] = ["cpu.weight", "memory.max", "cpu.max"];

/// Those of the pod's cgroup, with `cpu.max` last, and those of its container's.
fn kubelets_settings(pod: &RunningPod) -> [[String; 3]; 2] {
    [&pod.cgroup, &pod.container]
        .map(|cgroup| KUBELETS_FILES.map(|file| read(cgroup.dir.join(file))))
}

/// A limit may only tighten the pod's quota.
#[track_caller]
fn assert_same_but_for_the_quota(found: &[[String; 3]; 2], wanted: &[[String; 3]; 2]) {
    assert_eq!((&found[0][..2], &found[1]), (&wanted[0][..2], &wanted[1]));
}

pub fn annotated_pod(testbed: &mut Testbed) {
    let (pod, before) = (&testbed.report, kubelets_settings(&testbed.report));
    testbed.node.kubectl("-n shop annotate pod report tenantry/cpu=100m tenantry/memory=64Mi").ok();
    assert_eq!(testbed.await_limit("k8s:shop/report", "cpu")["source"], "kubernetes");
    assert_held("an annotated pod", [pod], 0.1);
    testbed.await_limit("k8s:shop/report", "memory");
    assert_near("memory.high", pod.cgroup.bytes("memory.high"), 64.0 * MIB, 0.05);
    assert_same_but_for_the_quota(&kubelets_settings(pod), &before);
    testbed.await_event(pod, "Throttled", "tenantry/cpu");
    testbed.await_event(pod, "Released", "cpu");
}

pub fn annotated_namespace(testbed: &mut Testbed) {
    testbed.annotate("/api/v1/namespaces/batch", &json!({"tenantry/cpu": "150m"}));
    testbed.await_limit("k8s:batch", "cpu");
    assert_held("an annotated namespace", &testbed.batch, 0.15);
}

/// The agent has to get from its own pod's network namespace into another's.
pub fn network(testbed: &mut Testbed) {
    let pod = &testbed.upload;
    testbed.annotate(&pod.path, &json!({"tenantry/net-out": "100Ki"}));
    let listener = TcpListener::bind((Node::ADDRESS, UPLOAD_PORT)).expect("a port");
    thread::spawn(move || std::io::copy(&mut listener.accept()?.0, &mut std::io::sink()));
    pod.resume();
    testbed.await_limit("k8s:shop/upload", "net-out");
    // The first process is the script, which lives as long as the pod.
    let devices =
        format!("/proc/{}/net/dev", pod.container.processes().iter().min().expect("a PID"));
    let sent = || {
        let table = read(&devices);
        let mut counters = table.split_once("eth0:").expect("a device").1.split_whitespace();
        counters.nth(8).and_then(|bytes| bytes.parse().ok()).expect("the bytes sent")
    };
    thread::sleep(std::time::Duration::from_secs(5));
    assert_near("a pod's bytes a second", rate_over(20.0, sent), 102_400.0, margin(0.05));
    pod.pause();
}

pub fn rollout(testbed: &mut Testbed) {
    let (node, deployments) = (&testbed.node, "/apis/apps/v1/namespaces/shop/deployments");
    let pods = "/api/v1/namespaces/shop/pods?labelSelector=app";
    let mut old = Vec::new();
    // Each replica of `cart` has a limit from its template, and those of `search` share an operator's.
    for (app, replicas, annotations) in
        [("cart", 1, json!({"tenantry/cpu": "100m"})), ("search", 2, json!({}))]
    {
        let template = json!({
            "metadata": {"labels": {"app": app}, "annotations": annotations},
            "spec": script_pod_spec(SPIN, &json!({"requests": {"cpu": "40m"}})),
        });
        let selector = json!({"matchLabels": {"app": app}});
        let spec = json!({"replicas": replicas, "selector": selector, "template": template});
        node.create(deployments, &json!({"metadata": {"name": app}, "spec": spec}));
        old.push(node.await_pods(&format!("{pods}={app}"), replicas));
        old.iter().flatten().for_each(RunningPod::pause);
    }
    testbed.exec("tenantry limit set k8s:shop/search --cpu 0.12").ok();

    for ((app, cores), old) in [("cart", 0.1), ("search", 0.12)].into_iter().zip(old) {
        eventually("the old pods are limited", || {
            old.iter().all(|pod| pod.cgroup.cpu_quota().is_some())
        });
        node.kubectl(&format!("-n shop rollout restart deployment {app}")).ok();
        node.until("the old pods are gone", || old.iter().all(|pod| !pod.cgroup.dir.exists()));
        let new = node.await_pods(&format!("{pods}={app}"), old.len());
        assert_held(&format!("{app} after its rollout"), &new, cores);
    }
    testbed.exec("tenantry limit clear k8s:shop/search").ok();
    node.delete(deployments);
    node.await_pods(pods, 0);
}

/// A control pod is resized in the same way, and has no limit of Tenantry's.
pub fn resize(testbed: &mut Testbed) {
    let node = &testbed.node;
    let resources = |request: &str, limit: &str, memory: &str| json!({"requests": {"cpu": request, "memory": "32Mi"}, "limits": {"cpu": limit, "memory": memory}});
    let spec = script_pod_spec(SPIN, &resources("30m", "300m", "64Mi"));
    let pods = ["resized", "control"].map(|name| {
        let pod = node.run_pod("shop", name, &spec);
        pod.pause();
        pod
    });
    let resize_both = |resources: Value| {
        for pod in &pods {
            let mut object = node.get(&pod.path);
            object["spec"]["containers"][0]["resources"] = resources.clone();
            object["metadata"]["resourceVersion"].take();
            let reply = node.call("PUT", &format!("{}/resize", pod.path), &object);
            assert!(matches!(reply, Ok((200, _))), "{reply:?}");
        }
        node.until("the kubelet has resized both", || {
            let status =
                |pod: &RunningPod| node.get(&pod.path)["status"]["containerStatuses"][0].take();
            pods.iter().all(|pod| status(pod)["resources"] == resources)
        });
    };
    let [subject, control] = &pods;
    testbed.annotate(&subject.path, &json!({"tenantry/cpu": "100m"}));
    testbed.await_limit("k8s:shop/resized", "cpu");

    resize_both(resources("40m", "50m", "80Mi"));
    assert_held("a pod whose own limit is the tighter", [subject], 0.05);
    resize_both(resources("60m", "500m", "96Mi"));
    assert_held("a pod that was resized beyond its annotation", [subject], 0.1);
    assert_same_but_for_the_quota(&kubelets_settings(subject), &kubelets_settings(control));

    testbed.annotate(&subject.path, &json!({"tenantry/cpu": null}));
    assert_eq!(control.setting("cpu.max"), "50000 100000");
    node.until("it has its own limit", || kubelets_settings(subject) == kubelets_settings(control));
    // systemd then writes what it has on record, which must not be ours.
    reload_systemd(testbed);
    let quota = |pod: &RunningPod| systemctl(&format!("show -p CPUQuotaPerSecUSec {}", pod.slice));
    assert_eq!(quota(subject), quota(control));
    assert_eq!(kubelets_settings(subject), kubelets_settings(control));

    pods.iter().for_each(|pod| node.delete(&pod.path));
    node.until("both are gone", || pods.iter().all(|pod| !pod.cgroup.dir.exists()));
}

/// A reload also clears `memory.oom.group`, which the runtime has written past systemd. That is put
/// back, so that the audit still shows whether Tenantry clears it.
fn reload_systemd(testbed: &Testbed) {
    let Testbed { report, batch: [import, export], upload, web, hog, .. } = testbed;
    let pods = [report, import, export, upload, web, hog];
    let files = pods.map(|pod| pod.container.dir.join("memory.oom.group"));
    assert_eq!(files.each_ref().map(read), ["1\n"; 6]);
    systemctl("daemon-reload");
    files.iter().for_each(|file| write(file, "1"));
}
