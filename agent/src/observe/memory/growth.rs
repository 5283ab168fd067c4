//! How much of a cgroup's memory is recent growth, for which others may have been evicted.
//!
//! A reader that streams through a file stays the same size, and a process that has allocated
//! stops doing so. Both go on keeping others out, so neither the size nor the rate tells alone.

use std::time::{Duration, Instant};

/// Time constants. Growth that is still held counts for the first while memory is short. Otherwise
/// it soon counts as the cgroup's usual size.
const HELD_WHILE_SHORT: Duration = Duration::from_secs(5400);
const HELD: Duration = Duration::from_secs(300);
/// For pages that have passed through the cache.
const RECENT: Duration = Duration::from_secs(30);

/// What a cgroup did between two readings, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Change {
    /// Negative if it has shrunk.
    pub grown: f64,
    pub evicted: f64,
    pub refaulted: f64,
    /// Its cache at the second reading.
    pub cache: f64,
}

impl Change {
    /// What it has allocated or read in, less what it has freed itself.
    pub fn charged(&self) -> f64 {
        self.grown + self.evicted
    }
}

/// Sums that fade.
#[derive(Clone, Copy, Default)]
struct Sums {
    /// What it has gained, without what it has only regained.
    held: f64,
    charged: f64,
}

#[derive(Default)]
pub struct Growth {
    all: Sums,
    /// Only from while memory was short, and without refaults. Those are an effect, and no cause.
    own: Sums,
    refaulted: f64,
    cache: f64,
    at: Option<Instant>,
    short_at: Option<Instant>,
}

impl Growth {
    /// `is_short` says whether it has met reclaim meanwhile.
    pub fn add(&mut self, change: &Change, is_short: bool, now: Instant) {
        self.add_estimate(change, is_short, now);
        for sums in [&mut self.all, &mut self.own] {
            (sums.held, sums.charged) = (sums.held.max(0.0), sums.charged.max(0.0));
        }
    }

    /// For a difference of counters that were read at different times. Its errors cancel out later,
    /// provided that the sums may go below zero meanwhile.
    pub fn add_estimate(&mut self, change: &Change, is_short: bool, now: Instant) {
        self.fade(now);
        let gained = change.grown - change.refaulted.min(change.grown).max(0.0);
        (self.cache, self.refaulted) = (change.cache, self.refaulted + change.refaulted);
        self.all.held += gained;
        self.all.charged += change.charged();
        if is_short {
            self.short_at = Some(now);
            self.own.held += gained;
            self.own.charged += change.charged() - change.refaulted;
        } else {
            self.own.held += gained.min(0.0);
        }
    }

    pub fn fade(&mut self, now: Instant) {
        let elapsed = self.at.replace(now).map_or(Duration::ZERO, |at| now - at);
        let left = |period: Duration| (-elapsed.div_duration_f64(period)).exp();
        // On a large host, kswapd runs only now and then.
        let is_short = self.short_at.is_some_and(|at| now < at + HELD);
        let (held, recent) = (left(if is_short { HELD_WHILE_SHORT } else { HELD }), left(RECENT));
        for sums in [&mut self.all, &mut self.own] {
            (sums.held, sums.charged) = (held * sums.held, recent * sums.charged);
        }
        self.refaulted *= recent;
    }

    /// Its weight in the eviction of others. What it has pushed through its cache counts only if
    /// it `shares_reclaim` with them, and has not merely evicted its own under a limit.
    pub fn against_others(&self, shares_reclaim: bool) -> f64 {
        let passed = if shares_reclaim { self.all.charged.min(self.cache) } else { 0.0 };
        self.all.held.max(passed).max(0.0)
    }

    /// Its weight in its own eviction.
    pub fn against_itself(&self) -> f64 {
        self.own.held.max(self.own.charged.min(self.cache))
    }

    /// The bytes that it has read again lately.
    pub fn refaulted(&self) -> f64 {
        self.refaulted
    }
}
