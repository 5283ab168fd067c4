//! The resource controls of systemd's units, and their drop-in files.
//!
//! `DropInPaths` and `NeedDaemonReload` are left out: only a reload resets them, and reloading is
//! for the owner to do.

use std::fs;
use std::path::{Path, PathBuf};

use super::Snapshot;
use crate::{Run, words};

const PROPERTIES: &str = "properties of ";
const DROP_INS: &str = "drop-ins of ";

/// How the names of resource controls begin.
const CONTROLS: [&str; 11] = [
    "Allowed",
    "BlockIO",
    "CPU",
    "Delegate",
    "Device",
    "DisableControllers",
    "IO",
    "IP",
    "Memory",
    "Startup",
    "Tasks",
];

/// How the names of their counters end.
const COUNTERS: [&str; 6] = ["Available", "Bytes", "Current", "NSec", "Operations", "Packets"];

const DROP_IN_ROOTS: [&str; 5] = [
    "/etc/systemd/system",
    "/etc/systemd/system.control",
    "/run/systemd/system",
    "/run/systemd/system.control",
    "/run/systemd/transient",
];

pub fn has_systemd() -> bool {
    Path::new("/run/systemd/system").exists()
}

/// Whether a snapshot has this object's settings in full, so that only another can judge them.
pub fn has_unknown_defaults(object: &str) -> bool {
    object.starts_with(PROPERTIES)
}

pub fn read() -> Snapshot {
    let mut snapshot = Snapshot::new();
    if !has_systemd() {
        return snapshot;
    }
    for unit in words("systemctl", "show *.service *.scope *.slice *.socket").ok().split("\n\n") {
        let properties = unit.lines().filter_map(|line| line.split_once('='));
        let Some((_, id)) = properties.clone().find(|(name, _)| *name == "Id") else { continue };
        snapshot.entry(format!("{DROP_INS}{id}")).or_default();
        let settings = snapshot.entry(format!("{PROPERTIES}{id}")).or_default();
        for (name, value) in properties.filter(|(name, _)| is_control(name)) {
            // A list has a line for each item, in no fixed order.
            let list = settings.entry(name.into()).or_default();
            let mut items: Vec<_> = list.split_terminator("; ").chain([value]).collect();
            items.sort_unstable();
            *list = items.join("; ");
        }
    }
    for folder in DROP_IN_ROOTS.iter().flat_map(entries) {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let Some(unit) = name.strip_suffix(".d") else { continue };
        let settings = snapshot.entry(format!("{DROP_INS}{unit}")).or_default();
        for file in entries(&folder) {
            let text = fs::read_to_string(&file).unwrap_or_default();
            let lines: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
            settings.insert(file.display().to_string(), lines.join(" "));
        }
    }
    snapshot
}

fn is_control(property: &str) -> bool {
    CONTROLS.iter().any(|start| property.starts_with(start))
        && !COUNTERS.iter().any(|ending| property.ends_with(ending))
}

fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}
