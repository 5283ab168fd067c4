//! Latency targets. There are four rules.
//!
//! 1. **On a miss, throttle those whom the workflow or its backends wait behind.** Lower their
//!    priority where the resource has priorities, which a near miss is enough for. Otherwise, or if
//!    that was not enough, cut their load deeply, which ends the miss at once and shows the most that
//!    throttling can do.
//! 2. **Check every step.** One that makes a protected latency worse is reverted, and its culprits
//!    are exempt for a while. When no step is left, those that did not help are reverted, and the
//!    latency that was reached stands in for the target for a while.
//! 3. **Give back what is not needed.** Raise the throttle while the latency is further below the
//!    target than its noise reaches, but not up to the load at which the target was last missed.
//! 4. **Release** a throttle that holds nothing back, or whose protected workflows have left.
//!
//! Memory has rules of its own, in `working_set`.

mod control;
mod culprit;
mod reading;
mod search;
mod target;
mod trial;
mod working_set;

use std::collections::BTreeMap;

use tenantry_model::{Label, Workflow};

use self::control::Control;
use self::reading::Reading;
use self::target::TargetState;
use self::trial::{Backoff, Outcome, Trial};
use self::working_set::WorkingSets;
use super::{Plan, Policy, SloState, SloStatus, Throttles};
use crate::{Rules, Sample, Seconds};

/// The queues from before a step have this long to drain. The agent reports just after that.
const SETTLING: Seconds = 0.4;
/// Latencies count for a raise if they began no earlier than this before it.
const RAISE_OVERLAP: Seconds = 0.3;
/// A workflow that has answered nothing for this long has left, unless it still waits.
const GONE_AFTER: Seconds = 4.0;
const GONE_AFTER_IF_WAITING: Seconds = 60.0;
/// In seconds a second.
const STILL_WAITING: f64 = 0.1;
/// Culprits that did harm together are tried again this far apart, so that each is checked alone.
const RETRY_SPACING: Seconds = 3.0;

/// By resource.
type Controls = BTreeMap<Label, Control>;

#[derive(Default)]
pub struct LatencySlo {
    targets: BTreeMap<Workflow, TargetState>,
    controls: Controls,
    working_sets: WorkingSets,
    /// The steps that have yet to show that they help.
    trial: Option<Trial>,
    /// Workflows whose throttles have done harm, and until when they are left alone.
    exempt: BTreeMap<Workflow, Seconds>,
    exemption: Backoff,
    /// Latencies from before this say nothing of the present throttles.
    settled_at: Option<Seconds>,
}

impl Policy for LatencySlo {
    fn decide(&mut self, sample: &Sample, active: &Throttles, rules: &Rules) -> Plan {
        let (mut plan, now) = (Plan::default(), sample.end());
        self.exempt.retain(|_, until| now < *until);
        let mut readings = Vec::new();
        for victim in sample.latencies.keys() {
            match Reading::take(sample, victim, rules, |name| self.is_exempt(name)) {
                Some(Ok(reading)) => readings.push(reading),
                Some(Err(why)) => {
                    let slo = SloStatus { latency: None, state: SloState::Unmeasured(why) };
                    plan.slos.insert(victim.clone(), slo);
                }
                None => {}
            }
        }
        for reading in &readings {
            self.targets.entry(reading.victim.clone()).or_default().reported_at = now;
        }
        self.release_unneeded(sample, active, rules, &mut plan);

        let is_settled = |reading: &Reading| self.settled_at.is_none_or(|at| reading.since >= at);
        if !readings.is_empty() && readings.iter().all(is_settled) {
            self.adjust(&readings, sample, rules, &mut plan);
            for reading in &readings {
                self.targets.entry(reading.victim.clone()).or_default().note_causes(reading);
            }
        } else if self.extend_step(&readings, rules, now) {
            (self.settled_at, plan.needs_early_report) = (Some(now + SETTLING), true);
        }

        for reading in &readings {
            let is_served = self.is_served(reading.victim);
            self.targets
                .entry(reading.victim.clone())
                .or_default()
                .update_status(reading, is_served);
        }
        for (victim, target) in &self.targets {
            if let Some(slo) = &target.slo {
                plan.slos.entry(victim.clone()).or_insert_with(|| slo.clone());
            }
        }
        let throttles = self.controls.values().flat_map(|one| one.throttles(sample, rules));
        plan.throttles.extend(throttles);
        self.working_sets.relax(&sample.memory, now);
        plan.throttles.extend(self.working_sets.throttles(&sample.memory, active));
        plan
    }
}

impl LatencySlo {
    /// Whether throttling this workflow has lately made a protected latency worse.
    pub fn is_exempt(&self, workflow: &Workflow) -> bool {
        self.exempt.contains_key(workflow)
    }

    fn is_served(&self, victim: &Workflow) -> bool {
        self.controls.values().any(|control| control.victims.contains(victim))
            || self.working_sets.serves(victim)
    }

    fn adjust(&mut self, readings: &[Reading], sample: &Sample, rules: &Rules, to: &mut Plan) {
        let now = sample.end();
        for reading in readings {
            self.targets.entry(reading.victim.clone()).or_default().record(reading, now);
        }
        let deviation = |victim: &Workflow| self.targets[victim].deviation();
        match self.trial.as_mut().map(|trial| trial.check(readings, &self.controls, deviation)) {
            Some(Outcome::Harmed(why)) => return self.revert_harm(&why, now, to),
            Some(Outcome::Met) => self.trial = None,
            Some(Outcome::Undecided) | None => {}
        }

        let before = self.controls.clone();
        let in_need = readings.iter().filter(|reading| self.targets[reading.victim].needs_help());
        let in_need: Vec<_> = in_need.collect();
        // These go on missing until they have read their data back, which is no reason to give up.
        let refilling = in_need.iter().filter(|it| {
            self.working_sets.help(it, sample, rules, |name| self.exempt.contains_key(name))
        });
        let refilling: Vec<_> = refilling.map(|reading| reading.victim).collect();
        let (helped, mut stuck): (Vec<_>, Vec<_>) = in_need
            .into_iter()
            .partition(|it| self.step(it, refilling.contains(&it.victim), &before, rules, now));
        stuck.retain(|it| self.targets[it.victim].is_missed() && !refilling.contains(&it.victim));
        if !helped.is_empty() {
            let trial = self.trial.get_or_insert_with(|| Trial::new(before, readings));
            trial.note_step(helped.iter().map(|reading| reading.victim));
            (self.settled_at, to.needs_early_report) = (Some(now + SETTLING), true);
            return;
        }
        // A first miss at a resource may need a second look before its cut.
        let is_first = |reading: &&Reading| self.targets[reading.victim].is_first_miss();
        to.needs_early_report = stuck.iter().any(|one| is_first(one) && one.causes().count() > 0);
        if self.trial.as_mut().is_some_and(|trial| trial.is_worth_waiting_for(&stuck)) {
            return;
        }
        self.back_off(&stuck, now, to);
        if self.relax(readings, sample, rules) {
            self.settled_at = Some(now - RAISE_OVERLAP);
        }
    }

    /// Rule 1. Says whether anything could be tightened.
    fn step(
        &mut self,
        reading: &Reading,
        is_refilling: bool,
        before: &Controls,
        rules: &Rules,
        now: Seconds,
    ) -> bool {
        let target = &self.targets[reading.victim];
        let mut has_stepped = false;
        for contention in reading.causes() {
            let name = &contention.resource.name;
            // That miss says nothing of whether a low priority is enough.
            let cut =
                target.cut_at(name).filter(|_| !(is_refilling && contention.resource.has_priority));
            // From how it was, so that two victims of one surge do not cut it twice.
            let earlier = before.get(name).cloned();
            let mut control = earlier.unwrap_or_else(|| Control::new(contention.resource));
            if control.tighten(reading, contention, cut, now, rules) {
                control.merge(self.controls.remove(name));
                self.controls.insert(name.clone(), control);
                has_stepped = true;
            } else if let Some(control) = self.controls.get_mut(name).filter(|_| cut.is_some()) {
                control.victims.insert(reading.victim.clone());
            }
        }
        has_stepped
    }

    /// Rule 1, for what cannot wait until the last step has settled: those who take the room that it
    /// has made, and the causes that it left for a second look. Says whether there are any.
    fn extend_step(&mut self, readings: &[Reading], rules: &Rules, now: Seconds) -> bool {
        let Some(trial) = self.trial.as_mut().filter(|trial| trial.may_extend) else {
            return false;
        };
        let mut has_extended = false;
        for reading in readings.iter().filter(|one| one.ratio() > 1.0) {
            let is_refilling = reading.waits_for_memory && self.working_sets.serves(reading.victim);
            for contention in
                reading.causes().filter(|it| !(it.resource.has_priority && is_refilling))
            {
                let name = &contention.resource.name;
                let cut = self.targets[reading.victim].cut_at(name);
                if let Some(control) = self.controls.get_mut(name) {
                    has_extended |= control.extend(reading, contention, now, rules);
                } else if cut.is_some_and(|cut| cut.earlier_load.is_some()) {
                    let mut control = Control::new(contention.resource);
                    if control.tighten(reading, contention, cut, now, rules) {
                        self.controls.insert(name.clone(), control);
                        has_extended = true;
                    }
                }
            }
        }
        trial.may_extend = !has_extended;
        has_extended
    }

    /// Rule 2, for a step that made things worse.
    fn revert_harm(&mut self, why: &str, now: Seconds, plan: &mut Plan) {
        let Some(trial) = self.trial.take() else { return };
        let until = now + self.exemption.next(now);
        for (rank, culprit) in trial.culprits(&self.controls).into_iter().enumerate() {
            self.exempt.insert(culprit, until + RETRY_SPACING * rank as f64);
        }
        self.restore(trial.fallback, why, plan);
        self.controls.values_mut().for_each(|control| control.exempt(self.exempt.keys()));
        (self.settled_at, plan.needs_early_report) = (Some(now + SETTLING), true);
    }

    /// Rule 2, for the workflows that miss their targets with no step left.
    fn back_off(&mut self, stuck: &[&Reading], now: Seconds, plan: &mut Plan) {
        let trial = self.trial.take();
        if let Some((trial, reading)) = trial.as_ref().zip(stuck.first()) {
            let why = format!("{}, and a tighter throttle did not help", reading.evidence());
            self.restore(trial.fallback.clone(), &why, plan);
        }
        for reading in stuck {
            let best = trial.as_ref().and_then(|trial| trial.best_ratio(reading.victim));
            let is_served = self.is_served(reading.victim);
            let target = self.targets.entry(reading.victim.clone()).or_default();
            target.give_up(reading, best, is_served, now);
        }
    }

    fn restore(&mut self, fallback: Controls, why: &str, plan: &mut Plan) {
        for control in std::mem::replace(&mut self.controls, fallback).values() {
            plan.releases.extend(control.keys().map(|key| (key, why.to_owned())));
        }
        self.controls.values_mut().for_each(|control| control.reason = why.to_owned());
    }

    /// Rule 3. Says whether any throttle has changed.
    fn relax(&mut self, readings: &[Reading], sample: &Sample, rules: &Rules) -> bool {
        let now = sample.end();
        let mut has_changed = false;
        for (name, control) in &mut self.controls {
            let Some(resource) = sample.resource(name) else { continue };
            let served = readings.iter().filter(|one| control.victims.contains(one.victim));
            let headrooms = served.map(|one| Some((self.targets[one.victim].headroom(now)?, one)));
            let headrooms = headrooms.collect::<Option<Vec<_>>>().unwrap_or_default();
            let delay =
                headrooms.iter().map(|(_, one)| one.most_added_at(name)).fold(0.0, f64::max);
            if let Some(tightest) = headrooms.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)) {
                let Some(factor) = control.adjust(tightest, delay, resource, rules, now) else {
                    continue;
                };
                let served =
                    self.targets.iter_mut().filter(|(one, _)| control.victims.contains(*one));
                served.for_each(|(_, target)| target.note_raise(factor));
                has_changed = true;
            }
        }
        has_changed
    }

    /// Rule 4.
    fn release_unneeded(
        &mut self,
        sample: &Sample,
        active: &Throttles,
        rules: &Rules,
        plan: &mut Plan,
    ) {
        let mut gone = BTreeMap::new();
        self.targets.retain(|victim, target| {
            let uses = sample.resources.iter().filter_map(|resource| resource.user(victim));
            let is_waiting = uses.map(|user| user.wait).sum::<f64>() > STILL_WAITING;
            let (timeout, why) = match (plan.slos.contains_key(victim), is_waiting) {
                (true, _) => (GONE_AFTER, "has requests that cannot be timed"),
                (false, true) => (GONE_AFTER_IF_WAITING, "has no requests any more"),
                (false, false) => (GONE_AFTER, "has no requests any more"),
            };
            let is_gone = sample.start >= target.reported_at + timeout;
            gone.extend(is_gone.then(|| (victim.clone(), format!("{victim} {why}"))));
            !is_gone
        });
        self.working_sets.release(&gone, sample, active, plan);
        self.trial.take_if(|trial| {
            gone.keys().for_each(|victim| trial.forget(victim));
            !trial.has_victims()
        });
        self.controls.retain(|_, control| {
            let left = control.victims.extract_if(.., |victim| gone.contains_key(victim)).last();
            if let Some(left) = left.filter(|_| control.victims.is_empty()) {
                plan.releases.extend(control.keys().map(|key| (key, gone[&left].clone())));
                return false;
            }
            plan.releases.extend(control.observe(sample, active, rules));
            !control.is_empty()
        });
    }
}

#[cfg(test)]
mod tests;
