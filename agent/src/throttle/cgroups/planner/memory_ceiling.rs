//! One target's `memory.high`: how far it may come down, and how fast.
//!
//! Above `memory.high` the kernel reclaims, and if that fails it puts the cgroup's tasks to sleep for
//! up to two seconds at each allocation. So the ceiling stays above what cannot be reclaimed. And
//! whoever writes a lower value does the reclaim, be it the agent or systemd. So it comes down in steps.

use std::time::{Duration, Instant};

use super::swapping::Swapping;
use crate::host::memory::MemoryStat;

pub const MIB: f64 = 1_048_576.0;
/// The room that a cgroup needs above what cannot be reclaimed, for its code and its I/O.
const RESERVE: f64 = 8.0 * MIB;
/// A limit that has yielded leaves this much room, or this part of what cannot be reclaimed.
const YIELDED_ROOM: f64 = 64.0 * MIB;
const YIELDED_PART: f64 = 0.25;
/// One step takes clean cache only, up to the first of these. Without any, it takes the second.
const MAX_STEP: f64 = 128.0 * MIB;
const MIN_STEP: f64 = 4.0 * MIB;
/// A ceiling that follows the cgroup is lifted for a while when anonymous memory takes this part
/// of its room between two readings.
const FAST_GROWTH: f64 = 0.25;
const LIFTED_FOR: Duration = Duration::from_secs(2);
/// A cgroup is stuck after so many readings in which it is over its ceiling, and reclaim gains less
/// than that. Pages that a driver has pinned do that, and dirty pages behind a stalled disk.
const STUCK_AFTER: u32 = 3;
/// After that it is left alone for the first of these, and then for twice as long each time.
const FIRST_HOLD_OFF: Duration = Duration::from_secs(60);
const LONGEST_HOLD_OFF: Duration = Duration::from_secs(3600);
/// A ceiling that has to follow something is rewritten once that has moved by this part of the room.
const DEAD_BAND: f64 = 0.125;

#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryReading {
    pub stat: MemoryStat,
    /// How much more it may have in swap.
    pub swap_room: u64,
    /// What the kernel has, if that is a limit.
    pub high: Option<u64>,
}

/// What one limit asks of a target, in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Allowance {
    /// For all of its memory.
    Total(f64),
    /// For its cache, on top of the rest.
    Cache(f64),
}

/// Why a target is not held to an allowance.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shortfall {
    /// So many bytes cannot be reclaimed.
    Unreclaimable(f64),
    /// Reclaim makes no progress.
    Stuck,
    /// Its anonymous memory grows quickly.
    Growing,
    /// Its anonymous memory was being swapped.
    Swapping,
    /// The ceiling is on its way down, and is at so many bytes.
    Lowering(f64),
}

#[derive(Default)]
pub struct Ceiling {
    /// None while the cgroup has no memory controller, and so counts as empty.
    pub reading: Option<MemoryReading>,
    /// What the executor was last asked for. It is infinite while it is lifted.
    applied: Option<f64>,
    may_step: bool,
    is_lowering: bool,
    has_yielded: bool,
    /// By how much the memory that needs swap has grown since the reading before.
    growth: f64,
    lifted_until: Option<Instant>,
    swapping: Swapping,
    readings_stuck: u32,
    /// Bytes that should have been reclaimable and were not, and until when they count as such.
    stuck: Option<(f64, Instant)>,
    hold_off: Duration,
}

impl Ceiling {
    /// Says whether it is worth reading again soon.
    pub fn record(&mut self, reading: Option<MemoryReading>, now: Instant) -> bool {
        let (before, earlier) = (self.not_cache(), std::mem::replace(&mut self.reading, reading));
        self.stuck.take_if(|(_, until)| now >= *until);
        let was_lifted = self.lifted_until.is_some();
        self.lifted_until.take_if(|until| now >= *until);
        self.may_step = true;
        let Some((new, old)) = reading.zip(earlier).map(|(new, old)| (new.stat, old.stat)) else {
            return reading.is_some();
        };
        self.growth = self.not_cache() - before;
        self.swapping.add(new.swapped_in.saturating_sub(old.swapped_in), now);
        // Only a value of ours that the kernel has can be what holds it.
        let high = reading.and_then(|it| it.high).map(|high| high as f64);
        let ours = high.filter(|high| self.applied.is_some_and(|it| (it - high).abs() < MIB));
        let excess = new.current as f64 - ours.unwrap_or(f64::INFINITY);
        let is_stuck = excess > MIB.max(new.evicted.saturating_sub(old.evicted) as f64);
        self.readings_stuck = if is_stuck { self.readings_stuck + 1 } else { 0 };
        if self.readings_stuck >= STUCK_AFTER {
            self.hold_off = (2 * self.hold_off).clamp(FIRST_HOLD_OFF, LONGEST_HOLD_OFF);
            self.stuck = Some((new.reclaimable as f64, now + self.hold_off));
        }
        let is_waiting = self.is_lowering || is_stuck || was_lifted;
        is_waiting || (new.current, new.evicted) != (old.current, old.evicted)
    }

    pub fn applied(&self) -> Option<f64> {
        self.applied
    }

    pub fn current(&self) -> f64 {
        self.reading.map_or(0.0, |it| it.stat.current as f64)
    }

    pub fn cache(&self) -> f64 {
        self.current() - self.not_cache()
    }

    /// The least total to which it can be held.
    pub fn least(&self) -> f64 {
        let swappable = self.reading.map_or(0, |it| it.stat.swappable.min(it.swap_room)) as f64;
        let unreclaimable = match self.stuck {
            Some((bytes, _)) => self.not_cache() + bytes,
            None => (self.not_cache() - swappable).max(0.0),
        };
        unreclaimable + RESERVE
    }

    /// What cannot be reclaimed without swap.
    fn not_cache(&self) -> f64 {
        self.reading.map_or(0.0, |it| it.stat.current.saturating_sub(it.stat.reclaimable) as f64)
    }

    /// Moves towards the tightest of these. `is_exact` says that they do not follow any demand.
    pub fn plan(&mut self, allowances: &[Allowance], is_exact: bool, now: Instant) {
        let yields = |one: &Allowance| matches!(one, Allowance::Total(it) if !self.fits(*it));
        self.has_yielded = allowances.iter().any(yields);
        let rooms = allowances.iter().filter_map(|one| self.room(*one));
        if rooms.reduce(f64::min).is_some_and(|room| self.growth > FAST_GROWTH * room) {
            self.lifted_until = Some(now + LIFTED_FOR);
        }
        self.growth = 0.0;
        let goals = allowances.iter().map(|one| (self.goal(*one), self.room(*one)));
        let Some((goal, room)) = goals.min_by(|a, b| a.0.total_cmp(&b.0)) else {
            *self = Self { reading: self.reading, ..Self::default() };
            return;
        };
        let old = self.applied.unwrap_or(f64::INFINITY);
        let margin = room.or((!is_exact).then(|| goal - self.least()));
        let is_near = margin.is_some_and(|margin| (goal - old).abs() < DEAD_BAND * margin);
        if is_near && !self.is_lowering {
            return;
        }
        let clean =
            self.reading.map_or(0, |it| it.stat.reclaimable.saturating_sub(it.stat.unwritten));
        let step = (clean as f64 / 2.0).clamp(MIN_STEP, MAX_STEP);
        let next = if std::mem::take(&mut self.may_step) { self.current() - step } else { old };
        let new = goal.max(old.min(next));
        (self.applied, self.is_lowering) = (Some(new), new > goal);
    }

    pub fn shortfall(&self, allowance: Allowance) -> Option<Shortfall> {
        let is_stuck_above = |bytes: f64| self.stuck.is_some_and(|(stuck, _)| stuck > bytes);
        match allowance {
            Allowance::Total(bytes) if is_stuck_above(RESERVE) && !self.fits(bytes) => {
                Some(Shortfall::Stuck)
            }
            Allowance::Cache(bytes) if is_stuck_above(bytes) => Some(Shortfall::Stuck),
            Allowance::Total(bytes) if !self.fits(bytes) => {
                Some(Shortfall::Unreclaimable(self.least() - RESERVE))
            }
            Allowance::Cache(_) if self.swapping.is_recent() => Some(Shortfall::Swapping),
            Allowance::Cache(_) if self.lifted_until.is_some() => Some(Shortfall::Growing),
            _ => {
                let is_above = |applied: &f64| self.is_lowering && *applied > self.goal(allowance);
                self.applied.filter(is_above).map(|it| Shortfall::Lowering(it.min(self.current())))
            }
        }
    }

    /// A limit that has yielded needs more to be enforced again, so that it does not flap.
    fn fits(&self, total: f64) -> bool {
        total >= self.least() + if self.has_yielded { RESERVE / 2.0 } else { 0.0 }
    }

    /// The room above what cannot be reclaimed, if the ceiling has to follow that.
    fn room(&self, allowance: Allowance) -> Option<f64> {
        match allowance {
            Allowance::Total(bytes) if self.fits(bytes) => None,
            Allowance::Total(_) => Some(YIELDED_ROOM.max(YIELDED_PART * self.least())),
            Allowance::Cache(bytes) => Some(bytes.max(2.0 * RESERVE)),
        }
    }

    fn goal(&self, allowance: Allowance) -> f64 {
        match (allowance, self.room(allowance)) {
            (Allowance::Total(bytes) | Allowance::Cache(bytes), None) => bytes,
            _ if self.lifted_until.is_some() => f64::INFINITY,
            (Allowance::Cache(_), _) if self.swapping.is_recent() => f64::INFINITY,
            (Allowance::Cache(_), Some(room)) => (self.not_cache() + room).max(self.least()),
            (Allowance::Total(_), Some(room)) => self.least() + room,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ceiling in MiB after each reading, of so many MiB of anonymous memory and of cache. The
    /// cache shrinks to fit.
    fn ceilings(allowance: Allowance, swap: u64, sizes: &[(u64, u64)]) -> (Vec<f64>, Ceiling) {
        let (mut ceiling, mut now) = (Ceiling::default(), Instant::now());
        let next = |&(anon, cache): &(u64, u64)| {
            let fitting = ceiling.applied().unwrap_or(f64::MAX) as u64;
            let (anon, cache) = (anon << 20, (cache << 20).min(fitting.saturating_sub(anon << 20)));
            let stat = MemoryStat {
                current: anon + cache,
                reclaimable: cache,
                swappable: anon,
                ..MemoryStat::default()
            };
            now += Duration::from_millis(250);
            let high = ceiling.applied().filter(|it| it.is_finite()).map(|it| it as u64);
            ceiling.record(Some(MemoryReading { stat, swap_room: swap << 20, high }), now);
            ceiling.plan(&[allowance], true, now);
            // Planning again without a new reading takes no further step.
            ceiling.plan(&[allowance], true, now);
            ceiling.applied().unwrap() / MIB
        };
        (sizes.iter().map(next).collect(), ceiling)
    }

    #[test]
    fn a_limit_comes_down_in_steps() {
        let limit = Allowance::Total(200.0 * MIB);
        let (steps, ceiling) = ceilings(limit, 0, &[(100, 500); 2]);
        assert_eq!(steps, [472.0, 344.0]);
        assert_eq!(ceiling.shortfall(limit), Some(Shortfall::Lowering(344.0 * MIB)));
        let (steps, ceiling) = ceilings(limit, 0, &[(100, 500); 5]);
        assert_eq!((&steps[2..], ceiling.shortfall(limit)), (&[222.0, 200.0, 200.0][..], None));
    }

    #[test]
    fn a_limit_below_what_cannot_be_reclaimed_yields_and_still_bounds_the_cache() {
        let limit = Allowance::Total(64.0 * MIB);
        let (steps, ceiling) = ceilings(limit, 0, &[(392, 150); 3]);
        assert_eq!(steps, [500.0; 3]);
        assert_eq!(ceiling.shortfall(limit), Some(Shortfall::Unreclaimable(392.0 * MIB)));
        assert_eq!(ceilings(limit, 0, &[(392, 150), (20, 0)]).0, [500.0, 64.0]);
    }

    #[test]
    fn a_ceiling_gets_out_of_the_way_of_anonymous_memory_that_grows() {
        for allowance in [Allowance::Total(64.0 * MIB), Allowance::Cache(64.0 * MIB)] {
            let sizes = [&[(10, 0), (64, 0), (300, 0)][..], &[(392, 0); 9]].concat();
            let (steps, _) = ceilings(allowance, 0, &sizes);
            assert!(steps[1..11].iter().all(|step| step.is_infinite()), "{steps:?}");
            assert!((450.0..=500.0).contains(&steps[11]), "{steps:?}");
        }
    }

    #[test]
    fn swap_that_the_kernel_does_not_use_is_not_counted_on_for_long() {
        let limit = Allowance::Total(64.0 * MIB);
        let (steps, ceiling) = ceilings(limit, 1000, &[(392, 0); 4]);
        assert_eq!(steps, [388.0, 388.0, 388.0, 500.0]);
        assert_eq!(ceiling.shortfall(limit), Some(Shortfall::Unreclaimable(392.0 * MIB)));
    }

    #[test]
    fn a_cap_on_the_cache_never_counts_on_swap() {
        assert_eq!(ceilings(Allowance::Cache(64.0 * MIB), 1000, &[(392, 100); 2]).0, [456.0; 2]);
    }
}
