//! `cargo xtask fuzz`: libFuzzer on the decoders of Hadoop's protocols, with a stable compiler.

use std::fs;

use anyhow::Result;

use crate::process::Run;
use crate::provision::tools;
use crate::workspace::Workspace;

/// What shows libFuzzer the branches and comparisons.
const INSTRUMENTATION: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares -Cdebug-assertions";

/// What it finds stays under the target directory, for the next run.
pub fn run(workspace: &Workspace, seconds: u32) -> Result<()> {
    tools::ensure(&[tools::FUZZ])?;
    let home = workspace.cache()?.join("fuzz");
    fs::create_dir_all(home.join("corpus"))?;
    // Naming the target keeps the flags away from build scripts.
    workspace
        .cargo()
        .args(["run", "--locked", "--package=tenantry-fuzz", "--features=libfuzzer-sys"])
        .args(["--target=host-tuple", "--target-dir"])
        .arg(home.join("build"))
        .env("RUSTFLAGS", INSTRUMENTATION)
        .args(["--", &format!("-max_total_time={seconds}"), "-rss_limit_mb=256", "-timeout=2"])
        .arg(format!("-artifact_prefix={}/", home.display()))
        .arg(home.join("corpus"))
        .run()
}
