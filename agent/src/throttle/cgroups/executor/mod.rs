//! Reads the host for the planner, and changes it, with an undo record before each change.

pub mod controllers;
pub mod counters;
pub mod placement;
pub mod unit_thread;
pub mod watcher;

use crate::overrides::settings::{Rates, Target};
use crate::overrides::{Backend, Overrides, converge};
use crate::undo::{Entry, Record, UndoLock};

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
