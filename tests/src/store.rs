//! The store's daemons, and the clients that are tested against them.

use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::daemon::Daemon;
use crate::{Run, binary, eventually, read, rows_in, scratch, sh, words};

const ANY_PORTS: &str = "--listen 127.0.0.1:0 --rpc-port 0 --http-port 0";

/// Where and how one of a store's daemons runs.
#[derive(Clone, Default)]
pub struct DaemonSpec {
    /// Goes before the command, to run it in a namespace or the like.
    pub launcher: String,
    /// The folder of a cgroup to run it in.
    pub cgroup: Option<PathBuf>,
    /// Its flags. Without `--listen`, it takes any ports on loopback.
    pub flags: String,
    /// The name node's `--dir` or a data node's `--data`, by default a temporary folder.
    pub folder: Option<PathBuf>,
}

impl DaemonSpec {
    /// On loopback, with these flags.
    pub fn with(flags: &str) -> Self {
        Self { flags: flags.into(), ..Self::default() }
    }
}

/// A name node, which is daemon 0, and data nodes, which are daemons 1 and up.
pub struct Store {
    daemons: Vec<(DaemonSpec, Option<Daemon>)>,
    /// For RPC.
    pub url: String,
    /// For WebHDFS, metrics and the status page.
    pub http: String,
    home: TempDir,
}

impl Store {
    /// So many data nodes on loopback, and a name node with `flags`.
    pub fn start(data_nodes: usize, flags: &str) -> Self {
        Self::at(
            [DaemonSpec::with(flags)].into_iter().chain(vec![DaemonSpec::default(); data_nodes]),
        )
    }

    /// Starts a daemon for each spec.
    pub fn at(specs: impl IntoIterator<Item = DaemonSpec>) -> Self {
        let mut store =
            Self { daemons: Vec::new(), url: String::new(), http: String::new(), home: scratch() };
        specs.into_iter().for_each(|spec| store.add(spec));
        store.await_health();
        store
    }

    /// Starts one more daemon.
    pub fn add(&mut self, spec: DaemonSpec) {
        self.daemons.push((spec, None));
        self.ensure_running(self.daemons.len() - 1);
    }

    /// A daemon's folder.
    pub fn folder(&self, number: usize) -> PathBuf {
        let temporary = || self.home.path().join(number.to_string());
        self.daemons[number].0.folder.clone().unwrap_or_else(temporary)
    }

    /// A folder for the test's own files.
    pub fn scratch(&self) -> &Path {
        self.home.path()
    }

    /// A daemon's process.
    pub fn id(&self, number: usize) -> u32 {
        self.daemons[number].1.as_ref().expect("a running daemon").process.id()
    }

    /// Signals a daemon, and waits for it to end.
    pub fn end(&mut self, number: usize, with: Signal) {
        self.daemons[number].1.as_mut().expect("a daemon").process.end(with);
    }

    /// Starts a daemon, unless it runs. The name node comes back at the same address.
    pub fn ensure_running(&mut self, number: usize) {
        let (folder, dir) = (self.folder(number), self.folder(0));
        let (DaemonSpec { launcher, cgroup, flags, .. }, slot) = &mut self.daemons[number];
        if slot.as_mut().is_some_and(|daemon| !daemon.process.has_ended()) {
            return;
        }
        let address = |url: &str| {
            url.rsplit('/').next().filter(|it| !it.is_empty()).unwrap_or("127.0.0.1:0").to_owned()
        };
        let (name, ports, rest, sign) = match number {
            0 => (
                "name-node",
                format!("--listen {} --http {}", address(&self.url), address(&self.http)),
                String::new(),
                "listens",
            ),
            _ => (
                "data-node",
                ANY_PORTS.into(),
                format!("--data {} --name-node {}", folder.display(), self.url),
                "reports to",
            ),
        };
        let flags =
            format!("{flags} {rest} {}", if flags.contains("--listen") { "" } else { &ports });
        let join = cgroup.as_deref().map(crate::cgroup::enter);
        let launcher = &format!("{} {launcher}", join.unwrap_or_default());
        let log = self.home.path().join(format!("{number}.log"));
        slot.insert(Daemon::logging_to(log.clone(), launcher, name, &dir, &flags))
            .await_start(|| read(&log).contains(sign));
        if self.url.is_empty() {
            let urls = read(dir.join("name-node.url"));
            [self.url, self.http] =
                [0, 1].map(|line| urls.lines().nth(line).expect("a URL").into());
        }
    }

    /// Waits until every data node has reported, and the store serves.
    pub fn await_health(&self) {
        self.await_nodes();
        eventually("the store serves", || self.fs("safe-mode").ok().contains("off"));
    }

    fn await_nodes(&self) {
        eventually("every data node has reported", || {
            let is_ready = |node: &&Value| node["state"] != "dead" && node["capacity_bytes"] != 0;
            self.nodes().iter().filter(is_ready).count() == self.daemons.len() - 1
        });
    }

    /// Backs up the name node, and returns the file.
    pub fn back_up(&self) -> String {
        self.tenantry("backup backups").ok().trim().into()
    }

    /// Kills the name node, and starts it on a backup.
    pub fn restore(&mut self, backup: &str) {
        self.end(0, Signal::KILL);
        self.tenantry(&format!("restore --replace {backup}")).ok();
        self.ensure_running(0);
        self.await_nodes();
    }

    /// Runs a name node that should refuse its folder, and returns why it has.
    #[track_caller]
    pub fn start_error(&self) -> String {
        let start = format!("20 {} name-node --listen 127.0.0.1:0 --http 127.0.0.1:0", binary());
        let outcome = words("timeout", &start).arg("--dir").arg(self.folder(0)).outcome();
        assert_eq!(outcome.code, Some(1), "{outcome:?}");
        outcome.stderr
    }

    /// A `tenantry` command, run where the name node is and in the scratch folder.
    pub fn tenantry(&self, arguments: &str) -> Command {
        let mut command = words("env", &self.daemons[0].0.launcher);
        command.arg(binary()).args(arguments.split_whitespace()).current_dir(self.scratch());
        command.env("TENANTRY_NAME_NODE", &self.url).env("TENANTRY_DIR", self.folder(0));
        command
    }

    /// Likewise, `tenantry fs`.
    pub fn fs(&self, arguments: &str) -> Command {
        self.tenantry(&format!("fs {arguments}"))
    }

    /// The data nodes, as `fs df` has them.
    pub fn nodes(&self) -> Vec<Value> {
        rows_in(&self.fs("df --json").json(), "nodes")
    }

    /// The name node's page of metrics.
    #[track_caller]
    pub fn metrics(&self) -> String {
        words("curl", &format!("-sSf --noproxy * {}/metrics", self.http)).ok()
    }

    /// For each block of a file, the nodes that have it.
    pub fn block_locations(&self, path: &str) -> Vec<Vec<String>> {
        let findings = self.fs(&format!("fsck --all --json {path}")).outcome().stdout;
        let findings: Value = serde_json::from_str(&findings).expect("JSON");
        let blocks = findings["details"][0]["blocks"].as_array().expect("blocks");
        blocks
            .iter()
            .map(|block| serde_json::from_value(block["nodes"].clone()).expect("nodes"))
            .collect()
    }

    /// The files with the data of a node's finished replicas.
    pub fn replicas(&self, number: usize) -> Vec<PathBuf> {
        let found = sh("find \"$0\"/blocks -name '*.sums' | sort").arg(self.folder(number)).ok();
        found.lines().filter_map(|sums| Some(sums.rsplit_once('_')?.0.into())).collect()
    }

    /// Writes a scratch file of bytes that depend on its name, and returns them.
    pub fn sample(&self, name: &str, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        fastrand::Rng::with_seed(
            name.bytes().fold(0, |seed, byte| seed.rotate_left(8) ^ u64::from(byte)),
        )
        .fill(&mut bytes);
        crate::write(self.scratch().join(name), &bytes);
        bytes
    }

    /// A file's bytes.
    #[track_caller]
    pub fn contents(&self, path: &str) -> Vec<u8> {
        let output = self.fs(&format!("cat {path}")).output().expect("tenantry");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    /// Java, with Hadoop and the programs of `tests/clients`.
    pub fn java(&self, arguments: &str) -> Command {
        crate::java(&self.daemons[0].0.launcher, self.scratch(), arguments)
    }

    /// Hadoop's shell.
    pub fn hadoop(&self, arguments: &str) -> Command {
        self.java(&format!("org.apache.hadoop.fs.FsShell -fs {} {arguments}", self.url))
    }

    /// The Go client's shell.
    pub fn go(&self, arguments: &str) -> Command {
        let mut command = words("hdfs", arguments);
        command
            .env("HADOOP_NAMENODE", self.url.trim_start_matches("hdfs://"))
            .current_dir(self.scratch());
        command
    }

    /// A script of `tests/clients`.
    pub fn python(&self, script: &str, arguments: &str) -> Command {
        crate::python(self.scratch(), script, arguments)
    }

    /// curl at a WebHDFS `target`, which is a path and a query, as root.
    pub fn curl(&self, arguments: &str, target: &str) -> Command {
        let url = format!("{}/webhdfs/v1{target}&user.name=root", self.http);
        let mut command = words("curl", &format!("-sS --noproxy * {arguments} {url}"));
        command.current_dir(self.scratch());
        command
    }
}
