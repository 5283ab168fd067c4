//! `cargo xtask package`: a .deb and a tarball of one binary and the files in `deploy/`.
//!
//! Both hold the same [`prefix`], which the first puts at `/usr` and the second suits `/usr/local`.

mod deb;
mod prefix;

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::artifacts::Artifacts;
use crate::process::Run;
use crate::provision::tools;
use crate::workspace::Workspace;

/// The whole workspace has one version.
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Whether the time to compress the archives is well spent.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Release,
    Test,
}

/// Builds with link-time optimisation, and prints where the packages are.
pub fn run(workspace: &Workspace) -> Result<()> {
    tools::ensure(&[tools::PRODUCT, tools::PACKAGE])?;
    let built = Artifacts::build(workspace, &["--profile=dist", "--package=tenantry-cli"])?;
    let into = workspace.target.join("package");
    for package in make(workspace, built.tenantry()?, Purpose::Release, &into)? {
        println!("{}", package.display());
    }
    Ok(())
}

/// Packs `tenantry`, without root, and returns the two files that it has written `into` a folder.
pub fn make(
    workspace: &Workspace,
    tenantry: &Path,
    purpose: Purpose,
    into: &Path,
) -> Result<[PathBuf; 2]> {
    fs::create_dir_all(into).with_context(|| format!("cannot create {}", into.display()))?;
    let staging = tempfile::tempdir_in(workspace.cache()?)?;
    let root = staging.path().join("root");
    prefix::fill(workspace, tenantry, &root.join("usr"))?;
    // The tarball goes first, since the .deb rearranges the tree.
    let tarball = tarball(&root, purpose, into)?;
    Ok([deb::build(workspace, &root, purpose, into)?, tarball])
}

fn tarball(root: &Path, purpose: Purpose, into: &Path) -> Result<PathBuf> {
    let name = format!("tenantry-{VERSION}-{ARCH}-linux");
    let ending = if purpose == Purpose::Release { "tar.gz" } else { "tar" };
    let file = into.join(format!("{name}.{ending}"));
    Command::new("tar")
        .args(["--create", "--auto-compress", "--sort=name", "--mode=u=rwX,go=rX"])
        .args(["--owner=root:0", "--group=root:0", &format!("--transform=s/^usr/{name}/")])
        .arg("--file")
        .arg(&file)
        .arg("usr")
        .current_dir(root)
        .run()?;
    Ok(file)
}

/// Copies a file, or all that is in a folder, and makes the folders that lead there.
fn copy(from: &Path, to: &Path) -> Result<()> {
    if from.is_dir() {
        return fs::read_dir(from)?.try_for_each(|entry| {
            let name = entry?.file_name();
            copy(&from.join(&name), &to.join(&name))
        });
    }
    to.parent().map(fs::create_dir_all).transpose()?;
    fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))?;
    Ok(())
}
