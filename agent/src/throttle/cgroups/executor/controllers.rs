//! Passes v2 controllers down to the cgroups that need them, and takes them back.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use foldhash::HashSet;

use crate::host::cgroupfs;
use crate::overrides::settings::{Rates, Setting};
use crate::undo::{Entry, Record, UndoLock};

const MEMORY: &str = "memory";

/// Those that the files of these settings need.
pub fn needed_for(rates: &Rates) -> BTreeSet<&'static str> {
    let needs = |setting: &Setting| match setting {
        // Writeback is charged to a cgroup only if it has the memory controller too.
        Setting::Disk(limit, _) if limit.is_on_writes() => &["io", MEMORY][..],
        Setting::MemoryHigh | Setting::MemoryLow => &[MEMORY],
        Setting::Disk(..) | Setting::IoAccounting => &["io"],
        _ => &["cpu"],
    };
    rates.keys().flat_map(needs).copied().collect()
}

/// Where we turned a controller on for the children, parents first.
#[derive(Default)]
pub struct Controllers(Vec<(PathBuf, &'static str, Entry)>);

impl Controllers {
    /// Makes the files of these settings exist in `dir`. `root` is the root of the v2 tree.
    pub fn provide(
        &mut self,
        dir: &Path,
        rates: &Rates,
        root: &Path,
        journal: &UndoLock,
    ) -> anyhow::Result<()> {
        for controller in needed_for(rates) {
            if !cgroupfs::lists(&dir.join("cgroup.controllers"), controller) {
                // Without the memory controller, a disk limit's caveat tells of what escapes.
                let is_optional =
                    controller == MEMORY && !rates.keys().any(|setting| setting.is_of_memory());
                let enabled = self.enable(controller, dir, root, journal);
                enabled.or_else(|error| if is_optional { Ok(()) } else { Err(error) })?;
            }
        }
        Ok(())
    }

    fn enable(
        &mut self,
        controller: &'static str,
        dir: &Path,
        root: &Path,
        journal: &UndoLock,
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

    /// Turns off what none of these cgroups needs any more.
    pub fn withdraw<'a>(
        &mut self,
        in_use: impl Iterator<Item = (&'a Path, &'a Rates)>,
        journal: &UndoLock,
    ) {
        if self.0.is_empty() {
            return;
        }
        let mut needed = HashSet::default();
        for (dir, rates) in in_use {
            for controller in needed_for(rates) {
                // Once one ancestor is in the set, so are those above it.
                for above in dir.ancestors().skip(1) {
                    if !needed.insert((above, controller)) {
                        break;
                    }
                }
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
