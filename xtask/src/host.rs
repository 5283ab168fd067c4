//! Running the end-to-end tests and the benchmarks as root on this machine, with what they expect there.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::process;
use crate::provision::{
    Bundle, ETCD, GO_CLIENT, KUBERNETES, MARIADB, NFTABLES, NGINX, PGBOUNCER, POSTGRESQL,
    PROMETHEUS, SERVERS, STORAGE, tools,
};
use crate::workspace::Workspace;

/// The variable that tells tests which binary to test.
pub const TENANTRY_BIN: &str = "TENANTRY_BIN";

/// A command that runs `program` as root, after fetching the tools that it calls.
/// `clients` is the folder of Hadoop's and other clients, if it needs them. `more` are extra bundles.
pub fn command(
    workspace: &Workspace,
    program: &Path,
    tenantry: &Path,
    clients: Option<&Path>,
    more: &[Bundle],
) -> Result<Command> {
    // The tests' own workloads are built beside the product.
    let built = tenantry.parent().map(Path::to_owned);
    let path = built
        .into_iter()
        .chain(provision(workspace, clients.is_some(), more)?)
        .chain(process::search_path());

    let mut variables = diagnostic_variables();
    variables.extend([("PATH", env::join_paths(path)?), (TENANTRY_BIN, tenantry.into())]);
    variables.extend(clients.map(|folder| ("TENANTRY_TEST_CLIENTS", folder.into())));
    variables.extend(inherited(&[
        "NEXTEST_SUCCESS_OUTPUT",
        "TENANTRY_TEST_PICTURES",
        "TENANTRY_TEST_REWRITE_DOCS",
        "TENANTRY_TEST_ROUNDS",
        "TENANTRY_TEST_SECONDS",
        "TENANTRY_TEST_SEED",
        "TENANTRY_TEST_SOAK_MINUTES",
        "TENANTRY_TEST_TENTH",
    ]));
    // Root borrows the caller's toolchain, but not their CARGO_HOME, which it would write to.
    variables.extend(inherited(&["TMPDIR", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"]));

    let mut command = process::as_root(program, &variables)?;
    command.current_dir(workspace.root.join("tests"));
    Ok(command)
}

/// Fetches the programs that tests call, and returns the directories to put on PATH.
pub fn provision(
    workspace: &Workspace,
    with_clients: bool,
    more: &[Bundle],
) -> Result<Vec<PathBuf>> {
    tools::ensure(&[tools::END_TO_END])?;
    let for_clients: &[Bundle] = if with_clients { &[ETCD, GO_CLIENT] } else { &[] };
    let mut directories =
        [SERVERS, NGINX, STORAGE, NFTABLES, POSTGRESQL, MARIADB, PGBOUNCER, PROMETHEUS]
            .iter()
            .chain(for_clients)
            .chain(more)
            .map(|bundle| bundle.launchers(workspace))
            .collect::<Result<Vec<_>>>()?;
    if with_clients {
        // A machine without micromamba can still run all other tests.
        let kubernetes = KUBERNETES.programs(workspace).inspect_err(|error| {
            eprintln!("warning: the tests of Kubernetes will fail: {error:#}");
        });
        directories.extend(kubernetes);
    }
    Ok(directories)
}

/// The caller's requests for more output, which must be carried past sudo and into guests.
pub fn diagnostic_variables() -> Vec<(&'static str, OsString)> {
    inherited(&["RUST_BACKTRACE", "RUST_LOG", "RUST_TEST_NOCAPTURE"])
}

fn inherited(names: &[&'static str]) -> Vec<(&'static str, OsString)> {
    names.iter().filter_map(|&name| Some((name, env::var_os(name)?))).collect()
}
