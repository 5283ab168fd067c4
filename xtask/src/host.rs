//! Running an executable of `tenantry-tests` as root on this machine, with what it expects there.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::artifacts::Executable;
use crate::process;
use crate::provision::{
    Bundle, ETCD, GO_CLIENT, NFTABLES, NGINX, POSTGRESQL, PROMETHEUS, SERVERS, STORAGE, tools,
};
use crate::workspace::Workspace;

/// The variable that tells tests which binary to test.
pub const TENANTRY_BIN: &str = "TENANTRY_BIN";

/// A command that runs `executable` as root, after fetching the tools that it calls.
/// `clients` is the folder of the store's, if it needs them, and `more` has tools that few need.
pub fn command(
    workspace: &Workspace,
    executable: &Executable,
    tenantry: &Path,
    clients: Option<&Path>,
    more: &[Bundle],
) -> Result<Command> {
    tools::ensure(&[tools::END_TO_END])?;
    let with_clients: &[Bundle] = if clients.is_some() { &[ETCD, GO_CLIENT] } else { &[] };
    let bundles = [SERVERS, NGINX, STORAGE, NFTABLES, POSTGRESQL, PROMETHEUS]
        .iter()
        .chain(with_clients)
        .chain(more);
    // The tests' own workloads are built beside the product.
    let built = tenantry.parent().map(Path::to_owned);
    let path = built
        .into_iter()
        .chain(bundles.map(|bundle| bundle.launchers(workspace)).collect::<Result<Vec<_>>>()?)
        .chain(process::search_path());

    let mut variables = diagnostic_variables();
    variables.extend([("PATH", env::join_paths(path)?), (TENANTRY_BIN, tenantry.into())]);
    variables.extend(clients.map(|folder| ("TENANTRY_TEST_CLIENTS", folder.into())));
    variables.extend(inherited(&[
        "TENANTRY_TEST_PICTURES",
        "TENANTRY_TEST_REWRITE_DOCS",
        "TENANTRY_TEST_SEED",
        "TENANTRY_TEST_SOAK_MINUTES",
    ]));
    // Root borrows the caller's toolchain, but not their CARGO_HOME, which it would write to.
    variables.extend(inherited(&["TMPDIR", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"]));

    let mut command = process::as_root(&executable.path, &variables)?;
    command.current_dir(executable.package());
    Ok(command)
}

/// The caller's requests for more output, which must be carried past sudo and into guests.
pub fn diagnostic_variables() -> Vec<(&'static str, OsString)> {
    inherited(&["RUST_BACKTRACE", "RUST_LOG", "RUST_TEST_NOCAPTURE"])
}

fn inherited(names: &[&'static str]) -> Vec<(&'static str, OsString)> {
    names.iter().filter_map(|&name| Some((name, env::var_os(name)?))).collect()
}
