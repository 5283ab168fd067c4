//! A server beside a pod of another namespace that takes the CPU.

use std::fs::File;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;
use tenantry_tests::*;

use super::testbed::{REQUEST_SECONDS, Testbed, WEB_PORT};

/// The server's p99 target. Even with no hog, the control plane takes the one CPU now and then.
const TARGET_SECONDS: f64 = 10.0 * REQUEST_SECONDS;

/// It calls `web` from the node.
struct Client {
    _process: Process,
    log: PathBuf,
}

impl Client {
    fn start(testbed: &Testbed) -> Self {
        testbed.web.resume();
        let (address, log) = (&testbed.web.address, testbed.node.folder().join("client.log"));
        let server = format!("{address}:{WEB_PORT}");
        eventually("the server listens", || std::net::TcpStream::connect(&server).is_ok());
        File::create(&log).expect("a log");
        let script = format!("exec tenantry-workload client http {server} 1 4 / >> \"$0\"");
        Self { _process: sh(script).arg(&log).start(), log }
    }

    /// The times of the requests of the next seconds.
    fn latencies_over(&self, seconds: u64) -> Vec<f64> {
        let earlier = client_latencies(&self.log).len();
        sleep(Duration::from_secs(seconds));
        client_latencies(&self.log).split_off(earlier)
    }
}

pub fn noisy_pod(testbed: &mut Testbed) {
    let client = Client::start(testbed);
    // An incident is a wait that is unusual, so the agent has to see the usual first.
    let alone = median(&client.latencies_over(40));
    testbed.hog.resume();
    let beside = median(&client.latencies_over(20));
    println!("the median request takes {alone:.3} s alone, and {beside:.3} s beside the hog");

    let reply = testbed.exec("tenantry explain k8s:shop/web --since 15s --json").json();
    println!("{}", reply["diagnosis"]);
    let wait = &reply["waits"][0];
    let culprit = wait["behind"][0]["workflow"].as_str().unwrap_or_default();
    assert!(wait["resource"] == "cpu" && culprit.starts_with("k8s:analytics"), "{reply}");
    testbed.await_event(&testbed.web, "Slowed", "k8s:analytics/hog");
    testbed.hog.pause();
}

pub fn latency_target(testbed: &mut Testbed) {
    let (client, hog) = (Client::start(testbed), &testbed.hog);
    let share_met = |latencies: Vec<f64>| {
        let met = latencies.iter().filter(|seconds| **seconds <= TARGET_SECONDS).count();
        println!("{met} of {} requests met {TARGET_SECONDS} s", latencies.len());
        met as f64 / latencies.len() as f64
    };
    hog.resume();
    assert!(share_met(client.latencies_over(15)) < 0.5, "the hog does too little harm");

    testbed.annotate("/api/v1/namespaces/shop", &json!({"tenantry/allow-latency": "true"}));
    let target = format!("{:.0}ms", 1e3 * TARGET_SECONDS);
    testbed.annotate(&testbed.web.path, &json!({"tenantry/latency": target}));
    testbed.await_event(hog, "Throttled", "policy");
    testbed.node.until("the target is met", || {
        testbed.ask("policy")["policy"]["slos"][0]["state"] == "met"
    });
    let used = hog.cgroup.cpu_seconds();
    let met = share_met(client.latencies_over(60));
    let cores = (hog.cgroup.cpu_seconds() - used) / 60.0;
    println!("the hog has {cores:.3} cores");
    assert!(met >= 0.95 && cores > 0.02);
    hog.pause();
    testbed.web.pause();
}
