//! A cluster on one machine. Each host is a network namespace and a cgroup subtree with an agent.
//!
//! The controller and most clients are in a hub, which routes between the hosts. The name node has
//! the first CPU to itself, as far as clients go, and its journal is in memory: a shared machine's
//! own disk would add its neighbours' stalls to every change.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::daemon::Daemon;
use crate::{
    Cgroup, Cluster, Disk, Namespace, Run, eventually, rate_over, read, scratch_in, sh, within,
};

/// The first host has the name node and the resource manager.
pub const MASTER: &str = "10.77.1.2";
pub const NAME_NODE_CPU: &str = "taskset -c 0";
const DISK_BUSY_AT_REST: f64 = 0.02;
/// The numbers of the links to the client hosts other than the hub.
const CLIENT_LINKS: [u8; 2] = [101, 102];

/// What a testbed is made of, besides its masters.
#[derive(Clone, Copy, Default)]
pub struct TestbedConfig {
    /// Hosts with a data node on a low-bandwidth disk.
    pub workers: u8,
    /// Whether the workers have node managers.
    pub has_scheduler: bool,
    /// The masters share the first worker's host, which sends no more than this.
    pub shared_link: Option<&'static str>,
    /// Whether the name node has its fair queue. The paper's HDFS had none.
    pub has_fair_queue: bool,
}

/// Its parts stop in this order.
pub struct Testbed {
    nodes: Vec<Daemon>,
    masters: Vec<Daemon>,
    pub cluster: Cluster,
    pub disks: Vec<Disk>,
    pub hosts: Vec<Host>,
    /// For the clients of a workload that has more connections than one address may open.
    client_hosts: [Namespace; CLIENT_LINKS.len()],
    hub: Namespace,
    pub memory: TempDir,
    /// Where clients go.
    pub name_node: String,
}

pub struct Host {
    pub name: String,
    pub network: Namespace,
    pub cgroup: Cgroup,
    address: String,
    dir: PathBuf,
}

impl Testbed {
    pub fn start(config: TestbedConfig) -> Self {
        let hub = Namespace::make();
        hub.forward();
        let client_hosts = CLIENT_LINKS.map(|_| Namespace::make());
        for (host, number) in client_hosts.iter().zip(CLIENT_LINKS) {
            hub.join_as_gateway(host, number);
        }
        // The ports of earlier trials' clients would stay taken, and make each connection slow to open.
        client_hosts.iter().chain([&hub]).for_each(|host| host.tune("tcp_max_tw_buckets", 0));
        let cluster = Cluster::launch(&hub.enter(), "--listen 0.0.0.0:7420 --allow-plaintext");
        let (nodes, masters, disks, hosts) = Default::default();
        let memory = scratch_in(Path::new("/dev/shm"));
        let name_node = format!("hdfs://{MASTER}:8020");
        let mut testbed =
            Self { nodes, masters, cluster, disks, hosts, client_hosts, hub, memory, name_node };
        testbed.add_host("master");
        testbed.start_masters(config);
        for number in 1..=config.workers {
            match config.shared_link.filter(|_| number == 1) {
                Some(rate) => testbed.hosts[0].network.shape(1, rate),
                None => testbed.add_host(&format!("worker{number}")),
            }
            testbed.start_worker(config);
        }
        eventually("the store serves", || testbed.tenantry("fs safe-mode").ok().contains("off"));
        testbed.tenantry("fs chmod 777 /").ok();
        testbed
    }

    fn add_host(&mut self, name: &str) {
        let (number, network) = (self.hosts.len() as u8 + 1, Namespace::make());
        self.hub.join_as_gateway(&network, number);
        let (cgroup, dir) = (self.cluster.scope.child(name), self.cluster.dir().join(name));
        if number == 1 {
            let folder = self.memory.path().join(name);
            sh("mkdir \"$0\"; ln -s \"$0\" \"$1\"").args([&folder, &dir]).ok();
        }
        let url = format!("http://10.77.{number}.1:7420");
        self.cluster.start_remote_agent(&network.enter(), name, &cgroup, &url);
        let address = format!("10.77.{number}.2");
        self.hosts.push(Host { name: name.into(), network, cgroup, address, dir });
    }

    fn start_masters(&mut self, config: TestbedConfig) {
        let host = &self.hosts[0];
        let flags = format!(
            "--listen {MASTER}:8020 --http {MASTER}:9870 --block-size 8MiB --replication 1 {}",
            if config.has_fair_queue { "" } else { "--fifo" }
        );
        self.masters.push(host.start(NAME_NODE_CPU, "name-node", &flags, "listens"));
        if config.has_scheduler {
            let flags = format!("--listen {MASTER}:8088");
            self.masters.push(host.start("", "resource-manager", &flags, "listens"));
        }
    }

    fn start_worker(&mut self, config: TestbedConfig) {
        let (host, disk) = (self.hosts.last().expect("a host"), Disk::low_bandwidth());
        let (address, tokens) = (&host.address, self.hosts[0].dir.display());
        let flags = format!(
            "--listen {address}:9866 --name-node {MASTER}:8020 --store-token {tokens}/store.token \
             --data {}/store --drop-cache",
            disk.mount.display()
        );
        disk.set_fast(true);
        self.disks.push(disk);
        self.nodes.push(host.start("", "data-node", &flags, "reports to"));
        if config.has_scheduler {
            let flags = format!(
                "--listen {address}:8042 --resource-manager {MASTER}:8088 --cores 12 --memory 32GiB \
                 --scheduler-token {tokens}/scheduler.token --scope {}",
                host.cgroup.path
            );
            self.nodes.push(host.start("", "node-manager", &flags, "reports to"));
        }
    }

    /// A script that runs among the clients, where `tenantry` finds the masters.
    pub fn sh(&self, script: impl AsRef<str>) -> Command {
        self.sh_on(0, script)
    }

    /// Likewise, on the client host of this index. The first is the hub.
    pub fn sh_on(&self, index: usize, script: impl AsRef<str>) -> Command {
        let host = index.checked_sub(1).map_or(&self.hub, |index| &self.client_hosts[index]);
        let mut command = sh(format!("exec {} taskset -c 1 sh -ec \"$0\"", host.enter()));
        command.arg(script.as_ref()).env("TENANTRY_DIR", self.cluster.dir());
        command.env("TENANTRY_NAME_NODE", &self.name_node);
        command
    }

    pub fn tenantry(&self, arguments: &str) -> Command {
        self.sh(format!("exec tenantry {arguments}"))
    }

    /// The start of a `tenantry job` command.
    pub fn job(&self) -> String {
        format!("TENANTRY_DIR={} tenantry job", self.hosts[0].dir.display())
    }

    /// Disks are fast between trials, while data is made and cleared away.
    pub fn set_fast(&self, is_fast: bool) {
        self.disks.iter().for_each(|disk| disk.set_fast(is_fast));
    }

    /// The seconds for which the mean disk has been busy.
    pub fn busy(&self) -> f64 {
        super::mean(self.disks.iter().map(|disk| disk.totals().busy))
    }

    /// Waits until nothing is left of the last trial's work.
    pub fn await_idle(&self) {
        self.disks.iter().for_each(Disk::sync);
        within(60.0, "the disks are idle", || {
            self.disks.is_empty() || rate_over(0.5, || self.busy()) < DISK_BUSY_AT_REST
        });
    }
}

impl Host {
    fn start(&self, launcher: &str, name: &str, flags: &str, sign: &str) -> Daemon {
        let (cgroup, network) = (self.cgroup.child(name).enter(), self.network.enter());
        let (launcher, flags) =
            (format!("{cgroup} {network} {launcher}"), format!("{flags} --allow-plaintext"));
        let mut daemon = Daemon::start(&launcher, name, &self.dir, &flags);
        let log = daemon.log.clone();
        daemon.await_start(|| read(&log).contains(sign));
        daemon
    }
}
