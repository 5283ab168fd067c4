//! What is installed, and where below `/usr` or `/usr/local`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::copy;
use crate::process::Run;
use crate::workspace::Workspace;

/// Files and folders of the checkout, and their places.
const FILES: [(&str, &str); 13] = [
    ("deploy/systemd/units", "lib/systemd/system"),
    ("deploy/systemd/sysusers.conf", "lib/sysusers.d/tenantry.conf"),
    ("deploy/systemd/tmpfiles.conf", "lib/tmpfiles.d/tenantry.conf"),
    ("deploy/config", "share/tenantry/config"),
    ("deploy/prometheus", "share/tenantry/prometheus"),
    ("deploy/grafana", "share/tenantry/grafana"),
    ("examples", "share/doc/tenantry/examples"),
    ("docs", "share/doc/tenantry/docs"),
    ("README.md", "share/doc/tenantry/README.md"),
    ("CHANGELOG.md", "share/doc/tenantry/CHANGELOG.md"),
    ("ARCHITECTURE.md", "share/doc/tenantry/ARCHITECTURE.md"),
    ("LICENSE", "share/doc/tenantry/copyright"),
    ("controller/dashboard/dist/licenses.txt", "share/doc/tenantry/copyright.dashboard"),
];

pub fn fill(workspace: &Workspace, tenantry: &Path, prefix: &Path) -> Result<()> {
    for (file, place) in FILES {
        copy(&workspace.root.join(file), &prefix.join(place))?;
    }
    let binary = prefix.join("bin/tenantry");
    fs::create_dir(prefix.join("bin"))?;
    Command::new("strip").arg(tenantry).arg("-o").arg(&binary).run()?;
    Command::new(binary).arg("manual").arg(prefix.join("share")).run()?;
    Command::new("gzip")
        .args(["--best", "--no-name", "--recursive"])
        .arg(prefix.join("share/man"))
        .run()
}
