//! The master of `tenantry job run`. It keeps each container going until that has exited by itself.

use std::collections::BTreeMap;

use clap::Args;
use tenantry_yarn::messages::{Ask, End, MAX_ASKS, Placement, Verdict};
use tenantry_yarn::status::Progress;
use tenantry_yarn::{Liaison, Name, Resources, Surroundings};

use crate::flags;

/// The group of counters that says how often each container has started again.
pub const RESTARTS: &str = "Restarts";
const MAX_SETBACKS: usize = 20;

#[derive(Args)]
pub struct Foreman {
    /// How many containers
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=MAX_ASKS as i64))]
    pub containers: u16,
    /// The cores of each
    #[arg(long, value_name = "COUNT", default_value_t = 1)]
    cores: u32,
    /// The memory of each
    #[arg(long, value_name = "SIZE", default_value = "512MiB", value_parser = flags::size)]
    memory: u64,
    /// The command. Each container has its number in TENANTRY_INDEX, and theirs in TENANTRY_COUNT
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    pub command: Vec<String>,
}

/// A container that has yet to succeed.
struct Open {
    index: u16,
    restarts: i64,
    ask: Ask,
}

impl Foreman {
    /// What starts this as a master.
    pub fn command_line(&self) -> Vec<String> {
        let flags = format!(
            "tenantry job foreman -n {} --cores {} --memory {} --",
            self.containers, self.cores, self.memory
        );
        flags.split(' ').map(Into::into).chain(self.command.iter().cloned()).collect()
    }

    pub fn run(self) -> anyhow::Result<()> {
        let (liaison, mut progress) = (Liaison::new(&Surroundings::find()?), Progress::default());
        let mut open = BTreeMap::new();
        for index in 0..self.containers {
            open.extend([self.ask(index, 0)?]);
        }
        while !open.is_empty() {
            let asks = open.values().map(|it| it.ask.clone()).collect();
            for Placement { name, node, end } in liaison.exchange(asks, progress.clone())? {
                let Some(Open { index, restarts, ask }) = open.get_mut(&name) else { continue };
                ask.is_placed = true;
                let (index, restarts) = (*index, *restarts);
                let Some(end) = end else { continue };
                open.remove(&name);
                match end {
                    End::Succeeded => {}
                    End::Failed(why) => {
                        let verdict =
                            Verdict::Failed(format!("container {index} on {node}: {why}"));
                        return Ok(liaison.conclude(verdict, progress)?);
                    }
                    End::Interrupted(why) => {
                        progress
                            .setbacks
                            .push(format!("container {index} starts again, since {why}"));
                        progress.setbacks.truncate(MAX_SETBACKS);
                        progress
                            .counters
                            .entry(RESTARTS.into())
                            .or_default()
                            .insert(index.to_string(), restarts + 1);
                        open.extend([self.ask(index, restarts + 1)?]);
                    }
                }
            }
            progress
                .stages
                .insert("containers".into(), 1.0 - open.len() as f64 / f64::from(self.containers));
            std::thread::sleep(Liaison::PACE);
        }
        Ok(liaison.conclude(Verdict::Succeeded, progress)?)
    }

    fn ask(&self, index: u16, restarts: i64) -> anyhow::Result<(Name, Open)> {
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
            Open { index, restarts, ask: Ask::anywhere(name, command.collect(), resources) },
        ))
    }
}

pub fn container_name(index: u16, restarts: i64) -> anyhow::Result<Name> {
    format!("{index:04}_{restarts}").try_into()
}
