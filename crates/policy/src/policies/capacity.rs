//! What a resource can carry, learned from what it has carried.
//!
//! A workflow that waits may want more, or only the same amount sooner. Only making room for
//! it tells which. If the room is then left empty, the resource is *guarded*: throttles leave it
//! nearly as busy as it has been, until somebody fills it again.

use crate::Resource;

/// The load, in parts of the peak, that shows waste; that a guard keeps; and that shows none.
const WASTEFUL: f64 = 0.92;
const GUARDED: f64 = 0.95;
const FULL: f64 = 0.985;
/// Below this under a guard, the resource has shrunk or its users want less.
const SHRUNK: f64 = 0.88;
/// How fast the peak follows a load that is near it.
const SMOOTHING: f64 = 0.3;

#[derive(Default)]
pub struct Capacity {
    peak: f64,
    /// The peak when it was last overloaded or throttled.
    proven: f64,
    is_guarded: bool,
    was_full: bool,
}

impl Capacity {
    /// Records a round's load, and whether throttles affected it.
    pub fn learn(&mut self, load: f64, is_throttled: bool) {
        let (used, was_guarded) = (load / self.peak, self.is_guarded);
        if !is_throttled || (was_guarded && used < SHRUNK) {
            *self = Self { peak: load, proven: self.proven, ..Self::default() };
            return;
        }
        // One full round may be noise.
        let is_refilled = std::mem::replace(&mut self.was_full, used >= FULL) && used >= FULL;
        self.is_guarded = used < WASTEFUL || (was_guarded && !is_refilled);
        if used > 1.0 || !self.is_guarded {
            self.peak += SMOOTHING * (load - self.peak);
        }
    }

    /// Records a round in which the queue was so long that no room can have been left empty.
    pub fn learn_when_congested(&mut self, load: f64) {
        self.peak += SMOOTHING * (load - self.peak);
        self.is_guarded = false;
    }

    /// What shares of it are measured by. That it carries a load with ease says only that it can
    /// carry more, so beyond what it is known to carry, no share of it counts.
    /// Under throttles, a load that falls is no sign that it has shrunk.
    pub fn estimate(&mut self, resource: &Resource, is_full: bool, is_throttled: bool) -> f64 {
        if is_full {
            self.proven = self.peak;
        } else if is_throttled {
            self.proven = self.proven.max(self.peak);
        }
        let known = self.proven.max(resource.min_capacity);
        if known > 0.0 && (is_full || is_throttled || resource.load() <= known / FULL) {
            known
        } else {
            f64::INFINITY
        }
    }

    /// The load that throttles must leave on it.
    pub fn min_load(&self) -> f64 {
        if self.is_guarded { GUARDED * self.peak } else { 0.0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_that_nobody_takes_is_given_back_until_the_resource_is_full_again() {
        let mut capacity = Capacity::default();
        capacity.learn(1.0, false);
        let guards = [1.0, 0.7, 0.95, 1.0, 1.0, 0.5, 0.5].map(|load| {
            capacity.learn(load, true);
            capacity.min_load()
        });
        assert_eq!(guards, [0.0, 0.95, 0.95, 0.95, 0.0, 0.95, 0.0]);
        assert_eq!(capacity.peak, 0.5);
    }
}
