//! Turns a tree that has a filled `usr` into a Debian package.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{Purpose, VERSION, copy};
use crate::process::Run;
use crate::workspace::Workspace;

/// What dpkg needs to know of the files. The modes are then the same whatever the umask.
const INDEX: &str = "find etc -type f -printf '/%p\\n' | sort > DEBIAN/conffiles
                     find usr -type f -exec md5sum {} + | sort -k 2 > DEBIAN/md5sums
                     chmod -R u=rwX,go=rX .";

pub fn build(workspace: &Workspace, root: &Path, purpose: Purpose, into: &Path) -> Result<PathBuf> {
    copy(&workspace.root.join("deploy/config"), &root.join("etc/tenantry"))?;
    copy(&workspace.root.join("deploy/debian"), &root.join("DEBIAN"))?;
    let zsh = root.join("usr/share/zsh");
    fs::rename(zsh.join("site-functions"), zsh.join("vendor-completions"))?;

    let architecture = Command::new("dpkg").arg("--print-architecture").read()?;
    let size = Command::new("du").args(["-sk", "--apparent-size"]).arg(root).read()?;
    let fields = [
        ("@VERSION@", VERSION),
        ("@ARCHITECTURE@", architecture.trim()),
        ("@KIBIBYTES@", size.split_whitespace().next().context("du has given no size")?),
        ("@LIBRARIES@", &libraries(&root.join("usr/bin/tenantry"))?),
    ];
    let control = root.join("DEBIAN/control");
    let template = fs::read_to_string(&control)?;
    fs::write(
        control,
        fields.iter().fold(template, |text, (placeholder, value)| text.replace(placeholder, value)),
    )?;
    Command::new("sh").args(["-ec", INDEX]).current_dir(root).run()?;

    let file = into.join(format!("tenantry_{VERSION}_{}.deb", architecture.trim()));
    let compression = if purpose == Purpose::Release { "-Zxz" } else { "-Znone" };
    Command::new("dpkg-deb")
        .args(["--root-owner-group", compression, "--build"])
        .args([root, &file])
        .read()?;
    Ok(file)
}

/// The packages that `binary` links against, each with the oldest version that will do.
fn libraries(binary: &Path) -> Result<String> {
    // dpkg-shlibdeps insists on being in a source package.
    let source = tempfile::tempdir()?;
    fs::create_dir(source.path().join("debian"))?;
    fs::write(source.path().join("debian/control"), "")?;
    let found = Command::new("dpkg-shlibdeps").arg("-O").arg(binary).current_dir(&source).read()?;
    let list = found.trim().strip_prefix("shlibs:Depends=");
    Ok(list.context("dpkg-shlibdeps has found no libraries")?.into())
}
