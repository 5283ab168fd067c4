//! The kernels that guests boot: Debian's newest build of each series that Tenantry supports.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::process::{self, Run};
use crate::provision::{self, apt};
use crate::workspace::Workspace;

/// A long-term series of Linux.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Series {
    /// Debian 12's own, and the oldest that Tenantry supports
    #[value(name = "6.1")]
    V6_1,
    /// Debian 13's, as rebuilt for Debian 12
    #[value(name = "6.12")]
    V6_12,
}

impl fmt::Display for Series {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
        })
    }
}

/// An unpacked kernel package.
pub struct Kernel {
    pub root: PathBuf,
    /// What `uname -r` prints.
    release: String,
}

impl Kernel {
    /// Returns the kernel of `series`, which is fetched on first use.
    pub fn ensure(workspace: &Workspace, series: Series) -> Result<Self> {
        let root = provision::unpack_once(
            workspace,
            &format!("linux-{series}"),
            &format!("Debian's Linux {series} (a guest's kernel)"),
            || Ok(vec![newest_package(series)?]),
            |root| Self::at(root)?.index_modules(),
        )?;
        Self::at(&root)
    }

    fn at(root: &Path) -> Result<Self> {
        let modules = root.join("lib/modules");
        let absent = || format!("there is no kernel in {}; delete it to fetch one", root.display());
        let entry = fs::read_dir(modules).with_context(absent)?.next().with_context(absent)??;
        Ok(Self { root: root.to_owned(), release: entry.file_name().to_string_lossy().into() })
    }

    /// The file to boot.
    pub fn image(&self) -> PathBuf {
        self.root.join(format!("boot/vmlinuz-{}", self.release))
    }

    /// The files of `modules` and of all they depend on, in an order in which they load.
    pub fn module_files(&self, modules: &[&str]) -> Result<Vec<PathBuf>> {
        let plan = kmod("modprobe")?
            .args(["--show-depends", "--all", "--config=/dev/null", "--set-version", &self.release])
            .arg("--dirname")
            .arg(&self.root)
            .args(modules)
            .read()?;
        let mut files = Vec::new();
        for file in plan.lines().filter_map(|line| line.strip_prefix("insmod ")) {
            let file = PathBuf::from(file.trim_end());
            if !files.contains(&file) {
                files.push(file);
            }
        }
        Ok(files)
    }

    /// Does what the package's maintainer script would have done.
    fn index_modules(&self) -> Result<()> {
        kmod("depmod")?.arg("--basedir").arg(&self.root).arg(&self.release).run()
    }
}

fn kmod(program: &str) -> Result<Command> {
    process::find(program).map(Command::new).with_context(|| format!("{program} is not installed"))
}

fn newest_package(series: Series) -> Result<String> {
    newest_of(series, apt::search("^linux-image-.*-amd64-unsigned$")?).with_context(|| {
        format!(
            "apt's sources have no linux-image-{series}.*-amd64-unsigned; \
             on Debian 12, enable bookworm and bookworm-security"
        )
    })
}

fn newest_of(series: Series, packages: Vec<String>) -> Option<String> {
    let prefix = format!("linux-image-{series}.");
    let numbers = |name: &String| -> Vec<u32> {
        name.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect()
    };
    packages
        .into_iter()
        .filter(|name| name.starts_with(&prefix))
        .filter(|name| !name.contains("-cloud-") && !name.contains("-rt-"))
        .max_by_key(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn newest(series: Series, releases: &[&str]) -> Option<String> {
        let packages = releases.iter().map(|name| format!("linux-image-{name}-amd64-unsigned"));
        newest_of(series, packages.collect())
    }

    #[test]
    fn releases_are_compared_as_numbers() {
        let found = newest(Series::V6_12, &["6.12.101+deb12", "6.12.95+deb12"]);
        assert_eq!(found.unwrap(), "linux-image-6.12.101+deb12-amd64-unsigned");
    }

    #[test]
    fn other_series_and_flavours_do_not_stand_in() {
        assert_eq!(newest(Series::V6_1, &["6.12.95+deb12", "6.1.0-9-rt", "6.1.0-9-cloud"]), None);
    }
}
