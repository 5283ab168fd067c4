//! A node manager's work folder and top cgroup, and the guardian that removes them.
//!
//! Two links in the data folder name the work folder and the top cgroup. They are made first, so
//! whoever comes next can clean up: the guardian when the node manager ends in any way, or else the
//! next node manager.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, ensure};
use tenantry_access::local::jobs::RESERVED_UIDS;
use tenantry_service::DataDir;

use crate::account::Account;
use crate::{cgroups, registry};

const WORK: &str = "work";
const CGROUP: &str = "cgroup";
/// For a data folder that containers cannot reach. Unlike /tmp, it is on a disk.
const FALLBACK_PARENT: &str = "/var/tmp";
/// The agent reads workflows only from paths that begin so.
const PREFIX: &str = "tenantry.node-";

pub struct RuntimeDirs {
    /// Different at each start.
    pub name: String,
    pub work: PathBuf,
    pub cgroup: PathBuf,
    guardian: Child,
}

impl RuntimeDirs {
    pub fn prepare(dir: &DataDir, scope: &Path) -> anyhow::Result<Self> {
        let data = dir.path().canonicalize()?;
        let folder = data.metadata()?;
        ensure!(
            folder.uid() == 0 && folder.mode() & 0o022 == 0,
            "{} must belong to root, and nobody else may write to it",
            data.display()
        );
        // An earlier guardian holds this until it is done, and ours inherits it.
        let lock = File::create(data.join("guardian.lock"))?;
        // Whoever can open it can hold it.
        lock.set_permissions(Permissions::from_mode(0o600))?;
        lock.lock()?;
        clean_up(&data)?;
        let guardian = Command::new("/proc/self/exe")
            .arg0("tenantry")
            .arg("node-guardian")
            .arg(&data)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(lock)
            .spawn()
            .context("cannot start the node's guardian")?;

        let is_open = Account::reserved(RESERVED_UIDS.start, "")
            .command("test")
            .arg("-x")
            .arg(&data)
            .status()?
            .success();
        let place = if is_open { &data } else { Path::new(FALLBACK_PARENT) };
        let name = format!("{PREFIX}{:016x}", fastrand::u64(..));
        let runtime_dirs =
            Self { work: place.join(&name), cgroup: scope.join(&name), name, guardian };
        symlink(&runtime_dirs.work, data.join(WORK))?;
        symlink(&runtime_dirs.cgroup, data.join(CGROUP))?;
        fs::create_dir(&runtime_dirs.cgroup)
            .with_context(|| format!("cannot make the cgroup {}", runtime_dirs.cgroup.display()))?;
        runtime_dirs
            .install_binary()
            .with_context(|| format!("cannot prepare {}", runtime_dirs.work.display()))?;
        tracing::info!("containers run in {}", runtime_dirs.work.display());
        Ok(runtime_dirs)
    }

    /// This program may be where containers cannot reach it, and an upgrade may replace it there.
    fn install_binary(&self) -> io::Result<()> {
        let programs = self.work.join("bin");
        make_folder(&self.work)?;
        make_folder(&programs)?;
        let (original, copy) = (std::env::current_exe()?, programs.join("tenantry"));
        let is_public = original.metadata()?.mode() & 0o005 == 0o005;
        if !is_public || fs::hard_link(&original, &copy).is_err() {
            fs::copy(original, &copy)?;
            fs::set_permissions(copy, Permissions::from_mode(0o755))?;
        }
        Ok(())
    }
}

impl Drop for RuntimeDirs {
    fn drop(&mut self) {
        // Waiting closes its input, which sets it to work.
        self.guardian.wait().ok();
    }
}

/// A folder of root's that containers can pass through, whatever the umask.
pub fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o711))
}

/// For what containers have filled. The standard library recurses, and a tree can be deeper than its stack.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let status = Command::new("rm").args(["-rf", "--"]).arg(path).stdin(Stdio::null()).status()?;
    status
        .success()
        .then_some(())
        .ok_or_else(|| io::Error::other(format!("rm has ended with {status}")))
}

/// Waits for the end of standard input, and then cleans up after the node manager whose folder is `data`.
pub fn guard(data: &Path) -> anyhow::Result<()> {
    rustix::thread::set_name(c"tenantry-guard")?;
    // A service manager signals all of a unit's processes at once.
    let _caught = tenantry_service::termination()?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    clean_up(data)
}

fn clean_up(data: &Path) -> anyhow::Result<()> {
    let clear = |link: &str, remove: fn(&Path) -> io::Result<()>| {
        let Ok(target) = data.join(link).read_link() else { return Ok(()) };
        let name = target.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with(PREFIX) && target.exists() {
            remove(&target).with_context(|| format!("cannot remove {}", target.display()))?;
        }
        anyhow::Ok(fs::remove_file(data.join(link))?)
    };
    clear(CGROUP, cgroups::destroy)?;
    if let Ok(work) = data.join(WORK).read_link()
        && let Some(name) = work.file_name().and_then(|name| name.to_str())
    {
        registry::clean_up(name);
    }
    clear(WORK, remove_tree)
}
