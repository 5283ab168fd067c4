//! Installing, upgrading and removing Tenantry.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tenantry_tests::kubernetes::RunningPod;
use tenantry_tests::*;

use super::testbed::{BURSTABLE_WEIGHT, Testbed, assert_held};

const RELEASE: &str = "tenantry ../deploy/helm/tenantry --namespace tenantry --wait --timeout 10m";
const PODS: &str = "/api/v1/namespaces/tenantry/pods";

pub fn helm_install(testbed: &mut Testbed) {
    testbed.audit = Some(Audit::begin());
    let notes = testbed.node.helm(&format!("install {RELEASE} --create-namespace")).ok();
    assert!(notes.contains("kubectl -n tenantry exec -it tenantry-controller-0"), "{notes}");
    testbed.node.publish_services();
    testbed.await_agent();
    let status = testbed.exec("tenantry status").outcome();
    println!("{}{}", status.stdout, status.stderr);
    assert!(status.code == Some(0) && !status.stdout.contains("WARNING"), "{status:?}");

    testbed.report.resume();
    testbed.node.until("top has the pod", || {
        let top = testbed.exec("tenantry top --once -w k8s:shop").ok();
        println!("{top}");
        top.contains("k8s:shop/report")
    });
    testbed.report.pause();
}

pub fn dashboard(testbed: &mut Testbed) {
    let token = testbed.exec("cat /var/lib/tenantry/token").ok();
    let secret = testbed.node.get("/api/v1/namespaces/tenantry/secrets/tenantry-controller-tls");
    let ca = testbed.node.folder().join("tenantry-ca.pem");
    let encoded = secret["data"]["ca.pem"].as_str().expect("a CA");
    write(&ca, BASE64_STANDARD.decode(encoded).expect("base64"));
    let _forward =
        testbed.node.kubectl("-n tenantry port-forward service/tenantry-controller 7420").start();
    let status = |flags: &str| {
        let call = format!("-s -o /dev/null -w %{{http_code}} {flags} https://localhost:7420/");
        words("curl", &call).arg("--cacert").arg(&ca).outcome().stdout
    };
    testbed.node.until("it asks for a password", || status("") == "401");
    assert_eq!(status(&format!("--user any:{}", token.trim())), "200");
}

/// `report` and `batch` still have their annotations.
pub fn helm_upgrade(testbed: &mut Testbed) {
    let node = &testbed.node;
    let secrets = || {
        let all = node.list("/api/v1/namespaces/tenantry/secrets?fieldSelector=type=Opaque");
        Vec::from_iter(all.into_iter().map(|mut secret| secret["data"].take()))
    };
    let uids = || Vec::from_iter(node.list(PODS).iter().map(|pod| pod["metadata"]["uid"].clone()));
    let (old_secrets, old_pods) = (secrets(), uids());
    // The test's own service has the control plane, which elsewhere is in static pods.
    let values = "--set controller.nameNeighbours=true \
                  --set agent.protect={job.service}";
    node.helm(&format!("upgrade {RELEASE} {values}")).ok();
    node.until("both pods are new", || uids().iter().all(|uid| !old_pods.contains(uid)));
    node.await_pods(PODS, 2);
    assert!(old_secrets.len() == 3 && secrets() == old_secrets);

    testbed.await_limit("k8s:batch", "cpu");
    assert_held("a namespace after the upgrade", &testbed.batch, 0.15);
    // The new agent must not have taken the old one's throttle for the kubelet's.
    let report = &testbed.report;
    testbed.await_limit("k8s:shop/report", "cpu");
    testbed.annotate(&report.path, &json!({"tenantry/cpu": null, "tenantry/memory": null}));
    node.until("the pod's own limits are back", || {
        report.setting("cpu.max") == "40000 100000" && report.setting("memory.high") == "max"
    });
}

pub fn no_denial_or_restart(testbed: &mut Testbed) {
    let mut calls = BTreeMap::<String, usize>::new();
    for entry in testbed.node.audit_log() {
        assert_ne!(entry["responseStatus"]["code"], 403, "{entry}");
        let [user, verb, resource] =
            [&entry["user"]["username"], &entry["verb"], &entry["objectRef"]["resource"]]
                .map(|field| field.as_str().unwrap_or_default());
        *calls.entry(format!("{user} {verb} {resource}")).or_default() += 1;
    }
    println!("{calls:#?}");
    for used in ["agent watch pods", "controller watch namespaces", "controller create events"] {
        assert!(calls.contains_key(&format!("system:serviceaccount:tenantry:tenantry-{used}")));
    }
    for pod in testbed.node.list(PODS) {
        let status = &pod["status"]["containerStatuses"][0];
        assert!(status["ready"] == true && status["restartCount"] == 0, "{status}");
    }
}

pub fn helm_uninstall(testbed: &mut Testbed) {
    let report = &testbed.report;
    testbed.annotate(&report.path, &json!({"tenantry/cpu": "100m", "tenantry/memory": "64Mi"}));
    for (workflow, point) in [
        ("k8s:shop/report", "cpu"),
        ("k8s:shop/report", "memory"),
        ("k8s:shop/upload", "net-out"),
        ("k8s:batch", "cpu"),
    ] {
        testbed.await_limit(workflow, point);
    }
    assert_eq!(report.cgroup.cpu_quota(), Some(0.1));
    testbed.node.helm("uninstall tenantry --namespace tenantry --wait").ok();
    assert_gone(testbed);
    let roles =
        "/apis/rbac.authorization.k8s.io/v1/clusterroles?labelSelector=app.kubernetes.io/name";
    assert_eq!(testbed.node.list(roles), Vec::<Value>::new());
}

/// The steps of docs/guides/install.md. The volume and the annotations are still there.
pub fn plain_manifests(testbed: &mut Testbed) {
    testbed.audit = Some(Audit::begin());
    let (node, pki) = (&testbed.node, testbed.node.folder().join("pki"));
    let hosts = "--masters tenantry-controller.tenantry.svc --agents agents";
    words(&binary(), &format!("certs create {} {hosts}", pki.display())).ok();
    node.kubectl("apply -k ../deploy/kubernetes").ok();
    for (daemon, folder) in
        [("controller", "tenantry-controller.tenantry.svc"), ("agent", "agents")]
    {
        let create = format!("-n tenantry create secret generic tenantry-{daemon}-tls --from-file");
        node.kubectl(&create).arg(pki.join(folder)).ok();
    }
    node.publish_services();
    testbed.await_limit("k8s:shop/report", "cpu");
    assert_held("a pod under the plain manifests", [&testbed.report], 0.1);
    // No controller of this cluster empties a namespace, so kubectl would wait for ever.
    node.kubectl("delete --wait=false -k ../deploy/kubernetes").ok();
    assert_gone(testbed);
}

fn assert_gone(testbed: &mut Testbed) {
    let node = &testbed.node;
    node.await_pods(PODS, 0);
    node.until("no daemon and no guardian is left", || {
        words("pgrep", "--exact tenantry|tenantry-guard").outcome().stdout.is_empty()
    });
    // The kubelet removes a pod's slice a little later, and then lowers the weight of their class.
    node.until("the kubelet has caught up", || read(BURSTABLE_WEIGHT) == testbed.burstable_weight);
    drop(testbed.audit.take().expect("an audit"));
    assert_runs_free(&testbed.batch[0]);
}

fn assert_runs_free(pod: &RunningPod) {
    pod.resume();
    eventually("it runs free", || rate_over(3.0, || pod.cgroup.cpu_seconds()) > 0.3);
    pod.pause();
}
