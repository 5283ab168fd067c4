//! Hadoop's own daemons on one host, at full speed, to be measured beside ours.
//!
//! They take their usual ports, so whoever starts them must be in a [`Namespace`](crate::Namespace).

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::clients::sources;
use crate::{Process, Run, Scope, clients, scratch, sh, within, words, write_hadoop_conf};

/// Those of [`Hadoop::DAEMONS`].
const CLASSES: [&str; 4] = [
    "hdfs.server.namenode.NameNode",
    "hdfs.server.datanode.DataNode",
    "yarn.server.resourcemanager.ResourceManager",
    "yarn.server.nodemanager.NodeManager",
];

/// Beside the defaults. `HOME` and `CLASSPATH` are filled in.
const SETTINGS: [(&str, &str); 22] = [
    ("fs.defaultFS", "hdfs://127.0.0.1:8020"),
    ("hadoop.tmp.dir", "HOME/data"),
    ("ipc.server.listen.queue.size", "4096"),
    ("dfs.replication", "1"),
    // Our store has a closed file on disk.
    ("dfs.datanode.synconclose", "true"),
    ("dfs.namenode.safemode.extension", "0"),
    ("mapreduce.framework.name", "yarn"),
    ("mapreduce.application.classpath", "CLASSPATH"),
    ("yarn.application.classpath", "CLASSPATH"),
    ("yarn.resourcemanager.hostname", "127.0.0.1"),
    ("yarn.nodemanager.aux-services", "mapreduce_shuffle"),
    ("yarn.nodemanager.log-dirs", "HOME/logs"),
    ("yarn.nodemanager.disk-health-checker.enable", "false"),
    ("yarn.nodemanager.vmem-check-enabled", "false"),
    // A master of 2 GiB, and a task of 1 GiB for each of two cores.
    ("yarn.nodemanager.resource.memory-mb", "4096"),
    ("yarn.scheduler.capacity.root.queues", "default"),
    ("yarn.scheduler.capacity.root.default.capacity", "100"),
    // With the usual second between heartbeats, a core would idle after each task.
    ("yarn.resourcemanager.nodemanagers.heartbeat-interval-ms", "100"),
    ("yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms", "100"),
    ("yarn.client.application-client-protocol.poll-interval-ms", "50"),
    ("mapreduce.client.completion.pollinterval", "100"),
    // A reducer that waited for the maps would hold one of the two places.
    ("mapreduce.job.reduce.slowstart.completedmaps", "1"),
];

/// A formatted installation, and those of its daemons that run.
pub struct Hadoop {
    daemons: BTreeMap<&'static str, Process>,
    /// It has the containers too, which leave their node manager's process group.
    scope: Scope,
    home: TempDir,
}

impl Hadoop {
    /// Where its name node listens.
    pub const NAME_NODE: &str = "127.0.0.1:8020";

    /// All of them, by the names of our counterparts.
    pub const DAEMONS: [&str; 4] = ["name-node", "data-node", "resource-manager", "node-manager"];

    /// Formats it, and starts no daemon.
    pub fn install() -> Self {
        let hadoop = Self { daemons: BTreeMap::new(), scope: Scope::make(), home: scratch() };
        let home = hadoop.home.path();
        let fill_in = |value: &str| {
            let value = value.replace("HOME", &home.display().to_string());
            value.replace("CLASSPATH", &hadoop.classpath().replace(':', ","))
        };
        write_hadoop_conf(home, &SETTINGS.map(|(name, value)| (name, fill_in(value))));
        hadoop.java("org.apache.hadoop.hdfs.server.namenode.NameNode -format").ok();
        hadoop
    }

    /// Its `HADOOP_CONF_DIR`.
    pub fn conf(&self) -> &Path {
        self.home.path()
    }

    fn classpath(&self) -> String {
        let places = [self.home.path().into(), sources(), clients().join("jars/*")];
        places.map(|place| place.display().to_string()).join(":")
    }

    /// A class and its arguments, with this installation's settings.
    pub fn java(&self, arguments: &str) -> Command {
        let mut command = self.scope.sh("exec java -XX:-UsePerfData -Xmx4g \"$@\"");
        command.arg(format!("-Djava.io.tmpdir={}", self.home.path().display()));
        command.arg("--add-opens=java.base/java.lang=ALL-UNNAMED");
        command.args(["-cp", &self.classpath()]).args(arguments.split_whitespace());
        command.current_dir(self.home.path()).env("JAVA_HOME", "/usr");
        command
    }

    /// Starts a daemon, and does not wait for it.
    pub fn start(&mut self, daemon: &'static str) {
        let class = CLASSES[Self::DAEMONS.iter().position(|it| *it == daemon).expect("a daemon")];
        self.daemons.insert(daemon, self.java(&format!("org.apache.hadoop.{class}")).start());
    }

    /// Starts these, and waits until a file can be written.
    pub fn start_all(&mut self, daemons: &[&'static str]) {
        daemons.iter().for_each(|daemon| self.start(daemon));
        let put = format!("echo | tenantry fs --name-node {} put -f - /ready", Self::NAME_NODE);
        within(120.0, "Hadoop serves", || sh(&put).succeeds());
    }

    /// Kills a daemon.
    pub fn kill(&mut self, daemon: &str) {
        self.daemons.remove(daemon).expect("a daemon").end(Signal::KILL);
    }

    /// A daemon's process.
    pub fn id(&self, daemon: &str) -> u32 {
        self.daemons[daemon].id()
    }

    /// The bytes of a daemon's objects, after a full collection.
    pub fn live_heap(&self, daemon: &str) -> f64 {
        let classes = words("jcmd", &format!("{} GC.class_histogram", self.id(daemon))).ok();
        let total = classes.split_whitespace().next_back().and_then(|bytes| bytes.parse().ok());
        total.unwrap_or_else(|| panic!("no total in {classes}"))
    }
}
