//! `tenantry fs fsck`. It goes by listings, so it holds no lock for long however large the store is.

use clap::Args;
use serde::Serialize;
use tenantry_hdfs::wire::LocatedBlock;

use super::{Entry, IfVanished, Session};
use crate::output::Heading::{Number, Text};
use crate::output::{self, Column, Failure};

#[derive(Args)]
pub struct Fsck {
    #[arg(default_value = "/")]
    path: String,
    /// List every file, and in JSON where each block is
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Findings {
    files: u64,
    open_files: u64,
    blocks: usize,
    missing_blocks: usize,
    under_replicated_blocks: usize,
    details: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    path: String,
    is_open: bool,
    missing_blocks: usize,
    under_replicated_blocks: usize,
    blocks: Vec<BlockLocation>,
}

#[derive(Serialize)]
struct BlockLocation {
    id: u64,
    length_bytes: u64,
    nodes: Vec<String>,
}

impl Finding {
    fn of(Entry { path, status }: Entry) -> Option<Self> {
        let (wanted, locations) = (status.replication() as usize, status.locations?);
        let open = locations.last.filter(|_| !locations.is_last_finished);
        let is_last_missing = open.as_ref().is_some_and(|last| last.nodes.is_empty());
        let open = open.map(|last| last.block.id);
        let place = |it: &LocatedBlock| BlockLocation {
            id: it.block.id,
            length_bytes: it.block.length(),
            nodes: it.nodes.iter().map(|node| node.address.name()).collect(),
        };
        let blocks: Vec<_> =
            locations.blocks.iter().filter(|it| Some(it.block.id) != open).map(place).collect();
        let having = |counts: std::ops::Range<usize>| {
            blocks.iter().filter(|it| counts.contains(&it.nodes.len())).count()
        };
        let (missing_blocks, under_replicated_blocks) =
            (having(0..1) + usize::from(is_last_missing), having(1..wanted));
        Some(Self {
            path,
            is_open: locations.is_open,
            missing_blocks,
            under_replicated_blocks,
            blocks,
        })
    }
}

impl Fsck {
    /// Fails if any block is missing.
    pub(super) fn run(self, session: &mut Session) -> anyhow::Result<()> {
        let mut all = Findings::default();
        session.descend(&session.resolve(&self.path)?, true, IfVanished::Skip, |_, entry| {
            if let Some(file) = Finding::of(entry) {
                all.files += 1;
                all.open_files += u64::from(file.is_open);
                all.blocks += file.blocks.len();
                all.missing_blocks += file.missing_blocks;
                all.under_replicated_blocks += file.under_replicated_blocks;
                if self.all
                    || file.is_open
                    || file.missing_blocks + file.under_replicated_blocks > 0
                {
                    all.details.push(file);
                }
            }
            Ok(())
        })?;
        if self.json { output::print_json(&all) } else { all.print() }?;
        if all.missing_blocks > 0 { Err(Failure::Quiet(1).into()) } else { Ok(()) }
    }
}

impl Findings {
    fn print(&self) -> anyhow::Result<()> {
        let columns: &[Column<Finding>] = &[
            (Number("BLOCKS"), |file| file.blocks.len().to_string()),
            (Number("MISSING"), |file| file.missing_blocks.to_string()),
            (Number("TOO FEW REPLICAS"), |file| file.under_replicated_blocks.to_string()),
            (Text("STATE"), |file| if file.is_open { "open" } else { "closed" }.into()),
            (Text("PATH"), |file| file.path.clone()),
        ];
        if !self.details.is_empty() {
            output::print(output::table_of(columns, &self.details) + "\n")?;
        }
        let Self { files, open_files, blocks, missing_blocks, under_replicated_blocks, .. } = self;
        print_line!(
            "files: {files} ({open_files} open); blocks: {blocks} ({missing_blocks} missing, {under_replicated_blocks} with too few replicas)"
        )
    }
}
