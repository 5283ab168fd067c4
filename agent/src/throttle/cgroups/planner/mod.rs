//! Decides what to change. Nothing here has I/O or reads a clock.
//!
//! `allocation` splits each limit into a rate for each setting of each target. `cgroup` and `unit`
//! compare one target's rates with a snapshot of it, and return the writes that are due. `yields`
//! says which limits to lift for a moment, because other work is waiting behind them.

pub mod allocation;
pub mod cgroup;
mod compensation;
mod throttle;
pub mod unit;
pub mod yields;

use super::settings::Rates;

/// The settings of one target that hold a value of ours, each with its owner's value. It is also
/// the undo record: to undo is to plan for no rates.
///
/// Whatever we did not write is the owner's. We only ever set something tighter than that.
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
