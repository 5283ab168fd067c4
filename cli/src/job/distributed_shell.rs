//! The master of `tenantry job run`, like YARN's distributed shell. It restarts interrupted containers.

use std::collections::BTreeMap;

use clap::Args;
use tenantry_yarn::messages::{Ask, Exit, FinalStatus, MAX_ASKS, Placement};
use tenantry_yarn::status::Progress;
use tenantry_yarn::{AmRmClient, ContainerEnv, Name, Resources};

use crate::flags;

/// The group of counters that says how often each container has started again.
pub const RESTARTS: &str = "Restarts";
const MAX_DIAGNOSTICS: usize = 20;

#[derive(Args)]
pub struct DistributedShell {
    /// The number of containers
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=MAX_ASKS as i64))]
    pub containers: u16,
    /// How many cores to reserve on a node for each container. A container can use more, unless `limit set --cpu` caps its workflow
    #[arg(long, value_name = "COUNT", default_value_t = 1)]
    cores: u32,
    /// The memory limit of each container
    #[arg(long, value_name = "SIZE", default_value = "512MiB", value_parser = flags::size)]
    memory: u64,
    /// The command. TENANTRY_INDEX holds the container's index, and TENANTRY_COUNT the number of containers
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    pub command: Vec<String>,
}

/// A container that has yet to succeed.
struct Unfinished {
    index: u16,
    restarts: i64,
    ask: Ask,
}

impl DistributedShell {
    /// What starts this as a master.
    pub fn command_line(&self) -> Vec<String> {
        let flags = format!(
            "tenantry job foreman -n {} --cores {} --memory {} --",
            self.containers, self.cores, self.memory
        );
        flags.split(' ').map(Into::into).chain(self.command.iter().cloned()).collect()
    }

    pub fn run(self) -> anyhow::Result<()> {
        let (client, mut progress) =
            (AmRmClient::new(&ContainerEnv::from_env()?), Progress::default());
        let mut unfinished = BTreeMap::new();
        for index in 0..self.containers {
            unfinished.extend([self.ask(index, 0)?]);
        }
        while !unfinished.is_empty() {
            let asks = unfinished.values().map(|it| it.ask.clone()).collect();
            for Placement { name, node, end } in client.allocate(asks, progress.clone())? {
                let Some(Unfinished { index, restarts, ask }) = unfinished.get_mut(&name) else {
                    continue;
                };
                ask.is_placed = true;
                let (index, restarts) = (*index, *restarts);
                let Some(end) = end else { continue };
                unfinished.remove(&name);
                match end {
                    Exit::Succeeded => {}
                    Exit::Failed(why) => {
                        let final_status =
                            FinalStatus::Failed(format!("container {index} on {node}: {why}"));
                        return Ok(client.unregister(final_status, progress)?);
                    }
                    Exit::Interrupted(why) => {
                        progress
                            .diagnostics
                            .push(format!("container {index} starts again, since {why}"));
                        progress.diagnostics.truncate(MAX_DIAGNOSTICS);
                        progress
                            .counters
                            .entry(RESTARTS.into())
                            .or_default()
                            .insert(index.to_string(), restarts + 1);
                        unfinished.extend([self.ask(index, restarts + 1)?]);
                    }
                }
            }
            progress.stages.insert(
                "containers".into(),
                1.0 - unfinished.len() as f64 / f64::from(self.containers),
            );
            std::thread::sleep(AmRmClient::HEARTBEAT_INTERVAL);
        }
        Ok(client.unregister(FinalStatus::Succeeded, progress)?)
    }

    fn ask(&self, index: u16, restarts: i64) -> anyhow::Result<(Name, Unfinished)> {
        let name = container_name(index, restarts)?;
        // Through a shell, since `env` would take a program with = in its name for a variable.
        let launcher =
            format!(r#"TENANTRY_INDEX={index} TENANTRY_COUNT={} exec "$@""#, self.containers);
        let command = ["/bin/sh", "-c", &launcher, "container"]
            .map(Into::into)
            .into_iter()
            .chain(self.command.clone());
        let resources = Resources { cores: self.cores, memory_bytes: self.memory };
        Ok((
            name.clone(),
            Unfinished { index, restarts, ask: Ask::anywhere(name, command.collect(), resources) },
        ))
    }
}

pub fn container_name(index: u16, restarts: i64) -> anyhow::Result<Name> {
    format!("{index:04}_{restarts}").try_into()
}
