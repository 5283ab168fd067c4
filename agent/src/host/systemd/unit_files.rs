//! What a unit's files say of one key, and the drop-ins that a runtime property leaves.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::manager::LoadedUnit;
use crate::host::cgroupfs;

/// Where systemd keeps a property that was set until the next boot.
pub fn runtime_drop_in(unit: &str, key: &str, is_transient: bool) -> PathBuf {
    let place = if is_transient { "transient" } else { "system.control" };
    format!("/run/systemd/{place}/{unit}.d/50-{key}.conf").into()
}

/// Removes a drop-in, and its folder if that is then empty.
pub fn remove_drop_in(file: &Path) -> anyhow::Result<()> {
    cgroupfs::unless_gone(
        fs::remove_file(file).with_context(|| format!("cannot remove {file:?}")),
    )?;
    file.parent().map(fs::remove_dir);
    Ok(())
}

/// The last assignment to `key` in the files that `drop_in` overrides, and the last in those that
/// override it. None if a file cannot be read, or systemd has not read them as they are now.
pub fn assignments(
    unit: &LoadedUnit,
    drop_in: &Path,
    key: &str,
) -> Option<(Option<String>, Option<String>)> {
    let name = drop_in.file_name()?;
    // Of drop-ins with one name, systemd reads and lists only the first in its search path.
    let [persistent, by_hand] = ["system.control", "system"]
        .map(|place| {
            Path::new("/etc/systemd").join(place).join(format!("{}.d", unit.name)).join(name)
        })
        .map(|file| Some(file).filter(|file| file.exists()));
    // `set-property` takes effect with no reload.
    if unit.needs_reload && persistent.is_none() {
        return None;
    }
    let mut others: Vec<_> =
        unit.drop_ins.iter().filter(|file| file.file_name() != Some(name)).collect();
    others.sort_by_key(|file| file.file_name());
    let (earlier, later) =
        others.split_at(others.partition_point(|file| file.file_name() < Some(name)));
    let last_in = |files: Vec<&PathBuf>| {
        let texts: Option<Vec<_>> =
            files.into_iter().map(|file| fs::read_to_string(file).ok()).collect();
        Some(last_assignment(&texts?.join("\n"), key).map(String::from))
    };
    let below = unit.fragment.iter().chain(earlier.iter().copied()).chain(&by_hand);
    Some((
        last_in(below.collect())?,
        last_in(persistent.iter().chain(later.iter().copied()).collect())?,
    ))
}

pub fn last_assignment<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let mut assignments = text.lines().filter_map(|line| line.split_once('='));
    assignments.rfind(|(left, _)| left.trim() == key).map(|(_, value)| value.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_assignment_counts_however_it_is_typed() {
        let text = "[Service]\r\nCPUQuota=10%\r\n  CPUQuota = 20% \r\n#CPUQuota=30%\r\nCPUQuotaPeriodSec=1s\r\n";
        assert_eq!(last_assignment(text, "CPUQuota"), Some("20%"));
        assert_eq!(last_assignment("CPUQuota=10%\nCPUQuota=", "CPUQuota"), Some(""));
        assert_eq!(last_assignment(text, "CPUWeight"), None);
    }
}
