//! The store's name node: the directory tree, the blocks' places and the writers' leases, served
//! over Hadoop's RPC and WebHDFS.
//!
//! `namesystem` is the state and its rules. `shell` puts it behind a lock, handlers and the journal.

mod blocks;
mod caller;
mod image;
mod keeper;
mod leases;
mod log;
mod namesystem;
mod retries;
mod rpc;
mod shell;
mod table;
mod tree;
mod turns;
mod upkeep;
mod web;

mod edits {
    include!(concat!(env!("OUT_DIR"), "/edits.rs"));
}

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;

use anyhow::Context;
use tenantry_hdfs::Key;
use tenantry_service::journal::EmbeddedJournal;
use tenantry_service::{DataDir, Services, Token, bind, until_stopped, write_atomically};
use tokio::sync::mpsc;

use crate::caller::Users;
use crate::keeper::Keeper;
pub use crate::namesystem::Settings;
use crate::namesystem::{Namesystem, Now};
use crate::shell::Shell;

/// How to run a name node.
pub struct Options {
    /// Where it keeps its data, and finds the agent.
    pub dir: DataDir,
    /// Where it serves RPC.
    pub listen: SocketAddr,
    /// Where it serves WebHDFS, metrics and its status page.
    pub http: SocketAddr,
    /// Whether those may be beyond loopback, although nobody is authenticated.
    pub allow_plaintext: bool,
    /// The workflows of the users who are not to have one of their own name.
    pub workflows: BTreeMap<String, String>,
    /// Whether replies go out as they are ready, where workflows would otherwise take turns.
    pub fifo: bool,
    /// The store's defaults.
    pub settings: Settings,
}

/// Runs a name node until `end`.
pub async fn run(options: Options, end: impl Future<Output = ()>) -> anyhow::Result<()> {
    let Options { dir, listen, http, allow_plaintext, workflows, fifo, settings } = options;
    let _lock = dir.lock("name-node")?;
    let rpc = bind(listen, "--listen", allow_plaintext).await?;
    let http = bind(http, "--http", allow_plaintext).await?;
    let key = Key::derive(&Token::keep(&dir.store_token())?.reveal());

    let folder = dir.path().join("name-node");
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)
        .with_context(|| format!("cannot make {}", folder.display()))?;
    let journal = EmbeddedJournal::open(&folder.join("journal"))?;
    [&folder, dir.path()].into_iter().try_for_each(|made| File::open(made)?.sync_all())?;
    let users = Users::new(workflows);
    let mut namesystem = Namesystem::new(settings, key.clone(), fastrand::Rng::new(), Now::read());
    let keeper = Keeper::load(folder, journal, &mut namesystem).await?;
    namesystem.start(users.superuser(), Now::read());

    tenantry_meter::start_in(dir.path(), "name-node")?;
    let (saves, asked_to_save) = mpsc::channel(1);
    let shell = Arc::new(Shell::new(namesystem, users, saves, !fifo)?);
    let (rpc_address, http_address) = (rpc.local_addr()?, http.local_addr()?);

    let mut services = Services::default();
    services.start("journal", |stop| keeper.run(shell.clone(), asked_to_save, stop));
    services.start("upkeep", until_stopped(upkeep::run(shell.clone(), key)));
    let methods = Arc::new(rpc::Methods::new(shell.clone()));
    services.start("RPC server", until_stopped(tenantry_hdfs::rpc::serve(rpc, methods)));
    services.start("HTTP server", until_stopped(web::serve(http, shell)));

    let urls = format!("hdfs://{rpc_address}\nhttp://{http_address}\n");
    write_atomically(&dir.name_node_urls(), urls.as_bytes(), 0o644)?;
    tracing::info!("the name node listens on hdfs://{rpc_address} and http://{http_address}");
    let outcome = services.run_until(end).await;
    std::fs::remove_file(dir.name_node_urls()).ok();
    tenantry_meter::flush();
    outcome
}
