//! The check on each step, against the last throttles that are known to have helped.

use std::collections::{BTreeMap, BTreeSet};

use tenantry_model::{Workflow, show_time};

use super::Controls;
use super::reading::Reading;
use crate::Seconds;

/// A latency, a wait or a rate of requests has changed if it has by this factor.
const SIGNIFICANT: f64 = 1.25;
/// A latency is worse only if it is by so many of its standard deviations too.
const HARM_DEVIATIONS: f64 = 2.0;
/// A count of requests has grown only if it has by so many standard deviations too.
const DEVIATIONS: f64 = 3.0;
/// After the last step, so many more readings may still show that it has helped.
const EXTRA_READINGS: u32 = 1;
/// It takes more while another host has yet to end its part of the miss.
const EXTRA_READINGS_FOR_OTHERS: u32 = 6;

const FIRST_BACKOFF: Seconds = 60.0;
const MAX_BACKOFF: Seconds = 960.0;

pub struct Trial {
    /// What to go back to.
    pub fallback: Controls,
    /// The latency of each workflow with a target under that.
    baselines: BTreeMap<Workflow, Baseline>,
    /// Those for whom the steps were taken.
    victims: BTreeSet<Workflow>,
    readings_since_step: u32,
    /// A step is extended only once, since that delays its check.
    pub may_extend: bool,
}

#[derive(Clone, Copy)]
struct Baseline {
    ratio: f64,
    /// The part of that which is the wait in a link's queue.
    queue: f64,
    wait: f64,
    requests: f64,
}

pub enum Outcome {
    Met,
    Harmed(String),
    Undecided,
}

impl Trial {
    pub fn new(fallback: Controls, readings: &[Reading]) -> Self {
        let baselines = baselines(readings);
        Self {
            fallback,
            baselines,
            victims: BTreeSet::new(),
            readings_since_step: 0,
            may_extend: false,
        }
    }

    pub fn note_step<'a>(&mut self, victims: impl Iterator<Item = &'a Workflow>) {
        self.victims.extend(victims.cloned());
        (self.readings_since_step, self.may_extend) = (0, true);
    }

    /// Judges `controls`, which become the fallback if they have helped.
    ///
    /// A latency can also grow because the surge does, here or on another host, and then so does the
    /// wait behind others or a link's queue. Or a backlog drains, and then more requests end. Neither
    /// is caused by the step. `deviation` is a workflow's usual noise, in parts of its latency.
    pub fn check(
        &mut self,
        readings: &[Reading],
        controls: &Controls,
        deviation: impl Fn(&Workflow) -> f64,
    ) -> Outcome {
        let has_reading = |victim| readings.iter().any(|reading| reading.victim == victim);
        let (mut has_helped, mut is_met) = (false, self.victims.iter().all(has_reading));
        for reading in readings {
            let Some(before) = self.baselines.get_mut(reading.victim) else { continue };
            let now = Baseline::of(reading);
            let is_draining = now.requests > SIGNIFICANT * before.requests
                && now.requests > before.requests + DEVIATIONS * before.requests.sqrt();
            // The wait at a link stops growing once there always is a reply in its queue.
            let is_queue_to_blame = now.ratio - (now.queue - before.queue).max(0.0)
                <= SIGNIFICANT * before.ratio.max(1.0);
            let goes_on_elsewhere =
                reading.lies_elsewhere() && SIGNIFICANT * now.wait > before.wait;
            let is_surging =
                now.wait > SIGNIFICANT * before.wait || is_queue_to_blame || goes_on_elsewhere;
            if self.victims.contains(reading.victim) {
                is_met &= now.ratio <= 1.0;
                has_helped |=
                    now.ratio * if is_draining { 1.0 } else { SIGNIFICANT } < before.ratio;
            }
            let worse = SIGNIFICANT.max(1.0 + HARM_DEVIATIONS * deviation(reading.victim));
            if now.ratio > worse * before.ratio.max(1.0) {
                if !is_draining && !is_surging {
                    let earlier = show_time(before.ratio * reading.target.seconds);
                    let evidence = reading.evidence();
                    return Outcome::Harmed(format!(
                        "{evidence}, and was {earlier} before the last step"
                    ));
                }
                *before = Baseline { requests: before.requests, ..now };
            }
        }
        if has_helped {
            (self.fallback, self.baselines) = (controls.clone(), baselines(readings));
        }
        if is_met { Outcome::Met } else { Outcome::Undecided }
    }

    /// Leaves out a workflow that has left.
    pub fn forget(&mut self, workflow: &Workflow) {
        self.victims.remove(workflow);
        self.baselines.remove(workflow);
        self.fallback.retain(|_, control| {
            control.victims.remove(workflow);
            !control.victims.is_empty()
        });
    }

    /// Call it for each reading after which no step was left.
    pub fn is_worth_waiting_for(&mut self, stuck: &[&Reading]) -> bool {
        let lies_elsewhere = stuck.iter().any(|reading| reading.lies_elsewhere());
        self.readings_since_step += 1;
        self.readings_since_step
            <= if lies_elsewhere { EXTRA_READINGS_FOR_OTHERS } else { EXTRA_READINGS }
    }

    pub fn has_victims(&self) -> bool {
        !self.victims.is_empty()
    }

    /// A victim's latency under the fallback, in targets.
    pub fn best_ratio(&self, victim: &Workflow) -> Option<f64> {
        self.baselines.get(victim).filter(|_| self.victims.contains(victim)).map(|one| one.ratio)
    }

    /// Those whom `controls` hold more tightly than the fallback does, the heaviest first.
    pub fn culprits(&self, controls: &Controls) -> Vec<Workflow> {
        let tightened =
            controls.iter().flat_map(|(at, control)| control.tighter_than(self.fallback.get(at)));
        let mut culprits: Vec<_> = tightened.collect();
        culprits.sort_by(|a, b| b.1.total_cmp(&a.1));
        culprits.into_iter().map(|(name, _)| name.clone()).collect()
    }
}

impl Baseline {
    fn of(reading: &Reading) -> Self {
        Self {
            ratio: reading.ratio(),
            queue: reading.reply_delay / reading.target.seconds,
            wait: reading.worst_wait(),
            requests: reading.requests,
        }
    }
}

fn baselines(readings: &[Reading]) -> BTreeMap<Workflow, Baseline> {
    readings.iter().map(|reading| (reading.victim.clone(), Baseline::of(reading))).collect()
}

/// How long to wait before trying again. It doubles with each failure that follows soon.
#[derive(Default)]
pub struct Backoff {
    length: Seconds,
    ended_at: Seconds,
}

impl Backoff {
    pub fn next(&mut self, now: Seconds) -> Seconds {
        let doubled = if now < self.ended_at + self.length { 2.0 * self.length } else { 0.0 };
        self.length = doubled.clamp(FIRST_BACKOFF, MAX_BACKOFF);
        self.ended_at = now + self.length;
        self.length
    }
}
