//! The controller: it merges what agents report, keeps history and limits, runs the policy, and
//! splits each limit across the hosts in its scope.
//!
//! `core` owns the state and takes one event at a time. `api` turns calls into events, and
//! `ledger::archive` writes history on a thread of its own, so that a slow disk delays no limit.

mod api;
mod core;
mod fleet;
mod ledger;
mod limits;
mod masters;
mod refusal;
mod steering;
mod summary;

use std::fs;
use std::net::SocketAddr;

use tenantry_service::journal::EmbeddedJournal;
use tenantry_service::{DataDir, Services, Token, bind, check_exposure, write_atomically};

use crate::core::Core;
pub use crate::ledger::Preview;
use crate::ledger::archive::Archivist;
use crate::limits::JournaledBook;
pub use crate::limits::parse_policy;
pub use crate::masters::MasterAddresses;
use crate::masters::Masters;

/// How to run a controller.
pub struct Options {
    /// Where its state, socket and token are.
    pub dir: DataDir,
    /// Where it serves gRPC, JSON, metrics and the dashboard.
    pub listen: SocketAddr,
    /// Whether `listen` may be beyond loopback, although nothing is encrypted.
    pub allow_plaintext: bool,
    /// The most disk space for history.
    pub history_bytes: u64,
    /// Whom it asks about the store and about jobs.
    pub masters: MasterAddresses,
}

/// Runs a controller until `end`.
pub async fn run(options: Options, end: impl Future<Output = ()>) -> anyhow::Result<()> {
    let Options { dir, listen, allow_plaintext, history_bytes, masters } = options;
    check_exposure(listen, allow_plaintext)?;
    let lock = dir.lock("controller")?;
    let tcp = bind(listen, "--listen", allow_plaintext).await?;
    let token = Token::keep(&dir.token())?;
    let book = JournaledBook::open(EmbeddedJournal::open(&dir.path().join("limits.redb"))?).await?;
    let (archivist, archive, cursors) =
        Archivist::open(&dir.path().join("history.redb"), history_bytes)?;
    let (core, handle) = Core::new(book, archive, cursors);
    let masters = Masters::new(masters, &dir);
    let unix = lock.listen(&dir.controller_socket(), 0o600)?;
    let url = url_of(tcp.local_addr()?);
    write_atomically(&dir.controller_url(), format!("{url}\n").as_bytes(), 0o644)?;

    let mut services = Services::default();
    services.start("archive", |stop| archivist.run(stop));
    services.start("core", |stop| core.run(stop));
    services.start("API", |stop| api::serve(tcp, unix, token, handle, masters, stop));
    tracing::info!("the controller listens on {url}");
    let outcome = services.run_until(end).await;

    // Left behind, these would only send commands to a place where nobody answers.
    fs::remove_file(dir.controller_url()).ok();
    fs::remove_file(dir.controller_socket()).ok();
    outcome
}

/// How commands on this host reach a listener.
fn url_of(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip([127, 0, 0, 1].into());
    }
    format!("http://{address}")
}
