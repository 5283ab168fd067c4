//! A knob that the agent turns, and what other people have done to it.
//!
//! Whatever we did not write is theirs. We only ever set something tighter than theirs, and put
//! theirs back afterwards.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::ensure;
use tenantry_policy::Demand;

use super::gauge::{Gauge, Reading};
use super::knob::{Allowance, Knob, Lane, Setting, in_lane};
use crate::undo::{Entry, Record, Turn};

const CHECK_EVERY: Duration = Duration::from_secs(1);
const RETRY_RELEASE_EVERY: Duration = Duration::from_secs(5);
/// Each write lets a fresh period's worth through. So a new rate waits until leaving the old one
/// has cost as much: a tenth of a second, at the full rate.
const COST_OF_A_WRITE: f64 = 0.1;

/// The rate that each lane should have.
pub type Rates = BTreeMap<Lane, f64>;

#[derive(Default)]
pub struct Hold {
    theirs: Setting,
    ours: Setting,
    /// The lane that somebody changed while we held it.
    drifted: Option<Lane>,
    /// Whether systemd had a drop-in for this before us.
    had_drop_in: Option<bool>,
    entry: Option<Entry>,
    checked_at: Option<Instant>,
    written_at: Option<Instant>,
    release_at: Option<Instant>,
    /// The cgroup at the last check. A unit gets a new one with each start.
    inode: Option<u64>,
    failure: Option<String>,
    gauges: BTreeMap<Lane, Gauge>,
}

impl Hold {
    pub fn record(&mut self, lane: &Lane, reading: Reading, now: Instant) {
        self.gauges.entry(lane.clone()).or_default().record(reading, now);
    }

    pub fn demand(&self, lane: &Lane) -> Option<Demand> {
        let theirs = in_lane(&self.theirs, lane).rate();
        let demand = self.gauges.get(lane)?.demand(self.expected(lane).rate())?;
        Some(Demand::of(demand.rate().min(theirs)))
    }

    /// The rate that has passed in a busy lane, and the rate that may.
    pub fn traffic(&self, lane: &Lane) -> Option<(f64, f64)> {
        let used = self.gauges.get(lane)?.used().filter(|used| *used > 0.0)?;
        Some((used, self.expected(lane).rate()))
    }

    /// Why the last attempt to set it failed.
    pub fn failure(&self) -> Option<&String> {
        self.failure.as_ref()
    }

    /// What an operator should know of other people's settings.
    pub fn caveat(&self, knob: &Knob, wanted: &Rates) -> Option<String> {
        let file = knob.file(knob.limit_file());
        let theirs = |lane: &Lane| match in_lane(&self.theirs, lane).rate() {
            f64::INFINITY => "no limit".into(),
            rate => knob.dial.unit().show(rate),
        };
        if let Some(lane) = &self.drifted {
            return Some(format!(
                "someone else changed {file:?} to {}; the tighter value holds, and theirs stays afterwards",
                theirs(lane)
            ));
        }
        let (lane, _) =
            wanted.iter().find(|(lane, rate)| in_lane(&self.theirs, lane).rate() < **rate)?;
        Some(format!("{file:?} has a tighter limit of its own, {}", theirs(lane)))
    }

    /// Brings the knob to `wanted`: at once if that is `urgent`, or else when it is worth it.
    /// `prepare` is called before each write.
    pub fn steer(
        &mut self,
        knob: &Knob,
        wanted: &Rates,
        urgent: bool,
        journal: &Turn,
        prepare: impl FnOnce(&Turn) -> anyhow::Result<()>,
        now: Instant,
    ) {
        let must_check =
            urgent || self.checked_at.is_none_or(|checked| now >= checked + CHECK_EVERY);
        let is_due = |hold: &Self| hold.is_due(&hold.next(knob, wanted), urgent, now);
        if !must_check && (self.failure.is_some() || !is_due(self)) {
            return;
        }
        let steer = || {
            self.check(knob, now)?;
            if self.failure.is_some() || is_due(self) {
                prepare(journal)?;
                self.write(knob, self.next(knob, wanted), journal, now)?;
            }
            anyhow::Ok(())
        };
        // A cgroup that was removed meanwhile needs no throttle.
        let failure = { steer }().err().filter(|_| knob.exists() || knob.is_v1_unit());
        self.failure = failure.map(|error| format!("{error:#}"));
    }

    /// The busy lanes in which `steer` is about to cut a rate that holds now.
    pub fn cuts(&self, knob: &Knob, wanted: &Rates, urgent: bool, now: Instant) -> Vec<Lane> {
        let next = self.next(knob, wanted);
        let is_cut = |(lane, new): &(&Lane, &Allowance)| {
            self.traffic(lane).is_some_and(|(_, old)| old.is_finite() && new.rate() < old)
        };
        let is_due = self.failure.is_none() && self.is_due(&next, urgent, now);
        next.iter().filter(|lane| is_due && is_cut(lane)).map(|(lane, _)| lane.clone()).collect()
    }

    /// Puts theirs back, and says whether that is done. If not, it is worth calling again.
    pub fn release(&mut self, journal: &Turn, now: Instant) -> bool {
        if self.release_at.is_some_and(|due| now < due) {
            return false;
        }
        self.release_at = Some(now + RETRY_RELEASE_EVERY);
        let undone = self.entry.map_or(Ok(()), |entry| journal.undo(entry));
        undone.inspect_err(|error| tracing::warn!("{error:#}")).is_ok()
    }

    fn expected(&self, lane: &Lane) -> Allowance {
        self.ours.get(lane).copied().unwrap_or_else(|| in_lane(&self.theirs, lane))
    }

    fn check(&mut self, knob: &Knob, now: Instant) -> anyhow::Result<()> {
        let is_first = self.checked_at.replace(now).is_none();
        let current = knob.read()?;
        // systemd may not have filled in a cgroup that it has only just made.
        let is_new = std::mem::replace(&mut self.inode, knob.inode()) != self.inode && !is_first;
        if is_new || self.inode.is_none() {
            return Ok(());
        }
        let lanes: BTreeSet<Lane> =
            current.keys().chain(self.ours.keys()).chain(self.theirs.keys()).cloned().collect();
        for lane in lanes {
            let found = in_lane(&current, &lane);
            if is_first || !found.is_same_rate(self.expected(&lane)) {
                self.theirs.insert(lane.clone(), found);
                self.ours.remove(&lane);
                if !is_first && self.gauges.contains_key(&lane) {
                    self.drifted = Some(lane);
                }
            }
        }
        Ok(())
    }

    /// The lanes in which `wanted` is tighter than theirs.
    fn next(&self, knob: &Knob, wanted: &Rates) -> Setting {
        let allowances = wanted.iter().map(|(lane, rate)| (lane.clone(), knob.allowance(*rate)));
        allowances.filter(|(lane, ours)| ours.rate() < in_lane(&self.theirs, lane).rate()).collect()
    }

    fn is_due(&self, next: &Setting, urgent: bool, now: Instant) -> bool {
        let age = self
            .written_at
            .map_or(f64::INFINITY, |written| now.duration_since(written).as_secs_f64());
        let is_worth_it = |(old, new): (&Allowance, &Allowance)| {
            let error = 1.0 - old.rate().min(new.rate()) / old.rate().max(new.rate());
            old != new && (urgent || error * age >= COST_OF_A_WRITE)
        };
        !self.ours.keys().eq(next.keys()) || self.ours.values().zip(next.values()).any(is_worth_it)
    }

    fn write(
        &mut self,
        knob: &Knob,
        next: Setting,
        journal: &Turn,
        now: Instant,
    ) -> anyhow::Result<()> {
        let given_up = self.ours.keys().filter(|lane| !next.contains_key(*lane));
        let mut changes: Setting =
            given_up.map(|lane| (lane.clone(), in_lane(&self.theirs, lane))).collect();
        changes.extend(
            next.iter()
                .filter(|(lane, new)| self.ours.get(*lane) != Some(new))
                .map(|(lane, new)| (lane.clone(), *new)),
        );

        // The agent may die before the write or after it, so either value counts as ours.
        let record = Record::Knob {
            knob: knob.clone(),
            theirs: self.theirs.clone(),
            ours: [self.ours.clone(), next.clone()],
            had_drop_in: *self
                .had_drop_in
                .get_or_insert_with(|| knob.drop_ins().iter().any(|file| file.exists())),
        };
        self.entry = Some(journal.record(self.entry, &record)?);
        let written = knob.write(&changes);
        self.written_at = Some(now);

        // What the kernel has now is what counts, whatever part of the write went through.
        let current = knob.read()?;
        let took = |(lane, allowance): &(Lane, Allowance)| {
            in_lane(&current, lane).is_same_rate(*allowance)
        };
        self.ours =
            std::mem::take(&mut self.ours).into_iter().chain(next.clone()).filter(took).collect();
        written?;
        ensure!(
            next.into_iter().all(|lane| took(&lane)),
            "{:?} did not take the limit",
            knob.file(knob.limit_file())
        );
        Ok(())
    }
}
