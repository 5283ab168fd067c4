//! The search for the highest level at one resource that keeps the targets.

use crate::Seconds;

/// The part of the room that one step takes when there is next to none. With more it takes more.
const MIN_GAIN: f64 = 0.5;
const MAX_RAISE: f64 = 4.0;
/// The load stays below this part of the one at which the target was missed. A queue can be short
/// right up to the load at which it never empties, so the latency alone gives no warning.
const CEILING: f64 = 0.88;
/// After this long the ceiling is back at that load. It rises with the cube of the time.
const CEILING_RECOVERY: Seconds = 90.0;
/// A miss shows where the limit lies only if the level has risen by this factor since the last cut.
const RAISED: f64 = 1.5;
/// A wait that adds less than this part of a target is no reason to hold the level down.
const NEGLIGIBLE: f64 = 0.1;
/// What is left of the peak of that wait after each reading.
const PEAK_DECAY: f64 = 0.7;

#[derive(Clone)]
pub struct Search {
    level: f64,
    /// [`Self::follow`] never goes below this, because no trial checks its cuts.
    after_cut: f64,
    /// The culprits' load when the target was last missed, and when that was.
    missed: Option<(f64, Seconds)>,
    /// The most that the wait here can have added to a latency lately, in targets.
    peak_delay: f64,
}

impl Search {
    /// No level applies.
    pub const NONE: Self =
        Self { level: f64::INFINITY, after_cut: f64::INFINITY, missed: None, peak_delay: 0.0 };

    pub fn level(&self) -> f64 {
        self.level
    }

    pub fn was_raised(&self) -> bool {
        self.level > RAISED * self.after_cut
    }

    pub fn cut_to(&mut self, level: f64) {
        *self = Self { level, after_cut: level, peak_delay: 0.0, ..*self };
    }

    pub fn missed_load(&self) -> Option<f64> {
        self.missed.map(|(load, _)| load)
    }

    pub fn note_miss(&mut self, load: f64, now: Seconds) {
        self.missed = Some((load, now));
    }

    /// The latency's excess over its lowest may grow `headroom` times. The wait here has added
    /// at most `delay` to it, and the present level allows the culprits `load`.
    pub fn follow(&mut self, headroom: f64, delay: f64, load: f64, now: Seconds) {
        self.peak_delay = delay.max(PEAK_DECAY * self.peak_delay);
        let gain = (MIN_GAIN * headroom.max(1.0).sqrt()).min(1.0);
        let growth = match self.peak_delay < NEGLIGIBLE {
            true => MAX_RAISE,
            false => (1.0 + gain * (headroom.max(0.0) - 1.0)).min(MAX_RAISE),
        };
        let full = self.missed.map_or(f64::INFINITY, |(load, at)| {
            load * (1.0 + (1.0 / CEILING - 1.0) * ((now - at) / CEILING_RECOVERY).powi(3))
        });
        // A queue grows as `load / (full - load)`, so it is that which is multiplied.
        let factor = growth / (1.0 + (growth - 1.0).max(0.0) * load / full);
        self.level = (self.level * factor.min(CEILING * full / load)).max(self.after_cut);
    }
}
