//! `tenantry backup` and `tenantry restore`.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use tenantry_service::journal::{Archive, Master};
use tenantry_service::{make_private_folder, write_atomically};
use tenantry_yarn::ConnectOptions;

use super::masters::{MasterStatus, query_masters};
use crate::cluster::Cluster;
use crate::output::{self, Failure};

const TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Args)]
pub struct Backup {
    /// The output folder; it gets one timestamped file for each kind of master
    folder: PathBuf,
    #[command(flatten)]
    connect: ConnectOptions,
}

impl Backup {
    pub fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let masters = query_masters(cluster, &cluster.session(self.connect)?)?;
        make_private_folder(&self.folder)?;
        let time =
            humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(':', "");
        let mut is_whole = true;
        for kind in masters.chunk_by(|a, b| a.master == b.master) {
            let file = self.folder.join(format!("{}-{time}.backup", kind[0].master.name()));
            match save(kind, &file) {
                Ok(()) => output::print(file.display())?,
                Err(why) => {
                    say!("error: no backup of the {}: {why:#}", kind[0].master);
                    is_whole = false;
                }
            }
        }
        ensure!(is_whole, Failure::Quiet(1));
        Ok(())
    }
}

/// A standby will do, since it reads the same log.
fn save(kind: &[MasterStatus], file: &Path) -> anyhow::Result<()> {
    let best = kind
        .iter()
        .max_by_key(|status| (status.leads(), status.answer.is_ok()))
        .context("there is none")?;
    let (_, client) = best.answer.as_ref().map_err(|why| anyhow!("{why:#}"))?;
    let client = client.clone().with_timeout(TIMEOUT).with_max_reply_bytes(usize::MAX);
    let bytes = client.download("/v1/backup")?;
    Archive::from_bytes(&bytes)?;
    Ok(write_atomically(file, &bytes, 0o600)?)
}

#[derive(Args)]
pub struct Restore {
    /// Backups, or checkpoints from a master's data folder
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Replace those masters' existing state, which is kept as *.replaced-*
    #[arg(long)]
    replace: bool,
}

impl Restore {
    pub fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let (dir, mut backups) = (cluster.data(), Vec::<(Master, Archive)>::new());
        for file in &self.files {
            let backup = Archive::read(file)?;
            let master = backup.master()?;
            let is_twice = backups.iter().any(|(other, _)| *other == master);
            ensure!(
                !is_twice,
                Failure::BadUsage(format!("two of the files are the {master}'s; choose one"))
            );
            backups.push((master, backup));
        }
        for (master, backup) in backups {
            for old in Master::restore(backup, &dir, self.replace)? {
                say!("What was there is now {}", old.display());
            }
            say!("The {master} is restored in {}", dir.path().display());
        }
        Ok(())
    }
}
