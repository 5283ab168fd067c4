//! Packs everything that one boot needs before, or cannot get from, the host's shared directories.
//!
//! ```text
//! init, busybox    scripts/guest-init.sh and its interpreter
//! modules/         the drivers that reach the shares, numbered in the order they load
//! skeleton/        copied to the guest's root
//!   guest/bin/     the job's executables, which start much faster from memory than over 9p
//!   guest/job      scripts/guest-job.sh
//!   guest/packages with systemd, the .deb and the tarball of the job's `tenantry`
//!   guest/settings what both scripts need to know about this boot
//! ```

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{Guest, Job, Parts};
use crate::host::{self, TENANTRY_BIN};
use crate::package::{self, Purpose};
use crate::process::Run;
use crate::workspace::Workspace;

const SCRIPTS: [(&str, &str, u32); 3] = [
    ("init", include_str!("../../scripts/guest-init.sh"), 0o755),
    ("skeleton/guest/job", include_str!("../../scripts/guest-job.sh"), 0o755),
    ("skeleton/guest/job.service", include_str!("../../scripts/job.service"), 0o644),
];

const BOOT_MODULES: [&str; 4] = ["virtio_pci", "9pnet_virtio", "9p", "overlay"];

/// The only parts of the host's `/etc` that a guest sees, besides the alternatives.
const HOST_ETC: [&str; 2] = ["etc/ld.so.cache", "etc/os-release"];

/// What dpkg is told that a guest has, of all that is in the host's `/usr`.
const HOST_PACKAGES: [&str; 3] = ["libc6", "libgcc-s1", "procps"];

const PATH: &str =
    "/guest/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/usr/lib/postgresql/15/bin";

/// Writes the archive in `scratch` and returns its path.
pub fn build(
    workspace: &Workspace,
    guest: Guest,
    parts: &Parts,
    job: &Job,
    scratch: &Path,
) -> Result<PathBuf> {
    let tree = scratch.join("initramfs");
    let skeleton = tree.join("skeleton");
    for directory in ["modules", "skeleton/etc", "skeleton/guest/bin"] {
        fs::create_dir_all(tree.join(directory))?;
    }
    for (path, text, mode) in SCRIPTS {
        fs::write(tree.join(path), text)?;
        fs::set_permissions(tree.join(path), Permissions::from_mode(mode))?;
    }
    fs::write(skeleton.join("guest/settings"), settings(workspace, guest, parts, job)?)?;

    copy(&parts.system.join("usr/bin/busybox"), &tree.join("busybox"))?;
    for (index, file) in parts.kernel.module_files(&BOOT_MODULES)?.iter().enumerate() {
        copy(file, &tree.join(format!("modules/{index:02}-{}", file_name(file)?)))?;
    }
    for file in HOST_ETC {
        copy(&Path::new("/").join(file), &skeleton.join(file))?;
    }
    for program in job.tenantry.iter().chain(&job.programs) {
        let stripped = skeleton.join("guest/bin").join(file_name(program)?);
        Command::new("strip").arg("--strip-debug").arg(program).arg("-o").arg(stripped).run()?;
    }
    if let Some(tenantry) = job.tenantry.as_ref().filter(|_| guest.systemd) {
        package::make(workspace, tenantry, Purpose::Test, &skeleton.join("guest/packages"))?;
        write_dpkg_database(&skeleton.join("var/lib/dpkg"))?;
    }

    // Whatever the caller's umask, the guest's unprivileged users must be able to read this.
    let pack = "chmod -R u=rwX,go=rX . && find . | ./busybox cpio -o -H newc -R 0:0";
    let archive = scratch.join("initramfs.cpio");
    Command::new("sh")
        .args(["-c", pack])
        .current_dir(&tree)
        .stdout(File::create(&archive)?)
        .read()?;
    Ok(archive)
}

fn write_dpkg_database(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder.join("updates"))?;
    let status = Command::new("dpkg-query").arg("--status").args(HOST_PACKAGES).read()?;
    Ok(fs::write(folder.join("status"), status)?)
}

/// Shell text that sets the scripts' variables, the job's environment, and its command as `"$@"`.
fn settings(workspace: &Workspace, guest: Guest, parts: &Parts, job: &Job) -> Result<String> {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let layer = |tree: &Path| tree.strip_prefix(&workspace.target).map(text);
    let trees = [&parts.kernel.root, &parts.system].into_iter().chain(&parts.bundles);
    let layers = trees.map(|tree| layer(tree)).collect::<Result<Vec<_>, _>>()?;
    let variables = [
        ("checkout", text(&workspace.root)),
        ("target", text(&workspace.target)),
        ("directory", text(&job.directory)),
        ("layers", layers.join(" ")),
        ("system_layer", layer(&parts.system)?),
        ("init", if guest.systemd { "systemd" } else { "job" }.into()),
        ("cgroups", if guest.hybrid { "hybrid" } else { "v2" }.into()),
    ];

    let mut environment = host::diagnostic_variables();
    environment.extend([("PATH", PATH.into()), ("HOME", "/root".into())]);
    environment.push(("TENANTRY_TEST_VM", "1".into()));
    if let Some(tenantry) = &job.tenantry {
        environment.push((TENANTRY_BIN, format!("/guest/bin/{}", file_name(tenantry)?).into()));
    }

    let mut script = String::new();
    for (name, value) in variables {
        script += &format!("{name}={}\n", shlex::try_quote(&value)?);
    }
    for (name, value) in environment {
        script += &format!("export {name}={}\n", shlex::try_quote(&value.to_string_lossy())?);
    }
    script += &format!("set -- {}\n", shlex::try_join(job.command.iter().map(String::as_str))?);
    Ok(script)
}

fn file_name(path: &Path) -> Result<&str> {
    let name = path.file_name().and_then(|name| name.to_str());
    name.with_context(|| format!("{} has no usable file name", path.display()))
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))?;
    Ok(())
}
