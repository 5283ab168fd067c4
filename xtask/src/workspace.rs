//! Where the checkout and its build products are, and how to run Cargo on them.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::process::Run;

/// The checkout that `cargo xtask` was run in.
#[derive(Deserialize)]
pub struct Workspace {
    #[serde(rename = "workspace_root")]
    pub root: PathBuf,
    #[serde(rename = "target_directory")]
    pub target: PathBuf,
}

impl Workspace {
    /// Asks Cargo, which knows every way of moving the target directory.
    pub fn locate() -> Result<Self> {
        let json =
            Command::new(cargo()).args(["metadata", "--no-deps", "--format-version=1"]).read()?;
        serde_json::from_str(&json).context("cannot parse the output of `cargo metadata`")
    }

    /// Cargo, run from the root of the checkout.
    pub fn cargo(&self) -> Command {
        self.command(cargo())
    }

    /// Likewise, behind all other work on this machine.
    pub fn cargo_at_low_priority(&self) -> Command {
        let mut command = self.command("nice");
        command.args(["-n", "19"]).arg(cargo());
        command
    }

    /// A program that calls Cargo, run from the root of the checkout.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = without_package_variables(program);
        // A relative CARGO_TARGET_DIR would mean another place once the directory changes.
        command.current_dir(&self.root).env("CARGO_TARGET_DIR", &self.target);
        command
    }

    /// The directory for everything that xtask downloads or generates. Deleting it is safe.
    pub fn cache(&self) -> Result<PathBuf> {
        let cache = self.target.join("xtask");
        fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
        Ok(cache)
    }

    /// The `tenantry` binary that was built last, if there is one.
    pub fn built_tenantry(&self) -> Option<PathBuf> {
        ["debug/tenantry", "release/tenantry", "dist/tenantry"]
            .into_iter()
            .map(|path| self.target.join(path))
            .filter_map(|path| Some((path.metadata().ok()?.modified().ok()?, path)))
            .max()
            .map(|(_, path)| path)
    }
}

fn cargo() -> OsString {
    env::var_os("CARGO").unwrap_or_else(|| "cargo".into())
}

fn without_package_variables(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    // `cargo run` describes xtask's own package in these. Build scripts that watch them would run
    // again on every switch between `cargo xtask` and plain `cargo`.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
    command
}
