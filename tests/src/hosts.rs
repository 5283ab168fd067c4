//! A cluster whose hosts are made of namespaces and cgroup subtrees.

use crate::{Cgroup, Cluster, Namespace, is_hybrid};

/// A controller and the agents `h1` and `h2`, each in a network of its own. They meet over veth
/// links, with the token.
pub struct TwoHosts {
    /// All of them.
    pub cluster: Cluster,
    _networks: [Namespace; 3],
}

impl TwoHosts {
    /// Starts all three.
    pub fn start() -> Self {
        let [hub, first, second] = [(); 3].map(|()| Namespace::make());
        let mut cluster = Cluster::launch(&hub.enter(), "--listen 0.0.0.0:7420 --allow-plaintext");
        if !is_hybrid() {
            // Or else one agent would turn it on, and have to leave it on for the other.
            cluster.scope.enable_controller("cpu");
        }
        for (number, network) in [(1, &first), (2, &second)] {
            hub.join(network, number);
            let (host, url) = (format!("h{number}"), format!("http://10.77.{number}.1:7420"));
            cluster.start_remote_agent(&network.enter(), &host, &cluster.scope.child(&host), &url);
        }
        Self { cluster, _networks: [hub, first, second] }
    }

    /// Makes a workflow's cgroup on each host.
    pub fn cgroups(&self, workflow: &str) -> [Cgroup; 2] {
        ["h1", "h2"].map(|host| self.cluster.scope.child(host).child(workflow))
    }
}
