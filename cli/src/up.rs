//! `tenantry up`: every daemon on this machine, each in a process of its own.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;
use tenantry_agent::{Config, Subtree};
use tenantry_api::v1::HostsRequest;
use tenantry_service::{DataDir, write_atomically};
use tokio::process::{Child, ChildStdin, Command};
use tokio::time::{sleep, timeout};

use crate::cluster::{Cluster, answer};
use crate::daemons::{DEFAULT_LISTEN, Life};
use crate::output::{self, Failure};

const START_WITHIN: Duration = Duration::from_secs(120);
const STOP_WITHIN: Duration = Duration::from_secs(30);
const RESTART_AFTER: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Up {
    /// Listen on any free port, so that several can run at once
    #[arg(long)]
    any_port: bool,
    /// Watch this cgroup, or with / the whole host [default: a new one, for `run` and `attach --move`]
    #[arg(long, value_name = "CGROUP")]
    scope: Option<PathBuf>,
    /// The agent's rules for naming cgroups [default: /etc/tenantry/agent.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    life: Life,
}

impl Up {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        tenantry_agent::require_root("run the agent")?;
        Config::load(self.config.as_deref())?;
        let end = self.life.begin()?;
        let data = cluster.data();
        let _lock = data.lock("up")?;
        data.lock("controller").and(data.lock("agent"))?;
        let subtree = match &self.scope {
            Some(scope) => Subtree::borrow(scope)?,
            None => Subtree::make(&data.fingerprint()?)?,
        };

        let mut daemons =
            Daemons { data, scope: subtree.path().into(), controller: None, agent: None };
        let outcome = tokio::select! {
            outcome = daemons.supervise(&self) => outcome,
            () = end => Ok(()),
        };
        fs::remove_file(endpoints_file(&daemons.data)).ok();
        // The agent goes first, so that its last report has somewhere to go.
        for daemon in [daemons.agent, daemons.controller].into_iter().flatten() {
            daemon.stop().await;
        }
        outcome.and(subtree.dissolve())
    }
}

pub fn endpoints_file(data: &DataDir) -> PathBuf {
    data.path().join("endpoints.json")
}

struct Daemons {
    data: DataDir,
    scope: PathBuf,
    controller: Option<Daemon>,
    agent: Option<Daemon>,
}

impl Daemons {
    async fn supervise(&mut self, up: &Up) -> anyhow::Result<()> {
        fs::remove_file(endpoints_file(&self.data)).ok();
        let url =
            self.start_controller(if up.any_port { "127.0.0.1:0" } else { DEFAULT_LISTEN }).await?;
        self.start_agent(up).await?;
        self.publish(&url)?;
        if !up.life.supervised {
            let dir = if self.data.path() == OsStr::new(DataDir::DEFAULT) {
                String::new()
            } else {
                format!(" --dir {}", self.data.path().display())
            };
            output::say(format_args!(
                "Tenantry is up at {url}, and watches the cgroup {}",
                self.scope.display()
            ));
            output::say(format_args!(
                "Try `tenantry run{dir} -w NAME -- CMD` and `tenantry top{dir}`. Ctrl-C stops it."
            ));
        }
        loop {
            tokio::select! {
                // A new agent would throttle again, which whoever killed this one may not want.
                () = Daemon::death(&mut self.agent) => output::say("the agent has died, so nothing is measured or throttled; restart `tenantry up`"),
                () = Daemon::death(&mut self.controller) => {
                    output::say("the controller has died; starting another");
                    sleep(RESTART_AFTER).await;
                    self.start_controller(url.trim_start_matches("http://")).await?;
                }
            }
            self.publish(&url)?;
        }
    }

    /// Returns its URL.
    async fn start_controller(&mut self, listen: &str) -> anyhow::Result<String> {
        let url_file = self.data.controller_url();
        fs::remove_file(&url_file).ok();
        let controller = self.controller.insert(Daemon::spawn(
            &self.data,
            &["controller", "--listen", listen].map(OsStr::new),
        )?);
        controller.wait_until(async || url_file.exists()).await?;
        Ok(fs::read_to_string(url_file)?.trim().into())
    }

    async fn start_agent(&mut self, up: &Up) -> anyhow::Result<()> {
        let mut arguments = vec!["agent".as_ref(), "--scope".as_ref(), self.scope.as_os_str()];
        arguments.extend(up.config.iter().flat_map(|file| ["--config".as_ref(), file.as_os_str()]));
        let mut controller = Cluster::in_dir(self.data.path().into()).controller().await?;
        let scope = self.scope.to_string_lossy();
        let has_joined = async || {
            let reply = answer(controller.list_hosts(HostsRequest {})).await;
            reply.is_ok_and(|reply| reply.hosts.iter().any(|host| host.scope == scope))
                && self.data.agent_socket().exists()
        };
        self.agent.insert(Daemon::spawn(&self.data, &arguments)?).wait_until(has_joined).await
    }

    fn publish(&self, url: &str) -> anyhow::Result<()> {
        let pids = |daemon: &Option<Daemon>| {
            Vec::from_iter(daemon.as_ref().and_then(|daemon| daemon.process.id()))
        };
        let endpoints = serde_json::json!({
            "controller": url,
            "cgroup": self.scope.to_string_lossy(),
            "pids": { "controller": pids(&self.controller), "agent": pids(&self.agent) },
        });
        Ok(write_atomically(
            &endpoints_file(&self.data),
            format!("{endpoints:#}\n").as_bytes(),
            0o644,
        )?)
    }
}

/// Another `tenantry`, which ends when its input closes. So it cannot outlive this process.
pub struct Daemon {
    process: Child,
    lifeline: Option<ChildStdin>,
}

impl Daemon {
    pub fn spawn(data: &DataDir, arguments: &[&OsStr]) -> anyhow::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(arguments).arg("--supervised").arg("--dir").arg(data.path());
        // In a group of its own, Ctrl-C does not reach it out of turn.
        command.env_remove("TENANTRY_CONTROLLER").process_group(0).stdin(Stdio::piped());
        let mut process = command.spawn().context("cannot start a daemon")?;
        Ok(Self { lifeline: process.stdin.take(), process })
    }

    pub async fn wait_until(
        &mut self,
        mut is_ready: impl AsyncFnMut() -> bool,
    ) -> anyhow::Result<()> {
        let started = async {
            while !is_ready().await {
                if let Some(status) = self.process.try_wait()? {
                    ensure!(status.code().is_some(), "a daemon died as it started: {status}");
                    // It has said why.
                    return Err(Failure::Quiet(1).into());
                }
                sleep(Duration::from_millis(20)).await;
            }
            Ok(())
        };
        timeout(START_WITHIN, started)
            .await
            .ok()
            .context("a daemon has not started in two minutes")?
    }

    /// Ends when the daemon in `slot` does, and empties the slot.
    async fn death(slot: &mut Option<Self>) {
        match slot {
            Some(daemon) => drop(daemon.process.wait().await),
            None => std::future::pending().await,
        }
        *slot = None;
    }

    pub async fn stop(mut self) {
        drop(self.lifeline);
        if timeout(STOP_WITHIN, self.process.wait()).await.is_err() {
            self.process.kill().await.ok();
        }
    }
}
