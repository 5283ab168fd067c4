//! Running one command in a throwaway virtual machine.
//!
//! A guest has no disk image. Its `/usr` is the host's, shared read-only over 9p, with the unpacked
//! bundles and a kernel's modules laid over it; the rest of its root is in memory. So it runs
//! whatever the host built, boots in seconds, and leaves nothing behind.

mod initramfs;
mod kernel;
mod qemu;

use std::env::consts::ARCH;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};

use self::kernel::Kernel;
pub use self::kernel::Series;
pub use self::qemu::kvm_is_usable;
use crate::process::Transcript;
use crate::provision::{
    COMPOSE, DOCKER, ETCD, GUEST_SYSTEM, KUBELET, KUBERNETES, MARIADB, NFTABLES, PGBOUNCER,
    POD_NETWORK, PODMAN, PODMAN_5, POSTGRESQL, SERVERS, STORAGE, database, tools,
};
use crate::workspace::Workspace;

/// What kind of machine to boot.
#[derive(Clone, Copy, clap::Args)]
pub struct Guest {
    /// The series of Debian's kernel to boot
    #[arg(long, value_name = "SERIES", default_value = "6.12")]
    pub kernel: Series,
    /// Make systemd the first process, and run the command as a service
    #[arg(long)]
    pub systemd: bool,
    /// Keep the cgroup controllers on v1, beside a v2 tree that has none of them
    #[arg(long)]
    pub hybrid: bool,
    /// Add Docker, Compose, Podman, Kubernetes and Helm
    #[arg(long, requires = "systemd")]
    pub containers: bool,
}

/// What a guest is booted for.
pub struct Job {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// A directory of the checkout to run it in.
    pub directory: PathBuf,
    /// The binary for `TENANTRY_BIN`.
    pub tenantry: Option<PathBuf>,
    /// Other executables to copy into the guest's memory, where they are first on PATH.
    pub programs: Vec<PathBuf>,
    pub time_limit: Duration,
    /// What to show before each line of its output.
    pub label: String,
}

/// The unpacked trees that a guest is made of.
struct Parts {
    kernel: Kernel,
    system: PathBuf,
    /// The programs that tests run.
    bundles: Vec<PathBuf>,
}

impl Guest {
    /// Boots, runs `job` as root, and returns its output and status. It is an error if the guest
    /// stops, or runs out of time, before the job ends.
    pub fn run(self, workspace: &Workspace, job: &Job) -> Result<Transcript> {
        ensure!(ARCH == "x86_64", "guests run the host's programs, and so need an x86-64 host");
        let parts = self.fetch(workspace)?;
        let scratch = tempfile::tempdir_in(workspace.cache()?)?;
        let initramfs = initramfs::build(workspace, self, &parts, job, scratch.path())?;
        let boot = qemu::Boot {
            guest: self,
            image: &parts.kernel.image(),
            initramfs: &initramfs,
            scratch: scratch.path(),
        };
        boot.run(workspace, job)
    }

    /// Fetches what a boot needs, ahead of it.
    pub fn provision(self, workspace: &Workspace) -> Result<()> {
        self.fetch(workspace).map(drop)
    }

    fn fetch(self, workspace: &Workspace) -> Result<Parts> {
        tools::ensure(&[tools::END_TO_END, tools::VM, tools::PACKAGE])?;
        let mut bundles = [SERVERS, STORAGE, NFTABLES, POSTGRESQL, MARIADB, PGBOUNCER]
            .iter()
            .map(|bundle| bundle.ensure(workspace))
            .chain([database::ensure(workspace)])
            .collect::<Result<Vec<_>>>()?;
        if self.containers {
            for bundle in [DOCKER, PODMAN, ETCD, POD_NETWORK] {
                bundles.push(bundle.ensure(workspace)?);
            }
            for bundle in [COMPOSE, KUBERNETES, KUBELET, PODMAN_5] {
                bundles.push(bundle.ensure(workspace)?);
            }
        }
        Ok(Parts {
            kernel: Kernel::ensure(workspace, self.kernel)?,
            system: GUEST_SYSTEM.ensure(workspace)?,
            bundles,
        })
    }
}

impl fmt::Display for Guest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cgroups = if self.hybrid { "hybrid cgroups" } else { "cgroup v2" };
        let init = if self.systemd { ", systemd" } else { "" };
        write!(formatter, "Linux {}, {cgroups}{init}", self.kernel)
    }
}
