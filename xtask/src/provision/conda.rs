//! Programs from conda-forge, which Debian does not package. They go under the target directory.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::stamp::once;
use crate::process::{self, Run};
use crate::workspace::Workspace;

/// Packages that are installed together. Each tree has them below `usr`, so a guest can lay it over the
/// host's as it does a [bundle](super::Bundle).
pub struct CondaBundle {
    name: &'static str,
    purpose: &'static str,
    packages: &'static [&'static str],
    /// Where in the tree they are installed.
    prefix: &'static str,
}

/// kube-apiserver, kubectl and helm. The scheduler and the controller manager come with the first.
pub const KUBERNETES: CondaBundle = CondaBundle {
    name: "kubernetes",
    purpose: "the Kubernetes API server, kubectl and Helm",
    packages: &["kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "kubernetes-helm=4.2.0"],
    prefix: "usr",
};

/// What makes a guest a node of a cluster.
pub const KUBELET: CondaBundle = CondaBundle {
    name: "kubelet",
    purpose: "the kubelet",
    packages: &["kubernetes-node=1.34.3"],
    prefix: "usr",
};

/// `docker-compose`.
pub const COMPOSE: CondaBundle = CondaBundle {
    name: "compose",
    purpose: "Docker Compose",
    packages: &["docker-compose=5.5.1"],
    prefix: "usr",
};

/// Unlike [Debian's](super::PODMAN), it keeps its containers in SQLite. It needs a newer libseccomp too.
pub const PODMAN_5: CondaBundle = CondaBundle {
    name: "podman-5",
    purpose: "a newer Podman",
    packages: &["podman=5.8.2", "libseccomp=2.6.0"],
    prefix: "usr/lib/podman-5",
};

impl CondaBundle {
    /// The root of the tree, which is fetched on first use.
    pub fn ensure(&self, workspace: &Workspace) -> Result<PathBuf> {
        let Self { name, purpose, packages, prefix } = self;
        let cache = workspace.cache()?;
        let tree = cache.join(name);
        once(&cache, name, &packages.join(" "), || {
            let mut create = create(&tree.join(prefix)).with_context(|| {
                format!(
                    "micromamba is not on PATH, and is needed to fetch {purpose} from conda-forge; \
                     install it (https://mamba.readthedocs.io) and run this again"
                )
            })?;
            // Debian's libraries will do, and conda's must not hide them in a guest.
            create.arg("--no-deps").args(*packages).run()
        })?;
        Ok(tree)
    }

    /// The directory to put on PATH.
    pub fn programs(&self, workspace: &Workspace) -> Result<PathBuf> {
        Ok(self.ensure(workspace)?.join(self.prefix).join("bin"))
    }
}

/// A command that replaces `prefix` with the packages that are added to it as arguments, if this
/// machine has micromamba.
pub(super) fn create(prefix: &Path) -> Option<Command> {
    let mut command = Command::new(process::find("micromamba")?);
    command.args(["create", "--yes", "--quiet", "--override-channels", "-c", "conda-forge"]);
    command.arg("--prefix").arg(prefix);
    Some(command)
}
