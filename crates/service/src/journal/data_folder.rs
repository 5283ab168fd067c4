//! Opening a master's embedded journal in its data folder, and restoring a backup there.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::ensure;

use super::{Archive, Embedded, Master};
use crate::dir::open_private;
use crate::durable::{draft_prefix, sync_folder};
use crate::{DataDir, make_private_folder, set_aside};

impl Master {
    /// Makes a journal only in a folder that has never had one.
    pub(super) fn open_to_serve(self, dir: &DataDir) -> anyhow::Result<Embedded> {
        let (marker, log) =
            (dir.path().join(format!("{}.initialized", self.name())), self.log(dir));
        ensure!(
            log.exists() || !marker.exists(),
            "{} is missing; restore a backup with `tenantry restore`, or to start empty delete {}",
            log.display(),
            marker.display()
        );
        let embedded = self.open_embedded(dir)?;
        // A full disk must not keep it from starting.
        open_private(&marker).ok();
        Ok(embedded)
    }

    fn log(self, dir: &DataDir) -> PathBuf {
        let path = self.embedded(dir);
        if self == Self::NameNode { path.join("journal") } else { path }
    }

    pub(super) fn open_embedded(self, dir: &DataDir) -> anyhow::Result<Embedded> {
        let path = self.embedded(dir);
        let embedded = if self == Self::NameNode {
            make_private_folder(&path)?;
            let embedded = Embedded::open(&self.log(dir), Some(path.clone()))?;
            sync_folder(&path).map(|()| embedded)?
        } else {
            Embedded::open(&path, None)?
        };
        Ok(sync_folder(dir.path()).map(|()| embedded)?)
    }

    /// Restores a backup into `dir`. With `replace`, old data is renamed, and its new paths returned.
    pub fn restore(backup: Archive, dir: &DataDir, replace: bool) -> anyhow::Result<Vec<PathBuf>> {
        let master = backup.master()?;
        if let Ok(folder) = fs::metadata(dir.path()) {
            let (owner, shown) = (folder.uid(), dir.path().display());
            ensure!(
                owner == rustix::process::geteuid().as_raw(),
                "{shown} belongs to the user {owner}; restore as that user, so that the {master} can read it"
            );
        }
        let _lock = dir.lock(master.name())?;
        master.remove_drafts(dir);
        let mut present = vec![master.embedded(dir), master.checkpoint(dir)];
        present.retain(|path| path.exists());
        ensure!(
            replace || present.is_empty(),
            "{} has a {master}'s data already; add --replace to set that aside",
            dir.path().display()
        );
        // It is made whole to one side, so that no daemon ever starts on a part of it.
        let staging =
            tempfile::TempDir::with_prefix_in(draft_prefix(&master.embedded(dir)), dir.path())?;
        let unfinished = DataDir::new(staging.path().into());
        master.open_embedded(&unfinished)?.fill(backup)?;
        let kept =
            present.iter().map(|path| set_aside(path, "replaced")).collect::<Result<_, _>>()?;
        fs::rename(master.embedded(&unfinished), master.embedded(dir))?;
        Ok(sync_folder(dir.path()).map(|()| kept)?)
    }
}
