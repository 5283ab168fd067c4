//! Tenantry's daemons, started as an operator would start them.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::daemon::Daemon;
use crate::{
    Cgroup, Run, Scope, binary, eventually, in_guest, named, number_after, read, require_guest,
    rows_in, scratch, words, write,
};

/// An agent of a [`Cluster`].
pub struct Agent(Daemon);

impl Agent {
    /// Its process.
    pub fn id(&self) -> u32 {
        self.0.process.id()
    }

    /// Its guardian's process.
    pub fn guardian(&self) -> u32 {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.id())).expect("an agent");
        let children: String =
            threads.flatten().map(|thread| read(thread.path().join("children"))).collect();
        children.split_whitespace().flat_map(str::parse).next().expect("a guardian")
    }

    /// The IDs of its programs in the kernel.
    pub fn programs(&self) -> Vec<u32> {
        crate::descriptors_of(self.id(), "prog_id:", "prog_id:").into_keys().collect()
    }

    /// Its resident memory now, and at its peak, in bytes.
    pub fn memory(&self) -> [f64; 2] {
        let status = read(format!("/proc/{}/status", self.id()));
        ["VmRSS:", "VmHWM:"].map(|key| number_after(&status, key) * 1024.0)
    }

    /// All that it has said.
    pub fn log(&self) -> String {
        read(&self.0.log)
    }

    /// Signals it, and waits for it to end.
    pub fn end(&mut self, with: Signal) -> ExitStatus {
        self.0.process.end(with)
    }
}

/// A controller, and a cgroup subtree for agents to watch.
pub struct Cluster {
    /// The agents that it owns. They stop first, and so undo their throttles.
    pub agents: Vec<Agent>,
    controller: Daemon,
    /// The subtree.
    pub scope: Scope,
    /// Where the controller listens.
    pub url: String,
    home: TempDir,
}

impl Cluster {
    /// A controller on loopback, and an agent called `a1` that watches the subtree.
    pub fn start() -> Self {
        let mut cluster = Self::without_agents();
        cluster.start_agent("", "");
        cluster
    }

    /// A cluster whose agent has this config.
    pub fn with_config(config: &str) -> Self {
        let mut cluster = Self::without_agents();
        let file = cluster.dir().join("agent.toml");
        write(&file, config);
        cluster.start_agent("", &format!("--config {}", file.display()));
        cluster
    }

    /// A cluster whose agent watches the whole machine, which has to be a guest.
    pub fn on_whole_host() -> Self {
        require_guest();
        let mut cluster = Self::without_agents();
        cluster.start_agent("", "--scope /");
        cluster
    }

    /// A controller on loopback.
    pub fn without_agents() -> Self {
        Self::launch("", "--listen 127.0.0.1:0")
    }

    /// A controller with these flags, behind a `launcher`.
    pub fn launch(launcher: &str, flags: &str) -> Self {
        let home = scratch();
        let mut controller = Daemon::start(launcher, "controller", home.path(), flags);
        let url = home.path().join("controller.url");
        controller.await_start(|| url.exists());
        let url = read(url).trim().into();
        Self { agents: Vec::new(), controller, scope: Scope::make(), url, home }
    }

    /// Starts `a1`, behind a `launcher` and with more `flags`. It watches the subtree, unless the
    /// flags name a scope.
    pub fn start_agent(&mut self, launcher: &str, flags: &str) {
        let scope = (!flags.contains("--scope")).then(|| format!("--scope {}", self.scope.path));
        let flags = format!("{flags} {}", scope.unwrap_or_default());
        self.add_agent(launcher, self.dir().to_owned(), "a1", &flags);
    }

    /// Starts an agent as if on another host, which reaches the controller at `url`.
    pub fn start_remote_agent(&mut self, launcher: &str, host: &str, scope: &Cgroup, url: &str) {
        let token = self.dir().join("token");
        let flags =
            format!("--scope {} --controller {url} --token-file '{}'", scope.path, token.display());
        self.add_agent(launcher, self.dir().join(host), host, &flags);
    }

    fn add_agent(&mut self, launcher: &str, dir: PathBuf, host: &str, flags: &str) {
        self.agents.retain_mut(|agent| !agent.0.process.has_ended());
        let mut daemon = Daemon::start(launcher, "agent", &dir, &format!("--host {host} {flags}"));
        daemon.await_start(|| read(dir.join("agent.log")).contains("reporting to"));
        self.agents.push(Agent(daemon));
    }

    /// The controller's process.
    pub fn controller_id(&self) -> u32 {
        self.controller.process.id()
    }

    /// Signals the controller, and waits for it to end.
    pub fn end_controller(&mut self, with: Signal) {
        self.controller.process.end(with);
    }

    /// Starts the controller again, at the same address.
    pub fn restart_controller(&mut self) {
        self.restart_controller_with("");
    }

    /// Likewise, with more flags.
    pub fn restart_controller_with(&mut self, flags: &str) {
        let flags = format!("--listen {} {flags}", self.url.trim_start_matches("http://"));
        self.controller = Daemon::start("", "controller", self.home.path(), &flags);
        let log = self.controller.log.clone();
        self.controller.await_start(|| read(&log).contains("listens"));
    }

    /// The data folder of the controller and of `a1`.
    pub fn dir(&self) -> &Path {
        self.home.path()
    }

    /// A `tenantry` command for this cluster.
    pub fn tenantry(&self, arguments: &str) -> Command {
        let mut command = words(&binary(), arguments);
        command.env("TENANTRY_DIR", self.dir());
        command
    }

    /// A call of the JSON API with the token, to which more of curl's arguments can be added.
    pub fn curl(&self, method: &str, route: &str) -> Command {
        let mut command =
            words("curl", &format!("-sS --noproxy * -X {method} {}{route}", self.url));
        let token = read(self.dir().join("token"));
        command.args(["--fail-with-body", "--oauth2-bearer", token.trim()]);
        command
    }

    /// The rows of `tenantry usage`, as they are now.
    pub fn rows(&self, flags: &str) -> Vec<Value> {
        rows_in(&self.tenantry(&format!("usage --json {flags}")).json(), "workflows")
    }

    /// The rows of `tenantry usage`, once all that has happened is in them: when `field` has not
    /// grown for longer than it takes an agent to report.
    pub fn final_rows(&self, flags: &str, field: &str) -> Vec<Value> {
        let calm = Duration::from_secs(if in_guest() { 3 } else { 2 });
        let (mut rows, mut total, mut changed_at) = (Vec::new(), 0.0, Instant::now());
        eventually("usage stops growing", || {
            rows = self.rows(flags);
            let now: f64 = rows.iter().filter_map(|row| row[field].as_f64()).sum();
            if now != total {
                (total, changed_at) = (now, Instant::now());
            }
            std::thread::sleep(Duration::from_millis(200));
            changed_at.elapsed() > calm
        });
        rows
    }

    /// One top-level workflow's row, once `field` has stopped growing.
    #[track_caller]
    pub fn final_row(&self, workflow: &str, field: &str) -> Value {
        named(&self.final_rows("", field), workflow).clone()
    }

    /// The rows of `tenantry limit list`.
    pub fn limits(&self) -> Vec<Value> {
        rows_in(&self.tenantry("limit list --json").json(), "limits")
    }

    /// The caveat of the first limit, which is empty if it has none.
    pub fn caveat(&self) -> String {
        self.limits()[0]["caveat"].as_str().unwrap_or_default().into()
    }

    /// Applies a policy file with this text.
    #[track_caller]
    pub fn apply_policy(&self, text: &str, flags: &str) {
        let file = self.dir().join("policy.toml");
        write(&file, text);
        self.tenantry(&format!("policy apply {} {flags}", file.display())).ok();
    }

    /// As an external policy, makes a workflow let all others have the CPU first, for one lease.
    pub fn defer(&self, workflow: &str) {
        let throttle = serde_json::json!({"resource": "cpu", "workflow": workflow, "load": 0.5, "defers": true});
        let body = serde_json::json!({"host": "a1", "throttles": [throttle]}).to_string();
        self.curl("POST", "/v1/throttles").args(["--json", &body]).outcome();
    }

    /// The rows of `tenantry decisions`.
    pub fn decisions(&self) -> Vec<Value> {
        rows_in(&self.tenantry("decisions --json").json(), "decisions")
    }

    /// Sets one limit, asserts that it is enforced, and returns its row.
    #[track_caller]
    pub fn limit(&self, workflow: &str, flags: &str) -> Value {
        let reply = self.tenantry(&format!("limit set {workflow} {flags} --json")).json();
        let mut row = reply["limits"][0].clone();
        // An emulated host may take longer than the command waits.
        let is_pending = |row: &Value| row["caveat"].to_string().contains("not confirmed it yet");
        if in_guest() && is_pending(&row) {
            eventually("the agent confirms the limit", || {
                let is_same =
                    |it: &Value| ["workflow", "point", "scope"].iter().all(|at| it[at] == row[at]);
                row = self.limits().into_iter().find(is_same).expect("the limit");
                !is_pending(&row)
            });
        }
        assert_eq!(row["enforced"], true, "{row}");
        row
    }
}
