//! Overriding the settings of one cgroup or unit, and restoring its owner's.
//!
//! `cgroup` and `unit` compare a target's rates with a snapshot of it, and plan the writes that are
//! due, with no I/O. `files` and `properties` take those snapshots and make those writes.

pub mod cgroup;
pub mod files;
#[cfg(test)]
mod model;
pub mod properties;
pub mod settings;
pub mod unit;

use anyhow::anyhow;

use self::settings::Rates;

/// A unit takes three writes to restore, and its owner may write in between.
const MAX_PASSES: usize = 8;

/// The settings of one target that hold a value of ours, each with its owner's value. It is also
/// the undo record: to undo is to plan for no rates.
///
/// Whatever we did not write is the owner's. We only ever set a tighter limit than that, or a
/// larger protection.
pub trait Overrides: Clone + Default + PartialEq {
    /// What is read from the host.
    type Snapshot;
    /// One write.
    type Change: PartialEq;

    /// Takes in a snapshot, and plans the writes that bring it to `desired`. Afterwards `self` is
    /// right however many of them are made, and has to be stored before the first.
    fn plan(&mut self, desired: &Rates, snapshot: &Self::Snapshot) -> Plan<Self::Change>;

    /// Whether there is nothing to undo.
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// What is due for one target.
#[derive(Debug)]
pub struct Plan<Change> {
    /// In the order in which to make them.
    pub changes: Vec<Change>,
    /// The owner's own limits, for the settings that are desired.
    pub owner: Rates,
}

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

/// What is learnt of the owner's values is saved, for a replay that has to start again.
pub fn restore<O: Overrides>(
    overrides: &O,
    mut backend: impl Backend<O>,
    mut save: impl FnMut(O) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let save =
        |left: &O| if left.is_empty() || left == overrides { Ok(()) } else { save(left.clone()) };
    converge(&mut overrides.clone(), &Rates::new(), &mut backend, save).map(drop)
}
