//! The agent: it names a host's cgroups, reports what each workflow uses, and enforces the shares
//! that the controller grants.
//!
//! `engine` reads the host through `observe`, and changes it through `throttle`, which writes every
//! change down in `undo` first. `controller_client`, `local` and `daemons` connect it to the
//! controller, to commands and to metered daemons. `recorder` keeps what it has reported.

mod attach;
mod call_queue;
mod config;
mod controller_client;
mod daemons;
mod desired_state;
mod doctor;
mod engine;
mod host;
mod inventory;
mod local;
mod managed_cgroups;
mod naming;
mod netfilter;
mod observe;
mod overrides;
mod recorder;
mod socket_activation;
mod split;
mod spool;
mod throttle;
mod tree;
mod undo;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use tenantry_access::Port;
use tenantry_api::v1::Host;
use tenantry_kubernetes::{ApiServer, Selection, Watcher};
use tenantry_model::Label;
use tenantry_rpc::Address;
use tenantry_service::{DataDir, Services, Token, heap, until_stopped};
use tokio::sync::{Notify, watch};

use crate::attach::Attacher;
pub use crate::config::Config;
use crate::controller_client::ControllerClient;
use crate::daemons::MeterListener;
use crate::desired_state::ReceivedState;
pub use crate::doctor::{Check, Verdict, check_host};
use crate::engine::{Channels, Engine};
pub use crate::host::devices::device_under;
pub use crate::host::require_root;
use crate::local::Local;
pub use crate::managed_cgroups::Subtree;
use crate::naming::attachments::Attachments;
use crate::naming::splits::Splits;
pub use crate::observe::Observer;
use crate::recorder::{Exporter, Recorder};
use crate::spool::Spool;
use crate::undo::Journal;
pub use crate::undo::{guard, release};

/// How to run an agent.
pub struct Options {
    /// Where its state and socket are.
    pub dir: DataDir,
    /// The cgroup whose subtree it watches.
    pub scope: PathBuf,
    /// Its rules, which may change while it runs.
    pub config: watch::Receiver<Config>,
    /// Notified about once a second, unless the agent is stuck.
    pub watchdog: Arc<Notify>,
    /// The name under which it reports.
    pub host: Label,
    /// Where it reports to: the controller, and its standbys.
    pub controllers: Vec<Address>,
    /// The file with their token, unless a Unix socket or a certificate stands in for that.
    pub token_file: Option<PathBuf>,
    /// The kubeconfig with which it watches the pods of the node called `host`. A pod needs none.
    pub kubeconfig: Option<PathBuf>,
    /// The most disk space for the recorder.
    pub recorder_bytes: u64,
    /// Where it serves `/metrics`, if anywhere.
    pub metrics_listen: Option<SocketAddr>,
    /// Whether that may take plaintext beyond loopback, or beside TLS.
    pub allow_plaintext: bool,
}

/// Runs an agent until `end`.
///
/// It starts its guardian by running this program again as `guardian JOURNAL`, which must call
/// [`guard`].
pub async fn run(options: Options, end: impl Future<Output = ()>) -> anyhow::Result<()> {
    let Options { dir, scope, config, watchdog, host, controllers, token_file, .. } = options;
    require_root("run the agent")?;
    token_file.as_deref().map(Token::read).transpose()?;
    let api_server = ApiServer::find(options.kubeconfig.as_deref()).await?;
    let mut observer = Observer::start(&scope, config.borrow().clone())?;
    let lock = Arc::new(dir.lock("agent")?);
    let attachments = Attachments::load(&dir.path().join("attachments.json"))?;
    let mut splits = Splits::load(&dir.path().join("splits.json"))?;
    observer.tree.rename(|namer| {
        (namer.attachments, namer.splits) = (attachments.clone(), splits.clone());
    });
    let watcher =
        api_server.map(|it| Watcher::new(it, Selection::Node(host.to_string()), dir.path()));
    let pods =
        watcher.as_ref().map_or_else(|| watch::channel(Arc::default()).1, Watcher::subscribe);
    observer.tree.set_pods(pods.borrow().clone());
    let (containers_sender, containers) = watch::channel(inventory::containers(&observer.tree));

    let (mut recorder, readings, recorder_handle) =
        Recorder::new(dir.path().join("recorder"), options.recorder_bytes, host.clone());
    let (desired_sender, desired) = watch::channel(ReceivedState::empty());
    let (limits_sender, limits) = watch::channel(None);
    let mut exporter = None;
    if let Some(address) = options.metrics_listen {
        let port = Port::bind(address, "--metrics-listen", options.allow_plaintext).await?;
        tracing::info!(
            "metrics are at {}://{}/metrics",
            tenantry_access::scheme(),
            port.address()?
        );
        let (host, limits, desired) = (host.clone(), limits.clone(), desired.clone());
        let metrics = recorder.metrics.insert(Arc::default()).clone();
        let token_file = token_file.clone().unwrap_or_else(|| dir.token());
        exporter = Some((Exporter { host, metrics, limits, desired, token_file }, port));
    }

    let host = Host {
        name: host.to_string(),
        version: env!("CARGO_PKG_VERSION").into(),
        scope: observer.tree.root().path.to_string_lossy().into(),
        problems: observer.problems(),
        protect: Vec::new(),
    };
    host.problems.iter().for_each(|problem| tracing::warn!("{problem}"));
    let (usage_sender, usage) = watch::channel(None);
    let mut attacher = Attacher {
        unified: observer.mounts.unified.clone(),
        scope: observer.tree.root().path.clone(),
        attachments,
    };
    let (call_sender, calls) =
        call_queue::start("attach", move |request| attacher.prepare(request))?;
    let (split_sender, splits) =
        call_queue::start("split", move |request| split::prepare(&mut splits, request))?;
    let spool = Spool::in_folder(dir.path());
    let listener = lock.listen(&dir.agent_socket(), 0o600)?;
    let meter_socket = dir.path().join(tenantry_meter_link::SOCKET);
    let meter_listener = MeterListener {
        lock: lock.clone(),
        socket: meter_socket.clone(),
        config: config.clone(),
        cgroups: observer.mounts.unified.clone(),
        scope: observer.tree.root().path.clone(),
        counter_maps: std::mem::take(&mut observer.probes.counter_maps).into(),
        daemons: observer.daemons.clone(),
        calls: call_sender.clone(),
    };
    let daemons_socket = meter_listener.listen()?;
    let channels = Channels {
        desired,
        config,
        pods,
        calls,
        splits,
        usage: usage_sender,
        readings,
        limits: limits_sender,
        containers: containers_sender,
    };
    let engine = Engine::new(observer, Journal::start(&dir, watchdog)?, spool.clone(), channels)?;
    tracing::info!("the agent watches {}", host.scope);
    let local = Local { host: host.clone(), calls: call_sender, splits: split_sender };
    let controller_client = ControllerClient {
        controllers,
        token_file,
        host,
        spool,
        usage,
        limits,
        containers,
        desired: desired_sender,
        recorder: recorder_handle,
        leader_state: Default::default(),
    };

    let mut services = Services::default();
    services.start("heap trimming", until_stopped(heap::trim_periodically()));
    services.start("controller client", |stop| controller_client.run(stop));
    services.start("recorder", |stop| recorder.run(stop));
    if let Some((exporter, port)) = exporter {
        services.start("metrics", |stop| exporter.serve(port, stop));
    }
    if let Some(watcher) = watcher {
        services.start("pod watcher", |stop| watcher.run(stop));
    }
    services.start("engine", |stop| engine.run(stop));
    services.start("agent's socket", |stop| local.serve(listener, stop));
    services.start("daemons' socket", |stop| meter_listener.serve(daemons_socket, stop));
    let outcome = services.run_until(end).await;
    for socket in [dir.agent_socket(), meter_socket] {
        std::fs::remove_file(socket).ok();
    }
    outcome
}
