//! One daemon as a child process.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, ensure};
use tenantry_service::DataDir;
use tokio::process::{Child, ChildStdin, Command};
use tokio::time::{sleep, timeout};

use crate::daemons::WEBHOOK_VARIABLE;
use crate::output::Failure;

const START_TIMEOUT: Duration = Duration::from_secs(120);
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

/// Another `tenantry`, which ends when its input closes. So it cannot outlive this process.
pub struct Daemon {
    process: Child,
    stdin: Option<ChildStdin>,
}

impl Daemon {
    pub fn spawn(data: &DataDir, arguments: &[impl AsRef<OsStr>]) -> anyhow::Result<Self> {
        Self::spawn_with(data, arguments, None)
    }

    /// The webhook goes in the environment, since any user can read a process's arguments.
    fn spawn_with(
        data: &DataDir,
        arguments: &[impl AsRef<OsStr>],
        webhook: Option<&str>,
    ) -> anyhow::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(arguments).arg("--supervised").arg("--dir").arg(data.path());
        // In a group of its own, Ctrl-C does not reach it, so daemons stop in order.
        command
            .env_remove("TENANTRY_CONTROLLER")
            .env_remove("TENANTRY_ETCD")
            .env_remove(WEBHOOK_VARIABLE)
            .envs(webhook.map(|url| (WEBHOOK_VARIABLE, url)))
            .process_group(0)
            .stdin(Stdio::piped());
        let mut process = command.spawn().context("cannot start a daemon")?;
        Ok(Self { stdin: process.stdin.take(), process })
    }

    /// Starts one in `slot`, and returns what it writes to `file` once it listens.
    pub(super) async fn start_master(
        slot: &mut Option<Self>,
        data: &DataDir,
        arguments: &[impl AsRef<OsStr>],
        webhook: Option<&str>,
        file: &Path,
    ) -> anyhow::Result<String> {
        fs::remove_file(file).ok();
        let daemon = slot.insert(Self::spawn_with(data, arguments, webhook)?);
        daemon.wait_until(async || file.exists()).await?;
        Ok(fs::read_to_string(file)?.trim().into())
    }

    pub fn id(&self) -> Option<u32> {
        self.process.id()
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.process.try_wait(), Ok(None))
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
        timeout(START_TIMEOUT, started)
            .await
            .ok()
            .context("a daemon has not started in two minutes")?
    }

    /// Ends when one of `daemons` has.
    pub(super) async fn first_exit(daemons: impl Iterator<Item = &mut Self>) {
        let mut waits: Vec<_> = daemons.map(|daemon| Box::pin(daemon.process.wait())).collect();
        std::future::poll_fn(|context| {
            let has_ended = waits.iter_mut().any(|wait| wait.as_mut().poll(context).is_ready());
            if has_ended { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    pub async fn stop(mut self) {
        drop(self.stdin);
        if timeout(STOP_TIMEOUT, self.process.wait()).await.is_err() {
            self.process.kill().await.ok();
        }
    }
}

/// A master and its nodes.
#[derive(Default)]
pub struct Group {
    pub master: Option<Daemon>,
    pub nodes: Vec<Daemon>,
}

impl Group {
    pub fn all(&mut self) -> impl Iterator<Item = &mut Daemon> {
        self.master.iter_mut().chain(&mut self.nodes)
    }

    /// Tells of those that have died, by these names. Returns whether the master has.
    pub fn reap(&mut self, master: &str, node: &str) -> bool {
        for _ in self.nodes.extract_if(.., |node| node.has_ended()) {
            say!("a {node} has died; it comes back when `tenantry up` is restarted");
        }
        let dead = self.master.take_if(|master| master.has_ended());
        dead.inspect(|_| say!("the {master} has died; starting another")).is_some()
    }

    pub async fn stop(self) {
        for daemon in self.nodes.into_iter().chain(self.master) {
            daemon.stop().await;
        }
    }
}
