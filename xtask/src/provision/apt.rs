//! The few things that xtask asks of apt. Only installing, and refreshing the lists, need root.

use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use anyhow::Result;

use crate::process::{self, Run};

/// Whether this machine has apt at all.
pub fn is_available() -> bool {
    process::find("apt-get").is_some()
}

/// To hold while using apt, which serves one caller at a time.
pub fn lock() -> MutexGuard<'static, ()> {
    static APT: Mutex<()> = Mutex::new(());
    APT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Installs `packages`, refusing to remove any other to make room.
pub fn install(packages: &[&str]) -> Result<()> {
    let mut apt = process::as_root("apt-get", &[("DEBIAN_FRONTEND", "noninteractive".into())])?;
    refresh_lists();
    apt.args(["install", "--yes", "--no-install-recommends", "--no-remove"])
        .args(packages)
        .read()?;
    Ok(())
}

/// Runs `attempt`, and again with fresh package lists if it fails: missing or stale lists are the
/// usual cause, and trying first spares the user a password when they are neither.
pub fn with_lists<T>(attempt: impl Fn() -> Result<T>) -> Result<T> {
    attempt().or_else(|_| {
        refresh_lists();
        attempt()
    })
}

/// `packages`, and whatever they depend on that this machine lacks.
pub fn with_missing_dependencies(packages: &[&str]) -> Result<Vec<String>> {
    let plan = Command::new("apt-get")
        .args(["install", "--simulate", "--reinstall", "--no-install-recommends"])
        .args(packages)
        .read()?;
    let mut names: Vec<String> =
        planned(&plan).chain(packages.iter().copied()).map(Into::into).collect();
    names.sort();
    names.dedup();
    Ok(names)
}

/// The names of the packages that match the regular expression `pattern`.
pub fn search(pattern: &str) -> Result<Vec<String>> {
    let found = Command::new("apt-cache").args(["search", "--names-only", pattern]).read()?;
    Ok(found.lines().filter_map(|line| line.split(' ').next()).map(Into::into).collect())
}

/// Saves the archives of `packages` in `directory`.
pub fn download(packages: &[String], directory: &Path) -> Result<()> {
    Command::new("apt-get").arg("download").args(packages).current_dir(directory).read()?;
    Ok(())
}

fn refresh_lists() {
    static REFRESHED: Once = Once::new();
    REFRESHED.call_once(|| {
        eprintln!("Refreshing apt's package lists, as root");
        // One broken source fails the update, though the others may have all that we need.
        let update = process::as_root("apt-get", &[]).and_then(|mut apt| apt.arg("update").read());
        if let Err(error) = update {
            eprintln!("warning: {error:#}");
        }
    });
}

/// The packages that a simulated install would unpack.
fn planned(plan: &str) -> impl Iterator<Item = &str> {
    plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_yields_new_and_upgraded_packages_once() {
        let plan = "Reading package lists...\n\
                    Inst libaio1 (0.3.113-4 Debian:12.11/stable [amd64])\n\
                    Inst fio [3.33-2] (3.33-3 Debian:12.11/stable [amd64])\n\
                    Conf fio (3.33-3 Debian:12.11/stable [amd64])\n";
        assert_eq!(planned(plan).collect::<Vec<_>>(), ["libaio1", "fio"]);
    }
}
