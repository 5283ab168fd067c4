//! The config files of a [`Node`](super::Node)'s containerd, pod network and kubelet.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::{Node, pod_image};
use crate::write;

/// `folder` is the API server's, whose certificate the kubelet borrows.
pub fn write_all(folder: &Path) {
    for name in ["cni", "hosts"] {
        fs::create_dir(folder.join(name)).expect("a folder");
    }
    write(folder.join("containerd.toml"), containerd(folder));

    let ipam = json!({"type": "host-local", "subnet": "10.244.0.0/24"});
    let bridge = json!({"type": "bridge", "isDefaultGateway": true, "ipam": ipam});
    let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]});
    write(folder.join("cni/pods.conflist"), network.to_string());

    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "cgroupDriver": "systemd",
        "clusterDNS": [Node::ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "tlsCertFile": folder.join("server.crt"),
        "tlsPrivateKeyFile": folder.join("server.key"),
        // Nothing outside the guest can reach it.
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        // The guest's files are in memory, and its CPU is slow.
        "evictionHard": {"memory.available": "10Mi"},
        "failSwapOn": false,
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": false,
        "runtimeRequestTimeout": "10m",
    });
    write(folder.join("kubelet.json"), kubelet.to_string());
}

fn containerd(folder: &Path) -> String {
    format!(
        r#"version = 2
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{}"
        disable_apparmor = true
        cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{}/cni" }}
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        options = {{ SystemdCgroup = true }}
        "#,
        pod_image::NAME,
        folder.display()
    )
}
