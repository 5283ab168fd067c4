//! The lints: each is one command, and counts as one test.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::Run;
use crate::provision::{DENY, clients, npm, tools};
use crate::workspace::Workspace;

const PROBES: &str = "ebpf-probes/bpf";

/// A lint, which fails if it finds a fault or cannot look for one.
pub type Lint = fn(&Workspace) -> Result<()>;

/// The one lint that locks the target directory.
pub const CLIPPY: &str = "clippy";

/// Every lint by name, quickest first.
pub const ALL: [(&str, Lint); 8] = [
    ("rustfmt", rustfmt),
    ("shellcheck", shellcheck),
    ("clang-format", clang_format),
    ("dependencies", dependencies),
    ("clang-tidy", clang_tidy),
    ("dashboard", dashboard),
    ("clients", clients),
    (CLIPPY, clippy),
];

/// Installs what the lints need. Clippy runs build scripts, so that includes what the build needs.
pub fn prepare(workspace: &Workspace) -> Result<()> {
    tools::ensure(&[tools::LINT, tools::PRODUCT, tools::TEST_BUILD])?;
    tools::ensure_rust_lints(workspace)
}

fn rustfmt(workspace: &Workspace) -> Result<()> {
    workspace.cargo().args(["fmt", "--all", "--check"]).run()
}

/// It measures nothing, so it gets only the CPU time that the guests leave.
fn clippy(workspace: &Workspace) -> Result<()> {
    let arguments = ["clippy", "--workspace", "--all-targets", "--locked", "--", "-D", "warnings"];
    workspace.cargo_at_low_priority().args(arguments).run()
}

/// Licences, sources and duplicate versions, by `deny.toml`.
fn dependencies(workspace: &Workspace) -> Result<()> {
    let checks = ["--locked", "check", "--deny=warnings", "licenses", "sources", "bans"];
    workspace.command(DENY.ensure(workspace)?).args(checks).run()
}

fn clang_format(workspace: &Workspace) -> Result<()> {
    let sources = files(workspace, PROBES, &["c", "h"])?;
    in_checkout(workspace, "clang-format").args(["--dry-run", "-Werror"]).args(sources).run()
}

fn clang_tidy(workspace: &Workspace) -> Result<()> {
    // Headers are checked through the sources that include them.
    let sources = files(workspace, PROBES, &["c"])?;
    in_checkout(workspace, "clang-tidy")
        .args(["--quiet", "--warnings-as-errors=*"])
        .args(sources)
        .run()
}

/// The Java and Python that drive the store's clients. Compiling the first is its lint.
fn clients(workspace: &Workspace) -> Result<()> {
    let ruff = clients::ensure(workspace, false)?.join("venv/bin/ruff");
    let java = files(workspace, clients::SOURCES, &["java"])?;
    in_checkout(workspace, "clang-format").args(["--dry-run", "-Werror"]).args(java).run()?;
    let common = ["--no-cache", "--quiet", "--line-length=100", clients::SOURCES];
    let ruff = |action: &[&str]| {
        Command::new(&ruff).args(action).args(common).current_dir(&workspace.root).run()
    };
    ruff(&["check"]).and(ruff(&["format", "--check"]))
}

/// Prettier, `tsc`, ESLint, the unit tests, and a comparison of the bundle with a fresh build.
fn dashboard(workspace: &Workspace) -> Result<()> {
    npm::in_dashboard(workspace)?.args(["run", "--silent", "lint"]).run()
}

fn shellcheck(workspace: &Workspace) -> Result<()> {
    let scripts = files(workspace, "xtask/scripts", &["sh"])?;
    in_checkout(workspace, "shellcheck")
        .arg(".ci/run")
        .args(["postinst", "prerm", "postrm"].map(|script| format!("deploy/debian/{script}")))
        .args(scripts)
        .args(files(workspace, "deploy/helm", &["sh"])?)
        .args(files(workspace, "examples", &["sh"])?)
        .args(files(workspace, "tests/clients", &["sh"])?)
        .args(files(workspace, "tests/fixtures", &["sh"])?)
        .run()
}

fn in_checkout(workspace: &Workspace, program: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(&workspace.root);
    command
}

/// The files in `folder` with one of `extensions`. None is an error, as its lint would pass.
fn files(workspace: &Workspace, folder: &str, extensions: &[&str]) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(workspace.root.join(folder));
    let mut files = Vec::new();
    for entry in entries.with_context(|| format!("cannot list {folder}"))? {
        let file = Path::new(folder).join(entry?.file_name());
        if file.extension().is_some_and(|own| extensions.iter().any(|wanted| own == *wanted)) {
            files.push(file);
        }
    }
    ensure!(!files.is_empty(), "{folder} has no files to check");
    files.sort();
    Ok(files)
}
