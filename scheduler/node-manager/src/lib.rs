//! The node manager: it runs containers on one host, each in a cgroup of its job's workflow and as
//! its tenant's Unix user.
//!
//! `status_updater` sends heartbeats and applies the responses to the table of `containers`, in which each
//! `container` has a thread. `web` lets a master in Java start its own, and serves the `applications` that have
//! run here. Nothing of a container outlives the node manager: `runtime_dirs` sees to that.

mod account;
mod applications;
mod beneath;
mod cgroups;
mod container;
mod containers;
mod disk_monitor;
mod environment;
mod file_cache;
mod localizer;
mod logs;
mod process;
mod registry;
mod resources;
mod runtime_dirs;
mod status_updater;
mod temp_files;
mod web;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tenantry_access::Port;
use tenantry_meter::ControlPoint;
use tenantry_service::{DataDir, Services, Token, advertised};
use tenantry_yarn::Resources;
use tenantry_yarn::hadoop::Tokens;

use crate::applications::Applications;
use crate::cgroups::Cgroups;
use crate::containers::Containers;
use crate::environment::JavaVariables;
use crate::file_cache::FileCache;
use crate::logs::Logs;
use crate::registry::Registry;
use crate::runtime_dirs::RuntimeDirs;
pub use crate::runtime_dirs::guard;
use crate::status_updater::StatusUpdater;

/// How to run a node manager.
pub struct Options {
    /// Where the host's agent is.
    pub dir: DataDir,
    /// Its own folder.
    pub data: PathBuf,
    /// The folder of the cgroup below which it makes its own.
    pub scope: PathBuf,
    /// As `HOST:PORT`, and its standbys after commas.
    pub resource_manager: String,
    /// The file with the scheduler's secret.
    pub token_file: PathBuf,
    /// Where it serves.
    pub listen: SocketAddr,
    /// Whether that may take plaintext beyond loopback, or beside TLS.
    pub allow_plaintext: bool,
    /// The host by which others reach it, if that is not the address in `listen`.
    pub advertised_host: Option<String>,
    /// What it offers.
    pub capacity: Resources,
    /// The most that a job may keep on its disk, if not half of that.
    pub scratch_bytes: Option<u64>,
    /// The name nodes of each of Hadoop's name services, as `HOST:PORT` with commas.
    pub nameservices: BTreeMap<String, String>,
}

/// What the node's threads share.
struct Node {
    address: String,
    resource_manager: String,
    secret: Token,
    tokens: Tokens,
    nameservices: BTreeMap<String, String>,
    java_variables: JavaVariables,
    registry: Registry,
    /// For programs, and for the applications' folders.
    work: PathBuf,
    cgroups: Cgroups,
    apps: Applications,
    containers: Containers,
    cache: FileCache,
    logs: Logs,
    launches: ControlPoint,
    spills: ControlPoint,
    shuffle: ControlPoint,
}

/// Runs a node manager until `end`.
///
/// It starts its guardian by running this program again as `node-guardian DATA`, which must call
/// [`guard`]. Containers find this program as `tenantry`.
pub async fn run(options: Options, end: impl Future<Output = ()>) -> anyhow::Result<()> {
    let Options { listen, resource_manager, capacity, scratch_bytes, .. } = options;
    // Refuses a bad address before anything is locked or bound. The port is known only afterwards.
    advertised(options.advertised_host.clone(), listen)?;
    let secret = Token::read(&options.token_file)?;
    let data = DataDir::new(options.data);
    let _lock = data.lock("node-manager")?;
    let port = Port::bind(listen, "--listen", options.allow_plaintext).await?;
    let address = advertised(options.advertised_host, port.address()?)?;

    account::limit_tasks()?;
    let runtime_dirs = RuntimeDirs::prepare(&data, &options.scope)?;
    tenantry_meter::start_in(options.dir.path(), "node-manager")?;
    let node = Arc::new(Node {
        address,
        resource_manager,
        tokens: Tokens::derive(&secret),
        secret,
        nameservices: options.nameservices,
        java_variables: JavaVariables::of_this_host(&options.dir),
        registry: Registry::open(&runtime_dirs.name, options.dir.path())?,
        work: runtime_dirs.work.clone(),
        cgroups: Cgroups::below(runtime_dirs.cgroup.clone()),
        apps: Applications::default(),
        containers: Containers::default(),
        cache: FileCache::make(runtime_dirs.work.join("cache"))?,
        logs: Logs::open(data.path().join("logs"), runtime_dirs.work.join("logs"))?,
        // Between two tries, a container sees whether it is still wanted.
        launches: ControlPoint::operations("jobs.launch").max_delay(Duration::from_secs(2)),
        spills: ControlPoint::bytes("jobs.spill"),
        shuffle: ControlPoint::bytes("jobs.shuffle"),
    });

    let mut services = Services::default();
    services.start("HTTP server", |stop| web::serve(port, node.clone(), stop));
    let watched = node.clone();
    services.start("disk monitor", |stop| async move {
        Ok(tokio::task::spawn_blocking(move || disk_monitor::run(&watched, scratch_bytes, &stop))
            .await?)
    });
    let status_updater = StatusUpdater::new(node, capacity);
    services.start("status updater", |stop| async move {
        tokio::task::spawn_blocking(move || status_updater.run(&stop)).await?
    });
    let outcome = services.run_until(end).await;
    tenantry_meter::flush();
    outcome
}
