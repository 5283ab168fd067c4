//! An empty PostgreSQL database for guests, where `initdb` would take longer than a whole test.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::{POSTGRESQL, stamp};
use crate::process::Run;
use crate::workspace::Workspace;

/// PostgreSQL will not run as root, and this way it seems not to. The template databases are left
/// out, since they are two thirds of the files.
const SCRIPT: &str = "
    umask 022; mkdir -p \"$1\"
    unprivileged=; [ $(id -u) != 0 ] || unprivileged='unshare --map-user=65534'
    $unprivileged \"$0\" --no-sync --no-locale --auth=trust --username=postgres --wal-segsize=1 pg
    tar --create --exclude='./base/[14]' --directory=pg --file=\"$1/tenantry-test-postgresql.tar\" .";

/// A tree to lay over a guest's, with the data folder in `/usr/share/tenantry-test-postgresql.tar`.
pub fn ensure(workspace: &Workspace) -> Result<PathBuf> {
    let initdb = POSTGRESQL.launchers(workspace)?.join("initdb");
    let tree = workspace.cache()?.join("postgresql-data");
    stamp::once(&tree, "an empty database", SCRIPT, || {
        let scratch = tempfile::tempdir()?;
        Command::new("sh")
            .args(["-ec", SCRIPT])
            .args([initdb, tree.join("usr/share")])
            .current_dir(&scratch)
            .read()
            .map(drop)
    })?;
    Ok(tree)
}
