//! What the agent can change on a host, and how each change is taken back.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::host::cgroupfs;
use crate::stored;
use crate::throttle::knob::{Knob, Setting, Writer, in_lane};

const FORMAT: u32 = 1;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// A throttle was set. A lane goes back to `theirs` only if it still has a value of `ours`.
    Knob { knob: Knob, theirs: Setting, ours: [Setting; 2], had_drop_in: bool },
    /// A v1 cgroup was made, and filled from its parent.
    Pen { dir: OsString },
    /// A v2 controller was turned on for the children of `dir`.
    Controller { dir: OsString, name: String },
    /// A network namespace was given a queue.
    NetworkQueue(super::NetworkQueue),
}

impl Record {
    pub fn save(&self, file: &Path) -> anyhow::Result<()> {
        stored::save(file, FORMAT, self)
    }

    pub fn load(file: &Path) -> anyhow::Result<Self> {
        stored::load(file, FORMAT)
    }

    pub fn undo(&self) -> anyhow::Result<()> {
        match self {
            Self::Knob { knob, theirs, ours, had_drop_in } => {
                restore(knob, theirs, ours, *had_drop_in)
            }
            Self::Pen { dir } => {
                let pen = Path::new(dir);
                cgroupfs::evacuate(pen, pen.parent().context("a pen has no parent")?)
            }
            Self::Controller { dir, name } => disable(dir.as_ref(), name),
            Self::NetworkQueue(queue) => queue.undo(),
        }
    }
}

fn restore(
    knob: &Knob,
    theirs: &Setting,
    ours: &[Setting],
    had_drop_in: bool,
) -> anyhow::Result<()> {
    // A stopped unit has no cgroup to look at, and would get our value at its next start.
    let is_stopped_unit = matches!(knob.writer, Writer::Systemd(_)) && !knob.exists();
    if !knob.exists() && !is_stopped_unit {
        return Ok(());
    }
    let current = knob.read()?;
    let is_ours = |lane: &str| {
        is_stopped_unit
            || ours
                .iter()
                .filter_map(|setting| setting.get(lane))
                .any(|ours| in_lane(&current, lane).is_same_rate(*ours))
    };
    let lanes = || ours.iter().flat_map(Setting::keys);
    let changes = lanes()
        .filter(|lane| is_ours(lane))
        .map(|lane| (lane.clone(), in_lane(theirs, lane)))
        .collect();
    if let Err(error) = knob.write(&changes)
        && knob.exists()
    {
        return Err(error);
    }
    // Left in place, the drop-in would override the unit's own file until the next boot. But if
    // someone has set the property since, it holds their value.
    let is_untouched = lanes()
        .all(|lane| is_ours(lane) || in_lane(&current, lane).is_same_rate(in_lane(theirs, lane)));
    if !had_drop_in && is_untouched {
        for file in knob.drop_ins() {
            fs::remove_file(&file).ok();
            file.parent().map(fs::remove_dir);
        }
    }
    Ok(())
}

/// Turning a controller off wipes the children's settings, so it stays on if anybody has made one.
fn disable(dir: &Path, controller: &str) -> anyhow::Result<()> {
    const DEFAULTS: [(&str, &str); 9] = [
        ("cpu.max", "max"),
        ("cpu.weight", "100"),
        ("io.max", ""),
        ("io.latency", ""),
        ("memory.max", "max"),
        ("memory.high", "max"),
        ("memory.low", "0"),
        ("memory.min", "0"),
        ("memory.swap.max", "max"),
    ];
    let relies_on_it = |child: &Path| {
        let is_set = |(file, default): &(&str, &str)| {
            let text = cgroupfs::read(&child.join(file)).unwrap_or_default();
            file.starts_with(controller)
                && text.split_whitespace().next().is_some_and(|value| value != *default)
        };
        cgroupfs::lists(&child.join("cgroup.subtree_control"), controller)
            || DEFAULTS.iter().any(is_set)
    };
    if cgroupfs::children(dir).any(|child| relies_on_it(&child.path())) {
        return Ok(());
    }
    cgroupfs::unless_gone(cgroupfs::write(
        &dir.join("cgroup.subtree_control"),
        &format!("-{controller}"),
    ))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    /// A record in format 1, of a quota that went from `max` to half a core, and its `cpu.max`.
    fn undone_from(cpu_max: &str) -> String {
        let dir = tempfile::tempdir().unwrap();
        let (bytes, inode) =
            (dir.path().as_os_str().as_encoded_bytes(), dir.path().metadata().unwrap().ino());
        let format_1 = format!(
            r#"{{"format":1,"contents":{{"Knob":{{
                "knob":{{"dir":{{"Unix":{bytes:?}}},"is_v1":false,"dial":"Cpu","writer":{{"Agent":{inode}}}}},
                "theirs":{{"cpu":{{"amount":null,"period":100000}}}},
                "ours":[{{}},{{"cpu":{{"amount":25000,"period":50000}}}}],"had_drop_in":false}}}}}}"#
        );
        fs::write(dir.path().join("record"), format_1).unwrap();
        fs::write(dir.path().join("cpu.max"), cpu_max).unwrap();
        Record::load(&dir.path().join("record")).unwrap().undo().unwrap();
        fs::read_to_string(dir.path().join("cpu.max")).unwrap()
    }

    #[test]
    fn our_value_is_taken_back_and_anybody_elses_is_kept() {
        assert!(undone_from("25000 50000").starts_with("max 100000"));
        assert_eq!(undone_from("10000 50000"), "10000 50000");
    }
}
