//! The controller: it merges what agents report, keeps history and limits, runs the policy, and
//! splits each limit across the hosts in its scope.
//!
//! `core` owns the state and takes one event at a time. `api` turns calls into events. `queries` reads
//! and `usage::worker` writes on other threads, so that neither delays a limit.
//!
//! A standby gets the agents' reports too, so it has the history and demands once elected.

mod agent_link;
mod api;
mod core;
mod declared;
mod fleet;
mod kubernetes;
mod limits;
mod masters;
mod policy_runner;
mod queries;
mod records;
mod replica;
mod streams;
mod usage;
mod validate;
mod webhook;

mod stored {
    include!(concat!(env!("OUT_DIR"), "/stored.rs"));
}

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::pin;

use tenantry_access::{Port, check_exposure};
use tenantry_kubernetes::ApiServer;
use tenantry_service::journal::{Election, Journal, Master};
use tenantry_service::{DataDir, Services, Token, heap, until_stopped};

use crate::api::Api;
use crate::core::Core;
use crate::kubernetes::Kubernetes;
use crate::limits::LimitStore;
pub use crate::limits::{parse_limits, parse_policy, write_limits};
pub use crate::masters::MasterAddresses;
use crate::masters::Masters;
use crate::queries::Queries;
use crate::records::Records;
use crate::replica::LimitReplica;
use crate::streams::Streams;
pub use crate::usage::Preview;
use crate::usage::worker::HistoryWorker;
pub use crate::webhook::Webhook;

/// How to run a controller.
pub struct Options {
    /// Where its state, socket and token are.
    pub dir: DataDir,
    /// Where it serves gRPC, JSON, metrics and the dashboard.
    pub listen: SocketAddr,
    /// Whether `listen` may take plaintext beyond loopback, or beside TLS.
    pub allow_plaintext: bool,
    /// How it finds other controllers, if there may be any.
    pub election: Option<Election>,
    /// The most disk space for history.
    pub history_bytes: u64,
    /// Whom it asks about the store and about jobs.
    pub masters: MasterAddresses,
    /// Whom it tells of incidents.
    pub webhook: Option<Webhook>,
    /// The kubeconfig with which it watches annotations and posts Events. A pod needs none.
    pub kubeconfig: Option<PathBuf>,
    /// Whether those Events may name work outside their own namespace.
    pub names_neighbours: bool,
}

/// Runs a controller until `end`.
pub async fn run(options: Options, end: impl Future<Output = ()>) -> anyhow::Result<()> {
    let Options { dir, listen, allow_plaintext, election, history_bytes, masters, webhook, .. } =
        options;
    check_exposure(listen, allow_plaintext)?;
    let api_server = ApiServer::find(options.kubeconfig.as_deref()).await?;
    let lock = Master::Controller.lock(&dir)?;
    let tcp = Port::bind(listen, "--listen", allow_plaintext).await?;
    let (address, mut end) = (tcp.address()?, pin!(end));
    let opened = Journal::open(Master::Controller, &dir, election, address, &mut end);
    let Some(journal) = opened.await? else { return Ok(()) };
    let token = Token::ensure(&dir.token())?;
    let (to_webhook, incidents) = Webhook::queue();
    let to_webhook = webhook.is_some().then_some(to_webhook);
    let (records, usage_bytes) =
        Records::open(&dir.path().join("records"), history_bytes, to_webhook);
    let (worker, history, cursors) = HistoryWorker::open(dir.path(), usage_bytes)?;
    let (stores, sync_loop) = (records.stores.clone(), records.sync_loop());
    let (kubernetes, events) =
        api_server.map(|it| Kubernetes::new(it, dir.path(), options.names_neighbours)).unzip();
    let objects = kubernetes.as_ref().map(Kubernetes::last_known).unwrap_or_default();
    let (core, handle) = Core::new(Streams::new(history, cursors), records, objects, events);
    let data_folder = std::path::absolute(dir.path())?.to_string_lossy().into_owned();
    let queries =
        Queries::new(handle.clone(), stores, Some(data_folder).filter(|it| it != DataDir::DEFAULT));
    let masters = Masters::new(masters, &dir);
    let unix = lock.listen(&dir.controller_socket(), 0o600)?;

    let mut services = Services::default();
    services.start("heap trimming", until_stopped(heap::trim_periodically()));
    services.start("history", |stop| worker.run(stop));
    services.start("records", |stop| sync_loop.run(stop));
    if let Some(webhook) = webhook {
        services.start("webhook", |stop| webhook.run(incidents, stop));
    }
    services.start("core", |stop| core.run(stop));
    if let Some(kubernetes) = kubernetes {
        kubernetes.start(&mut services, handle.clone());
    }
    let replica = LimitReplica { store: LimitStore::default(), core: handle.clone() };
    services.start("journal", |stop| journal.clone().run(replica, stop));
    let api = |stop| Api { core: handle, queries, journal: journal.clone(), masters, stop };
    services.start("API", |stop| api(stop).serve(tcp, unix, token));
    let url = format!("{}://{}", tenantry_access::scheme(), tenantry_service::local(address));
    let outcome = journal.serve(services, &lock, &dir.controller_url(), &[url], end).await;

    // Left behind, this would only send commands to a place where nobody answers.
    fs::remove_file(dir.controller_socket()).ok();
    outcome
}
