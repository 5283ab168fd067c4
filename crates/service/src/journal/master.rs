//! The kinds of master, and what each has in a data folder.

use std::path::PathBuf;

use crate::durable::{DRAFT, remove_drafts, remove_prefixed};
use crate::{DataDir, DirError, Lock};

/// A daemon that has a journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display, strum::IntoStaticStr)]
#[display("{}", self.name().replace('-', " "))]
#[strum(serialize_all = "kebab-case")]
pub enum Master {
    /// Limits, the policy and the audit trail.
    Controller,
    /// The store's namespace.
    NameNode,
    /// Jobs.
    ResourceManager,
}

impl Master {
    /// Every kind.
    pub const ALL: [Self; 3] = [Self::Controller, Self::NameNode, Self::ResourceManager];

    /// That of its command.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Takes `dir` for a master that is starting, and frees what its last run set aside or left unfinished.
    pub fn lock(self, dir: &DataDir) -> Result<Lock, DirError> {
        let lock = dir.lock(self.name())?;
        lock.release_space();
        self.remove_drafts(dir);
        Ok(lock)
    }

    /// Removes what a crash leaves of a checkpoint or a restore. The caller has the lock.
    pub(super) fn remove_drafts(self, dir: &DataDir) {
        remove_drafts(&self.embedded(dir));
        remove_drafts(&self.checkpoint(dir));
        if self == Self::NameNode {
            // It has this folder to itself.
            remove_prefixed(&self.embedded(dir), DRAFT);
        }
    }

    /// The file or folder with all of its embedded journal.
    pub(super) fn embedded(self, dir: &DataDir) -> PathBuf {
        dir.path().join(match self {
            Self::Controller => "limits.redb",
            Self::NameNode => "name-node",
            Self::ResourceManager => "resource-manager.redb",
        })
    }

    /// What it has in place of that when its journal is in etcd.
    pub(super) fn checkpoint(self, dir: &DataDir) -> PathBuf {
        dir.path().join(format!("{}.checkpoint", self.name()))
    }

    /// Those that all masters of this kind must have in common.
    pub(super) fn secrets(self, dir: &DataDir) -> Vec<PathBuf> {
        match self {
            Self::Controller => vec![dir.token()],
            Self::NameNode => vec![dir.store_token()],
            Self::ResourceManager => vec![dir.token(), dir.scheduler_token()],
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::durable::{draft_prefix, new_draft};

    #[test]
    fn a_start_removes_the_drafts_of_its_own_master_and_of_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let dir = DataDir::new(folder.path().into());
        let images = Master::NameNode.embedded(&dir);
        fs::create_dir(&images).unwrap();
        let abandon = |path: PathBuf| new_draft(&path).unwrap().keep().unwrap().1;
        let drafts = Master::ALL.map(|master| {
            let staging = folder.path().join(draft_prefix(&master.embedded(&dir)) + "restore");
            fs::create_dir_all(staging.join("inside")).unwrap();
            let own = if master == Master::NameNode {
                images.join("image-1")
            } else {
                master.embedded(&dir)
            };
            [abandon(own), abandon(master.checkpoint(&dir)), staging]
        });
        for (master, drafts) in Master::ALL.into_iter().zip(drafts) {
            assert!(drafts.iter().all(|draft| draft.exists()), "{master}");
            master.lock(&dir).unwrap();
            assert!(!drafts.iter().any(|draft| draft.exists()), "{master}");
        }
        assert!(images.exists());
    }
}
