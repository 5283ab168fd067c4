//! The scheduler's daemons under `tenantry up`.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use tenantry_rpc::Client;
use tenantry_service::DataDir;
use tenantry_yarn::calls::OVERVIEW;
use tokio::time::sleep;

use super::daemon::Group;
use super::{ANY_PORT, Daemon, RESTART_DELAY, Up, node_address};
use crate::scheduler::{DEFAULT_LISTEN, host_resources};

/// On one machine, a node that is silent for this long is not merely out of reach.
const DEAD_AFTER: &str = "10s";
/// So that a small machine can still run a map beside a reducer on each node.
const MIN_CORES: u32 = 2;

#[derive(Default)]
pub struct Scheduler {
    pub url: Option<String>,
    pub daemons: Group,
}

impl Scheduler {
    pub async fn start(&mut self, up: &Up, data: &DataDir, scope: &Path) -> anyhow::Result<()> {
        let address = self
            .start_resource_manager(up, data, if up.any_port { ANY_PORT } else { DEFAULT_LISTEN })
            .await?;
        let (client, whole) = (Client::new(&address, None), host_resources()?);
        let (cores, memory) = (
            (whole.cores / u32::from(up.nodes)).max(MIN_CORES),
            whole.memory_bytes / u64::from(up.nodes),
        );
        for number in 1..=up.nodes {
            let flags = format!(
                "node-manager --resource-manager {address} --listen {} --cores {cores} --memory {memory}",
                node_address(number)
            );
            let folder = data.path().join(format!("node-manager-{number}"));
            let places = ["--scope".into(), scope.into(), "--data".into(), folder.into()];
            let arguments: Vec<OsString> = flags.split(' ').map(Into::into).chain(places).collect();
            let has_reported = async || {
                client.call(OVERVIEW, &()).await.is_ok_and(|it| it.nodes.len() >= number.into())
            };
            let node = self.daemons.nodes.push_mut(Daemon::spawn(data, &arguments)?);
            node.wait_until(has_reported).await?;
        }
        Ok(())
    }

    /// Replaces a dead resource manager. Jobs themselves make up for a dead node.
    pub async fn restart_dead(&mut self, up: &Up, data: &DataDir) -> anyhow::Result<()> {
        if self.daemons.reap("resource manager", "node manager")
            && let Some(url) = self.url.clone()
        {
            // While this is there, commands try the daemon's lock, and might hold it at the wrong moment.
            fs::remove_file(data.resource_manager_url()).ok();
            sleep(RESTART_DELAY).await;
            self.start_resource_manager(up, data, url.trim_start_matches("http://")).await?;
        }
        Ok(())
    }

    /// Returns its address.
    async fn start_resource_manager(
        &mut self,
        up: &Up,
        data: &DataDir,
        listen: &str,
    ) -> anyhow::Result<String> {
        let file = data.resource_manager_url();
        data.lock("resource-manager")?;
        let queues = up.queues.iter().map(|(name, weight)| format!("--queue={name}={weight}"));
        let owners = up.workflow_owners.flags().chain(up.queue_owners.flags());
        let words =
            ["resource-manager", "--listen", listen, "--dead-after", DEAD_AFTER].map(String::from);
        let arguments: Vec<_> = words.into_iter().chain(queues).chain(owners).collect();
        let url =
            Daemon::start_master(&mut self.daemons.master, data, &arguments, None, &file).await?;
        Ok(self.url.insert(url).trim_start_matches("http://").into())
    }
}
