//! The store's name node: the namespace, block locations and leases, over Hadoop's RPC and WebHDFS.
//!
//! `namesystem` is the state and its rules. `server` puts it behind a lock, handlers and the journal.

mod acl;
mod attributes;
mod blocks;
mod caller;
mod control;
mod edit_log;
mod fair_queue;
mod image;
mod inode;
mod journal_replica;
mod leases;
mod monitor;
mod namesystem;
mod retry_cache;
mod rpc;
mod server;
mod status_encoder;
mod table;
mod tree;
mod web;

mod edits {
    include!(concat!(env!("OUT_DIR"), "/edits.rs"));
}

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use tenantry_access::{Ownership, Port, scheme};
use tenantry_hdfs::Key;
use tenantry_service::journal::{Election, Journal, Master};
use tenantry_service::{DataDir, Services, Stop, Token, local};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use crate::caller::Users;
use crate::fair_queue::FairQueue;
use crate::journal_replica::JournalReplica;
pub use crate::namesystem::Settings;
use crate::namesystem::{Namesystem, Now};
use crate::server::Server;

/// Threads that are not all busy wake one another and pass connections back and forth, which costs a
/// call a third more CPU. And the namespace has one lock, so more would gain little.
const CPUS_PER_RPC_THREAD: usize = 4;
const MAX_RPC_THREADS: usize = 8;

/// How to run a name node.
pub struct Options {
    /// Where it keeps its data, and finds the agent.
    pub dir: DataDir,
    /// Where it serves RPC.
    pub listen: SocketAddr,
    /// Where it serves WebHDFS, metrics and its status page.
    pub http: SocketAddr,
    /// Whether those may take plaintext beyond loopback or beside TLS, in which nobody is authenticated.
    pub allow_plaintext: bool,
    /// A name of this host, beside its own, by which WebHDFS on loopback may be called.
    pub advertised_host: Option<String>,
    /// How it finds other name nodes, if there may be any.
    pub election: Option<Election>,
    /// Whose each workflow is.
    pub ownership: Ownership,
    /// Whether replies go out as they are ready, and not through the fair queue.
    pub fifo: bool,
    /// The store's defaults.
    pub settings: Settings,
}

/// Runs a name node until `end`.
pub async fn run(options: Options, end: impl Future<Output = ()>) -> anyhow::Result<()> {
    let Options { dir, listen, http, allow_plaintext, election, settings, .. } = options;
    let lock = Master::NameNode.lock(&dir)?;
    let rpc = Port::bind(listen, "--listen", allow_plaintext).await?;
    let http = Port::bind(http, "--http", allow_plaintext).await?;
    let (rpc_address, http_address, mut end) = (rpc.address()?, http.address()?, pin!(end));
    let opened = Journal::open(Master::NameNode, &dir, election, http_address, &mut end);
    let Some(journal) = opened.await? else { return Ok(()) };
    let key = Key::derive(&Token::ensure(&dir.store_token())?.reveal());

    let mut namesystem = Namesystem::new(settings, key.clone(), fastrand::Rng::new(), Now::read());
    namesystem.has_standbys = journal.is_shared();
    tenantry_meter::start_in(dir.path(), "name-node")?;
    let cpus = std::thread::available_parallelism()?.get();
    let rpc_threads = cpus.div_ceil(CPUS_PER_RPC_THREAD).min(MAX_RPC_THREADS);
    let (savers, saves) = mpsc::channel(1);
    let server = Arc::new(Server::new(
        namesystem,
        Users::new(options.ownership),
        key.clone(),
        journal.clone(),
        savers,
        (!options.fifo).then(|| FairQueue::new(rpc_threads)),
    )?);

    let mut services = Services::default();
    let replica = JournalReplica { server: server.clone(), saves };
    services.start("journal", |stop| journal.clone().run(replica, stop));
    let (methods, gate) = (Arc::new(rpc::Methods::new(server.clone())), journal.clone());
    let control = control::routes(server.clone(), http_address.port());
    let serve_rpc = async move {
        gate.ready().await;
        tenantry_hdfs::rpc::serve(rpc, methods, control).await;
    };
    services.start("RPC server", |stop| on_own_runtime(rpc_threads, serve_rpc, stop));
    services.start("HTTP server", |stop| web::serve(http, options.advertised_host, server, stop));

    let hdfs = format!("hdfs://{}", local(rpc_address));
    let webhdfs = format!("{}://{}", scheme(), local(http_address));
    let outcome =
        journal.serve(services, &lock, &dir.name_node_urls(), &[hdfs, webhdfs], end).await;
    tenantry_meter::flush();
    outcome
}

/// A long call then holds up neither the journal nor the renewal of the leader's lease.
async fn on_own_runtime(
    threads: usize,
    service: impl Future<Output = ()> + Send + 'static,
    stop: Stop,
) -> anyhow::Result<()> {
    let run = move || {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(threads).thread_name("rpc").enable_all().build()?;
        runtime.block_on(stop.run_until_cancelled(service));
        runtime.shutdown_background();
        Ok(())
    };
    spawn_blocking(run).await?
}
