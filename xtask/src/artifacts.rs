//! Building with Cargo, and learning from its messages where each executable went.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::workspace::Workspace;

/// The folder of `tenantry-tests`, the package whose executables need root.
const END_TO_END: &str = "tests";

/// An executable that Cargo built.
#[derive(Deserialize)]
pub struct Executable {
    #[serde(rename = "executable")]
    pub path: PathBuf,
    manifest_path: PathBuf,
    target: Target,
    profile: Profile,
}

#[derive(Deserialize)]
struct Target {
    name: String,
    kind: Vec<String>,
}

#[derive(Deserialize)]
struct Profile {
    test: bool,
}

impl Executable {
    /// The name of its Cargo target.
    pub fn name(&self) -> &str {
        &self.target.name
    }

    /// The folder of its package, which is where Cargo would run it.
    pub fn package(&self) -> &Path {
        self.manifest_path.parent().unwrap_or(&self.manifest_path)
    }

    fn is(&self, kind: &str) -> bool {
        self.target.kind.iter().any(|own| own == kind)
    }
}

/// The executables of one build.
pub struct Artifacts {
    executables: Vec<Executable>,
    end_to_end: PathBuf,
}

impl Artifacts {
    /// Runs `cargo build` with `arguments`, as the caller and never through sudo.
    pub fn build(workspace: &Workspace, arguments: &[&str]) -> Result<Self> {
        let output = workspace
            .cargo()
            .args(["build", "--locked", "--message-format=json-render-diagnostics"])
            .args(arguments)
            .stderr(Stdio::inherit())
            .output()
            .context("cannot start cargo")?;
        ensure!(output.status.success(), "`cargo build {}` failed", arguments.join(" "));

        // Messages about anything but an executable lack the fields, and drop out here.
        let messages = String::from_utf8_lossy(&output.stdout);
        let mut executables: Vec<Executable> =
            messages.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        executables.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(Self { executables, end_to_end: workspace.root.join(END_TO_END) })
    }

    /// The `tenantry` command.
    pub fn tenantry(&self) -> Result<&Path> {
        self.binary("tenantry")
    }

    /// The program that plays the tests' own workloads.
    pub fn workload(&self) -> Result<&Path> {
        self.binary("tenantry-workload")
    }

    fn binary(&self, name: &str) -> Result<&Path> {
        self.executables
            .iter()
            .find(|built| built.is("bin") && !built.profile.test && built.name() == name)
            .map(|built| built.path.as_path())
            .with_context(|| format!("the build produced no `{name}` binary"))
    }

    /// The test or bench target of `tenantry-tests` that is called `name`.
    pub fn end_to_end(&self, name: &str) -> Result<&Executable> {
        self.executables
            .iter()
            .filter(|built| built.is("test") || built.is("bench"))
            .find(|built| built.package() == self.end_to_end && built.name() == name)
            .with_context(|| format!("tenantry-tests has no target called `{name}`"))
    }
}
