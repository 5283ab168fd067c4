//! Building the container image from the Dockerfile, for tests.
//!
//! No registry is asked. `scripts/build-image.sh` makes stand-ins for the two base images from this
//! machine's Debian mirror and Rust toolchain, and runs the unchanged Dockerfile with Buildah.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::process::{self, Run};
use crate::provision::{apt, once, tools};
use crate::workspace::Workspace;

/// The variable that tells tests where the archive is. If the caller sets it, none is built.
pub const VARIABLE: &str = "TENANTRY_TEST_IMAGE";

const SCRIPT: &str = include_str!("../scripts/build-image.sh");
const TAG: &str = concat!("tenantry:", env!("CARGO_PKG_VERSION"));

/// The archive that the caller has named, or else a new one.
pub fn ensure(workspace: &Workspace) -> Result<PathBuf> {
    let Some(named) = env::var_os(VARIABLE) else { return build(workspace) };
    let archive = fs::canonicalize(named).with_context(|| format!("{VARIABLE} names no file"))?;
    ensure!(
        archive.starts_with(&workspace.root) || archive.starts_with(&workspace.target),
        "a guest sees {VARIABLE} only if it is in the checkout or the target directory"
    );
    Ok(archive)
}

/// Builds the image, and returns its archive, in the format of `docker save`.
pub fn build(workspace: &Workspace) -> Result<PathBuf> {
    tools::ensure(&[tools::IMAGE])?;
    let folder = workspace.cache()?.join("image");
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("sources.list"), apt::with_lists(debian_sources)?)?;
    // The build then needs neither the caller's registry settings nor their certificates.
    once(&folder, "crates", &fs::read_to_string(workspace.root.join("Cargo.lock"))?, || {
        let vendor = ["vendor", "--locked", "--versioned-dirs", "--respect-source-config"];
        workspace.cargo().args(vendor).arg(folder.join("vendor")).read().map(drop)
    })?;
    let toolchain = workspace.command("rustc").arg("--print=sysroot").read()?;

    let script = folder.join("build-image.sh");
    fs::write(&script, SCRIPT)?;
    process::as_root("unshare", &[])?
        .args(["--mount", "sh"])
        .args([&script, &workspace.root, &folder])
        .args([toolchain.trim(), TAG])
        .run()
        .context("the Dockerfile does not build")?;
    Ok(folder.join("tenantry.tar"))
}

/// The lines of a `sources.list` for Debian's own archives among this machine's.
fn debian_sources() -> Result<String> {
    let targets = Command::new("apt-get")
        .args(["indextargets", "--format", "deb $(REPO_URI) $(RELEASE) main"])
        .args(["Origin: Debian", "Identifier: Packages"])
        .read()?;
    let lines: BTreeSet<_> = targets.lines().filter(|line| line.contains(" bookworm")).collect();
    ensure!(!lines.is_empty(), "apt has no source for Debian 12, which the image is made from");
    Ok(lines.into_iter().flat_map(|line| [line, "\n"]).collect())
}
