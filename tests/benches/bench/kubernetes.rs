//! The controller beside an API server with many annotated pods.

use std::time::Instant;

use serde_json::{Value, json};
use tenantry_tests::kubernetes::{ApiServer, WatchedCluster, pod_manifest};
use tenantry_tests::*;

use crate::report::Report;
use crate::size::scaled;

const PODS: usize = 10_000;
const NAMESPACES: usize = 100;
const PODS_ON_A_NODE: usize = 100;
const CHANGES: u32 = 20;

/// Some 6 kB, as a Deployment's usually is.
fn pod(number: usize) -> Value {
    let annotations = json!({"tenantry/cpu": "500m", "example.com/config": "x".repeat(1000)});
    let labels = json!({"app": format!("app-{}", number % 1000), "tier": "backend"});
    let metadata =
        json!({"name": format!("pod-{number}"), "annotations": annotations, "labels": labels});
    let mut pod = pod_manifest(metadata, &format!("a{}", number / PODS_ON_A_NODE));
    let variables =
        (0..25).map(|at| json!({"name": format!("SETTING_{at}"), "value": "y".repeat(40)}));
    pod["spec"]["containers"][0]["env"] = variables.collect();
    pod
}

pub fn run(report: &mut Report) {
    let (api, namespace) = (ApiServer::start(), |number| format!("team-{}", number % NAMESPACES));
    for number in 0..NAMESPACES {
        api.create_namespace(&namespace(number), &json!({"tenantry/cpu": "20"}));
    }
    let pods = scaled(PODS);
    api.create_many(pods, |at| (format!("/api/v1/namespaces/{}/pods", namespace(at)), pod(at)));
    let began = Instant::now();
    let mut watched = WatchedCluster::on(api, "pods = 'by-workload'");
    println!("the daemons have started and listed {pods} pods in {:.1?}", began.elapsed());
    assert_eq!(watched.cluster.limits().len(), pods + NAMESPACES);

    let pod = watched.create_pod("team-0", &pod_manifest(json!({"name": "timed"}), "a1"));
    let _spinner = pod.spin(1.0);
    let delay = |watched: &WatchedCluster, millicores: u32| {
        let (began, cores) = (Instant::now(), f64::from(millicores) / 1e3);
        watched.annotate(&pod.path, json!({"tenantry/cpu": format!("{millicores}m")}));
        eventually("the kernel has the quota", || {
            pod.cgroup.cpu_quota().is_some_and(|quota| (quota - cores).abs() < 0.002)
        });
        began.elapsed().as_secs_f64()
    };
    let delays = Vec::from_iter((0..CHANGES).map(|at| delay(&watched, 100 + 10 * at)));
    println!("the median delay is {:.2} s", median(&delays));
    let slowest = delays.into_iter().fold(0.0, f64::max);
    report.at_most("from an annotation to the quota, at worst", slowest, 2.0, "s");
    let controller = watched.cluster.controller_id();
    let percent = 100.0 * rate_over(10.0, || cpu_seconds_of(controller));
    println!("the idle controller takes {percent:.1}% of a core");

    watched.api.expire_watches(|_| {});
    delay(&watched, 50);
    let peak = number_after(&read(format!("/proc/{controller}/status")), "VmHWM:") / 1024.0;
    report.at_most("the controller's peak memory, with a second list", peak, 300.0, "MiB");
}
