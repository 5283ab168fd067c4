//! From an agent's report to the rows of one interval.

use std::collections::BTreeMap;

use tenantry_api::v1::{Incident, RecordedLimit, TargetMiss};
use tenantry_model::{AnyPoint, Label, Point, Source, Workflow};
use tenantry_policy::{Resource, User};
use tenantry_usage::host_sample::{Stall, device_of};
use tenantry_usage::{Delta, HostSample, HostState, Span, UnixMs};

use crate::blame::{self, Blame};
use crate::incidents::Detector;
use crate::store::Interval;
use crate::store::schema::UNKNOWN;
use crate::tables::*;

/// An interval begins where the last has ended, unless the clock has moved by more than this.
const MAX_CLOCK_STEP_MS: u64 = 250;

/// This host's share of a limit that it enforces.
#[derive(Clone, Debug)]
pub struct EnforcedLimit {
    /// Whom it is on, with their children.
    pub workflow: Workflow,
    /// Where.
    pub point: AnyPoint,
    /// The one device, if there is one.
    pub device: Option<Label>,
    /// Who has set it.
    pub source: Source,
    /// In the point's unit.
    pub rate: f64,
    /// Whether it holds the workflow back.
    pub is_binding: bool,
}

/// What a host's recorder remembers from one report to the next.
#[derive(Default)]
pub struct Recording {
    last_end: Option<UnixMs>,
    detector: Detector,
}

/// What has become of one report.
pub struct Second {
    /// When it was.
    pub span: Span,
    /// Its rows.
    pub interval: Interval,
    /// Its usage.
    pub delta: Delta,
    /// The largest overload of an overloaded resource, or 0.
    pub overload: f64,
    /// Those that have begun, grown or ended.
    pub incidents: Vec<Incident>,
}

impl Recording {
    /// Takes the report that was made at `end`. The `visitor` sees the seconds of each wait at a
    /// resource: all of them with no culprit, and then those behind each.
    pub fn add(
        &mut self,
        state: &HostState,
        end: UnixMs,
        limits: &[EnforcedLimit],
        misses: &[TargetMiss],
        mut visitor: impl FnMut(&Workflow, &Label, Option<&str>, f64),
    ) -> Second {
        let span = Span::ending_at(end, state.duration_ms.max(1));
        let follows = |last: &UnixMs| last.abs_diff(span.start) <= MAX_CLOCK_STEP_MS && *last < end;
        let span =
            Span { start: self.last_end.replace(end).filter(follows).unwrap_or(span.start), end };
        let delta = state.delta();
        let host = HostSample::new(state, &delta, 0.0);
        let mut rows =
            RowWriter { interval: Interval::default(), seconds: state.duration_ms as f64 / 1e3 };
        let measured = state.zero().to_words()[0] as i64;
        rows.interval.push(&COVERAGE, &[span.start as i64, span.end as i64, measured]);
        rows.add_usage(state, &delta);
        rows.add_latencies(&host);
        limits.iter().for_each(|limit| rows.add_limit(limit));

        // The kernel has counted the waits for a CPU quota and for a memory limit.
        let is_counted = |point: &AnyPoint| *point == Point::Cpu.into() || point.is_memory();
        let binding = limits.iter().filter(|it| it.is_binding && !is_counted(&it.point));
        let mut held = HeldTime { limits: binding.collect(), times: BTreeMap::new() };
        self.detector.begin(span, limits, misses);
        for resource in host.sample.all_resources() {
            let name = rows.interval.text(resource.name.as_str());
            rows.add_unwatched(resource, name);
            blame::divide(resource, |blame| {
                let is_at_limit = held.take(resource, blame.user);
                rows.add_wait(name, blame, is_at_limit);
                if is_at_limit {
                    return;
                }
                self.detector.observe(resource, blame);
                let (waiter, at) = (&blame.user.workflow, &resource.name);
                visitor(waiter, at, None, blame.user.wait * rows.seconds);
                for culprit in &blame.culprits {
                    visitor(waiter, at, Some(culprit.name), culprit.wait * rows.seconds);
                }
            });
        }
        for (workflow, stall, wait) in &host.stalls {
            match stall {
                Stall::Limit(point) => rows.add_stall(workflow, THROTTLE, point.name(), *wait),
                Stall::Memory => rows.add_stall(workflow, MEMORY, "", *wait),
            }
        }
        for ((workflow, point), wait) in held.stalls(&host) {
            rows.add_stall(&workflow, THROTTLE, point.name(), wait);
        }
        let overload = host.sample.bottleneck().map_or(0.0, Resource::overload);
        let incidents = self.detector.finish(&host.sample, limits);
        Second { span, interval: rows.interval, delta, overload, incidents }
    }

    /// How many incidents are ongoing.
    pub fn ongoing_incidents(&self) -> usize {
        self.detector.ongoing()
    }

    /// Ends the ongoing incidents, and returns their last versions.
    pub fn end(self, host: &Label) -> Vec<Incident> {
        self.detector.end(host)
    }
}

impl EnforcedLimit {
    /// As an incident lists it, with its rate and its times still 0.
    pub(crate) fn describe(&self) -> RecordedLimit {
        RecordedLimit {
            workflow: self.workflow.to_string(),
            point: self.point.to_string(),
            device: self.device.as_ref().map(ToString::to_string),
            source: self.source.name().into(),
            unit: self.point.unit().name().map(Into::into),
            ..RecordedLimit::default()
        }
    }

    fn is_on_the_way(&self, resource: &Resource, user: &User) -> bool {
        let passes = |(point, _): &(AnyPoint, f64)| {
            *point == self.point || (point.is_disk() && self.point == Point::DiskIops.into())
        };
        self.workflow.covers(&user.workflow)
            && user.flows.iter().any(passes)
            && (self.device.is_none() || self.device == device_of(&resource.name))
    }
}

/// At its limit a workflow gets all that it may, so its neighbours cost it nothing there. All the
/// time in which the resources behind the limit did not serve it counts as a wait for the limit.
struct HeldTime<'a> {
    limits: Vec<&'a EnforcedLimit>,
    /// The wait and the hold at those resources.
    times: BTreeMap<(Workflow, &'a AnyPoint), (f64, f64)>,
}

impl<'a> HeldTime<'a> {
    /// Whether this user is at a limit.
    fn take(&mut self, resource: &Resource, user: &User) -> bool {
        let Some(limit) = self.limits.iter().find(|it| it.is_on_the_way(resource, user)) else {
            return false;
        };
        let (wait, hold) = self.times.entry((user.workflow.clone(), &limit.point)).or_default();
        (*wait, *hold) = (*wait + user.wait, *hold + user.hold);
        true
    }

    fn stalls(
        mut self,
        host: &HostSample,
    ) -> impl Iterator<Item = ((Workflow, &'a AnyPoint), f64)> {
        for limit in self.limits {
            let is_held = |whose: &Workflow, point: &str| {
                limit.workflow.covers(whose) && point == limit.point.name()
            };
            for (whose, _) in host.passed.keys().filter(|(whose, at)| is_held(whose, at.as_str())) {
                self.times.entry((whose.clone(), &limit.point)).or_default();
            }
            if !self.times.keys().any(|(whose, point)| is_held(whose, point.name())) {
                self.times.insert((limit.workflow.clone(), &limit.point), (0.0, 0.0));
            }
        }
        self.times.into_iter().map(|(key, (wait, hold))| (key, f64::max(wait, 1.0 - hold)))
    }
}

/// Turns figures a second into cells.
struct RowWriter {
    interval: Interval,
    seconds: f64,
}

impl RowWriter {
    fn amount(&self, per_second: f64) -> i64 {
        (per_second * self.seconds + 0.5) as i64
    }

    fn microseconds(&self, per_second: f64) -> i64 {
        self.amount(1e6 * per_second)
    }

    fn add_usage(&mut self, state: &HostState, delta: &Delta) {
        for (key, usage) in delta.rows.iter() {
            let mut row = [0; 2 + USAGE_COUNTERS.len()];
            row[0] = self.interval.text(key.workflow.as_str());
            row[1] = self.interval.text(key.device.as_ref().map_or("", Label::as_str));
            for (cell, (counter, unit)) in row[2..].iter_mut().zip(USAGE_COUNTERS) {
                *cell = (usage.get(counter).unwrap_or(0).saturating_add(unit / 2) / unit) as i64;
            }
            self.interval.push(&USAGE, &row);
        }
        for (workflow, levels) in state.levels() {
            let [cpu, memory, io] =
                [levels.cpu_pressure, levels.memory_pressure, levels.io_pressure].map(|ratio| {
                    ratio.map_or(UNKNOWN, |ratio| (ratio * BASIS_POINTS + 0.5) as i64)
                });
            let [kib, anon, cached, swap] =
                [levels.memory_bytes, levels.anon_bytes, levels.cached_bytes, levels.swap_bytes]
                    .map(|size| size.map_or(UNKNOWN, |bytes| (bytes >> 10) as i64));
            let name = self.interval.text(workflow.as_str());
            self.interval.push(&LEVELS, &[name, kib, cpu, memory, io, anon, cached, swap]);
        }
    }

    fn add_latencies(&mut self, host: &HostSample) {
        for (workflow, latencies) in &host.sample.latencies {
            push_latencies(&mut self.interval, workflow, latencies);
            if latencies.pending() > 0 {
                let name = self.interval.text(workflow.as_str());
                self.interval.push(&PENDING, &[name, latencies.pending() as i64]);
            }
        }
    }

    fn add_limit(&mut self, limit: &EnforcedLimit) {
        let device = limit.device.as_ref().map_or("", Label::as_str);
        let [workflow, point, device, source] =
            [limit.workflow.as_str(), limit.point.name(), device, limit.source.name()]
                .map(|it| self.interval.text(it));
        let (length, allowed) =
            (self.amount(1e3), self.amount(limit.rate * amount_scale(&limit.point)));
        let binding = if limit.is_binding { length } else { 0 };
        self.interval.push(&LIMITS, &[workflow, point, device, source, length, binding, allowed]);
    }

    fn add_unwatched(&mut self, resource: &Resource, name: i64) {
        let load = self.microseconds(resource.unwatched.iter().sum());
        if load > 0 {
            let unwatched = self.interval.text(Workflow::unwatched().as_str());
            self.interval.push(&WAITS, &[unwatched, name, 0, load, 0, load, 0]);
        }
    }

    fn add_wait(&mut self, resource: i64, blame: &Blame, is_at_limit: bool) {
        let (user, length) = (blame.user, self.amount(1e3));
        let waiter = self.interval.text(user.workflow.as_str());
        let [hold, wait, load] = [user.hold, user.wait, user.load].map(|it| self.microseconds(it));
        let (operations, at_limit) =
            (self.amount(user.operations), if is_at_limit { wait } else { 0 });
        self.interval.push(&WAITS, &[waiter, resource, operations, hold, wait, load, at_limit]);
        let own = (user.workflow.as_str(), blame.own, None);
        let all = blame.culprits.iter().map(|it| (it.name, it.wait, it.flow)).chain([own]);
        for (name, wait, flow) in all.filter(|_| !is_at_limit) {
            let wait = self.microseconds(wait);
            if wait > 0 {
                let amount =
                    flow.map_or(0, |(point, rate)| self.amount(rate * amount_scale(point)));
                let point = flow.map_or("", |(point, _)| point.name());
                let [culprit, point] = [name, point].map(|text| self.interval.text(text));
                self.interval
                    .push(&BLAME, &[waiter, resource, culprit, point, wait, amount, length]);
            }
        }
    }

    fn add_stall(&mut self, workflow: &Workflow, cause: &str, point: &str, wait: f64) {
        let [workflow, cause, point] =
            [workflow.as_str(), cause, point].map(|it| self.interval.text(it));
        self.interval.push(&STALLS, &[workflow, cause, point, self.microseconds(wait)]);
    }
}
