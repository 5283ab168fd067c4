//! The packages that build and lint the dashboard. They go beside its sources, where Node looks.

use std::fs;
use std::process::Command;

use anyhow::Result;

use super::stamp::once;
use super::tools;
use crate::process::Run;
use crate::workspace::Workspace;

const DASHBOARD: &str = "controller/dashboard";

/// npm in the dashboard's folder, once all that its lock file lists is there.
pub fn in_dashboard(workspace: &Workspace) -> Result<Command> {
    tools::ensure(&[tools::NODE])?;
    let folder = workspace.root.join(DASHBOARD);
    let npm = || {
        let mut npm = Command::new("npm");
        npm.arg("--no-update-notifier").current_dir(&folder);
        npm
    };
    let lock = fs::read_to_string(folder.join("package-lock.json"))?;
    once(&folder.join("node_modules"), "the dashboard's npm packages", &lock, || {
        npm().args(["ci", "--ignore-scripts", "--no-audit", "--no-fund"]).run()
    })?;
    Ok(npm())
}
