//! A cluster of one real node, in a guest with systemd: containerd, the kubelet, kube-proxy and a
//! control plane with RBAC. Only the DNS is not Kubernetes' own.

use std::fs::{self, File};
use std::ops::Deref;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::{ApiServer, node_config, pod_image};
use crate::{Process, Run, Service, require_guest, sh, within, words, write};

/// How long anything that involves the kubelet may take under emulation.
const NODE_TIMEOUT_SECONDS: f64 = 420.0;

const CONTROLLERS: &str = "daemonset,deployment,endpointslice,garbagecollector,nodelifecycle,\
    persistentvolume-binder,replicaset,root-ca-cert-publisher,serviceaccount,statefulset";

/// Memory is cheaper here than the CPU time of Go's garbage collector.
const GOGC: &str = "400";

/// How much of each log is shown when a test fails.
const LOG_LINES: usize = 25;

/// The node, which is its [`ApiServer`] as well. The guest cannot be a node twice.
pub struct Node {
    _programs: Vec<Process>,
    _services: [Service; 2],
    api: ApiServer,
}

impl Node {
    /// The guest's host name.
    pub const NAME: &str = "guest";
    /// Where pods reach it.
    pub const ADDRESS: &str = "10.9.0.1";

    /// Starts it with the image of test pods and those in these archives, and waits until it is ready.
    pub fn start(archives: &[&Path]) -> Self {
        require_guest();
        let address = Self::ADDRESS;
        sh(format!(
            "modprobe --all dummy br_netfilter; ip link add node type dummy
             ip address add {address}/24 dev node; ip link set node up
             ip route add default dev node; mount --make-rshared /"
        ))
        .ok();
        let flags = format!(
            "--bind-address=0.0.0.0 --advertise-address={address} --endpoint-reconciler-type=lease \
             --kubelet-preferred-address-types=InternalIP"
        );
        let api = ApiServer::start_with(&flags, &[]);
        let (folder, kubeconfig) = (api.folder().display(), api.kubeconfig());
        node_config::write_all(api.folder());

        let containerd = Service::start(
            "containerd",
            &format!(
                "Type=notify\nDelegate=yes\nKillMode=process\nTimeoutStartSec=300\n\
                 ExecStart=/usr/bin/containerd --config {folder}/containerd.toml\nEnvironment=GOGC={GOGC}"
            ),
        );
        for archive in [&*pod_image::make(api.folder())].iter().chain(archives) {
            words("ctr", "--namespace k8s.io images import").arg(archive).ok();
        }
        let client = format!("--kubeconfig={}", kubeconfig.display());
        let kubelet = Service::start(
            "kubelet",
            &format!(
                "ExecStart=/usr/bin/kubelet {client} --config {folder}/kubelet.json --node-ip {address} \
                 --housekeeping-interval=1m\nEnvironment=GOGC={GOGC}"
            ),
        );
        let only_one = format!("{client} --leader-elect=false --secure-port=0");
        let programs = [
            ("kube-scheduler", only_one.clone()),
            (
                "kube-controller-manager",
                format!(
                    "{only_one} --controllers={CONTROLLERS} --root-ca-file=ca.crt \
                     --node-monitor-grace-period=10m"
                ),
            ),
            ("kube-proxy", format!("{client} --proxy-mode=nftables --conntrack-max-per-core=0")),
            (
                "dnsmasq",
                format!(
                    "--no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/local/svc/ \
                     --listen-address={address} --bind-interfaces --hostsdir={folder}/hosts"
                ),
            ),
        ];
        let _programs = Vec::from(programs.map(|(program, flags)| {
            let log = File::create(api.folder().join(format!("{program}.log"))).expect("a log");
            words(program, &flags).env("GOGC", GOGC).current_dir(api.folder()).stderr(log).start()
        }));

        let node = Self { _programs, _services: [kubelet, containerd], api };
        node.until("the node takes pods", || {
            node.list("/api/v1/nodes").iter().any(|it| it["spec"]["taints"].is_null())
        });
        node
    }

    /// Waits for something that the kubelet has a part in. It asks seldom, since asking is a load.
    #[track_caller]
    pub fn until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        within(NODE_TIMEOUT_SECONDS, what, || {
            holds() || {
                std::thread::sleep(std::time::Duration::from_secs(2));
                false
            }
        });
    }

    /// Adds a volume of 1 GiB for the next claim, and returns its folder.
    pub fn add_volume(&self) -> PathBuf {
        let folder = self.folder().join("volume");
        fs::create_dir(&folder).expect("a folder");
        let here =
            json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [Self::NAME]});
        let spec = json!({
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": folder},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        });
        self.create("/api/v1/persistentvolumes", &json!({"metadata": {"name": "a"}, "spec": spec}));
        folder
    }

    /// Puts the present Services into the DNS, as CoreDNS would by itself.
    pub fn publish_services(&self) {
        let records = self.list("/api/v1/services").into_iter().map(|service| {
            let [address, name, namespace] =
                ["/spec/clusterIP", "/metadata/name", "/metadata/namespace"]
                    .map(|field| service.pointer(field).and_then(|it| it.as_str()).expect(field));
            format!("{address} {name}.{namespace}.svc.cluster.local\n")
        });
        write(self.folder().join("hosts/services"), String::from_iter(records));
    }

    fn show_logs(&self) {
        let script = format!(
            "journalctl --unit kubelet --lines {LOG_LINES} --output cat
             tail --lines {LOG_LINES} kube-scheduler.log kube-controller-manager.log kube-proxy.log
             tail --lines {LOG_LINES} /var/log/pods/*/*/*.log"
        );
        println!("{}", sh(script).current_dir(self.folder()).outcome().stdout);
        println!("{}", self.kubectl("get pods,events --all-namespaces").outcome().stdout);
    }
}

impl Deref for Node {
    type Target = ApiServer;

    fn deref(&self) -> &ApiServer {
        &self.api
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.show_logs();
        }
        // Containers outlive their runtime, and would disturb the guest's next test.
        words("systemctl", "stop kubelet.service kubepods.slice").outcome();
    }
}
