//! A victim and its hogs, on one CPU.

use tenantry_tests::*;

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
