//! The master of `tenantry job run`. It keeps each container going until that has exited by itself.

use std::collections::BTreeMap;

use clap::Args;
use tenantry_yarn::messages::{Ask, End, MAX_ASKS, Placement, Verdict};
use tenantry_yarn::status::Progress;
use tenantry_yarn::{Liaison, Name, Resources, Surroundings};

use crate::flags;

const MAX_SETBACKS: usize = 20;

#[derive(Args)]
pub struct Foreman {
    /// How many containers
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=MAX_ASKS as i64))]
    containers: u16,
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
            let asks = open.values().map(|(_, ask)| ask.clone()).collect();
            for Placement { name, node, end } in liaison.exchange(asks, progress.clone())? {
                let Some(((index, tries), ask)) = open.remove(&name) else { continue };
                match end {
                    None => {
                        drop(open.insert(name, ((index, tries), Ask { is_placed: true, ..ask })))
                    }
                    Some(End::Succeeded) => {}
                    Some(End::Failed(why)) => {
                        let verdict =
                            Verdict::Failed(format!("container {index} on {node}: {why}"));
                        return Ok(liaison.conclude(verdict, progress)?);
                    }
                    Some(End::Interrupted(why)) => {
                        progress
                            .setbacks
                            .push(format!("container {index} starts again, since {why}"));
                        progress.setbacks.truncate(MAX_SETBACKS);
                        open.extend([self.ask(index, tries + 1)?]);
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

    fn ask(&self, index: u16, tries: u32) -> anyhow::Result<(Name, ((u16, u32), Ask))> {
        let name = Name::try_from(format!("{index:04}_{tries}"))?;
        // Through a shell, since `env` would take a program with = in its name for a variable.
        let launcher =
            format!(r#"TENANTRY_INDEX={index} TENANTRY_COUNT={} exec "$@""#, self.containers);
        let command = ["sh", "-c", &launcher, "container"]
            .map(Into::into)
            .into_iter()
            .chain(self.command.clone());
        let resources = Resources { cores: self.cores, memory_bytes: self.memory };
        Ok((name.clone(), ((index, tries), Ask::anywhere(name, command.collect(), resources))))
    }
}
