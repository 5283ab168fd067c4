//! Passes v2 controllers down to the cgroups that need them, and takes them back.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::knob::{Dial, Knob, Writer};
use crate::host::cgroupfs;
use crate::undo::{Entry, Record, Turn};

/// Writeback is charged to a cgroup only if it has the memory controller too.
fn needed_by(knob: &Knob) -> &'static [&'static str] {
    match knob.dial {
        _ if knob.is_v1 || matches!(knob.writer, Writer::Systemd(_)) => &[],
        Dial::Cpu | Dial::Weight => &["cpu"],
        Dial::ReadBytes | Dial::Reads => &["io"],
        Dial::WriteBytes | Dial::Writes => &["io", "memory"],
    }
}

/// Where we turned a controller on for the children, parents first.
#[derive(Default)]
pub struct Controllers(Vec<(PathBuf, &'static str, Entry)>);

impl Controllers {
    /// Makes the knob's file exist. `root` is the root of the v2 tree.
    pub fn provide(&mut self, knob: &Knob, root: &Path, journal: &Turn) -> anyhow::Result<()> {
        let [essential, helpful @ ..] = needed_by(knob) else { return Ok(()) };
        self.enable(essential, knob.dir.as_ref(), root, journal)?;
        for controller in helpful {
            // The limit's caveat tells of what escapes without it.
            self.enable(controller, knob.dir.as_ref(), root, journal).ok();
        }
        Ok(())
    }

    fn enable(
        &mut self,
        controller: &'static str,
        dir: &Path,
        root: &Path,
        journal: &Turn,
    ) -> anyhow::Result<()> {
        ensure!(
            cgroupfs::lists(&root.join("cgroup.controllers"), controller),
            "this kernel has no {controller} controller"
        );
        let above: Vec<_> =
            dir.ancestors().skip(1).take_while(|dir| dir.starts_with(root)).collect();
        for parent in above.into_iter().rev() {
            let file = parent.join("cgroup.subtree_control");
            if cgroupfs::lists(&file, controller) {
                continue;
            }
            // The kernel would refuse, or else turn the subtree into a threaded one.
            ensure!(
                parent == root || cgroupfs::processes(parent).is_empty(),
                "{parent:?} has processes of its own, so cgroup v2 cannot throttle its children apart; limit the whole of it"
            );
            let earlier =
                self.0.extract_if(.., |(dir, name, _)| dir == parent && *name == controller).last();
            let record = Record::Controller { dir: parent.into(), name: controller.into() };
            self.0.push((
                parent.into(),
                controller,
                journal.record(earlier.map(|(.., entry)| entry), &record)?,
            ));
            cgroupfs::write(&file, &format!("+{controller}"))
                .context("cannot enable a controller")?;
        }
        Ok(())
    }

    /// Turns off what none of the knobs needs any more.
    pub fn withdraw<'a>(&mut self, knobs: impl Iterator<Item = &'a Knob>, journal: &Turn) {
        if self.0.is_empty() {
            return;
        }
        let mut needed = BTreeSet::new();
        for knob in knobs {
            for dir in Path::new(&knob.dir).ancestors().skip(1) {
                needed.extend(needed_by(knob).iter().map(|controller| (dir, *controller)));
            }
        }
        let spare: Vec<_> = self
            .0
            .extract_if(.., |(dir, name, _)| !needed.contains(&(dir.as_path(), *name)))
            .collect();
        for (.., entry) in spare.into_iter().rev() {
            journal.undo(entry).unwrap_or_else(|error| tracing::warn!("{error:#}"));
        }
    }
}
