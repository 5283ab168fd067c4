//! The kinds of master, and what each has in a data folder.

use std::path::PathBuf;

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

    /// Takes `dir` for a master that is starting, and frees the space that its last run set aside.
    pub fn lock(self, dir: &DataDir) -> Result<Lock, DirError> {
        dir.lock(self.name()).inspect(Lock::release_space)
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
