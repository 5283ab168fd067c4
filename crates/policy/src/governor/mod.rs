//! Runs a policy on every host, and keeps it within bounds.
//!
//! Whatever a policy asks for, the governor throttles no protected workflow or backend of one, none
//! below its floor, and on no more hosts than the cap. It lets a throttle lapse that is not renewed,
//! and it accounts for every change with a [`Decision`].

mod active_throttle;
mod backends;
mod remote_latencies;

use std::collections::{BTreeMap, BTreeSet};

use tenantry_model::{AnyPoint, Label, Latencies, Rate, Workflow};

pub use self::active_throttle::ActiveThrottle;
use self::backends::{Backends, HostBackends};
use self::remote_latencies::RemoteLatencies;
use crate::{
    CallGraph, Kind, Plan, Policy, Rules, Sample, Seconds, SloState, SloStatus, Throttle,
    Throttles, policies,
};

/// A throttle lapses unless the policy renews it within this time.
pub const LEASE: Seconds = 6.0;
/// A sample counts if no more than this part of it is from before the last change on its host.
const STALE_PART: f64 = 0.3;
/// Smaller changes of a rate are not made. In shadow nothing converges, so it takes larger ones.
const MIN_CHANGE: f64 = 0.02;
const MIN_SHADOW_CHANGE: f64 = 0.25;
const MAX_THROTTLES_PER_HOST: usize = 256;

/// A change, and the evidence for it.
#[derive(Clone, Debug)]
pub struct Decision {
    /// Where.
    pub host: Label,
    /// Whom it throttles, or whose target it is about.
    pub workflow: Workflow,
    /// At which resource, if it is about a throttle.
    pub resource: Option<Label>,
    /// What.
    pub action: Action,
    /// The limits from now on.
    pub rates: Vec<(AnyPoint, Rate)>,
    /// Why.
    pub reason: String,
}

/// The kinds of decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// A throttle begins.
    Throttle,
    /// Its rates change.
    Adjust,
    /// It ends.
    Release,
    /// The governor will not begin it.
    Refuse,
    /// A target cannot be met by throttling.
    GiveUp,
}

impl Action {
    /// The name in JSON.
    pub fn name(self) -> &'static str {
        ["throttle", "adjust", "release", "refuse", "give-up"][self as usize]
    }
}

type Factory = Box<dyn Fn() -> Option<Box<dyn Policy>> + Send>;

/// One policy, on all hosts.
pub struct Governor {
    rules: Rules,
    is_shadow: bool,
    make: Factory,
    hosts: BTreeMap<Label, Host>,
    /// How many of them have a throttle.
    throttling: usize,
    remote: RemoteLatencies,
    backends: Backends,
    /// The workflows with targets that have had a request.
    measured: BTreeSet<Workflow>,
}

struct Host {
    policy: Option<Box<dyn Policy>>,
    /// The last, as the policy sees it.
    sample: Sample,
    backends: HostBackends,
    reported_at: Seconds,
    changed_at: Seconds,
    early_reports: u64,
    active: BTreeMap<(Label, Workflow), ActiveThrottle>,
    /// With when each was last requested. A repeated request is reported once.
    refused: BTreeMap<(Label, Workflow), Seconds>,
    slos: BTreeMap<Workflow, SloStatus>,
}

impl Governor {
    /// In shadow, the caller does not carry its throttles out.
    pub fn new(rules: Rules, is_shadow: bool) -> Self {
        let kind = rules.kind;
        Self { is_shadow, ..Self::with(rules, Box::new(move || policies::of_kind(kind))) }
    }

    pub(crate) fn with(rules: Rules, make: Factory) -> Self {
        let (hosts, throttling, remote, backends, measured) = Default::default();
        Self { rules, is_shadow: false, make, hosts, throttling, remote, backends, measured }
    }

    /// Its rules.
    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    /// Goes on under other rules of the same kind. Only the throttles that they forbid end.
    pub fn set_rules(&mut self, rules: Rules) -> Vec<Decision> {
        let forbidden = |(_, workflow): &(Label, Workflow), active: &ActiveThrottle| {
            (!active.throttle.is_protection() && !rules.may_throttle(workflow))
                .then(|| "it is protected now, or part of it is".to_owned())
        };
        let decisions = self.hosts.values_mut().flat_map(|host| host.release(forbidden)).collect();
        self.throttling = self.hosts.values().filter(|host| !host.active.is_empty()).count();
        self.measured.retain(|workflow| rules.spec(workflow).target.is_some());
        (self.rules, self.backends) = (rules, Backends::default());
        decisions
    }

    /// Lets the policy decide on a host that has reported.
    pub fn on_report(&mut self, sample: &Sample, calls: &CallGraph, now: Seconds) -> Vec<Decision> {
        self.backends.refresh(calls, &self.rules, now);
        let backends = self.backends.on(&sample.host);
        let sample = self.policy_view(sample, &backends, now);
        self.rules.count_busy(&sample);
        let name = sample.host.clone();
        let host =
            self.hosts.entry(name.clone()).or_insert_with(|| Host::new((self.make)(), &sample));
        (host.sample, host.backends, host.reported_at) = (sample, backends, now);
        let mut active = Throttles::new();
        if self.is_shadow {
            // Its throttles do nothing, and it must not learn from that.
            host.policy = (self.make)();
        } else {
            active.extend(host.active.iter().map(|(key, one)| (key.clone(), one.throttle.clone())));
        }
        let Some(policy) = &mut host.policy else { return Vec::new() };
        if !self.is_shadow && host.sample.start + STALE_PART * host.sample.length < host.changed_at
        {
            host.active.values_mut().for_each(|active| active.renewed_at = now);
            return Vec::new();
        }
        let plan = policy.decide(&host.sample, &active, &self.rules);
        self.apply(&name, plan, now)
    }

    /// Records latencies that an application has measured itself.
    pub fn push(&mut self, workflow: &Workflow, latencies: &Latencies, now: Seconds) {
        let subject = self.rules.subject(workflow);
        if self.rules.spec(&subject).target.is_some() {
            self.remote.push(subject, latencies, now);
        }
    }

    /// Makes a host's throttles those of `plan`, as far as the rules allow.
    pub fn apply(&mut self, host: &Label, plan: Plan, now: Seconds) -> Vec<Decision> {
        let Some(host) = self.hosts.get_mut(host) else { return Vec::new() };
        let Plan { throttles, mut releases, slos, needs_early_report } = plan;
        host.early_reports += u64::from(needs_early_report && !self.is_shadow);
        self.measured.extend(slos.keys().cloned());
        for (key, _) in host.active.iter().filter(|(_, it)| !it.throttle.is_protection()) {
            if let Some(caller) = host.backends.caller_of(&key.1) {
                releases.insert(key.clone(), backend_of(caller));
                // The release gives the reason, so no refusal has to.
                host.refused.insert(key.clone(), now);
            }
        }
        let kept = throttles.iter().filter(|((_, workflow), throttle)| {
            throttle.is_protection() || host.backends.caller_of(workflow).is_none()
        });
        let kept: BTreeSet<_> = kept.map(|(key, _)| key.clone()).collect();
        let mut counts: BTreeMap<Label, usize> = BTreeMap::new();
        kept.iter().for_each(|(resource, _)| *counts.entry(resource.clone()).or_default() += 1);
        self.throttling -= usize::from(!host.active.is_empty());
        let mut decisions = host.release(|key, _| {
            let why = || {
                releases.remove(key).unwrap_or_else(|| "it no longer delays any workflow".into())
            };
            (!kept.contains(key)).then(why)
        });
        let min_change = if self.is_shadow { MIN_SHADOW_CHANGE } else { MIN_CHANGE };
        host.refused.retain(|_, at| now < *at + LEASE);
        for (key, want) in throttles {
            let is_new = !host.active.contains_key(&key);
            let has_room = self.throttling < self.rules.max_hosts;
            let refusal =
                host.why_refused(&key, &want).or_else(|| host.why_full(has_room, &self.rules));
            if let Some(why) = refusal.filter(|_| is_new) {
                if host.refused.len() < MAX_THROTTLES_PER_HOST
                    && host.refused.insert(key.clone(), now).is_none()
                {
                    decisions.push(host.decision(
                        &key,
                        Action::Refuse,
                        format!("{why}; {}", want.reason),
                    ));
                }
                continue;
            }
            let active =
                host.active.entry(key.clone()).or_insert_with(|| ActiveThrottle::new(want.clone()));
            if let Some(resource) = host.sample.resource(&key.0)
                && let Some(user) = resource.user(&key.1).filter(|user| user.load > 0.0)
            {
                active.observe(resource, user);
            }
            active.renewed_at = now;
            let throttled = counts.get(&key.0).copied().unwrap_or(1);
            if active.follow(want, self.rules.spec(&key.1), throttled, min_change) {
                let (reason, action) = (
                    active.throttle.reason.clone(),
                    if is_new { Action::Throttle } else { Action::Adjust },
                );
                decisions.push(host.decision(&key, action, reason));
                host.changed_at = now;
            }
        }
        self.throttling += usize::from(!host.active.is_empty());
        decisions.extend(host.note(slos));
        decisions
    }

    /// Ends the throttles that were not renewed in time, and forgets silent hosts.
    pub fn expire(&mut self, now: Seconds) -> Vec<Decision> {
        let lapsed = |_: &_, active: &ActiveThrottle| {
            (now >= active.renewed_at + LEASE).then(|| format!("it was not renewed for {LEASE} s"))
        };
        let decisions = self.hosts.values_mut().flat_map(|host| host.release(lapsed)).collect();
        self.hosts.retain(|_, host| now < host.reported_at + LEASE || !host.active.is_empty());
        self.throttling = self.hosts.values().filter(|host| !host.active.is_empty()).count();
        self.remote.expire(now);
        decisions
    }

    /// Ends every throttle.
    pub fn end(mut self, why: &str) -> Vec<Decision> {
        self.hosts.values_mut().flat_map(|host| host.release(|_, _| Some(why.into()))).collect()
    }

    /// The throttles on one host, by resource and workflow.
    pub fn throttles_on(
        &self,
        host: &Label,
    ) -> impl Iterator<Item = (&(Label, Workflow), &ActiveThrottle)> {
        self.hosts.get(host).into_iter().flat_map(|host| &host.active)
    }

    /// Whether the policy has to see this host even while nothing is overloaded there: the host has
    /// throttles, or work with a target, or the policy is an external one.
    pub fn needs_every_sample(&self, host: &Label) -> bool {
        self.rules.kind == Kind::External
            || self.hosts.get(host).is_some_and(|it| !it.active.is_empty() || !it.slos.is_empty())
    }

    /// The targets that are not met on a host, each with the backends that its workflow has there.
    pub fn misses_on(
        &self,
        host: &Label,
    ) -> impl Iterator<Item = (&Workflow, &SloStatus, &[Workflow])> {
        self.hosts.get(host).into_iter().flat_map(|host| {
            let is_missed = |(_, slo): &(_, &SloStatus)| {
                !matches!(slo.state, SloState::Met | SloState::Unmeasured(_))
            };
            host.slos.iter().filter(is_missed).map(|(workflow, slo)| {
                (workflow, slo, host.sample.backends.get(workflow).map_or(&[][..], Vec::as_slice))
            })
        })
    }

    /// Grows whenever the policy wants this host's next report early.
    pub fn early_reports(&self, host: &Label) -> u64 {
        self.hosts.get(host).map_or(0, |host| host.early_reports)
    }

    /// Whether a workflow with a target has had a request since the policy began.
    pub fn has_measured(&self, workflow: &Workflow) -> bool {
        self.measured.contains(workflow)
    }

    /// Each host's last sample, as the policy sees it.
    pub fn samples(&self) -> impl Iterator<Item = &Sample> {
        self.hosts.values().map(|host| &host.sample)
    }

    /// The status of each SLO, on each host where its workflow is active.
    pub fn slos(&self) -> impl Iterator<Item = (&Label, &Workflow, &SloStatus)> {
        let hosts = self.hosts.iter();
        hosts.flat_map(|(name, host)| host.slos.iter().map(move |(of, slo)| (name, of, slo)))
    }

    fn policy_view(&mut self, sample: &Sample, backends: &HostBackends, now: Seconds) -> Sample {
        let mut seen = sample.grouped(|workflow| backends.subject(workflow, &self.rules));
        seen.is_shadow = self.is_shadow;
        let resources = seen.resources.iter_mut().chain(&mut seen.memory.resources);
        for user in resources.flat_map(|resource| &mut resource.users) {
            user.is_protected |= !self.rules.may_throttle(&user.workflow)
                || backends.caller_of(&user.workflow).is_some();
        }
        for (workflow, delay) in &seen.reply_delays {
            if let Some((own, target)) =
                seen.latencies.get_mut(workflow).zip(self.rules.spec(workflow).target)
            {
                own.delay_by(delay.added_to(own, target.statistic));
            }
        }
        let callers = backends.0.iter().filter(|(one, _)| self.rules.spec(one).target.is_some());
        seen.backends =
            callers.map(|(caller, all)| (caller.clone(), all.iter().cloned().collect())).collect();
        let users = seen.resources.iter().flat_map(|resource| &resource.users);
        let busy = seen.latencies.keys().chain(seen.backends.keys());
        let busy = busy.chain(users.map(|user| &user.workflow));
        let has_target = |one: &&Workflow| self.rules.spec(one).target.is_some();
        for workflow in &busy.filter(has_target).cloned().collect::<BTreeSet<_>>() {
            self.remote.complete(&mut seen, workflow, now);
        }
        let active = self.throttles_on(&sample.host).map(|((_, workflow), _)| workflow);
        let others = self.hosts.iter().filter(|(name, _)| **name != sample.host);
        let is_held_elsewhere = |one: &&Workflow| others.clone().any(|(_, it)| it.holds_back(one));
        let idle = active.filter(|one| !sample.running.contains(one) && !seen.is_active(one));
        let waiting: Vec<_> = idle.filter(is_held_elsewhere).cloned().collect();
        seen.running.extend(waiting);
        seen
    }
}

impl Host {
    fn new(policy: Option<Box<dyn Policy>>, sample: &Sample) -> Self {
        let (backends, early_reports, active, refused, slos) = Default::default();
        let never = Seconds::NEG_INFINITY;
        Self {
            policy,
            sample: sample.clone(),
            backends,
            reported_at: never,
            changed_at: never,
            early_reports,
            active,
            refused,
            slos,
        }
    }

    /// Whether a workflow is throttled here, and has work.
    fn holds_back(&self, workflow: &Workflow) -> bool {
        self.active.keys().any(|key| key.1 == *workflow) && self.sample.is_active(workflow)
    }

    /// Why a new throttle may not begin on this workflow.
    fn why_refused(
        &self,
        (resource, workflow): &(Label, Workflow),
        want: &Throttle,
    ) -> Option<String> {
        if want.is_protection() {
            return None;
        }
        if let Some(caller) = self.backends.caller_of(workflow) {
            return Some(backend_of(caller));
        }
        if want.size.is_some() {
            return (!self.sample.memory.can_be_capped(workflow)).then(|| "it is protected".into());
        }
        match self.sample.resource(resource).and_then(|resource| resource.user(workflow)) {
            Some(user) if user.is_protected => Some("it is protected".into()),
            Some(user) if user.flows.is_empty() => {
                Some("it passes no control point on its way there".into())
            }
            Some(user) if user.load > 0.0 => None,
            _ => Some("it has no load there".into()),
        }
    }

    /// Why no further throttle may begin here. `has_room` is whether one more host may have any.
    fn why_full(&self, has_room: bool, rules: &Rules) -> Option<String> {
        match (has_room, self.active.len()) {
            (false, _) => {
                Some(format!("max_hosts is {}, and so many have throttles", rules.max_hosts))
            }
            (_, MAX_THROTTLES_PER_HOST..) => {
                Some(format!("the host has {MAX_THROTTLES_PER_HOST} throttles"))
            }
            _ => None,
        }
    }

    /// Ends the throttles for which `why` has a reason.
    fn release(
        &mut self,
        mut why: impl FnMut(&(Label, Workflow), &ActiveThrottle) -> Option<String>,
    ) -> Vec<Decision> {
        let over: Vec<_> = self
            .active
            .iter()
            .filter_map(|(key, active)| Some((key.clone(), why(key, active)?)))
            .collect();
        let release = |(key, reason)| {
            self.active.remove(&key);
            self.decision(&key, Action::Release, reason)
        };
        over.into_iter().map(release).collect()
    }

    /// Keeps the SLO statuses, and reports those that have just become unattainable.
    fn note(&mut self, slos: BTreeMap<Workflow, SloStatus>) -> Vec<Decision> {
        let before = std::mem::replace(&mut self.slos, slos);
        let give_up = |(workflow, slo): (&Workflow, &SloStatus)| {
            let is_known = matches!(
                before.get(workflow),
                Some(SloStatus { state: SloState::Unattainable(_), .. })
            );
            let SloState::Unattainable(reason) = slo.state.clone() else { return None };
            let (host, workflow) = (self.sample.host.clone(), workflow.clone());
            (!is_known).then_some(Decision {
                host,
                workflow,
                resource: None,
                action: Action::GiveUp,
                rates: Vec::new(),
                reason,
            })
        };
        self.slos.iter().filter_map(give_up).collect()
    }

    fn decision(&self, key: &(Label, Workflow), action: Action, reason: String) -> Decision {
        Decision {
            host: self.sample.host.clone(),
            workflow: key.1.clone(),
            resource: Some(key.0.clone()),
            action,
            rates: self.active.get(key).map(|active| active.rates.clone()).unwrap_or_default(),
            reason,
        }
    }
}

fn backend_of(caller: &Workflow) -> String {
    format!("it is a backend of {caller}, which is protected")
}

#[cfg(test)]
mod tests;
