//! A small job's tasks run one after another, as children of the master, and wait for no container.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use tenantry_yarn::Name;
use tenantry_yarn::messages::{Ask, Exit, Placement};

/// Stands in for the resource manager.
pub struct Uber {
    node: String,
    running: Option<(Name, Child)>,
}

impl Uber {
    pub fn on(node: String) -> Self {
        Self { node, running: None }
    }

    pub fn allocate(&mut self, asks: &[Ask]) -> Result<Vec<Placement>> {
        if let Some((_, mut child)) =
            self.running.take_if(|(name, _)| asks.iter().all(|ask| ask.name != *name))
            && child.try_wait()?.is_none()
        {
            kill_process_group(Pid::from_child(&child), Signal::KILL)?;
            child.wait()?;
        }
        if let (None, Some(Ask { name, command, .. })) = (&self.running, asks.first()) {
            let child = Command::new(&command[0]).args(&command[1..]).process_group(0).spawn();
            self.running = Some((name.clone(), child.context("cannot start a task")?));
        }
        let Some((name, child)) = &mut self.running else { return Ok(Vec::new()) };
        let end = child.try_wait()?.map(|status| Exit::Failed(format!("it ended with {status}")));
        Ok(vec![Placement { name: name.clone(), node: self.node.clone(), end }])
    }
}
