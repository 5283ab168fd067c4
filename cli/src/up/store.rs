//! The store's daemons under `tenantry up`.

use std::ffi::OsStr;
use std::time::{Duration, Instant};

use anyhow::Context;
use tenantry_hdfs::calls;
use tenantry_hdfs::rpc::Connection;
use tenantry_hdfs::wire::list_nodes::Which;
use tenantry_hdfs::wire::set_safe_mode::Action;
use tenantry_service::DataDir;
use tenantry_yarn::store::authority;
use tokio::time::sleep;

use super::daemon::Group;
use super::{ANY_PORT, Daemon, RESTART_DELAY, Up, node_address};
use crate::output;
use crate::store::{DEFAULT_HTTP, DEFAULT_RPC};

/// On one machine, a node that is silent for this long is not merely out of reach.
const DEAD_AFTER: &str = "30s";
/// Safe mode lasts longer if an earlier run had more nodes, and then the operator has to decide.
const SAFE_MODE_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Store {
    /// For RPC and for HTTP.
    pub urls: Option<[String; 2]>,
    pub daemons: Group,
}

impl Store {
    pub async fn start(&mut self, up: &Up, data: &DataDir) -> anyhow::Result<()> {
        let addresses = if up.any_port { [ANY_PORT; 2] } else { [DEFAULT_RPC, DEFAULT_HTTP] };
        let address = self.start_name_node(up, data, addresses).await?;
        let mut name_node = Connection::new(&address, calls::NAME_NODE, "tenantry");
        for number in 1..=up.nodes {
            let folder = data.path().join(format!("data-node-{number}"));
            let listen = node_address(number);
            let ports = ["--listen", &listen, "--rpc-port", "0", "--http-port", "0"];
            let words =
                ["data-node", "--name-node", &address].into_iter().chain(ports).chain(["--data"]);
            let arguments: Vec<_> = words.map(OsStr::new).chain([folder.as_os_str()]).collect();
            let has_reported = async || {
                let listed = name_node.nodes(Which::Live);
                listed.is_ok_and(|it| {
                    it.iter().filter(|node| node.capacity() > 0).count() >= number.into()
                })
            };
            let node = self.daemons.nodes.push_mut(Daemon::spawn(data, &arguments)?);
            node.wait_until(has_reported).await?;
        }
        let began = Instant::now();
        while name_node.safe_mode(Action::Get)? {
            if began.elapsed() > SAFE_MODE_TIMEOUT {
                output::say(
                    "the store is in safe mode, since blocks are missing; see `tenantry fs fsck`",
                );
                break;
            }
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    /// Replaces a dead name node. The store itself makes up for a dead data node.
    pub async fn restart_dead(&mut self, up: &Up, data: &DataDir) -> anyhow::Result<()> {
        if self.daemons.reap("name node", "data node")
            && let Some(urls) = self.urls.clone()
        {
            sleep(RESTART_DELAY).await;
            let addresses = urls.each_ref().map(|url| url.rsplit('/').next().unwrap_or_default());
            self.start_name_node(up, data, addresses).await?;
        }
        Ok(())
    }

    /// Returns its address for RPC.
    async fn start_name_node(
        &mut self,
        up: &Up,
        data: &DataDir,
        [rpc, http]: [&str; 2],
    ) -> anyhow::Result<String> {
        let (file, replication) = (data.name_node_urls(), up.replication().to_string());
        data.lock("name-node")?;
        let settings =
            ["--dead-after", DEAD_AFTER, "--replication", &replication, "--create-homes"];
        let words = ["name-node", "--listen", rpc, "--http", http].into_iter().chain(settings);
        let arguments: Vec<_> = words.map(String::from).chain(up.workflow_owners.flags()).collect();
        let urls =
            Daemon::start_master(&mut self.daemons.master, data, &arguments, None, &file).await?;
        let urls =
            urls.split_once('\n').with_context(|| format!("{} is damaged", file.display()))?;
        self.urls = Some([urls.0.into(), urls.1.into()]);
        authority(urls.0, "hdfs")
    }
}
