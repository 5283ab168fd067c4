//! Annotations as limits, weights and targets, and the names that they are on.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tenantry_tests::kubernetes::{ApiServer, WatchedCluster, pod_manifest};
use tenantry_tests::*;

use crate::pods::*;

const SHOP: &str = "/api/v1/namespaces/shop";

#[test]
fn annotations_limit_pods_and_namespaces_and_their_owners_are_told() {
    let watched = WatchedCluster::start(BY_WORKLOAD);
    let shop = watched.api.create_namespace("shop", &json!({}));
    let pod = watched.create_pod("shop", &replica("cart", "v1", json!({"tenantry/cpu": "100m"})));
    let _spinner = pod.spin(1.0);
    await_quota(&pod, Some(0.1));
    await_limits(&watched, &["k8s:shop/cart/replica.v1 cpu host:a1 0.1 kubernetes"]);
    watched.await_event("shop", &pod.uid, "Throttled", "0.1 cores at cpu by its annotation");
    assert_eq!(watched.cluster.limits()[0]["enforced"], true);

    // A bad value changes nothing.
    watched.annotate(&pod.path, json!({"tenantry/cpu": "2oom"}));
    let event =
        watched.await_event("shop", &pod.uid, "InvalidAnnotation", r#"tenantry/cpu: "2oom""#);
    assert_eq!(event["type"], "Warning");
    assert!(watched.warnings()[0].contains("the pod shop/replica.v1: tenantry/cpu"));
    watched.annotate(SHOP, json!({"tenantry/net-out": "10M"}));
    let uid = shop["metadata"]["uid"].as_str().unwrap();
    watched.await_event("shop", uid, "InvalidAnnotation", "ambiguous");
    await_limits(&watched, &["k8s:shop/cart/replica.v1 cpu host:a1 0.1 kubernetes"]);

    // A pod cannot get more than its namespace has.
    watched.annotate(SHOP, json!({"tenantry/net-out": null, "tenantry/cpu": "0.05"}));
    watched.annotate(&pod.path, json!({"tenantry/cpu": "4"}));
    watched.await_event("shop", &pod.uid, "Throttled", "0.05 cores at cpu by the annotation");
    assert!(rate_over(2.0, || pod.cgroup.cpu_seconds()) < 0.06);

    for path in [SHOP, &pod.path] {
        watched.annotate(path, json!({"tenantry/cpu": null}));
    }
    await_limits(&watched, &[]);
    await_quota(&pod, None);
    pod.cgroup.kill();
    watched.await_event("shop", &pod.uid, "Released", "the limit has ended");
    assert_eq!(watched.warnings(), [""; 0]);

    weights_and_targets_join_the_policy(&watched, &pod.path, &pod.uid);
    each_daemon_has_the_rights_that_it_uses(&watched);
}

fn weights_and_targets_join_the_policy(watched: &WatchedCluster, pod: &str, uid: &str) {
    let policy = || watched.cluster.tenantry("policy show --json").json()["policy"].take();
    watched.annotate(pod, json!({"tenantry/latency": "25ms"}));
    watched.await_event("shop", uid, "InvalidAnnotation", "lacks tenantry/allow-latency");
    assert_eq!(policy(), Value::Null);

    watched.annotate(SHOP, json!({"tenantry/allow-latency": "true", "tenantry/weight": "3"}));
    eventually("the target counts", || policy()["slos"][0]["target_seconds"] == 0.025);
    assert_eq!(policy()["slos"][0]["workflow"], "k8s:shop/cart/replica.v1");
    watched.cluster.apply_policy("kind = 'bottleneck-fair'", "");
    assert_eq!(policy()["kind"], "latency-slo,bottleneck-fair");
    assert_eq!(policy()["annotated_weights"], json!({"k8s:shop": 3.0}));

    watched.api.delete(pod);
    eventually("the target has gone", || policy()["slos"] == json!([]));
    assert_eq!(policy()["kind"], "latency-slo,bottleneck-fair", "it does not begin afresh");
    watched.annotate(SHOP, json!({"tenantry/allow-latency": null}));
    eventually("only the file is left", || policy()["kind"] == "bottleneck-fair");
}

fn each_daemon_has_the_rights_that_it_uses(watched: &WatchedCluster) {
    let mut used = BTreeSet::new();
    for call in watched.api.audit_log() {
        let texts = [&call["user"]["username"], &call["verb"], &call["objectRef"]["resource"]];
        let [user, verb, resource] = texts.map(|it| it.as_str().unwrap_or_default());
        assert_ne!(call["responseStatus"]["code"], 403, "{call}");
        let daemon = user.rsplit('-').next().unwrap_or_default();
        if !resource.is_empty() {
            let is_own_node = call["requestURI"].to_string().contains("spec.nodeName%3Da1");
            assert_eq!(is_own_node, daemon == "agent", "{call}");
            used.insert(format!("{daemon} {verb} {resource}"));
        }
    }
    let mut granted = BTreeSet::new();
    for daemon in ["agent", "controller"] {
        let path = format!("/apis/rbac.authorization.k8s.io/v1/clusterroles/tenantry-{daemon}");
        for rule in rows_in(&watched.api.get(&path), "rules") {
            for verb in rows_in(&rule, "verbs") {
                let right =
                    |resource: &Value| format!("{daemon} {verb} {resource}").replace('"', "");
                granted.extend(rows_in(&rule, "resources").iter().map(right));
            }
        }
    }
    assert_eq!(used, granted);
}

#[test]
fn a_limit_follows_a_workload_through_a_rollout_and_spares_critical_pods() {
    let watched =
        WatchedCluster::start(&format!("{BY_WORKLOAD}\npod-labels = ['example.com/team']"));
    watched.api.create_namespace("shop", &json!({}));
    watched.cluster.tenantry("limit set k8s:shop/team=pay/cart --cpu 0.1").ok();
    for revision in ["v1", "v2"] {
        let pod = watched.create_pod("shop", &replica("cart", revision, json!({})));
        let _spinner = pod.spin(1.0);
        await_quota(&pod, Some(0.1));
        watched.await_event(
            "shop",
            &pod.uid,
            "Throttled",
            "an operator's limit on k8s:shop/team=pay/cart",
        );
        watched.delete_pod(pod);
    }
    let rows = watched.cluster.rows("-w k8s:shop/team=pay/cart");
    for revision in ["v1", "v2"] {
        let row = named(&rows, &format!("k8s:shop/team=pay/cart/replica.{revision}"));
        assert!(figure(row, "cpu_seconds") > 0.1, "{row}");
    }
    watched.cluster.tenantry("limit clear --all").ok();

    let limited = json!({"tenantry/cpu": "50m"});
    let mut critical = bare_pod("dns", limited.clone());
    critical["spec"]["priorityClassName"] = "system-node-critical".into();
    let pods = [("shop", critical), ("kube-system", bare_pod("proxy", limited.clone()))];
    let pods = pods.map(|(namespace, manifest)| watched.create_pod(namespace, &manifest));
    let _spinners = pods.each_ref().map(|pod| pod.spin(0.1));
    eventually("both are protected", || {
        let caveats = watched.cluster.limits().into_iter().map(|row| row["caveat"].to_string());
        caveats.filter(|caveat| caveat.contains("is protected")).count() == 2
    });
    assert_eq!(pods.each_ref().map(|pod| pod.cgroup.cpu_quota()), [None; 2]);
    pods.iter().for_each(|pod| watched.api.delete(&pod.path));

    // A typo in the template rolls out replicas that keep the last good limit.
    let pods = [("v3", "100m"), ("v4", "1oom")].map(|(revision, cpu)| {
        watched.create_pod("shop", &replica("cart", revision, json!({"tenantry/cpu": cpu})))
    });
    watched.api.delete(&pods[0].path);
    await_limits(&watched, &["k8s:shop/team=pay/cart/replica.v4 cpu host:a1 0.1 kubernetes"]);
    watched.api.delete(&pods[1].path);

    // A pod has a limit from when it is scheduled until it has finished.
    let elsewhere = pod_manifest(json!({"name": "report", "annotations": limited}), "b2");
    let job = watched.create_pod("shop", &elsewhere);
    await_limits(&watched, &["k8s:shop/report cpu host:b2 0.05 kubernetes"]);
    watched.api.patch(&format!("{}/status", job.path), &json!({"status": {"phase": "Succeeded"}}));
    await_limits(&watched, &[]);
}

#[test]
fn up_hands_its_kubeconfig_to_both_daemons() {
    let api = ApiServer::start();
    let up = Up::start(&format!("--kubeconfig {}", api.kubeconfig().display()));
    let node = sh("uname -n").ok();
    let pod =
        pod_manifest(json!({"name": "web", "annotations": {"tenantry/cpu": "50m"}}), node.trim());
    let uid = api.create("/api/v1/namespaces/default/pods", &pod)["metadata"]["uid"].take();
    let scope = Cgroup::at(up.endpoints()["cgroup"].as_str().unwrap());
    let cgroup = scope.child(&format!("kubepods/pod{}", uid.as_str().unwrap()));
    let _sleeper = cgroup.sh("exec sleep 60").start();
    eventually("the annotation is enforced", || {
        let limit = up.tenantry("limit list --json").json()["limits"][0].clone();
        limit["workflow"] == "k8s:default/web" && limit["enforced"] == true
    });
    println!("{}", up.tenantry("limit list").ok());
}

#[test]
fn a_kubeconfig_that_cannot_be_used_is_named() {
    let folder = scratch();
    write(folder.path().join("garbage"), "clusters: 7");
    for (daemon, file) in [("controller", "absent"), ("agent", "garbage"), ("up", "absent")] {
        let mut command = words(&binary(), &format!("{daemon} --kubeconfig {file} --dir ."));
        let outcome = command.current_dir(folder.path()).outcome();
        assert_eq!(outcome.code, Some(1));
        assert!(outcome.stderr.contains(&format!("the kubeconfig {file}")), "{}", outcome.stderr);
    }
}
