//! `tenantry job logs`: containers' output, from the nodes that have it.

use std::io::{self, IsTerminal, Write};

use anyhow::ensure;
use clap::Args;
use tenantry_rpc::Client;
use tenantry_yarn::submitter::escape_controls;
use tenantry_yarn::{ApplicationId, ConnectOptions, Session, calls};

use crate::cluster::Cluster;
use crate::output;

const PART_BYTES: u64 = 1 << 20;

#[derive(Args)]
pub struct Logs {
    /// The job's ID
    id: ApplicationId,
    /// Print only log files whose names contain this, such as m_000003 or stderr
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: String,
    #[command(flatten)]
    connect: ConnectOptions,
}

impl Logs {
    pub fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let session = cluster.session(self.connect)?;
        session.reader()?.call_blocking(calls::STATUS, &self.id)?;
        let (files, unreachable) = find(&session, self.id)?;
        for file in files.iter().filter(|file| file.size > 0 && file.name.contains(&self.only)) {
            output::print(output::printable(&format!(
                "==> {} on {} <==",
                file.name,
                file.node.address()
            )))?;
            file.print()?;
        }
        ensure!(unreachable.is_empty(), "some logs may be missing: {}", unreachable.join("; "));
        Ok(())
    }
}

/// One stream of one container.
pub struct File {
    pub name: String,
    size: u64,
    application: ApplicationId,
    node: Client,
}

/// A job's files in the order of their names, and why some nodes have not answered.
pub fn find(
    session: &Session,
    application: ApplicationId,
) -> anyhow::Result<(Vec<File>, Vec<String>)> {
    let resource_manager = session.writer()?;
    let job_token = resource_manager.call_blocking(calls::JOB_TOKEN, &application)?.reveal();
    let nodes = resource_manager.call_blocking(calls::OVERVIEW, &())?.nodes;
    let (mut files, mut unreachable) = (Vec::new(), Vec::new());
    for node in nodes.iter().filter(|node| node.is_alive) {
        let node = Client::new(&node.address, Some(job_token.clone()));
        match node.call_blocking(calls::LIST_LOGS, &()) {
            Ok(listed) => files.extend(listed.into_iter().map(|(name, size)| File {
                name,
                size,
                application,
                node: node.clone(),
            })),
            Err(why) => unreachable.push(why.to_string()),
        }
    }
    files.sort_by(|a, b| a.name.cmp(&b.name));
    Ok((files, unreachable))
}

impl File {
    pub fn print(&self) -> anyhow::Result<()> {
        let Self { name, size, application, node } = self;
        for offset in (0..*size).step_by(PART_BYTES as usize) {
            let length = PART_BYTES.min(size - offset);
            let route = format!("/v1/logs/{application}/{name}?offset={offset}&length={length}");
            let mut part = node.download(&route)?;
            if io::stdout().is_terminal() {
                part = escape_controls(&String::from_utf8_lossy(&part)).into();
            }
            output::unless_closed(io::stdout().write_all(&part))?;
        }
        Ok(())
    }
}
