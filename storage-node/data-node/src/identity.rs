//! Who a data node is and which store its replicas belong to, kept beside them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use tenantry_service::write_atomically;

/// The version of the whole folder.
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Identity {
    format: u32,
    pub node: String,
    /// Set at the first registration. No other store's name node may then order anything deleted.
    pub cluster: Option<String>,
    #[serde(skip)]
    folder: PathBuf,
}

impl Identity {
    pub fn keep(folder: &Path, blocks: &Path) -> anyhow::Result<Self> {
        let file = folder.join("identity.json");
        if !file.exists() {
            ensure!(
                !blocks.exists(),
                "{} has blocks but no identity.json; restore it, or empty the folder",
                folder.display()
            );
            let node = format!("{:032x}", fastrand::u128(..));
            Self { format: FORMAT, node, cluster: None, folder: folder.into() }.save()?;
        }
        let read = || anyhow::Ok(serde_json::from_slice::<Self>(&fs::read(&file)?)?);
        let identity = read().with_context(|| format!("cannot read {}", file.display()))?;
        let found = identity.format;
        ensure!(
            found == FORMAT,
            "{} has format {found} and this Tenantry reads {FORMAT}",
            folder.display()
        );
        Ok(Self { folder: folder.into(), ..identity })
    }

    pub fn join(&mut self, cluster: String) -> anyhow::Result<()> {
        match &self.cluster {
            Some(own) => {
                ensure!(*own == cluster, "its name nodes belong to two stores, {own} and {cluster}")
            }
            None => {
                self.cluster = Some(cluster);
                self.save()?;
            }
        }
        Ok(())
    }

    fn save(&self) -> anyhow::Result<()> {
        write_atomically(
            &self.folder.join("identity.json"),
            &serde_json::to_vec_pretty(self)?,
            0o644,
        )?;
        Ok(self.folder.ancestors().take(2).try_for_each(|folder| File::open(folder)?.sync_all())?)
    }
}
