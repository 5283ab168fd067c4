//! Runs tests with cargo-nextest, by the profiles of `.config/nextest.toml`.
//!
//! The binaries are built and listed beforehand, as the caller. A run then needs no Cargo, so it can
//! be root's, and need not wait while Clippy has the target directory locked.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use roxmltree::{Document, Node};

use super::summary::Summary;
use crate::process::Run;
use crate::provision::NEXTEST;
use crate::workspace::Workspace;

/// cargo-nextest, and the test binaries of one build.
pub struct Nextest {
    pub program: PathBuf,
    root: PathBuf,
    /// Where the lists of packages and binaries are, and where each profile writes its report.
    folder: PathBuf,
}

impl Nextest {
    /// Lists the workspace's test binaries, and builds those that are out of date.
    pub fn list(workspace: &Workspace) -> Result<Self> {
        let (program, folder) = (NEXTEST.ensure(workspace)?, workspace.cache()?.join("nextest"));
        let packages = workspace.cargo().args(["metadata", "--format-version=1"]).read()?;
        let binaries = workspace
            .command(&program)
            .args(["nextest", "list", "--workspace", "--locked"])
            .args(["--list-type=binaries-only", "--message-format=json"])
            .read()?;
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("packages.json"), packages)?;
        fs::write(folder.join("binaries.json"), binaries)?;
        // A tool's config ranks below the checkout's, and may have paths that are not fixed.
        let store = serde_json::to_string(&folder)?;
        fs::write(folder.join("store.toml"), format!("store.dir = {store}\n"))?;
        Ok(Self { program, root: workspace.root.clone(), folder })
    }

    /// Runs the tests of `profile` whose name contains `filter`. `command` starts [`Self::program`].
    pub fn run(
        &self,
        mut command: Command,
        profile: &str,
        filter: Option<&str>,
    ) -> Result<Summary> {
        // Made here, so that the caller can delete what root writes into it.
        let report = self.folder.join(profile).join("junit.xml");
        fs::create_dir_all(self.folder.join(profile))?;
        fs::remove_file(&report).ok();
        let status = command
            .args(["nextest", "run", "--profile", profile, "--no-tests=pass", "--run-ignored=all"])
            .args(["--show-progress=counter", "--no-input-handler"])
            .arg("--cargo-metadata")
            .arg(self.folder.join("packages.json"))
            .arg("--binaries-metadata")
            .arg(self.folder.join("binaries.json"))
            .arg(format!("--tool-config-file=xtask:{}", self.folder.join("store.toml").display()))
            .args(filter)
            .current_dir(&self.root)
            .status()
            .context("cannot start cargo-nextest")?;
        let report = fs::read_to_string(report)
            .with_context(|| format!("cargo-nextest wrote no report ({status})"))?;
        Ok(read_report(&report)?.with_exit_status(status))
    }
}

/// Counts the test cases of a JUnit report.
fn read_report(xml: &str) -> Result<Summary> {
    let (report, mut summary) = (Document::parse(xml)?, Summary::default());
    for case in report.descendants().filter(|node| node.has_tag_name("testcase")) {
        let has = |tag: &str| case.children().any(|child: Node| child.has_tag_name(tag));
        let [binary, name] = ["classname", "name"].map(|key| case.attribute(key).unwrap_or("?"));
        if has("failure") || has("error") {
            summary.failed.push(format!("{binary} {name}"));
        } else if has("skipped") {
            summary.skipped += 1;
        } else {
            summary.passed += 1;
        }
    }
    Ok(summary)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_counts_passes_and_names_failures_and_errors() {
        let xml = r#"<testsuites><testsuite name="kernel">
            <testcase name="a" classname="kernel"><system-out>failure</system-out></testcase>
            <testcase name="b" classname="kernel"><failure type="test failure"/></testcase>
            <testcase name="c" classname="kernel"><error type="execution failure"/></testcase>
            <testcase name="d" classname="kernel"><skipped/></testcase>
        </testsuite></testsuites>"#;
        let failed = vec!["kernel b".into(), "kernel c".into()];
        assert_eq!(read_report(xml).unwrap(), Summary { passed: 1, failed, skipped: 1 });
    }
}
