//! `tenantry resource-manager` and `tenantry node-manager`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;
use tenantry_access::Ownership;
use tenantry_agent::Subtree;
use tenantry_model::Label;
use tenantry_resource_manager::Settings;
use tenantry_yarn::store::authority;
use tenantry_yarn::{ConnectOptions, Resources};

use crate::cluster::Cluster;
use crate::election::Election;
use crate::flags;
use crate::lifecycle::Lifecycle;
use crate::ownership::{QueueOwners, WorkflowOwners};

pub const DEFAULT_LISTEN: &str = "127.0.0.1:8088";

#[derive(Args)]
pub struct ResourceManager {
    /// Where to serve node managers, application masters, `tenantry job`, and YARN's RPC and REST API
    #[arg(long, value_name = "ADDRESS", default_value = DEFAULT_LISTEN)]
    listen: SocketAddr,
    /// Accept unencrypted connections on non-loopback addresses, or in addition to TLS
    #[arg(long)]
    allow_plaintext: bool,
    /// Let other hosts submit by YARN's RPC, which believes any user name: whoever reaches the port can run code as any tenant
    #[arg(long, requires = "allow_plaintext")]
    allow_remote_yarn: bool,
    /// A queue and its weight; `default` always exists, with weight 1 unless set here
    #[arg(long = "queue", value_name = "NAME=WEIGHT", value_parser = queue)]
    queues: Vec<(String, f64)>,
    #[command(flatten)]
    workflow_owners: WorkflowOwners,
    #[command(flatten)]
    queue_owners: QueueOwners,
    /// How long a task waits for a node that holds its input
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = flags::delay)]
    locality_wait: Duration,
    /// Preempt other queues' containers once a queue has been below its share for this long
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = flags::period)]
    preempt_after: Duration,
    /// The heartbeat timeout, after which a node's containers are restarted elsewhere
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = flags::dead_after)]
    dead_after: Duration,
    #[command(flatten)]
    election: Election,
    #[command(flatten)]
    lifecycle: Lifecycle,
}

#[derive(Args)]
pub struct NodeManager {
    /// The folder for containers' files and logs [default: `node-manager` in --dir]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The resource manager's http://HOST:PORT, or a comma-separated list with its standbys [default: the one that runs in --dir]
    #[arg(long, env = "TENANTRY_RESOURCE_MANAGER", value_name = "URL", value_parser = |text: &str| authority(text, "http"))]
    resource_manager: Option<String>,
    /// A copy of the resource manager's scheduler.token [default: the one in --dir]
    #[arg(long, value_name = "FILE")]
    scheduler_token: Option<PathBuf>,
    /// Where to serve the shuffle, logs and YARN's application masters
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8042")]
    listen: SocketAddr,
    /// Accept unencrypted connections on non-loopback addresses, or in addition to TLS
    #[arg(long)]
    allow_plaintext: bool,
    /// The host name or address at which others reach it; use the same as for the host's data nodes [default: that of --listen]
    #[arg(long, value_name = "HOST", value_parser = flags::host)]
    advertise: Option<String>,
    /// The cores available to containers [default: all]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    cores: Option<u32>,
    /// The memory available to containers [default: three quarters of the host's]
    #[arg(long, value_name = "SIZE", value_parser = flags::size)]
    memory: Option<u64>,
    /// The maximum local disk space for one job's files and logs [default: half of the disk]
    #[arg(long, value_name = "SIZE", value_parser = flags::size)]
    scratch: Option<u64>,
    /// The name nodes behind hdfs://NAME/, for jobs in Java whose configuration has a name service
    #[arg(long = "nameservice", value_name = "NAME=HOST:PORT,...", value_parser = nameservice)]
    nameservices: Vec<(String, String)>,
    /// Make containers below this cgroup, which must be the agent's --scope [default: a new one]
    #[arg(long, value_name = "CGROUP")]
    scope: Option<PathBuf>,
    #[command(flatten)]
    lifecycle: Lifecycle,
}

impl ResourceManager {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let Self { listen, allow_plaintext, locality_wait, preempt_after, dead_after, .. } = self;
        let queues = [(tenantry_yarn::messages::DEFAULT_QUEUE.into(), 1.0)]
            .into_iter()
            .chain(self.queues)
            .collect();
        let settings = Settings { queues, locality_wait, preempt_after, dead_after };
        let options = tenantry_resource_manager::Options {
            dir: cluster.data(),
            listen,
            allow_plaintext,
            allow_remote_yarn: self.allow_remote_yarn,
            election: self.election.check(allow_plaintext)?,
            ownership: Ownership {
                queues: self.queue_owners.granted_queues,
                ..self.workflow_owners.into_ownership()
            },
            settings,
        };
        tenantry_resource_manager::run(options, self.lifecycle.begin()?).await
    }
}

impl NodeManager {
    pub async fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        tenantry_agent::require_root("run a node manager")?;
        let (dir, whole) = (cluster.data(), host_resources()?);
        let connect =
            ConnectOptions { resource_manager: self.resource_manager, ..ConnectOptions::default() };
        let resource_manager = connect.resource_manager(&dir)?;
        let (scope, is_ours) = match self.scope.filter(|scope| scope.as_os_str() != "/") {
            Some(scope) => (Subtree::use_existing(&scope)?, false),
            None => (Subtree::make("node", &format!("{:08x}", fastrand::u32(..)))?, true),
        };
        let options = tenantry_node_manager::Options {
            data: self.data.unwrap_or_else(|| dir.path().join("node-manager")),
            scope: scope.dir(),
            resource_manager,
            token_file: self.scheduler_token.unwrap_or_else(|| dir.scheduler_token()),
            listen: self.listen,
            allow_plaintext: self.allow_plaintext,
            advertised_host: self.advertise,
            capacity: Resources {
                cores: self.cores.unwrap_or(whole.cores),
                memory_bytes: self.memory.unwrap_or(whole.memory_bytes),
            },
            scratch_bytes: self.scratch,
            nameservices: self.nameservices.into_iter().collect(),
            dir,
        };
        let outcome = tenantry_node_manager::run(options, self.lifecycle.begin()?).await;
        outcome.and(if is_ours { scope.remove() } else { Ok(()) })
    }
}

/// What this host can offer to containers. A quarter of its memory is left for daemons and the page cache.
pub fn host_resources() -> anyhow::Result<Resources> {
    let system = rustix::system::sysinfo();
    Ok(Resources {
        cores: std::thread::available_parallelism()?.get().try_into()?,
        memory_bytes: system.totalram * u64::from(system.mem_unit) / 4 * 3,
    })
}

fn nameservice(text: &str) -> anyhow::Result<(String, String)> {
    let (name, name_nodes) = text.split_once('=').context("write NAME=HOST:PORT,HOST:PORT")?;
    Ok((name.trim().into(), authority(name_nodes, "hdfs")?))
}

pub fn queue(text: &str) -> anyhow::Result<(String, f64)> {
    let (name, weight) = text.split_once('=').context("write NAME=WEIGHT, such as etl=2")?;
    let weight: f64 = weight.trim().parse().context("a weight is a number")?;
    ensure!((0.001..=1000.0).contains(&weight), "a weight is from 0.001 to 1000");
    Ok((name.trim().parse::<Label>()?.to_string(), weight))
}
