//! `tenantry drain`: emptying a host, so that it can be switched off.

use std::time::{Duration, Instant};

use anyhow::ensure;
use clap::Args;
use tenantry_hdfs::rpc::Connection;
use tenantry_hdfs::wire::list_nodes::Which;
use tenantry_hdfs::wire::node::AdminState;
use tenantry_hdfs::{Kind, calls};
use tenantry_rpc::{Client, Code};
use tenantry_yarn::calls::{DRAIN, OVERVIEW};
use tenantry_yarn::messages::{self, host_of};
use tenantry_yarn::{ConnectOptions, Session};

use crate::cluster::Cluster;
use crate::{flags, output};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A new leader has a heartbeat from every node manager after this long.
const NODE_REPORT_WINDOW: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Drain {
    /// The host, as it appears in the addresses of its data nodes and node manager
    #[arg(value_parser = flags::host)]
    host: String,
    /// Leave its blocks where they are, as for a reboot
    #[arg(long)]
    keep_blocks: bool,
    /// Return without waiting for the drain to finish
    #[arg(long)]
    no_wait: bool,
    /// Put the host back into service
    #[arg(long, conflicts_with_all = ["keep_blocks", "no_wait"])]
    undo: bool,
    #[command(flatten)]
    connect: ConnectOptions,
}

impl Drain {
    pub fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let (session, host) = (cluster.session(self.connect.clone())?, &self.host);
        let (scheduler, mut store) = (self.in_scheduler(&session)?, self.in_store(&session)?);
        ensure!(
            scheduler.is_some() || store.is_some(),
            "no master in reach knows a node on {host}; `tenantry status` shows the masters, and `tenantry fs df` the hosts"
        );
        if self.undo || self.no_wait {
            say!("{host} {}", if self.undo { "serves again" } else { "is draining" });
            return Ok(());
        }
        let mut last_update = String::new();
        loop {
            let mut left = Vec::new();
            // A master that has just taken over has no reports from the nodes yet, which proves nothing.
            if let Some(scheduler) = &scheduler {
                let mut nodes = scheduler.call_blocking(OVERVIEW, &())?.nodes;
                nodes.retain(|node| host_of(&node.address) == host);
                let is_needed = nodes.iter().any(|node| node.is_alive && !node.is_idle());
                left.extend(nodes.is_empty().then_some("its node manager to report"));
                left.extend(is_needed.then_some("its jobs to end"));
            }
            if let Some(name_node) = &mut store {
                let mut nodes = name_node.nodes(Which::All)?;
                nodes.retain(|node| node.address.host == *host);
                let is_needed =
                    nodes.iter().any(|node| node.admin_state() != AdminState::Decommissioned);
                left.extend(nodes.is_empty().then_some("its data nodes to report"));
                left.extend(is_needed.then_some("its blocks to be copied"));
            }
            if left.is_empty() {
                say!("{host} is drained; `tenantry drain {host} --undo` brings it back");
                return Ok(());
            }
            let update = format!("Waiting for {}", left.join(" and "));
            if std::mem::replace(&mut last_update, update) != last_update {
                output::say(&last_update);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// None, unless there is a scheduler with a node on the host.
    fn in_scheduler(&self, session: &Session) -> anyhow::Result<Option<Client>> {
        let Ok(client) = session.writer() else { return Ok(None) };
        let began = Instant::now();
        loop {
            match client.call_blocking(
                DRAIN,
                &messages::Drain { host: self.host.clone(), is_draining: !self.undo },
            ) {
                Err(why) if why.code() == Some(Code::NotFound) => {}
                outcome => return Ok(outcome.map(|()| Some(client))?),
            }
            if began.elapsed() > NODE_REPORT_WINDOW {
                return Ok(None);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Likewise for a store.
    fn in_store(&self, session: &Session) -> anyhow::Result<Option<Connection>> {
        let Some(address) = session.name_node().ok().filter(|_| !self.keep_blocks) else {
            return Ok(None);
        };
        let name_node = Connection::new(&address, calls::NAME_NODE, &session.user);
        match name_node.decommission(self.host.clone(), !self.undo) {
            Err(why) if why.kind == Kind::BadParameter => Ok(None),
            outcome => Ok(outcome.map(|_| Some(name_node))?),
        }
    }
}
