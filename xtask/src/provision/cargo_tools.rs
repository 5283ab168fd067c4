//! Cargo subcommands that Debian does not package. They go under the target directory.

use std::path::PathBuf;

use anyhow::Result;

use super::conda;
use super::stamp::once;
use crate::process::Run;
use crate::workspace::Workspace;

/// One version of a subcommand, which has this name on crates.io and on conda-forge.
pub struct CargoTool {
    name: &'static str,
    version: &'static str,
}

/// Runs the tests.
pub const NEXTEST: CargoTool = CargoTool { name: "cargo-nextest", version: "0.9.132" };

/// Checks the dependencies.
pub const DENY: CargoTool = CargoTool { name: "cargo-deny", version: "0.19.0" };

impl CargoTool {
    /// Its executable, which is fetched on first use. Compiling one takes minutes, so a machine that
    /// has micromamba takes conda-forge's build.
    pub fn ensure(&self, workspace: &Workspace) -> Result<PathBuf> {
        let Self { name, version } = self;
        let (cache, prefix) = (workspace.cache()?, workspace.cache()?.join(name));
        once(&cache, name, version, || match conda::create(&prefix) {
            Some(mut create) => create.arg(format!("{name}={version}")).run(),
            None => workspace
                .cargo()
                .env_remove("CARGO_TARGET_DIR")
                .args(["install", "--locked", "--debug", "--force", "--root"])
                .arg(&prefix)
                .arg(format!("{name}@{version}"))
                .run(),
        })?;
        Ok(prefix.join("bin").join(name))
    }
}
