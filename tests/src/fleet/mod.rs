//! Three hosts made of namespaces, each with a member of etcd and any of the daemons, all in TLS.
//!
//! Host N is at 10.77.N.2. They meet at a hub, where the clients run.

mod etcd;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

pub use self::etcd::{Etcd, Write};
use crate::daemon::Daemon;
use crate::{Cgroup, Namespace, Run, Scope, await_some, read, scratch, sh, signal, within};

/// The hosts' numbers.
pub const HOSTS: [u8; 3] = [1, 2, 3];
/// The daemons that elect a leader.
pub const MASTERS: [&str; 3] = ["controller", "name-node", "resource-manager"];
/// The others.
pub const WORKERS: [&str; 3] = ["agent", "data-node", "node-manager"];

/// All of it. What is listed first stops first.
pub struct Fleet {
    workers: BTreeMap<(&'static str, u8), Daemon>,
    masters: BTreeMap<(&'static str, u8), Daemon>,
    /// Its members run from the start.
    pub etcd: Etcd,
    /// More flags for each kind of daemon, from its next start on.
    pub flags: BTreeMap<&'static str, String>,
    /// Whether masters that start from now on go without etcd.
    pub is_embedded: bool,
    starts: usize,
    scope: Scope,
    hosts: [Namespace; 3],
    hub: Namespace,
    home: TempDir,
}

/// An operator's shell, which other threads can hold too.
#[derive(Clone)]
pub struct AdminShell {
    launcher: String,
    home: PathBuf,
    variables: Vec<(&'static str, String)>,
}

impl AdminShell {
    /// A shell script at the hub, in a scratch folder, in which `tenantry` is a command for the fleet.
    pub fn sh(&self, script: impl AsRef<str>) -> Command {
        let mut command = sh(format!("exec {} sh -ec \"$0\"", self.launcher));
        command.arg(script.as_ref()).current_dir(&self.home).envs(self.variables.clone());
        command
            .env("TENANTRY_DIR", "nowhere")
            .env("TENANTRY_TLS", "tls/admin")
            .env("no_proxy", "*");
        command
    }
}

fn port(master: &str) -> u16 {
    [7420, 8020, 8088][MASTERS.iter().position(|known| *known == master).expect("a master")]
}

fn addresses(master: &str) -> String {
    let scheme = if master == "name-node" { "hdfs" } else { "https" };
    HOSTS.map(|host| format!("{scheme}://10.77.{host}.2:{}", port(master))).join(",")
}

impl Fleet {
    /// The hosts, their certificates and etcd.
    pub fn bare() -> Self {
        let (home, hub, hosts) = (scratch(), Namespace::make(), HOSTS.map(|_| Namespace::make()));
        hub.forward();
        for (number, host) in HOSTS.into_iter().zip(&hosts) {
            hub.join_as_gateway(host, number);
        }
        let create = "tenantry certs create tls --masters h1=10.77.1.2,h2=10.77.2.2,h3=10.77.3.2";
        sh(create).current_dir(home.path()).ok();
        let etcd = Etcd::start(home.path(), hosts.each_ref().map(Namespace::enter));
        let (workers, masters, flags) = Default::default();
        Self {
            workers,
            masters,
            etcd,
            flags,
            is_embedded: false,
            starts: 0,
            scope: Scope::make(),
            hosts,
            hub,
            home,
        }
    }

    /// Starts these kinds of daemon on each host, masters first, and waits until all is well.
    pub fn start_all(&mut self, kinds: &[&'static str]) {
        for kind in kinds {
            HOSTS.into_iter().for_each(|host| self.start(kind, host));
        }
        self.await_health();
    }

    /// Starts a daemon, unless it runs, and waits until it listens or reports.
    pub fn start(&mut self, kind: &'static str, host: u8) {
        if self.daemons(kind).get_mut(&(kind, host)).is_some_and(|it| !it.process.has_ended()) {
            return;
        }
        self.starts += 1;
        let log = self.home.path().join(format!("{}-{kind}-{host}.log", self.starts));
        let launcher = self.hosts[usize::from(host) - 1].enter();
        let mut daemon = Daemon::logging_to(
            log.clone(),
            &launcher,
            kind,
            &self.dir(host),
            &self.flags_of(kind, host),
        );
        daemon.await_start(|| {
            ["listens on", "reports to", "reporting to"].iter().any(|it| read(&log).contains(it))
        });
        self.daemons(kind).insert((kind, host), daemon);
    }

    /// Runs a daemon that is expected to refuse, and returns why it has.
    pub fn start_error(&self, kind: &'static str, host: u8) -> String {
        let (launcher, flags) =
            (self.hosts[usize::from(host) - 1].enter(), self.flags_of(kind, host));
        let outcome = sh(format!("{launcher} timeout 30 tenantry {kind} --dir \"$0\" {flags}"))
            .arg(self.dir(host))
            .outcome();
        assert_eq!(outcome.code, Some(1), "{outcome:?}");
        outcome.stderr
    }

    fn flags_of(&self, kind: &str, host: u8) -> String {
        let (ip, scope) = (format!("10.77.{host}.2"), self.cgroup(host).path);
        let own = match kind {
            "controller" => format!("--listen {ip}:7420"),
            "name-node" => format!("--listen {ip}:8020 --http {ip}:9870"),
            "resource-manager" => format!("--listen {ip}:8088 --dead-after 20s"),
            "agent" => {
                format!("--host h{host} --scope {scope} --controller {}", addresses("controller"))
            }
            "data-node" => format!("--listen {ip}:9866 --name-node {}", addresses("name-node")),
            _ => format!(
                "--listen {ip}:8042 --scope {scope} --resource-manager {}",
                addresses("resource-manager")
            ),
        };
        let elects = MASTERS.contains(&kind) && !self.is_embedded;
        let etcd = if elects { format!("--etcd {}", Etcd::urls()) } else { String::new() };
        let more = self.flags.get(kind).cloned().unwrap_or_default();
        format!("{own} {etcd} {more} --tls {}/tls/h{host}", self.home.path().display())
    }

    fn daemons(&mut self, kind: &str) -> &mut BTreeMap<(&'static str, u8), Daemon> {
        if MASTERS.contains(&kind) { &mut self.masters } else { &mut self.workers }
    }

    /// Sends a daemon a signal. Unless that is to pause, continue or reload, this waits for its end.
    pub fn signal(&mut self, kind: &'static str, host: u8, with: Signal) {
        let process = &mut self.daemons(kind).get_mut(&(kind, host)).expect("a daemon").process;
        assert!(!process.has_ended(), "the {kind} on host {host} has ended by itself");
        match with {
            Signal::STOP | Signal::CONT | Signal::HUP => signal(process.id(), with),
            _ => _ = process.end(with),
        }
    }

    /// What a daemon has said since its last start.
    pub fn log(&mut self, kind: &'static str, host: u8) -> String {
        read(&self.daemons(kind)[&(kind, host)].log)
    }

    /// A host's data folder.
    pub fn dir(&self, host: u8) -> PathBuf {
        self.home.path().join(format!("h{host}"))
    }

    /// The folder in which scripts run.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// The subtree that a host's agent watches.
    pub fn cgroup(&self, host: u8) -> Cgroup {
        self.scope.child(&format!("h{host}"))
    }

    /// It names all three of each kind of master that has ever been started.
    pub fn shell(&self) -> AdminShell {
        let names = ["TENANTRY_CONTROLLER", "TENANTRY_NAME_NODE", "TENANTRY_RESOURCE_MANAGER"];
        let is_known = |master: &str| self.masters.keys().any(|(kind, _)| *kind == master);
        let known = names.into_iter().zip(MASTERS).filter(|(_, master)| is_known(master));
        let variables = known.map(|(name, master)| (name, addresses(master))).collect();
        AdminShell { launcher: self.launcher(), home: self.home.path().into(), variables }
    }

    /// See [`AdminShell::sh`].
    pub fn sh(&self, script: impl AsRef<str>) -> Command {
        self.shell().sh(script)
    }

    /// Does `work` where the clients are.
    pub fn at_hub<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.hub.run_inside(work)
    }

    /// The words that run a command there.
    pub fn launcher(&self) -> String {
        self.hub.enter()
    }

    /// What Hadoop's clients need to know the name nodes as `hdfs://fleet`, each as `NAME=VALUE`.
    pub fn hdfs_settings() -> Vec<String> {
        let common = [
            "fs.defaultFS=hdfs://fleet",
            "dfs.nameservices=fleet",
            "dfs.ha.namenodes.fleet=h1,h2,h3",
            "dfs.client.failover.proxy.provider.fleet=org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider",
            "dfs.client.failover.sleep.max.millis=1000",
            "ipc.client.connect.timeout=1000",
        ];
        let address =
            |host: u8| format!("dfs.namenode.rpc-address.fleet.h{host}=10.77.{host}.2:8020");
        common.into_iter().map(String::from).chain(HOSTS.map(address)).collect()
    }

    /// Hadoop's shell at the hub, with those settings.
    pub fn hadoop(&self, arguments: &str) -> Command {
        let settings = Self::hdfs_settings().join(" -D ");
        let arguments = format!("org.apache.hadoop.fs.FsShell -D {settings} {arguments}");
        crate::java(&self.launcher(), self.home(), &arguments)
    }

    /// What `tenantry status` finds, well or not.
    pub fn status(&self) -> Value {
        let outcome = self.sh("tenantry status --json").outcome();
        serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:?}"))
    }

    /// Waits for one to lead, and returns its host.
    pub fn leader(&self, master: &str) -> u8 {
        let position = await_some(&format!("a {master} leads"), || {
            let status = self.status();
            let rows = status["masters"].as_array().expect("masters").iter();
            rows.filter(|row| row["daemon"] == master).position(|row| row["state"] == "leader")
        });
        HOSTS[position]
    }

    /// Waits until `tenantry status` finds no problem, and has heard of every worker.
    pub fn await_health(&self) {
        let count =
            |kind: &str| self.workers.keys().filter(|(known, _)| *known == kind).count() as u64;
        let mut last = Value::Null;
        within(90.0, "the fleet is healthy", || {
            let status = self.status();
            let agents = status["fleet"]["agents"]
                .as_object()
                .into_iter()
                .flatten()
                .filter_map(|it| it.1.as_u64());
            let nodes =
                ["store", "scheduler"].map(|part| status[part]["live_nodes"].as_u64().unwrap_or(0));
            let is_whole = [agents.sum(), nodes[0], nodes[1]] == WORKERS.map(count);
            if std::mem::replace(&mut last, status["problems"].clone()) != last
                && last[0].is_string()
            {
                println!("  {last}");
            }
            std::thread::sleep(std::time::Duration::from_millis(200));
            is_whole && last[0].is_null()
        });
    }

    /// Drops all of a host's packets, or lets them through again.
    pub fn cut_off(&self, host: u8, is_cut: bool) {
        let change = if is_cut {
            format!("add dev link{host} root pfifo limit 0")
        } else {
            format!("del dev link{host} root")
        };
        for end in [&self.hub, &self.hosts[usize::from(host) - 1]] {
            sh(format!("{} tc qdisc {change}", end.enter())).ok();
        }
    }

    /// Likewise for those to other hosts. Clients still reach it.
    pub fn isolate(&self, host: u8, is_cut: bool) {
        self.sh(format!("ip rule {} iif link{host} blackhole", if is_cut { "add" } else { "del" }))
            .ok();
    }
}
