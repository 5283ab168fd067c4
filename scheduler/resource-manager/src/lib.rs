//! The resource manager: it grants the nodes' CPU and memory to applications, and keeps a master
//! running for each.
//!
//! `cluster` is the state, with no I/O and no clock. `core` feeds it from one queue of events, and
//! writes its changes to the journal before anybody hears of them. `web` turns calls into events.

mod cluster;
mod core;
mod janitor;
mod ledger;
mod web;

use std::net::SocketAddr;

use tenantry_service::journal::EmbeddedJournal;
use tenantry_service::{DataDir, Services, Token, bind, until_stopped, write_atomically};

pub use crate::cluster::Settings;
use crate::core::Core;
use crate::ledger::Ledger;

/// How to run a resource manager.
pub struct Options {
    /// Where its journal and its secrets are.
    pub dir: DataDir,
    /// Where it serves.
    pub listen: SocketAddr,
    /// Whether that may be beyond loopback.
    pub allow_plaintext: bool,
    /// How it shares the nodes.
    pub settings: Settings,
}

/// Runs a resource manager until `end`. Containers go on without it.
pub async fn run(options: Options, end: impl Future<Output = ()>) -> anyhow::Result<()> {
    let Options { dir, listen, allow_plaintext, settings } = options;
    let _lock = dir.lock("resource-manager")?;
    let listener = bind(listen, "--listen", allow_plaintext).await?;
    let (token, secret) = (Token::keep(&dir.token())?, Token::keep(&dir.scheduler_token())?);
    let journal = EmbeddedJournal::open(&dir.path().join("resource-manager.redb"))?;
    let (ledger, records) = Ledger::open(journal).await?;
    let (core, handle) = Core::new(ledger, records, settings)?;

    let url = format!("http://{}", listener.local_addr()?);
    write_atomically(&dir.resource_manager_url(), format!("{url}\n").as_bytes(), 0o644)?;
    tracing::info!("the resource manager listens on {url}");
    let mut services = Services::default();
    services.start("scheduler", |stop| core.run(stop));
    services.start("HTTP server", until_stopped(web::serve(listener, handle, token, secret)));
    let outcome = services.run_until(end).await;
    std::fs::remove_file(dir.resource_manager_url()).ok();
    outcome
}
