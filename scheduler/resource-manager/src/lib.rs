//! The resource manager: it grants the nodes' CPU and memory to applications, and keeps a master
//! running for each.
//!
//! `cluster` is the state, with no I/O and no clock. `core` feeds it from one queue of events, and
//! writes its changes to the journal before any reply shows them. `web` turns calls into events.

mod cleanup;
mod cluster;
mod core;
mod issued_ids;
mod journal_state;
mod web;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use tenantry_access::{Ownership, Port, scheme};
use tenantry_service::journal::{Election, Journal, Master};
use tenantry_service::{DataDir, Services, Token, heap, until_stopped};

pub use crate::cluster::Settings;
use crate::core::SchedulerReplica;
use crate::web::{Concurrency, Server};

/// How to run a resource manager.
pub struct Options {
    /// Where its journal and its secrets are.
    pub dir: DataDir,
    /// Where it serves.
    pub listen: SocketAddr,
    /// Whether that may take plaintext beyond loopback, or beside TLS.
    pub allow_plaintext: bool,
    /// Whether other hosts may submit by YARN's RPC, as any user that they name.
    pub allow_remote_yarn: bool,
    /// How it finds other resource managers, if there may be any.
    pub election: Option<Election>,
    /// Whose each workflow and each queue is.
    pub ownership: Ownership,
    /// How it shares the nodes.
    pub settings: Settings,
}

/// Runs a resource manager until `end`. Containers go on without it.
pub async fn run(options: Options, end: impl Future<Output = ()>) -> anyhow::Result<()> {
    let Options { dir, listen, allow_plaintext, allow_remote_yarn, election, ownership, settings } =
        options;
    let lock = Master::ResourceManager.lock(&dir)?;
    let port = Port::bind(listen, "--listen", allow_plaintext).await?;
    let (address, mut end) = (port.address()?, pin!(end));
    let opened = Journal::open(Master::ResourceManager, &dir, election, address, &mut end);
    let Some(journal) = opened.await? else { return Ok(()) };
    let (token, secret) = (Token::ensure(&dir.token())?, Token::ensure(&dir.scheduler_token())?);
    let (replica, core) = SchedulerReplica::new(settings);

    let mut services = Services::default();
    services.start("heap trimming", until_stopped(heap::trim_periodically()));
    services.start("scheduler", |stop| journal.clone().run(replica, stop));
    let concurrency = Concurrency::default();
    let server = Server {
        core,
        journal: journal.clone(),
        token,
        secret,
        allow_remote_yarn,
        ownership,
        concurrency,
    };
    services.start("HTTP server", |stop| Arc::new(server).serve(port, stop));
    let url = format!("{}://{}", scheme(), tenantry_service::local(address));
    journal.serve(services, &lock, &dir.resource_manager_url(), &[url], end).await
}
