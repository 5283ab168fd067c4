//! `tenantry agent`, `tenantry controller` and the guardian.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::ensure;
use bytesize::ByteSize;
use clap::Args;
use tenantry_access::Credentials;
use tenantry_agent::Config;
use tenantry_controller::{MasterAddresses, Webhook};
use tenantry_model::Label;
use tenantry_rpc::Address;
use tenantry_service::Token;
use tenantry_yarn::store::authority;
use tokio::sync::{Notify, watch};
use tracing::Level;

use crate::cluster::Cluster;
use crate::election::Election;
use crate::lifecycle::Lifecycle;
use crate::logging;
use crate::output::Failure;

pub const DEFAULT_LISTEN: &str = "127.0.0.1:7420";
pub const WEBHOOK_VARIABLE: &str = "TENANTRY_INCIDENT_WEBHOOK";
/// For the history and the recorder, which need some room for the data that they are still writing.
const MIN_STORAGE: ByteSize = ByteSize::mib(16);

#[derive(Args)]
pub struct Agent {
    /// Measure and throttle only this cgroup and its descendants
    #[arg(long, value_name = "CGROUP", default_value = "/")]
    scope: PathBuf,
    /// The config file [default: /etc/tenantry/agent.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The host name to report under [default: `host` in the config file, or the system's]
    #[arg(long)]
    host: Option<Label>,
    #[command(flatten)]
    recording: Recording,
    #[command(flatten)]
    kubernetes: Kubernetes,
    /// Serve the metrics unencrypted on a non-loopback address, or in addition to TLS
    #[arg(long)]
    allow_plaintext: bool,
    /// Validate the config file and exit
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    lifecycle: Lifecycle,
}

#[derive(Args)]
pub struct Controller {
    /// Where to serve gRPC, JSON, metrics and the dashboard
    #[arg(long, value_name = "ADDRESS", default_value = DEFAULT_LISTEN)]
    listen: SocketAddr,
    /// Accept unencrypted connections on non-loopback addresses, or in addition to TLS
    #[arg(long)]
    allow_plaintext: bool,
    #[command(flatten)]
    history: History,
    #[command(flatten)]
    kubernetes: Kubernetes,
    #[command(flatten)]
    events: Events,
    /// The name node's HTTP addresses, for the dashboard [default: the one that runs in --dir]
    #[arg(long, value_name = "URLS", value_delimiter = ',', value_parser = http_address)]
    name_node_http: Vec<String>,
    /// The resource manager's addresses, for the dashboard [default: the one that runs in --dir]
    #[arg(long, value_name = "URLS", value_delimiter = ',', value_parser = http_address)]
    resource_manager: Vec<String>,
    /// A copy of that resource manager's `token`, needed to reach it on another host without TLS
    #[arg(long, value_name = "FILE", requires = "resource_manager")]
    resource_manager_token_file: Option<PathBuf>,
    #[command(flatten)]
    election: Election,
    #[command(flatten)]
    lifecycle: Lifecycle,
}

/// The agent's flags that `up` has too.
#[derive(Args)]
pub struct Recording {
    /// The maximum disk space for this host's recording of usage, waits and latency
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = storage_size)]
    pub recorder_size: u64,
    /// Where to serve this host's Prometheus metrics, such as 127.0.0.1:7421 [default: off]
    #[arg(long, value_name = "ADDRESS")]
    pub metrics_listen: Option<SocketAddr>,
}

/// The controller's flags that `up` has too.
#[derive(Args)]
pub struct History {
    /// The maximum disk space for usage history, which determines its retention
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = storage_size)]
    pub history_size: u64,
    /// POST each incident to this URL as JSON, when it opens and when it ends
    // It is parsed later, since the error of a value parser repeats the value, which is a secret.
    #[arg(long, value_name = "URL", env = WEBHOOK_VARIABLE, hide_env_values = true)]
    pub incident_webhook: Option<String>,
}

/// For the agent, the controller and `up`.
#[derive(Args)]
pub struct Kubernetes {
    /// Watch pods through the Kubernetes API server of this kubeconfig [default: in a pod, its own cluster's]
    #[arg(long, value_name = "FILE", env = "TENANTRY_KUBECONFIG")]
    pub kubeconfig: Option<PathBuf>,
}

/// For the controller and `up`.
#[derive(Args)]
pub struct Events {
    /// Let the Events on a pod name workloads outside its namespace
    #[arg(long)]
    pub name_neighbours: bool,
}

impl Kubernetes {
    /// As arguments for a daemon.
    pub fn arguments(&self) -> impl Iterator<Item = &OsStr> {
        self.kubeconfig.iter().flat_map(|file| ["--kubeconfig".as_ref(), file.as_os_str()])
    }
}

impl History {
    pub fn webhook(&self) -> Result<Option<Webhook>, Failure> {
        let url = self.incident_webhook.as_deref().filter(|url| !url.trim().is_empty());
        let bad_usage = |why| Failure::BadUsage(format!("--incident-webhook: {why}"));
        url.map(str::parse).transpose().map_err(bad_usage)
    }
}

impl Agent {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let config = Config::load(self.config.as_deref())?;
        if self.check {
            return Ok(());
        }
        let (configs, heartbeat) = (watch::Sender::new(config.clone()), Arc::new(Notify::new()));
        let dir = cluster.data();
        let mut controllers = cluster.controller.clone();
        if controllers.is_empty() {
            controllers.push(Address::Unix(dir.controller_socket()));
        }
        let has_certificate = Credentials::current().is_some_and(|own| own.identity.is_some());
        let needs_token = controllers.iter().any(|address| matches!(address, Address::Http(_)))
            && (cluster.token_file.is_some() || !has_certificate);
        let options = tenantry_agent::Options {
            host: self.host.map_or_else(|| config.host(), Ok)?,
            token_file: needs_token
                .then(|| cluster.token_file.clone().unwrap_or_else(|| dir.token())),
            scope: self.scope,
            dir,
            config: configs.subscribe(),
            watchdog: heartbeat.clone(),
            controllers,
            kubeconfig: self.kubernetes.kubeconfig,
            recorder_bytes: self.recording.recorder_size,
            metrics_listen: self.recording.metrics_listen,
            allow_plaintext: self.allow_plaintext,
        };
        let reload = move || {
            let next = Config::load(self.config.as_deref())?;
            if next.host().ok() != config.host().ok() {
                tracing::warn!("a new `host` takes effect only when the agent restarts");
            }
            configs.send_replace(next);
            Ok(())
        };
        tenantry_agent::run(options, self.lifecycle.begin_with(reload, Some(heartbeat))?).await
    }
}

impl Controller {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let token = self.resource_manager_token_file.as_deref().map(Token::read).transpose()?;
        let options = tenantry_controller::Options {
            dir: cluster.data(),
            listen: self.listen,
            allow_plaintext: self.allow_plaintext,
            election: self.election.check(self.allow_plaintext)?,
            history_bytes: self.history.history_size,
            webhook: self.history.webhook()?,
            kubeconfig: self.kubernetes.kubeconfig,
            names_neighbours: self.events.name_neighbours,
            masters: MasterAddresses {
                name_node: self.name_node_http,
                resource_manager: self.resource_manager,
                resource_manager_token: token,
            },
        };
        tenantry_controller::run(options, self.lifecycle.begin()?).await
    }
}

pub fn guardian(journal: &Path) -> anyhow::Result<()> {
    // Throttles have to be undone with a log or without.
    logging::start(Level::WARN).ok();
    tenantry_agent::guard(journal)
}

fn http_address(text: &str) -> anyhow::Result<String> {
    authority(text, "http")
}

fn storage_size(text: &str) -> anyhow::Result<u64> {
    let size = ByteSize(crate::flags::size(text)?);
    ensure!(size >= MIN_STORAGE, "it needs at least {MIN_STORAGE}");
    Ok(size.as_u64())
}
