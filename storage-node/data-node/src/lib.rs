//! The store's data node: checksummed blocks on one disk, served over Hadoop's data transfer and
//! WebHDFS, with every byte in the workflow that asked for it.

mod block_reports;
mod gateway;
mod identity;
mod reporter;
mod rpc;
mod scanner;
mod threads;
mod transfers;
mod volume;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tenantry_access::Port;
use tenantry_hdfs::wire::NodeAddress;
use tenantry_hdfs::{Key, system};
use tenantry_service::journal::Fence;
use tenantry_service::{
    DataDir, Services, Token, advertised, make_private_folder, sync_folder, until_stopped,
};

use crate::identity::Identity;
use crate::reporter::Reporter;
use crate::threads::Threads;
use crate::transfers::Throttler;
use crate::volume::Volume;

/// How to run a data node.
pub struct Options {
    /// Where it finds the agent.
    pub dir: DataDir,
    /// Where it keeps its blocks.
    pub data: PathBuf,
    /// The RPC ports of the name node and its standbys, as `HOST:PORT` with commas.
    pub name_nodes: String,
    /// A copy of the name node's `store.token`.
    pub token_file: PathBuf,
    /// Where it serves data transfers.
    pub listen: SocketAddr,
    /// Where at the same address it serves RPC.
    pub rpc_port: u16,
    /// And where WebHDFS.
    pub http_port: u16,
    /// Whether those may take plaintext beyond loopback or beside TLS, in which nobody is authenticated.
    pub allow_plaintext: bool,
    /// The host by which others reach it, if that is not the address in `listen`.
    pub advertised_host: Option<String>,
    /// The ports by which others reach the three above, if they are remapped.
    pub advertised_ports: Option<[u16; 3]>,
    /// Its rack.
    pub rack: String,
    /// How often each replica is read to check it.
    pub scan_every: Duration,
    /// Whether a block leaves the page cache after it has been read or written.
    pub drops_cache: bool,
}

/// What the node's services share.
struct Node {
    volume: Volume,
    key: Key,
    name_nodes: String,
    identity: Mutex<Identity>,
    /// Held while commands are run.
    fence: Mutex<Fence>,
    threads: Threads,
    reads: Throttler,
    writes: Throttler,
}

/// Runs a data node until `end`. Transfers that are under way end with the process.
pub async fn run(options: Options, end: impl Future<Output = ()>) -> anyhow::Result<()> {
    let Options { data, listen, allow_plaintext, scan_every, .. } = options;
    // Only a check: a host that nobody can reach, or that the certificate lacks, fails the start.
    advertised(options.advertised_host.clone(), listen)?;
    let key = Key::derive(&Token::read(&options.token_file)?.reveal());
    let _lock = DataDir::new(data.clone()).lock("data-node")?;
    let transfer = Port::bind(listen, "--listen", allow_plaintext).await?;
    let rpc =
        Port::bind((listen.ip(), options.rpc_port).into(), "--rpc-port", allow_plaintext).await?;
    let http =
        Port::bind((listen.ip(), options.http_port).into(), "--http-port", allow_plaintext).await?;

    let (data, host) =
        (data.canonicalize()?, options.advertised_host.unwrap_or_else(|| listen.ip().to_string()));
    let blocks = data.join("blocks");
    let identity = Identity::load(&data, &blocks)?;
    make_private_folder(&blocks)?;
    sync_folder(&data)?;
    let bound = [transfer.address()?, rpc.address()?, http.address()?].map(|it| it.port());
    let [transfer_port, rpc_port, http_port] =
        options.advertised_ports.unwrap_or(bound).map(u32::from);
    let address = NodeAddress {
        ip: host.clone(),
        host,
        id: identity.node.clone(),
        transfer_port,
        rpc_port,
        http_port,
    };

    let mut volume = Volume::open(&blocks)?;
    volume.drops_cache = options.drops_cache;
    tenantry_meter::start_in(options.dir.path(), "data-node")?;
    let (reads, writes) = (Throttler::new("store.block-read"), Throttler::new("store.block-write"));
    let node = Arc::new(Node {
        volume,
        key,
        name_nodes: options.name_nodes,
        identity: identity.into(),
        fence: Mutex::default(),
        threads: Threads::default(),
        reads,
        writes,
    });
    let scanned = node.clone();
    let scan = move || system("scan").scope(|| scanner::run(&scanned, scan_every));
    std::thread::Builder::new().name("scanner".into()).spawn(scan)?;

    let mut services = Services::default();
    services.start("transfer server", until_stopped(transfers::serve(transfer, node.clone())));
    let (methods, control) = (Arc::new(rpc::Methods(node.clone())), rpc::control(node.clone()));
    services.start("RPC server", until_stopped(tenantry_hdfs::rpc::serve(rpc, methods, control)));
    services.start("HTTP server", |stop| {
        gateway::serve(http, address.host.clone(), node.clone(), stop)
    });
    for name_node in node.name_nodes.split(',').enumerate() {
        let reporter =
            Reporter::new(node.clone(), name_node, address.clone(), options.rack.clone());
        services.start("reporter", |stop| async move {
            let watched = stop.clone();
            let reporting = tokio::task::spawn_blocking(move || {
                system("heartbeats").scope(|| reporter.run(&watched))
            });
            // It may be waiting for a name node that does not answer.
            stop.run_until_cancelled(reporting).await.unwrap_or(Ok(Ok(())))?
        });
    }
    let outcome = services.run_until(end).await;
    tenantry_meter::flush();
    outcome
}
