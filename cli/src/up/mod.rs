//! `tenantry up`: every daemon on this machine, each in a process of its own.

mod daemon;
mod hadoop_conf;
mod scheduler;
mod store;

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use tenantry_agent::{Config, Subtree};
use tenantry_api::v1::HostsRequest;
use tenantry_service::{DataDir, write_atomically};
use tokio::time::sleep;

pub use self::daemon::Daemon;
use self::scheduler::Scheduler;
use self::store::Store;
use crate::cluster::{Cluster, answer};
use crate::daemons::{DEFAULT_LISTEN, Events, History, Kubernetes, Recording};
use crate::lifecycle::Lifecycle;
use crate::output::{self, Failure};
use crate::ownership::{QueueOwners, WorkflowOwners};

const ANY_PORT: &str = "127.0.0.1:0";
const RESTART_DELAY: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Up {
    /// Listen on any free port, so that several can run at once
    #[arg(long)]
    any_port: bool,
    /// Also start the store and the scheduler, with this many nodes (up to 7)
    // An agent serves 16 daemons in one cgroup, and each node is two.
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=7))]
    nodes: u8,
    /// One of the scheduler's queues, and its weight
    #[arg(long = "queue", value_name = "NAME=WEIGHT", value_parser = crate::scheduler::queue, requires = "nodes")]
    queues: Vec<(String, f64)>,
    #[command(flatten)]
    workflow_owners: WorkflowOwners,
    #[command(flatten)]
    queue_owners: QueueOwners,
    /// The cgroup to measure, or / for the whole host [default: a new one, for `run` and `attach --move`]
    #[arg(long, value_name = "CGROUP")]
    scope: Option<PathBuf>,
    /// The agent's config file [default: /etc/tenantry/agent.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    recording: Recording,
    #[command(flatten)]
    history: History,
    #[command(flatten)]
    kubernetes: Kubernetes,
    #[command(flatten)]
    events: Events,
    #[command(flatten)]
    lifecycle: Lifecycle,
}

impl Up {
    fn replication(&self) -> u8 {
        self.nodes.min(3)
    }

    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        tenantry_agent::require_root("run the agent")?;
        anyhow::ensure!(
            cluster.tls.is_none(),
            "`up` stays on loopback and speaks no TLS; run it without --tls or TENANTRY_TLS"
        );
        Config::load(self.config.as_deref())?;
        self.history.webhook()?;
        if self.recording.metrics_listen.is_some_and(|address| !address.ip().is_loopback()) {
            let why =
                "`up` stays on loopback; give --metrics-listen an address such as 127.0.0.1:7421";
            return Err(Failure::BadUsage(why.into()).into());
        }
        let end = self.lifecycle.begin_in_foreground()?;
        let data = cluster.data();
        let _lock = data.lock("up")?;
        data.lock("controller").and(data.lock("agent"))?;
        let subtree = match &self.scope {
            Some(scope) => Subtree::use_existing(scope)?,
            None => Subtree::make("up", &data.fingerprint()?)?,
        };

        let mut daemons = Daemons {
            data,
            scope: subtree.path().into(),
            controller: None,
            agent: None,
            store: Store::default(),
            scheduler: Scheduler::default(),
        };
        let outcome = tokio::select! {
            outcome = daemons.supervise(&self) => outcome,
            () = end => Ok(()),
        };
        fs::remove_file(endpoints_file(&daemons.data)).ok();
        // Each goes before the one that it reports to, so that its last report is received.
        daemons.scheduler.daemons.stop().await;
        daemons.store.daemons.stop().await;
        for daemon in [daemons.agent, daemons.controller].into_iter().flatten() {
            daemon.stop().await;
        }
        outcome.and(subtree.remove())
    }
}

pub fn endpoints_file(data: &DataDir) -> PathBuf {
    data.path().join("endpoints.json")
}

/// Each node has an address of its own on loopback, so that a task can tell which has its data.
fn node_address(number: u8) -> String {
    format!("127.0.1.{number}:0")
}

struct Daemons {
    data: DataDir,
    scope: PathBuf,
    controller: Option<Daemon>,
    agent: Option<Daemon>,
    store: Store,
    scheduler: Scheduler,
}

impl Daemons {
    async fn supervise(&mut self, up: &Up) -> anyhow::Result<()> {
        fs::remove_file(endpoints_file(&self.data)).ok();
        let url =
            self.start_controller(up, if up.any_port { ANY_PORT } else { DEFAULT_LISTEN }).await?;
        self.start_agent(up).await?;
        if up.nodes > 0 {
            self.store.start(up, &self.data).await?;
            self.scheduler.start(up, &self.data, &self.scope).await?;
        }
        self.write_hadoop_conf(up)?;
        self.publish(&url)?;
        if !up.lifecycle.supervised {
            let dir = if self.data.path() == OsStr::new(DataDir::DEFAULT) {
                String::new()
            } else {
                format!(" --dir {}", self.data.path().display())
            };
            say!("Tenantry is up at {url}, and watches the cgroup {}", self.scope.display());
            say!("The dashboard is at {url}/");
            if let Some([hdfs, webhdfs]) = &self.store.urls {
                say!("The store is at {hdfs} and {webhdfs}; see `tenantry fs{dir} --help`");
            }
            if let Some(yarn) = &self.scheduler.url {
                say!("The scheduler is at {yarn}; see `tenantry job{dir} --help`");
                let folder = std::path::absolute(self.data.hadoop_conf())?;
                let folder = folder.display();
                say!(
                    "For Spark and Hadoop: export HADOOP_CONF_DIR={folder} SPARK_CONF_DIR={folder}"
                );
            }
            say!(
                "Try `tenantry run{dir} -w NAME -- CMD` and `tenantry top{dir}`. Ctrl-C stops it."
            );
        }
        loop {
            let own = self.controller.iter_mut().chain(&mut self.agent);
            Daemon::first_exit(
                own.chain(self.store.daemons.all()).chain(self.scheduler.daemons.all()),
            )
            .await;
            // A new agent would throttle again, which whoever killed this one may not want.
            if self.agent.take_if(|agent| agent.has_ended()).is_some() {
                output::say(
                    "the agent has died, so nothing is measured or throttled; restart `tenantry up`",
                );
            }
            if self.controller.take_if(|controller| controller.has_ended()).is_some() {
                output::say("the controller has died; starting another");
                sleep(RESTART_DELAY).await;
                self.start_controller(up, url.trim_start_matches("http://")).await?;
            }
            self.store.restart_dead(up, &self.data).await?;
            self.scheduler.restart_dead(up, &self.data).await?;
            // Its addresses still hold, and a full disk must not end the daemons.
            self.publish(&url).unwrap_or_else(|why| say!("warning: {why:#}"));
        }
    }

    /// Returns its URL.
    async fn start_controller(&mut self, up: &Up, listen: &str) -> anyhow::Result<String> {
        let size = up.history.history_size.to_string();
        let arguments = ["controller", "--listen", listen, "--history-size", &size];
        let mut arguments = arguments.map(OsStr::new).to_vec();
        arguments.extend(up.kubernetes.arguments());
        arguments.extend(up.events.name_neighbours.then_some(OsStr::new("--name-neighbours")));
        let (webhook, file) = (up.history.incident_webhook.as_deref(), self.data.controller_url());
        Daemon::start_master(&mut self.controller, &self.data, &arguments, webhook, &file).await
    }

    async fn start_agent(&mut self, up: &Up) -> anyhow::Result<()> {
        let Recording { recorder_size, metrics_listen } = up.recording;
        let size = format!("--recorder-size={recorder_size}");
        let metrics = metrics_listen.map(|address| format!("--metrics-listen={address}"));
        let mut arguments = vec![OsStr::new("agent"), "--scope".as_ref(), self.scope.as_os_str()];
        arguments.extend([&size].into_iter().chain(&metrics).map(OsStr::new));
        arguments.extend(up.config.iter().flat_map(|file| ["--config".as_ref(), file.as_os_str()]));
        arguments.extend(up.kubernetes.arguments());
        let mut controller = Cluster::in_dir(self.data.path().into()).controller().await?;
        let scope = self.scope.to_string_lossy();
        let has_joined = async || {
            let reply = answer(controller.list_hosts(HostsRequest {})).await;
            reply.is_ok_and(|reply| reply.hosts.iter().any(|host| host.scope == scope))
                && self.data.agent_socket().exists()
        };
        self.agent.insert(Daemon::spawn(&self.data, &arguments)?).wait_until(has_joined).await
    }

    fn write_hadoop_conf(&self, up: &Up) -> anyhow::Result<()> {
        let (Some([hdfs, _]), Some(yarn)) = (&self.store.urls, &self.scheduler.url) else {
            return Ok(());
        };
        let folder = self.data.hadoop_conf();
        hadoop_conf::write(&folder, hdfs, up.replication(), yarn.trim_start_matches("http://"))
            .with_context(|| format!("cannot write {}", folder.display()))
    }

    fn publish(&self, url: &str) -> anyhow::Result<()> {
        let pids = |daemon: &Option<Daemon>| Vec::from_iter(daemon.as_ref().and_then(Daemon::id));
        let mut endpoints = serde_json::json!({
            "controller": url,
            "cgroup": self.scope.to_string_lossy(),
            "pids": { "controller": pids(&self.controller), "agent": pids(&self.agent) },
        });
        if let Some([hdfs, webhdfs]) = self.store.urls.clone() {
            (endpoints["hdfs"], endpoints["webhdfs"]) = (hdfs.into(), webhdfs.into());
            endpoints["pids"]["name-node"] = pids(&self.store.daemons.master).into();
            endpoints["pids"]["data-node"] =
                self.store.daemons.nodes.iter().filter_map(Daemon::id).collect();
        }
        if let Some(yarn) = self.scheduler.url.clone() {
            endpoints["yarn"] = yarn.into();
            endpoints["pids"]["resource-manager"] = pids(&self.scheduler.daemons.master).into();
            endpoints["pids"]["node-manager"] =
                self.scheduler.daemons.nodes.iter().filter_map(Daemon::id).collect();
        }
        Ok(write_atomically(
            &endpoints_file(&self.data),
            format!("{endpoints:#}\n").as_bytes(),
            0o644,
        )?)
    }
}
