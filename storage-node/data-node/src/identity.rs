//! Who a data node is and which store its replicas belong to, kept beside them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use tenantry_service::integrity::{Damaged, checksum, unknown_format};
use tenantry_service::{remove_drafts, sync_folder, write_atomically};

/// The version of the whole folder.
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Identity {
    format: u32,
    pub node: String,
    /// Set at the first registration. No other store's name node may then have anything deleted.
    pub cluster: Option<String>,
    /// Of the two above. The first release wrote none.
    crc32c: Option<u32>,
    #[serde(skip)]
    folder: PathBuf,
}

impl Identity {
    pub fn load(folder: &Path, blocks: &Path) -> anyhow::Result<Self> {
        let file = folder.join("identity.json");
        remove_drafts(&file);
        if !file.exists() {
            ensure!(
                !blocks.exists(),
                "{} has blocks but no identity.json; restore it, or empty the folder",
                folder.display()
            );
            let node = format!("{:032x}", fastrand::u128(..));
            Self { format: FORMAT, node, cluster: None, crc32c: None, folder: folder.into() }
                .save()?;
        }
        let bytes = fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let identity = serde_json::from_slice(&bytes).map_err(|why| Damaged::new(&file, why))?;
        let mut identity = Self { folder: folder.into(), ..identity };
        ensure!(identity.format == FORMAT, unknown_format(file.display(), identity.format, FORMAT));
        match identity.crc32c {
            Some(sum) => {
                ensure!(sum == identity.checksum(), Damaged::new(&file, "it fails its checksum"))
            }
            // A full disk must not keep the node from starting.
            None => identity.save().unwrap_or_else(|why| tracing::warn!("{why:#}")),
        }
        Ok(identity)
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

    fn checksum(&self) -> u32 {
        checksum(&[self.node.as_bytes(), self.cluster.as_deref().unwrap_or_default().as_bytes()])
    }

    fn save(&mut self) -> anyhow::Result<()> {
        self.crc32c = Some(self.checksum());
        write_atomically(
            &self.folder.join("identity.json"),
            &serde_json::to_vec_pretty(self)?,
            0o644,
        )?;
        Ok(self.folder.ancestors().take(2).try_for_each(sync_folder)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_bit_flip_and_no_truncation_gives_another_node_or_store() {
        let folder = tempfile::tempdir().unwrap();
        let load = || Identity::load(folder.path(), &folder.path().join("blocks"));
        let mut identity = load().unwrap();
        identity.join("tenantry-1".into()).unwrap();
        let file = folder.path().join("identity.json");
        let intact = fs::read(&file).unwrap();
        for damaged in tenantry_service::damage::variants(&intact, 1000) {
            fs::write(&file, damaged).unwrap();
            match load() {
                Ok(it) => assert_eq!((&it.node, &it.cluster), (&identity.node, &identity.cluster)),
                Err(why) => assert!(why.to_string().contains("identity.json"), "{why}"),
            }
        }
    }
}
