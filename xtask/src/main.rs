//! `cargo xtask`: the demo, tests, virtual machines, benchmarks and packages, from a fresh machine.
//!
//! Every command fetches what it lacks, builds as the caller, and becomes root only for the step
//! that needs it. `docs/internals/testing.md` is the guide.

mod artifacts;
mod clean;
mod fuzz;
mod host;
mod image;
mod package;
mod process;
mod provision;
mod test;
mod vm;
mod workspace;

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::Result;
use clap::Parser;

use crate::artifacts::Artifacts;
use crate::process::Run;
use crate::provision::{Bundle, POSTGRESQL, TRACERS, clients, tools};
use crate::vm::{Guest, Job};
use crate::workspace::Workspace;

/// Tenantry's development tasks. Each one installs the tools that it needs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build Tenantry and run its demo as root
    Demo,
    /// Run the lints and tests, on this machine and in virtual machines
    Test(test::Options),
    /// Run a command as root in a throwaway virtual machine
    Vm {
        #[command(flatten)]
        guest: Guest,
        /// Kill the guest after this long
        #[arg(long, value_name = "SECONDS", default_value_t = 600)]
        timeout: u64,
        /// A program from /usr, the checkout or the target directory, and its arguments
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
    /// Build in release mode and run the benchmarks as root
    Bench {
        /// Run only the benchmarks whose name contains this
        filter: Option<String>,
    },
    /// Build in release mode, and run one of the paper's experiments as root
    Experiment {
        /// Its name, or `all`
        name: String,
        /// How many times to run it under the policy
        #[arg(long, default_value_t = 5)]
        runs: u8,
    },
    /// Build in release mode, and make a .deb and a tarball in target/package
    Package,
    /// Build the Dockerfile without a registry, as the tests do, and print the archive's path
    Image,
    /// Fuzz the decoders of Hadoop's protocols
    Fuzz {
        /// For how long
        #[arg(default_value_t = 60)]
        seconds: u32,
    },
    /// Remove the cgroups, namespaces, disks and directories that an interrupted test left
    Clean,
    /// The part of `clean` that runs as root, who may have no Cargo to ask for paths
    #[command(hide = true)]
    Sweep { tenantry: Option<PathBuf> },
}

fn main() -> ExitCode {
    run(Task::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(task: Task) -> Result<ExitCode> {
    match task {
        Task::Demo => demo(&Workspace::locate()?),
        Task::Test(options) => Ok(test::run(&Workspace::locate()?, &options)),
        Task::Vm { guest, timeout, command } => {
            in_guest(&Workspace::locate()?, guest, command, Duration::from_secs(timeout))
        }
        Task::Bench { filter } => bench(&Workspace::locate()?, filter),
        Task::Experiment { name, runs } => experiment(&Workspace::locate()?, &name, runs),
        Task::Package => package::run(&Workspace::locate()?).map(|()| ExitCode::SUCCESS),
        Task::Image => {
            println!("{}", image::build(&Workspace::locate()?)?.display());
            Ok(ExitCode::SUCCESS)
        }
        Task::Fuzz { seconds } => {
            fuzz::run(&Workspace::locate()?, seconds).map(|()| ExitCode::SUCCESS)
        }
        Task::Clean => clean(&Workspace::locate()?),
        Task::Sweep { tenantry } => clean::sweep(tenantry.as_deref()),
    }
}

fn demo(workspace: &Workspace) -> Result<ExitCode> {
    tools::ensure(&[tools::PRODUCT])?;
    let built = Artifacts::build(workspace, &["--package=tenantry-cli"])?;
    // Without apt there is no bundle. The demo then looks for an installed PostgreSQL.
    let postgresql = POSTGRESQL
        .launchers(workspace)
        .inspect_err(|error| eprintln!("warning: cannot fetch PostgreSQL: {error:#}"));
    let mut variables = host::diagnostic_variables();
    variables
        .push(("PATH", env::join_paths(postgresql.into_iter().chain(process::search_path()))?));
    Err(process::as_root(built.tenantry()?, &variables)?.arg("demo").exec_or_fail())
}

fn in_guest(
    workspace: &Workspace,
    guest: Guest,
    command: Vec<String>,
    time_limit: Duration,
) -> Result<ExitCode> {
    let here = env::current_dir().ok().filter(|here| here.starts_with(&workspace.root));
    let job = Job {
        command,
        directory: here.unwrap_or_else(|| workspace.root.clone()),
        tenantry: workspace.built_tenantry(),
        programs: Vec::new(),
        time_limit,
        label: String::new(),
    };
    let code = guest.run(workspace, &job)?.status.code();
    Ok(code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}

fn bench(workspace: &Workspace, filter: Option<String>) -> Result<ExitCode> {
    let peers = clients::ensure(workspace, true)?;
    Err(optimised(workspace, "bench", Some(&peers), &[TRACERS])?.args(filter).exec_or_fail())
}

fn experiment(workspace: &Workspace, name: &str, runs: u8) -> Result<ExitCode> {
    let hadoop = ["hadoop", "all"].contains(&name).then(|| clients::ensure(workspace, false));
    // Made here, so that the caller can delete what root writes into it.
    let results = workspace.cache()?.with_file_name("experiments");
    std::fs::create_dir_all(&results)?;
    let mut command = optimised(workspace, "experiment", hadoop.transpose()?.as_deref(), &[])?;
    Err(command.args([name, "--runs", &runs.to_string(), "--into"]).arg(results).exec_or_fail())
}

/// A command for one of the programs in `tests/benches`, built as the packages are.
fn optimised(
    workspace: &Workspace,
    program: &str,
    clients: Option<&Path>,
    more: &[Bundle],
) -> Result<Command> {
    tools::ensure(&[tools::PRODUCT, tools::TEST_BUILD])?;
    let packages = ["--package=tenantry-cli", "--package=tenantry-tests"];
    let targets = ["--profile=dist", "--bin=tenantry", &format!("--bench={program}")];
    let built = Artifacts::build(workspace, &[&packages[..], &targets].concat())?;
    host::command(workspace, &built.end_to_end(program)?.path, built.tenantry()?, clients, more)
}

fn clean(workspace: &Workspace) -> Result<ExitCode> {
    let variables =
        [("TMPDIR", env::temp_dir().into()), ("PATH", env::join_paths(process::search_path())?)];
    let mut sweep = process::as_root(env::current_exe()?, &variables)?;
    Err(sweep.arg("sweep").args(workspace.built_tenantry()).exec_or_fail())
}
