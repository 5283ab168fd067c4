//! One workflow's recent latency, compared with its target.

use std::collections::BTreeMap;

use tenantry_model::{Label, show_time};

use super::control::Cut;
use super::reading::{Contention, Reading};
use super::trial::Backoff;
use crate::{Seconds, SloState, SloStatus};

/// The part of the target that a cut after a miss aims for.
const AIM: f64 = 0.8;
/// The smoothed latency stays this many standard deviations below the target. The p99 of a second
/// is skewed, so that still lets about one second in a hundred miss.
const DEVIATIONS: f64 = 3.8;
/// The weight of one reading in the smoothed latency, and in its variance.
const MEAN_SMOOTHING: f64 = 0.5;
const VARIANCE_SMOOTHING: f64 = 0.15;
/// The standard deviation that is assumed at first, in parts of the latency.
const FIRST_DEVIATION: f64 = 0.15;
/// Noise above this while nobody is throttled is no guide to the noise under a throttle.
const MAX_UNTHROTTLED_DEVIATION: f64 = 0.3;
/// After the rates have been raised by more than this factor, a higher latency is expected.
const LARGE_RAISE: f64 = 1.2;
/// This part of the lowest latency is taken to be the workflow's own.
const OWN_PART: f64 = 0.95;
/// The client's clock also counts the way here and back, so a latency that stays above this part of
/// the target may be a miss there.
const NEAR_MISS: f64 = 0.9;
/// A lone miss is noise, unless the wait behind others has grown by this factor.
const GROWN_WAIT: f64 = 1.5;
const WAIT_SMOOTHING: f64 = 0.3;
/// A miss is not alone if there has been another this lately.
const REPEAT_WINDOW: Seconds = 10.0;
/// So many misses in a row make a target unattainable, and so many hits attainable again.
const IN_A_ROW: u32 = 3;
/// The latency that was reached, times this, stands in for a target that was not.
const FALLBACK_MARGIN: f64 = 1.5;
/// Nothing is given back up to the fallback target for this long, since the misses may pass.
const FALLBACK_DELAY: Seconds = 10.0;

/// Latencies are in targets.
#[derive(Default)]
pub struct TargetState {
    pub reported_at: Seconds,
    pub slo: Option<SloStatus>,
    ratio: f64,
    /// The smoothed ratio since the last miss.
    mean: f64,
    /// Of the ratio, in parts of the mean.
    variance: Option<f64>,
    /// The factor by which the culprits' rates have been raised since the last reading.
    raise: Option<f64>,
    /// The lowest ratio that has been seen.
    least: Option<f64>,
    hits: u32,
    near_misses: u32,
    misses: u32,
    missed_at: Option<Seconds>,
    is_miss_repeated: bool,
    /// The resources that have caused the recent misses, each with its highest load in those.
    causes: BTreeMap<Label, f64>,
    /// Its wait behind others while it meets the target, once it has.
    usual_wait: Option<f64>,
    has_wait_grown: bool,
    fallback: Option<FallbackTarget>,
    backoff: Backoff,
    /// Why throttling does not meet the target.
    miss_reason: Option<&'static str>,
}

/// The latency to hold while the target is out of reach.
struct FallbackTarget {
    ratio: f64,
    since: Seconds,
    until: Seconds,
}

impl TargetState {
    /// Records a reading that is all from under the present throttles.
    pub fn record(&mut self, reading: &Reading, now: Seconds) {
        self.ratio = reading.ratio();
        self.hits = if self.ratio <= 1.0 { self.hits + 1 } else { 0 };
        self.near_misses = if self.ratio > NEAR_MISS { self.near_misses + 1 } else { 0 };
        self.least = Some(self.least.map_or(self.ratio, |least| least.min(self.ratio)));
        let ended = self.fallback.take_if(|one| {
            let is_far_better = FALLBACK_MARGIN * self.ratio < one.ratio / FALLBACK_MARGIN;
            now >= one.until || self.hits >= IN_A_ROW || is_far_better
        });
        self.miss_reason.take_if(|_| self.hits > 0 && self.fallback.is_none());

        let wait = reading.wait();
        self.has_wait_grown = self.usual_wait.is_none_or(|usual| wait > GROWN_WAIT * usual);
        if self.ratio <= self.allowed() {
            let resets_mean = self.misses > 0 || ended.is_some() || self.variance.is_none();
            let has_risen_elsewhere =
                self.ratio > self.mean && !self.has_wait_grown && reading.worst_wait() > wait;
            if resets_mean || !has_risen_elsewhere {
                self.smooth(resets_mean);
            }
            let usual = self.usual_wait.get_or_insert(wait);
            *usual += WAIT_SMOOTHING * (wait - *usual);
            self.misses = 0;
            return;
        }
        let is_recent = self.missed_at.replace(now).is_some_and(|at| now <= at + REPEAT_WINDOW);
        self.is_miss_repeated = is_recent || self.usual_wait.is_none();
        self.causes.retain(|_, _| is_recent);
        self.misses += 1;
    }

    /// Remembers where a recorded miss came from, once the policy has acted on it.
    pub fn note_causes(&mut self, reading: &Reading) {
        for Contention { resource, .. } in reading.causes().filter(|_| self.misses > 0) {
            let highest = self.causes.entry(resource.name.clone()).or_default();
            *highest = highest.max(resource.load());
        }
    }

    /// `resets_mean` says that the earlier readings are no guide to this one.
    fn smooth(&mut self, resets_mean: bool) {
        if resets_mean {
            (self.mean, self.raise) = (self.ratio, None);
        }
        // What a large raise can explain is no noise. Small ones follow the noise, and would hide it.
        if let Some(raise) = self.raise.take().filter(|raise| *raise > LARGE_RAISE) {
            self.mean = self.ratio.min(raise * self.mean).max(self.mean);
        }
        let deviation =
            (self.ratio - self.mean) / f64::midpoint(self.ratio, self.mean).max(f64::EPSILON);
        let variance = self.variance.get_or_insert(FIRST_DEVIATION.powi(2));
        *variance += VARIANCE_SMOOTHING * (deviation.powi(2) - *variance);
        self.mean += MEAN_SMOOTHING * (self.ratio - self.mean);
    }

    /// The standard deviation of the latencies that met the target, in parts of their mean.
    pub fn deviation(&self) -> f64 {
        self.variance.unwrap_or(0.0).sqrt()
    }

    pub fn note_raise(&mut self, factor: f64) {
        self.raise = Some(self.raise.map_or(factor, |other| other.max(factor)));
    }

    /// Whether the last reading was a miss and no mere noise, or the second near miss in a row.
    pub fn needs_help(&self) -> bool {
        match self.is_missed() {
            true => self.is_miss_repeated || self.has_wait_grown,
            false => self.near_misses > 1 && self.fallback.is_none(),
        }
    }

    pub fn is_missed(&self) -> bool {
        self.misses > 0
    }

    pub fn is_first_miss(&self) -> bool {
        self.misses == 1
    }

    /// What the last reading calls for at a resource, if it was a miss. The factor for the rates in
    /// force is in proportion to a first miss, and halves with each further one.
    pub fn cut_at(&self, resource: &Label) -> Option<Cut> {
        self.is_missed().then(|| Cut {
            trim: AIM * self.allowed() / self.ratio / 2f64.powf(f64::from(self.misses) - 1.0),
            earlier_load: self.causes.get(resource).copied(),
            is_evident: self.has_wait_grown || self.misses >= IN_A_ROW,
        })
    }

    /// The factor by which the latency's excess over its lowest may grow, or has to shrink. None
    /// while nothing is to change.
    pub fn headroom(&self, now: Seconds) -> Option<f64> {
        let allowed = match &self.fallback {
            _ if self.misses > 0 => return None,
            Some(one) if self.ratio > 1.0 && now < one.since + FALLBACK_DELAY => return None,
            Some(one) if self.ratio > 1.0 => one.ratio,
            _ => 1.0,
        };
        let least = self.least.unwrap_or(0.0).min(allowed);
        // However steady it is, it stays below a near miss, or halfway up where the target is tight.
        let highest_mean = f64::midpoint(least, allowed).max(NEAR_MISS * allowed);
        let noise = DEVIATIONS * self.deviation();
        let (high, own) = (self.mean * (1.0 + noise).max(allowed / highest_mean), OWN_PART * least);
        Some((allowed - own) / (high - own).max(f64::EPSILON))
    }

    /// Notes a miss for which no step is left. `best` is the ratio that the steps which helped had
    /// reached, if any were tried.
    pub fn give_up(&mut self, reading: &Reading, best: Option<f64>, is_served: bool, now: Seconds) {
        if best.is_none() && (self.misses < IN_A_ROW || (reading.lies_elsewhere() && !is_served)) {
            return;
        }
        self.miss_reason = Some(match (reading.waits_behind_exempt, is_served || best.is_some()) {
            (true, _) => "throttling those in its way made it worse",
            (false, true) => "tighter throttles on those in its way do not help",
            (false, false) => {
                "it waits behind nobody who may be throttled; calls that block on purpose, such as \
                 BLPOP or a long poll, would explain that"
            }
        });
        if is_served || best.is_some() {
            let ratio = FALLBACK_MARGIN * best.unwrap_or(self.ratio).max(1.0);
            self.fallback =
                Some(FallbackTarget { ratio, since: now, until: now + self.backoff.next(now) });
        }
    }

    /// Sets the SLO status. `is_served` says whether any throttle protects this workflow.
    pub fn update_status(&mut self, reading: &Reading, is_served: bool) {
        if !is_served {
            self.variance = self.variance.map(|old| old.min(MAX_UNTHROTTLED_DEVIATION.powi(2)));
        }
        let why = self.miss_reason.map(|why| format!("{}, and {why}", reading.evidence()));
        let state = match why {
            _ if reading.ratio() <= 1.0 => SloState::Met,
            Some(why) if !is_served => SloState::Unattainable(why),
            Some(why) => SloState::Missed(Some(match &self.fallback {
                Some(one) => {
                    let bound = show_time(one.ratio * reading.target.seconds);
                    format!("{why}; the throttles that helped stay, and hold it below {bound}")
                }
                None => why,
            })),
            None => SloState::Missed(None),
        };
        let state = reading.unanswered.map_or(SloState::Met, SloState::Unanswered).max(state);
        self.slo = Some(SloStatus { latency: Some(reading.latency), state });
    }

    fn allowed(&self) -> f64 {
        self.fallback.as_ref().map_or(1.0, |one| one.ratio)
    }
}
