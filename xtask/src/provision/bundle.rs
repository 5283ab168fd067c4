//! Debian packages that are unpacked under the target directory and never installed.
//!
//! No maintainer script runs, so no service starts and no boot loader learns of a kernel. Each
//! tree has the layout of a merged `/usr`, which lets a guest lay it over the host's.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::apt;
use crate::process::Run;
use crate::workspace::Workspace;

const LAUNCHER: &str = include_str!("../../scripts/launch.sh");

/// Packages that are unpacked together, with the dependencies that this machine lacks.
pub struct Bundle {
    name: &'static str,
    purpose: &'static str,
    packages: &'static [&'static str],
    /// The programs that must also run on the host, straight from the unpacked tree.
    programs: &'static [&'static str],
}

/// The workloads of end-to-end tests and benchmarks.
pub const SERVERS: Bundle = Bundle {
    name: "servers",
    purpose: "the workloads that tests measure",
    packages: &["fio", "iperf3", "redis-server", "redis-tools"],
    programs: &["fio", "iperf3", "redis-benchmark", "redis-cli", "redis-server"],
};

/// The unmodified database of the SLO experiments.
pub const POSTGRESQL: Bundle = Bundle {
    name: "postgresql",
    purpose: "the database that tests and the demo protect",
    packages: &["postgresql-15", "postgresql-client-15", "libpq5"],
    programs: &["initdb", "pgbench", "postgres", "psql"],
};

/// A server with a thread for each connection.
pub const MARIADB: Bundle = Bundle {
    name: "mariadb",
    purpose: "a database whose callers tests tell apart",
    packages: &["mariadb-server-core"],
    programs: &["mariadbd"],
};

/// A pooler, which passes the requests of many clients over few connections.
pub const PGBOUNCER: Bundle = Bundle {
    name: "pgbouncer",
    purpose: "the pooler that tests follow requests through",
    packages: &["pgbouncer"],
    programs: &["pgbouncer"],
};

/// File systems and volumes besides ext4 on a plain disk, and programs that write to them.
pub const STORAGE: Bundle = Bundle {
    name: "storage",
    purpose: "the file systems and volumes that tests write to",
    packages: &["btrfs-progs", "cryptsetup-bin", "lvm2", "rsync", "sqlite3", "xfsprogs"],
    programs: &["mkfs.btrfs", "mkfs.xfs", "rsync", "sqlite3"],
};

/// What lists the packet filter's tables.
pub const NFTABLES: Bundle = Bundle {
    name: "nftables",
    purpose: "what tests read the packet filter with",
    packages: &["nftables"],
    programs: &["nft"],
};

/// The container runtime of guests that have systemd.
pub const DOCKER: Bundle = Bundle {
    name: "docker",
    purpose: "what runs containers in a guest",
    packages: &["containerd", "docker.io", "runc"],
    programs: &[],
};

/// Another, which has no daemon.
pub const PODMAN: Bundle = Bundle {
    name: "podman",
    purpose: "what runs containers in a guest without Docker",
    packages: &["crun", "netavark", "podman"],
    programs: &[],
};

/// What a Kubernetes node needs besides a container runtime and its own programs.
pub const POD_NETWORK: Bundle = Bundle {
    name: "pod-network",
    purpose: "the network and the DNS of a guest's pods",
    packages: &["containernetworking-plugins", "dnsmasq-base"],
    programs: &[],
};

/// The web server whose response times are checked.
pub const NGINX: Bundle = Bundle {
    name: "nginx",
    purpose: "the web server that tests time",
    packages: &["nginx"],
    programs: &["nginx"],
};

/// What masters elect a leader in.
pub const ETCD: Bundle = Bundle {
    name: "etcd",
    purpose: "what masters elect a leader in",
    packages: &["etcd-server", "etcd-client"],
    programs: &["etcd", "etcdctl"],
};

/// What scrapes the metrics, and checks them and the alerts.
pub const PROMETHEUS: Bundle = Bundle {
    name: "prometheus",
    purpose: "what tests scrape the metrics with",
    packages: &["prometheus"],
    programs: &["prometheus", "promtool"],
};

/// The usual tools for the events that our probes see.
pub const TRACERS: Bundle = Bundle {
    name: "tracers",
    purpose: "the tools that the probes are compared with",
    packages: &["bpftrace", "libbpf-tools"],
    programs: &["biolatency", "bpftrace", "runqlat"],
};

/// An HDFS client that shares no code with Hadoop's.
pub const GO_CLIENT: Bundle = Bundle {
    name: "go-client",
    purpose: "a client to test the store with",
    packages: &["hdfs-cli"],
    programs: &["hdfs"],
};

/// Forty megabytes of text, not all of it UTF-8.
pub const DICTIONARY: Bundle = Bundle {
    name: "dictionary",
    purpose: "text to count the words of",
    packages: &["dict-gcide"],
    programs: &[],
};

/// What boots a guest.
pub const GUEST_SYSTEM: Bundle = Bundle {
    name: "guest-system",
    purpose: "what boots a guest",
    // The private libraries are named even if the host has them: its next upgrade would change them
    // under programs that accept only their own version.
    packages: &[
        "busybox-static",
        "dbus",
        "dbus-daemon",
        "dbus-system-bus-common",
        "libdbus-1-3",
        "libsystemd-shared",
        "systemd",
    ],
    programs: &[],
};

impl Bundle {
    /// The root of the unpacked tree, which is fetched on first use.
    pub fn ensure(&self, workspace: &Workspace) -> Result<PathBuf> {
        let select = || apt::with_missing_dependencies(self.packages);
        let what = format!("{} ({})", self.packages.join(", "), self.purpose);
        unpack_once(workspace, self.name, &what, select, |root| self.add_launchers(root))
    }

    /// A directory to put on PATH, from which the bundle's programs find their libraries.
    pub fn launchers(&self, workspace: &Workspace) -> Result<PathBuf> {
        Ok(self.ensure(workspace)?.join("launchers"))
    }

    fn add_launchers(&self, root: &Path) -> Result<()> {
        let directory = root.join("launchers");
        fs::create_dir(&directory)?;
        for program in self.programs {
            let launcher = directory.join(program);
            fs::write(&launcher, LAUNCHER)?;
            fs::set_permissions(&launcher, Permissions::from_mode(0o755))?;
        }
        Ok(())
    }
}

/// Returns the tree called `name`. If there is none yet, downloads the packages that `select`
/// names, unpacks them and calls `finish` on the result. The tree appears whole or not at all.
pub fn unpack_once(
    workspace: &Workspace,
    name: &str,
    what: &str,
    select: impl Fn() -> Result<Vec<String>>,
    finish: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let cache = workspace.cache()?;
    let tree = cache.join(name);
    let _apt = apt::lock();
    if tree.is_dir() {
        return Ok(tree);
    }
    ensure!(apt::is_available(), "this machine has no apt, which is needed to fetch {what}");
    eprintln!("Fetching {what} into {}, without installing", tree.display());

    let staging = tempfile::tempdir_in(&cache)?;
    let (archives, root) = (staging.path().join("archives"), staging.path().join("root"));
    fs::create_dir(&archives)?;
    apt::with_lists(|| apt::download(&select()?, &archives))
        .with_context(|| format!("cannot fetch {what}"))?;

    create_merged_usr(&root)?;
    for archive in fs::read_dir(&archives)? {
        extract(&archive?.path(), &root)?;
    }
    finish(&root)?;

    match fs::rename(&root, &tree) {
        // If the tree is there after all, another xtask has just made the same one.
        Err(error) if !tree.is_dir() => Err(error).context(format!("cannot create {name}")),
        _ => Ok(tree),
    }
}

fn create_merged_usr(root: &Path) -> Result<()> {
    for directory in ["bin", "sbin", "lib"] {
        let merged = Path::new("usr").join(directory);
        fs::create_dir_all(root.join(&merged))?;
        // A guest's directory takes its mode from this one, so the umask must not decide it.
        fs::set_permissions(root.join(&merged), Permissions::from_mode(0o755))?;
        symlink(merged, root.join(directory))?;
    }
    Ok(())
}

/// Goes through tar because `dpkg-deb --extract` would replace the links into `usr`.
fn extract(archive: &Path, root: &Path) -> Result<()> {
    let mut dpkg = Command::new("dpkg-deb")
        .arg("--fsys-tarfile")
        .arg(archive)
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start dpkg-deb")?;
    let unpacked = Command::new("tar")
        .args(["--extract", "--keep-directory-symlink", "--preserve-permissions"])
        .current_dir(root)
        .stdin(dpkg.stdout.take().context("dpkg-deb has no output pipe")?)
        .run();
    ensure!(dpkg.wait()?.success(), "dpkg-deb cannot read {}", archive.display());
    unpacked
}
