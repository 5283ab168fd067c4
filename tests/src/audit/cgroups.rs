//! The settings in the files of every cgroup, in every hierarchy.
//!
//! Cgroups come and go during a test, and their files with the controllers. So a snapshot has only
//! the values that are not the kernel's defaults.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::{Settings, Snapshot, units};
use crate::cgroup::below;
use crate::{Cgroup, PREFIX};

const MOUNTS: &str = "/sys/fs/cgroup";

/// How the names end of the writable files that hold members or counters.
const NOT_SETTINGS: [&str; 11] = [
    "cgroup.procs",
    "cgroup.threads",
    "tasks",
    "cpu.pressure",
    "io.pressure",
    "memory.pressure",
    ".peak",
    "failcnt",
    "max_usage_in_bytes",
    "cpuacct.usage",
    // Another view of cpu.weight.
    "cpu.weight.nice",
];

/// Values that mean "no limit" or "off" in any file.
const UNSET: [&str; 5] = ["", "0", "-1", "max", "9223372036854771712"];

/// The other defaults.
const DEFAULTS: [(&str, &str); 17] = [
    ("blkio.bfq.weight", "100"),
    ("blkio.bfq.weight_device default", "100"),
    ("cgroup.pressure", "1"),
    ("cgroup.type", "domain"),
    ("cpu.cfs_period_us", "100000"),
    ("cpu.max period", "100000"),
    ("cpu.rt_period_us", "1000000"),
    ("cpu.shares", "1024"),
    ("cpu.weight", "100"),
    ("cpuset.cpus.partition", "member"),
    ("cpuset.sched_load_balance", "1"),
    ("freezer.state", "THAWED"),
    ("io.bfq.weight default", "100"),
    ("io.weight default", "100"),
    ("memory.swappiness", "60"),
    ("memory.use_hierarchy", "1"),
    ("memory.zswap.writeback", "1"),
];

/// New values by name, where `None` is the default.
type Changes = Vec<(String, Option<String>)>;

pub fn read() -> Snapshot {
    let (v2, top) = (Cgroup::at("").dir, Path::new(MOUNTS));
    let dirs = below(top).into_iter().chain([top.into()]);
    dirs.map(|dir| {
        let mut settings = settings_of(&dir);
        if !may_appear(&dir, &v2) {
            settings.insert("the cgroup".into(), "there".into());
        }
        (dir.display().to_string(), settings)
    })
    .collect()
}

/// The cgroup that `file` belongs to, and what writing `text` to it changes.
pub fn written(file: &Path, text: &[u8]) -> Option<(String, Changes)> {
    let name = file.file_name()?.to_str()?;
    let cgroup = file.parent()?.display().to_string();
    (file.starts_with(MOUNTS) && is_setting(file))
        .then(|| (cgroup, parse(name, &String::from_utf8_lossy(text))))
}

/// Tests make cgroups in their own subtrees, and systemd keeps a slice that has become empty. Both
/// give a v2 cgroup a counterpart in a v1 hierarchy whenever they need one.
fn may_appear(dir: &Path, v2: &Path) -> bool {
    if !dir.starts_with(v2) {
        let in_hierarchy = dir.iter().skip(Path::new(MOUNTS).iter().count() + 1);
        return v2.join(PathBuf::from_iter(in_hierarchy)).exists();
    }
    dir.iter().any(|part| part.to_string_lossy().starts_with(PREFIX))
        || dir.extension().is_some_and(|kind| kind == "slice")
}

fn is_setting(file: &Path) -> bool {
    let name = file.as_os_str().to_string_lossy();
    !NOT_SETTINGS.iter().any(|ending| name.ends_with(ending))
        && file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o600 == 0o600)
}

fn settings_of(dir: &Path) -> Settings {
    let files = fs::read_dir(dir).into_iter().flatten().flatten();
    files
        .filter(|file| is_setting(&file.path()))
        .flat_map(|file| {
            let text = fs::read_to_string(file.path()).unwrap_or_default();
            parse(&file.file_name().to_string_lossy(), &text)
        })
        .filter_map(|(name, value)| Some((name, value?)))
        .collect()
}

/// Splits a file into the values that can be written one without the other.
fn parse(file: &str, text: &str) -> Changes {
    let mut values = Vec::new();
    for line in text.lines() {
        match (file, &line.split_whitespace().collect::<Vec<_>>()[..]) {
            ("cgroup.subtree_control", words) => values.extend(words.iter().map(|word| {
                let controller = word.trim_start_matches(['+', '-']);
                // systemd turns these two on in every slice that it makes.
                let is_implied = units::has_systemd() && ["memory", "pids"].contains(&controller);
                let value = if word.starts_with('-') || is_implied { "" } else { "on" };
                (format!("{file} {controller}"), value)
            })),
            ("cpu.max", words) => values.extend(
                ["quota", "period"].iter().zip(words).map(|(at, it)| (format!("{file} {at}"), *it)),
            ),
            (_, [key, words @ ..]) if !words.is_empty() => {
                values.extend(words.iter().map(|word| match word.split_once('=') {
                    Some((limit, value)) => (format!("{file} {key} {limit}"), value),
                    None => (format!("{file} {key}"), *word),
                }));
            }
            _ => values.push((file.into(), line.trim())),
        }
    }
    let unless_default = |(name, value): (String, &str)| {
        let is_default = match DEFAULTS.iter().find(|(known, _)| *known == name) {
            Some((_, default)) => value == *default,
            None => UNSET.contains(&value),
        };
        (name, (!is_default).then(|| value.into()))
    };
    values.into_iter().map(unless_default).collect()
}
