//! `tenantry job logs`: containers' output, from the nodes that have it.

use std::io::{self, IsTerminal, Read, Write};

use anyhow::ensure;
use clap::Args;
use tenantry_yarn::submitter::legible;
use tenantry_yarn::{Access, ApplicationId, Client, Session};

use crate::cluster::Cluster;
use crate::output;

const PART_BYTES: u64 = 1 << 20;

#[derive(Args)]
pub struct Logs {
    /// The job
    id: ApplicationId,
    /// Only files with this in their names, such as m_000003 or stderr
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: String,
    #[command(flatten)]
    access: Access,
}

impl Logs {
    pub fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let session = cluster.session(self.access)?;
        session.reader()?.status(self.id)?;
        print(&session, self.id, |name| name.contains(&self.only), true)
    }
}

/// In the order of the containers' names. What the nodes that answer have is printed in any case.
pub fn print(
    session: &Session,
    id: ApplicationId,
    is_wanted: impl Fn(&str) -> bool,
    with_headings: bool,
) -> anyhow::Result<()> {
    let resource_manager = session.writer()?;
    let (pass, nodes) = (resource_manager.pass(id)?.reveal(), resource_manager.overview()?.nodes);
    let (mut files, mut silent) = (Vec::new(), Vec::new());
    for node in nodes.iter().filter(|node| node.is_alive) {
        let client = Client::new(&node.address, Some(pass.clone()));
        match client.get::<Vec<(String, u64)>>(&format!("logs/{id}")) {
            Ok(listed) => {
                files.extend(listed.into_iter().map(|(name, size)| (name, size, client.clone())))
            }
            Err(why) => silent.push(why.to_string()),
        }
    }
    files.retain(|(name, size, _)| *size > 0 && is_wanted(name));
    files.sort_by(|a, b| a.0.cmp(&b.0));
    for (name, size, node) in files {
        if with_headings {
            output::print(output::printable(&format!("==> {name} on {} <==", node.address())))?;
        }
        for offset in (0..size).step_by(PART_BYTES as usize) {
            let (mut part, length) = (Vec::new(), PART_BYTES.min(size - offset));
            node.download(&format!("logs/{id}/{name}?offset={offset}&length={length}"))?
                .take(length)
                .read_to_end(&mut part)?;
            if io::stdout().is_terminal() {
                part = legible(&String::from_utf8_lossy(&part)).into();
            }
            output::unless_closed(io::stdout().write_all(&part))?;
        }
    }
    ensure!(silent.is_empty(), "some logs may be missing: {}", silent.join("; "));
    Ok(())
}
