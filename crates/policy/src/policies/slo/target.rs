//! How one workflow has fared against its target lately.

use tenantry_model::show_time;

use super::reading::Reading;
use super::trial::Backoff;
use crate::{Goal, Seconds, Standing};

/// The part of the target that the worst of the recent seconds should come to.
const AIM: f64 = 0.9;
/// How far the recent peak falls towards each latency below it.
const PEAK_DECAY: f64 = 0.15;
/// A lone miss is noise, unless the wait behind others has grown by this factor.
const GROWN_WAIT: f64 = 1.5;
const WAIT_SMOOTHING: f64 = 0.3;
/// A miss is not alone if there has been another this lately.
const LATELY: Seconds = 10.0;
/// So many misses in a row make a target unattainable, and so many hits attainable again.
const IN_A_ROW: u32 = 3;
/// The latency that was reached, times this, stands in for a target that was not.
const SUBSTITUTE_MARGIN: f64 = 1.5;
/// Nothing is given back up to the substitute for this long, since the misses may pass.
const SUBSTITUTE_DELAY: Seconds = 10.0;

/// Latencies are in targets.
#[derive(Default)]
pub struct TargetState {
    pub heard_at: Seconds,
    pub goal: Option<Goal>,
    ratio: f64,
    /// The highest of the recent ratios since the last miss.
    peak: f64,
    /// The lowest ratio that has been seen.
    least: Option<f64>,
    hits: u32,
    misses: u32,
    missed_at: Option<Seconds>,
    is_miss_repeated: bool,
    /// Its wait behind others while it meets the target, once it has.
    usual_wait: Option<f64>,
    has_wait_grown: bool,
    substitute: Option<Substitute>,
    backoff: Backoff,
    /// Why throttling does not meet the target.
    obstacle: Option<&'static str>,
}

/// The latency to hold while the target is out of reach.
struct Substitute {
    ratio: f64,
    since: Seconds,
    until: Seconds,
}

impl TargetState {
    /// Takes in a reading that is all from under the present throttles.
    pub fn record(&mut self, reading: &Reading, now: Seconds) {
        self.ratio = reading.ratio();
        self.hits = if self.ratio <= 1.0 { self.hits + 1 } else { 0 };
        self.least = Some(self.least.map_or(self.ratio, |least| least.min(self.ratio)));
        self.substitute.take_if(|one| {
            let is_far_better = SUBSTITUTE_MARGIN * self.ratio < one.ratio / SUBSTITUTE_MARGIN;
            now >= one.until || self.hits >= IN_A_ROW || is_far_better
        });
        self.obstacle.take_if(|_| self.hits > 0 && self.substitute.is_none());

        let wait = reading.wait();
        if self.ratio <= self.allowed() {
            let decayed = self.peak + PEAK_DECAY * (self.ratio - self.peak);
            self.peak = if self.misses > 0 { self.ratio } else { self.ratio.max(decayed) };
            let usual = self.usual_wait.get_or_insert(wait);
            *usual += WAIT_SMOOTHING * (wait - *usual);
            self.misses = 0;
            return;
        }
        let is_recent = |at: Seconds| now <= at + LATELY;
        self.is_miss_repeated =
            self.missed_at.replace(now).is_some_and(is_recent) || self.usual_wait.is_none();
        self.has_wait_grown = self.usual_wait.is_none_or(|usual| wait > GROWN_WAIT * usual);
        self.misses += 1;
    }

    /// Whether the last reading was a miss, and no mere noise.
    pub fn needs_help(&self) -> bool {
        self.misses > 0 && (self.is_miss_repeated || self.has_wait_grown)
    }

    pub fn is_miss_repeated(&self) -> bool {
        self.is_miss_repeated
    }

    /// After a hit the throttles were nearly right, and only need to shrink by this factor.
    pub fn trim(&self) -> Option<f64> {
        (self.misses == 1).then(|| AIM * self.allowed() / self.ratio)
    }

    /// The factor by which the latency may grow, or has to shrink.
    pub fn room(&self, now: Seconds) -> f64 {
        let allowed = match &self.substitute {
            _ if self.misses > 0 => return 1.0,
            Some(one) if self.ratio > 1.0 && now < one.since + SUBSTITUTE_DELAY => return 1.0,
            Some(one) if self.ratio > 1.0 => one.ratio,
            _ => 1.0,
        };
        let halfway = f64::midpoint(self.least.unwrap_or(0.0), allowed).min(allowed);
        let aim = halfway.max(AIM * allowed);
        if self.ratio > aim { aim / self.ratio } else { (aim / self.peak).max(1.0) }
    }

    /// Notes a miss for which no step is left. `best` is the ratio that the steps which helped had
    /// reached, if any were tried.
    pub fn give_up(&mut self, reading: &Reading, best: Option<f64>, is_served: bool, now: Seconds) {
        if best.is_none() && (self.misses < IN_A_ROW || (reading.lies_elsewhere() && !is_served)) {
            return;
        }
        self.obstacle = Some(match (reading.waits_behind_exempt, is_served || best.is_some()) {
            (true, _) => "throttling those in its way made it worse",
            (false, true) => "tighter throttles on those in its way do not help",
            (false, false) => {
                "it waits behind nobody who may be throttled; calls that block on purpose, such as \
                 BLPOP or a long poll, would explain that"
            }
        });
        if is_served || best.is_some() {
            let ratio = SUBSTITUTE_MARGIN * best.unwrap_or(self.ratio).max(1.0);
            self.substitute =
                Some(Substitute { ratio, since: now, until: now + self.backoff.next(now) });
        }
    }

    /// Sets the goal. `is_served` says whether any throttle is there for this workflow's sake.
    pub fn conclude(&mut self, reading: &Reading, is_served: bool) {
        let why = self.obstacle.map(|why| format!("{}, and {why}", reading.evidence()));
        let standing = match why {
            _ if reading.ratio() <= 1.0 => Standing::Met,
            Some(why) if !is_served => Standing::Unattainable(why),
            Some(why) => Standing::Missed(Some(match &self.substitute {
                Some(one) => {
                    let held = show_time(one.ratio * reading.target.seconds);
                    format!("{why}; the throttles that helped stay, and hold it below {held}")
                }
                None => why,
            })),
            None => Standing::Missed(None),
        };
        let standing = reading.unanswered.map_or(Standing::Met, Standing::Unanswered).max(standing);
        self.goal = Some(Goal { latency: Some(reading.latency), standing });
    }

    fn allowed(&self) -> f64 {
        self.substitute.as_ref().map_or(1.0, |one| one.ratio)
    }
}
