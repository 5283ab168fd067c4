//! The `fs` commands of the store's operator.

use std::time::{Duration, Instant};

use anyhow::ensure;
use clap::{ArgGroup, Args, ValueEnum};
use serde_json::json;
use tenantry_hdfs::calls::{self, KEEP_QUOTA, NO_QUOTA};
use tenantry_hdfs::wire::list_nodes::Which;
use tenantry_hdfs::wire::set_safe_mode::Action;
use tenantry_hdfs::wire::{Append, Nothing, SetQuota};

use super::Session;
use crate::flags;
use crate::output::Heading::{Number, Text};
use crate::output::{self, bytes};

const RECOVERY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Df {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Df {
    pub(super) fn run(self, session: &mut Session) -> anyhow::Result<()> {
        let (total, mut nodes) =
            (session.name_node.call(calls::STATISTICS, Nothing {})?, Vec::new());
        for which in [Which::Live, Which::Dead] {
            let listed = session.name_node.nodes(which)?;
            nodes.extend(listed.into_iter().map(|node| (node.state(which == Which::Live), node)));
        }
        if self.json {
            let nodes = nodes.iter().map(|(state, node)| {
                json!({
                    "node": node.address.name(), "id": node.address.id, "rack": node.rack, "state": state,
                    "capacity_bytes": node.capacity, "used_bytes": node.used, "available_bytes": node.available,
                })
            });
            return output::print_json(&json!({
                "capacity_bytes": total.capacity, "used_bytes": total.used, "available_bytes": total.available,
                "missing_blocks": total.missing, "under_replicated_blocks": total.under_replicated,
                "nodes": nodes.collect::<Vec<_>>(),
            }));
        }
        let row = |words: [&str; 3], sizes: [u64; 3]| {
            words.map(String::from).into_iter().chain(sizes.map(bytes)).collect()
        };
        let rows = nodes.iter().map(|(state, node)| {
            row(
                [&node.address.name(), node.rack(), state],
                [node.capacity(), node.used(), node.available()],
            )
        });
        let rows =
            rows.chain([row(["all", "", ""], [total.capacity, total.used, total.available])]);
        let headings = [
            Text("NODE"),
            Text("RACK"),
            Text("STATE"),
            Number("SIZE"),
            Number("USED"),
            Number("AVAILABLE"),
        ];
        output::print(output::table(&headings, rows))
    }
}

#[derive(Args)]
#[command(group(ArgGroup::new("quota").required(true).multiple(true)))]
pub struct Quota {
    directory: String,
    /// The maximum number of files and directories, including this one
    #[arg(long, group = "quota", value_name = "COUNT", value_parser = clap::value_parser!(i64).range(1..KEEP_QUOTA))]
    names: Option<i64>,
    /// The maximum space, counting all replicas. A block that is being written counts at its full size
    #[arg(long, group = "quota", value_name = "SIZE", value_parser = flags::size)]
    space: Option<u64>,
    /// Remove the quotas that are not given
    #[arg(long, group = "quota")]
    clear: bool,
}

impl Quota {
    pub(super) fn run(self, session: &mut Session) -> anyhow::Result<()> {
        let otherwise = if self.clear { NO_QUOTA } else { KEEP_QUOTA };
        let request = SetQuota {
            path: session.resolve(&self.directory)?,
            name_quota: self.names.unwrap_or(otherwise),
            space_quota: self.space.map_or(Ok(otherwise), i64::try_from)?,
            storage_type: None,
        };
        Ok(session.name_node.call(calls::SET_QUOTA, request).map(drop)?)
    }
}

#[derive(Args)]
pub struct Recover {
    path: String,
}

impl Recover {
    pub(super) fn run(self, session: &mut Session) -> anyhow::Result<()> {
        let request =
            Append { path: session.resolve(&self.path)?, client: "tenantry".into(), flags: None };
        let began = Instant::now();
        while !session.name_node.call(calls::RECOVER_LEASE, request.clone())?.result {
            ensure!(
                began.elapsed() < RECOVERY_TIMEOUT,
                "no data node has its last block; the recovery goes on"
            );
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Decommission {
    /// A node as `df` lists it, or a host for all nodes on it
    node: String,
    /// Put the node back into service
    #[arg(long)]
    undo: bool,
}

impl Decommission {
    pub(super) fn run(self, session: &mut Session) -> anyhow::Result<()> {
        for node in session.name_node.decommission(self.node, !self.undo)?.nodes {
            say!("{} is {}", node.address.name(), node.state(true));
        }
        if !self.undo {
            output::say("It can be switched off when `tenantry fs df` says decommissioned.");
        }
        Ok(())
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Change {
    Enter,
    Leave,
    /// Leave safe mode after a restore, and delete the blocks written since the backup
    ForceExit,
}

#[derive(Args)]
pub struct SafeMode {
    change: Option<Change>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl SafeMode {
    pub(super) fn run(self, session: &mut Session) -> anyhow::Result<()> {
        let action = match self.change {
            Some(Change::Enter) => Action::Enter,
            Some(Change::Leave) => Action::Leave,
            Some(Change::ForceExit) => Action::ForceExit,
            None => Action::Get,
        };
        let is_on = session.name_node.safe_mode(action)?;
        if self.json {
            return output::print_json(&json!({"safe_mode": is_on}));
        }
        output::print(if is_on { "safe mode is on" } else { "safe mode is off" })
    }
}

pub(super) fn checkpoint(session: &mut Session) -> anyhow::Result<()> {
    Ok(session.name_node.call(calls::SAVE, Nothing {}).map(drop)?)
}
