//! `tenantry name-node` and `tenantry data-node`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;
use tenantry_model::Label;
use tenantry_name_node::Settings;
use tenantry_yarn::ConnectOptions;
use tenantry_yarn::store::authority;

use crate::cluster::Cluster;
use crate::election::Election;
use crate::flags;
use crate::lifecycle::Lifecycle;
use crate::ownership::WorkflowOwners;

pub const DEFAULT_RPC: &str = "127.0.0.1:8020";
pub const DEFAULT_HTTP: &str = "127.0.0.1:9870";

#[derive(Args)]
pub struct NameNode {
    /// Where to serve Hadoop's RPC and the store's gRPC
    #[arg(long, value_name = "ADDRESS", default_value = DEFAULT_RPC)]
    listen: SocketAddr,
    /// Where to serve WebHDFS, metrics and the status page
    #[arg(long, value_name = "ADDRESS", default_value = DEFAULT_HTTP)]
    http: SocketAddr,
    /// Accept unencrypted connections on non-loopback addresses, or in addition to TLS. A remote client can then act as any user
    #[arg(long)]
    allow_plaintext: bool,
    #[command(flatten)]
    owners: WorkflowOwners,
    /// The default replication factor
    #[arg(long, value_name = "COUNT", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=512))]
    replication: u16,
    /// The default block size
    #[arg(long, value_name = "SIZE", default_value = "128MiB", value_parser = block_size)]
    block_size: u64,
    /// The heartbeat timeout, after which a data node's blocks are re-replicated
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = flags::dead_after)]
    dead_after: Duration,
    /// Create /user/NAME for a user when they first write below it
    #[arg(long)]
    create_homes: bool,
    /// Reply in arrival order, as HDFS does by default, instead of fair queueing by workflow
    #[arg(long)]
    fifo: bool,
    #[command(flatten)]
    election: Election,
    #[command(flatten)]
    lifecycle: Lifecycle,
}

#[derive(Args)]
pub struct DataNode {
    /// The folder for its blocks; run one data node for each disk [default: `data-node` in --dir]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    store: Store,
    /// A copy of the name node's store.token [default: the one in --dir]
    #[arg(long, value_name = "FILE")]
    store_token: Option<PathBuf>,
    /// Where to serve data transfers
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9866")]
    listen: SocketAddr,
    /// The port for RPC, at the same address
    #[arg(long, value_name = "PORT", default_value_t = 9867)]
    rpc_port: u16,
    /// The port for WebHDFS, at the same address
    #[arg(long, value_name = "PORT", default_value_t = 9864)]
    http_port: u16,
    /// Accept unencrypted connections on non-loopback addresses, or in addition to TLS. A remote client can then act as any user
    #[arg(long)]
    allow_plaintext: bool,
    /// The name or address by which clients and other nodes reach it [default: that of --listen]
    #[arg(long, value_name = "HOST", value_parser = flags::host)]
    advertise: Option<String>,
    /// The ports at which clients and other nodes reach it, if they are remapped
    #[arg(long, value_name = "TRANSFER,RPC,HTTP", value_parser = ports)]
    advertise_ports: Option<[u16; 3]>,
    /// Its rack. A block's replicas are spread over two racks
    #[arg(long, default_value = "default-rack")]
    rack: Label,
    /// Verify the checksums of every replica this often
    #[arg(long, value_name = "TIME", default_value = "21d", value_parser = flags::period)]
    scan_every: Duration,
    /// Drop blocks from the page cache after reading or writing them
    #[arg(long)]
    drop_cache: bool,
    #[command(flatten)]
    lifecycle: Lifecycle,
}

/// How the name node is found.
#[derive(Args)]
pub struct Store {
    /// The name node's hdfs://HOST:PORT, or a comma-separated list with its standbys [default: the one that runs in --dir]
    #[arg(long, global = true, env = "TENANTRY_NAME_NODE", value_name = "URL", value_parser = |text: &str| authority(text, "hdfs"))]
    name_node: Option<String>,
}

impl Store {
    /// As `HOST:PORT`.
    pub fn address(&self, cluster: &Cluster) -> anyhow::Result<String> {
        ConnectOptions { name_node: self.name_node.clone(), ..ConnectOptions::default() }
            .name_node(&cluster.data())
    }
}

impl NameNode {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let Self { listen, http, allow_plaintext, replication, block_size, dead_after, .. } = self;
        let options = tenantry_name_node::Options {
            dir: cluster.data(),
            listen,
            http,
            allow_plaintext,
            advertised_host: self.election.advertise.clone(),
            election: self.election.check(allow_plaintext)?,
            ownership: self.owners.into_ownership(),
            fifo: self.fifo,
            settings: Settings {
                replication,
                block_size,
                dead_after,
                create_homes: self.create_homes,
            },
        };
        tenantry_name_node::run(options, self.lifecycle.begin()?).await
    }
}

impl DataNode {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let dir = cluster.data();
        let options = tenantry_data_node::Options {
            data: self.data.unwrap_or_else(|| dir.path().join("data-node")),
            name_nodes: self.store.address(cluster)?,
            token_file: self.store_token.unwrap_or_else(|| dir.store_token()),
            listen: self.listen,
            rpc_port: self.rpc_port,
            http_port: self.http_port,
            allow_plaintext: self.allow_plaintext,
            advertised_host: self.advertise,
            advertised_ports: self.advertise_ports,
            // Hadoop's clients want a path.
            rack: format!("/{}", self.rack),
            scan_every: self.scan_every,
            drops_cache: self.drop_cache,
            dir,
        };
        tenantry_data_node::run(options, self.lifecycle.begin()?).await
    }
}

pub fn block_size(text: &str) -> anyhow::Result<u64> {
    let size = flags::size(text)?;
    ensure!(
        size > 0 && size <= 1 << 40 && size % 512 == 0,
        "write a multiple of 512 bytes, up to 1TiB"
    );
    Ok(size)
}

fn ports(text: &str) -> anyhow::Result<[u16; 3]> {
    let ports: Result<Vec<u16>, _> = text.split(',').map(|port| port.trim().parse()).collect();
    ports
        .ok()
        .and_then(|ports| ports.try_into().ok())
        .context("write three ports, such as 9866,9867,9864")
}
