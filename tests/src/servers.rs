//! Unmodified servers, each in a workflow of its own, in one network.

use std::process::Command;

use crate::{Cgroup, Cluster, Namespace, Process, Run, sh};

/// They run in the cluster's data folder.
pub struct Servers {
    processes: Vec<Process>,
    /// What watches them.
    pub cluster: Cluster,
    /// Where they listen.
    pub network: Namespace,
}

impl Servers {
    /// A network with none yet.
    pub fn on(cluster: Cluster) -> Self {
        Self { processes: Vec::new(), cluster, network: Namespace::make() }
    }

    /// Starts one, and waits until it listens.
    pub fn start(&mut self, workflow: &str, port: u16, command: &str) {
        let script = format!("exec {} {command}", self.network.enter());
        self.launch(self.cgroup(workflow).sh(script), port);
    }

    /// Likewise, outside the agent's scope.
    pub fn start_unwatched(&mut self, port: u16, command: &str) {
        self.launch(self.sh(&format!("exec {command}")), port);
    }

    fn launch(&mut self, mut server: Command, port: u16) {
        self.processes.push(server.current_dir(self.cluster.dir()).start());
        self.network.await_listener(port);
    }

    /// A workflow's cgroup.
    pub fn cgroup(&self, workflow: &str) -> Cgroup {
        self.cluster.scope.child(workflow)
    }

    /// A script that runs in their network and their folder, outside the agent's scope.
    pub fn sh(&self, script: &str) -> Command {
        let mut command = sh(format!("exec {} sh -ec \"$0\"", self.network.enter()));
        command.arg(script).current_dir(self.cluster.dir());
        command
    }

    /// Writes `key.pem` and `cert.pem`.
    pub fn make_certificate(&self) {
        let script = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
                      -subj /CN=test -keyout key.pem -out cert.pem";
        self.sh(script).ok();
    }
}
