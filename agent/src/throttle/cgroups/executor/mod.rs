//! Reads the host for the planner, and makes the changes that it plans.

pub mod controllers;
pub mod counters;
pub mod files;
pub mod placement;
pub mod unit_thread;
pub mod units;
pub mod waiters;
pub mod watcher;

use anyhow::anyhow;

use super::planner::Overrides;
use super::settings::{Rates, Target};
use crate::undo::{Entry, Record, UndoLock};

/// A unit takes three writes to restore, and its owner may write in between.
const MAX_PASSES: usize = 8;

/// The way to one target.
pub trait Backend<O: Overrides> {
    /// Reads the settings that are desired or overridden.
    fn read(&mut self, desired: &Rates, overrides: &O) -> anyhow::Result<O::Snapshot>;
    fn write(&mut self, change: &O::Change) -> anyhow::Result<()>;
    /// Says that the host has accepted this change, but does not show it.
    fn explain(&self, change: &O::Change) -> String;
}

/// Brings a target to `desired`, and returns its owner's limits. It ends only when a snapshot that
/// was read after the last write needs no change. `save` gets the overrides before each write.
pub fn converge<O: Overrides>(
    overrides: &mut O,
    desired: &Rates,
    backend: &mut impl Backend<O>,
    mut save: impl FnMut(&O) -> anyhow::Result<()>,
) -> anyhow::Result<Rates> {
    let (mut tried, mut failure) = (Vec::new(), None);
    for _ in 0..MAX_PASSES {
        let snapshot = backend.read(desired, overrides)?;
        let plan = overrides.plan(desired, &snapshot);
        // A full disk must not keep a limit from being lifted.
        save(overrides).or_else(|error| if desired.is_empty() { Ok(()) } else { Err(error) })?;
        let Some(first) = plan.changes.first() else { return Ok(plan.owner) };
        if plan.changes == tried {
            return Err(failure.unwrap_or_else(|| anyhow!(backend.explain(first))));
        }
        let outcomes: Vec<_> = plan.changes.iter().map(|change| backend.write(change)).collect();
        (failure, tried) = (outcomes.into_iter().find_map(Result::err), plan.changes);
    }
    Err(failure.unwrap_or_else(|| anyhow!("someone else keeps changing the same settings")))
}

/// A target's overrides, and their copy in the undo journal.
#[derive(Default)]
pub struct Journaled<O> {
    overrides: O,
    saved: O,
    entry: Option<Entry>,
}

impl<O: Overrides> Journaled<O> {
    pub fn is_empty(&self) -> bool {
        self.overrides.is_empty()
    }

    /// See [`converge`]. `record` wraps the overrides for the journal.
    pub fn converge(
        &mut self,
        target: &Target,
        desired: &Rates,
        backend: &mut impl Backend<O>,
        guard: &UndoLock,
        record: fn(Target, O) -> Record,
    ) -> anyhow::Result<Rates> {
        converge(&mut self.overrides, desired, backend, |overrides| {
            if overrides.is_empty() {
                self.entry.take().into_iter().for_each(|entry| guard.remove(entry));
            } else if *overrides != self.saved {
                self.entry =
                    Some(guard.record(self.entry, &record(target.clone(), overrides.clone()))?);
            }
            self.saved = overrides.clone();
            Ok(())
        })
    }
}
