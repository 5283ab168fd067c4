//! A victim and its hogs on one CPU, and the clock by which tests tell their periods apart.

use std::time::{SystemTime, UNIX_EPOCH};

use tenantry_tests::*;

/// The present, as replies have it. Such times sort as text.
pub fn now() -> String {
    seconds_ago(0.0)
}

pub fn seconds_ago(seconds: f64) -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).expect("a clock past 1970");
    tenantry_api::time::format((1e3 * (now.as_secs_f64() - seconds)) as u64)
}

/// Starts `victim`, which needs a third of the CPU.
pub fn start_victim(cluster: &Cluster) -> Process {
    spin(cluster, "victim", 0.3)
}

/// Starts a workflow that wants the victim's CPU six times over.
pub fn start_hog(cluster: &Cluster, name: &str) -> [Process; 6] {
    [(); 6].map(|()| spin(cluster, name, 1.0))
}

fn spin(cluster: &Cluster, workflow: &str, cores: f64) -> Process {
    let cpu = highest_cpus().next().expect("a CPU");
    let script = format!("exec taskset -c {cpu} tenantry-workload spin 120 {cores}");
    cluster.scope.child(workflow).sh(script).start()
}
