//! Runs a policy on every host, and keeps it within bounds.
//!
//! Whatever a policy wishes, the governor throttles no protected workflow or backend of one, none
//! below its floor, and on no more hosts than the cap. It lets a throttle lapse that is not renewed,
//! and it accounts for every change with a [`Decision`].

mod backends;
mod elsewhere;
mod held;

use std::collections::{BTreeMap, BTreeSet};

use tenantry_model::{AnyPoint, Label, Latencies, Rate, Workflow};

use self::backends::{Backends, HostBackends};
use self::elsewhere::Elsewhere;
pub use self::held::Held;
use crate::{
    CallGraph, Goal, Policy, Rules, Sample, Seconds, Standing, Throttles, Verdict, policies,
};

/// A throttle lapses unless the policy renews it within this time.
pub const LEASE: Seconds = 6.0;
/// A sample counts if no more than this part of it is from before the last change on its host.
const STALE_PART: f64 = 0.3;
/// Smaller changes of a rate are not made. In shadow nothing converges, so it takes larger ones.
const LEAST_CHANGE: f64 = 0.02;
const LEAST_SHADOW_CHANGE: f64 = 0.25;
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

type Maker = Box<dyn Fn() -> Option<Box<dyn Policy>> + Send>;

/// One policy, on all hosts.
pub struct Governor {
    rules: Rules,
    is_shadow: bool,
    make: Maker,
    hosts: BTreeMap<Label, Host>,
    /// How many of them have a throttle.
    throttling: usize,
    elsewhere: Elsewhere,
    backends: Backends,
    /// The workflows with targets that have had a request.
    measured: BTreeSet<Workflow>,
}

struct Host {
    policy: Option<Box<dyn Policy>>,
    /// The last, as the policy sees it.
    sample: Sample,
    backends: HostBackends,
    heard_at: Seconds,
    changed_at: Seconds,
    early_reports: u64,
    held: BTreeMap<(Label, Workflow), Held>,
    /// With when each was last wished for. A wish that goes on is told of once.
    refused: BTreeMap<(Label, Workflow), Seconds>,
    goals: BTreeMap<Workflow, Goal>,
}

impl Governor {
    /// In shadow, the caller does not carry its throttles out.
    pub fn new(rules: Rules, is_shadow: bool) -> Self {
        let kind = rules.kind;
        Self { is_shadow, ..Self::with(rules, Box::new(move || policies::of_kind(kind))) }
    }

    pub(crate) fn with(rules: Rules, make: Maker) -> Self {
        let (hosts, throttling, elsewhere, backends, measured) = Default::default();
        Self { rules, is_shadow: false, make, hosts, throttling, elsewhere, backends, measured }
    }

    /// Its rules.
    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    /// Lets the policy decide on a host that has reported.
    pub fn hear(&mut self, sample: &Sample, calls: &CallGraph, now: Seconds) -> Vec<Decision> {
        self.backends.refresh(calls, &self.rules, now);
        let backends = self.backends.on(&sample.host);
        let sample = self.as_seen(sample, &backends, now);
        let name = sample.host.clone();
        let host =
            self.hosts.entry(name.clone()).or_insert_with(|| Host::new((self.make)(), &sample));
        (host.sample, host.backends, host.heard_at) = (sample, backends, now);
        let mut held = Throttles::new();
        if self.is_shadow {
            // Its throttles do nothing, and it must not learn from that.
            host.policy = (self.make)();
        } else {
            held.extend(host.held.iter().map(|(key, one)| (key.clone(), one.throttle.clone())));
        }
        let Some(policy) = &mut host.policy else { return Vec::new() };
        if !self.is_shadow && host.sample.start + STALE_PART * host.sample.length < host.changed_at
        {
            host.held.values_mut().for_each(|held| held.renewed_at = now);
            return Vec::new();
        }
        let verdict = policy.decide(&host.sample, &held, &self.rules);
        self.enact(&name, verdict, now)
    }

    /// Takes in latencies that an application has measured itself.
    pub fn push(&mut self, workflow: &Workflow, latencies: &Latencies, now: Seconds) {
        let subject = self.rules.subject(workflow);
        if self.rules.terms(&subject).target.is_some() {
            self.elsewhere.push(subject, latencies, now);
        }
    }

    /// Makes a host's throttles those of `verdict`, as far as the rules allow.
    pub fn enact(&mut self, host: &Label, verdict: Verdict, now: Seconds) -> Vec<Decision> {
        let Some(host) = self.hosts.get_mut(host) else { return Vec::new() };
        let Verdict { throttles, mut releases, goals, needs_early_report } = verdict;
        host.early_reports += u64::from(needs_early_report && !self.is_shadow);
        self.measured.extend(goals.keys().cloned());
        for key in host.held.keys() {
            if let Some(caller) = host.backends.caller_of(&key.1) {
                releases.insert(key.clone(), backend_of(caller));
                // The release gives the reason, so no refusal has to.
                host.refused.insert(key.clone(), now);
            }
        }
        let is_kept = |key: &(Label, Workflow)| host.backends.caller_of(&key.1).is_none();
        let kept: BTreeSet<_> = throttles.keys().filter(|key| is_kept(key)).cloned().collect();
        let mut crowds: BTreeMap<Label, usize> = BTreeMap::new();
        kept.iter().for_each(|(resource, _)| *crowds.entry(resource.clone()).or_default() += 1);
        self.throttling -= usize::from(!host.held.is_empty());
        let mut decisions = host.release(|key, _| {
            let why = || {
                releases.remove(key).unwrap_or_else(|| "it is no longer in anybody's way".into())
            };
            (!kept.contains(key)).then(why)
        });
        let least_change = if self.is_shadow { LEAST_SHADOW_CHANGE } else { LEAST_CHANGE };
        host.refused.retain(|_, at| now < *at + LEASE);
        for (key, wish) in throttles {
            let is_new = !host.held.contains_key(&key);
            let has_room = self.throttling < self.rules.max_hosts;
            if let Some(why) = host.objection(&key, has_room, &self.rules).filter(|_| is_new) {
                if host.refused.len() < MAX_THROTTLES_PER_HOST
                    && host.refused.insert(key.clone(), now).is_none()
                {
                    decisions.push(host.decision(
                        &key,
                        Action::Refuse,
                        format!("{why}; {}", wish.reason),
                    ));
                }
                continue;
            }
            let held = host.held.entry(key.clone()).or_insert_with(|| Held::new(wish.clone()));
            if let Some(resource) = host.sample.resource(&key.0)
                && let Some(user) = resource.user(&key.1).filter(|user| user.load > 0.0)
            {
                held.observe(resource, user);
            }
            held.renewed_at = now;
            let crowd = crowds.get(&key.0).copied().unwrap_or(1);
            if held.follow(wish, self.rules.terms(&key.1), crowd, least_change) {
                let (reason, action) = (
                    held.throttle.reason.clone(),
                    if is_new { Action::Throttle } else { Action::Adjust },
                );
                decisions.push(host.decision(&key, action, reason));
                host.changed_at = now;
            }
        }
        self.throttling += usize::from(!host.held.is_empty());
        decisions.extend(host.note(goals));
        decisions
    }

    /// Ends the throttles that were not renewed in time, and forgets silent hosts.
    pub fn expire(&mut self, now: Seconds) -> Vec<Decision> {
        let lapsed = |_: &_, held: &Held| {
            (now >= held.renewed_at + LEASE).then(|| format!("it was not renewed for {LEASE} s"))
        };
        let decisions = self.hosts.values_mut().flat_map(|host| host.release(lapsed)).collect();
        self.hosts.retain(|_, host| now < host.heard_at + LEASE || !host.held.is_empty());
        self.throttling = self.hosts.values().filter(|host| !host.held.is_empty()).count();
        self.elsewhere.forget_old(now);
        decisions
    }

    /// Ends every throttle.
    pub fn end(mut self, why: &str) -> Vec<Decision> {
        self.hosts.values_mut().flat_map(|host| host.release(|_, _| Some(why.into()))).collect()
    }

    /// The throttles on one host, by resource and workflow.
    pub fn held_on(&self, host: &Label) -> impl Iterator<Item = (&(Label, Workflow), &Held)> {
        self.hosts.get(host).into_iter().flat_map(|host| &host.held)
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

    /// How each SLO fares, on each host where its workflow is active.
    pub fn goals(&self) -> impl Iterator<Item = (&Label, &Workflow, &Goal)> {
        let hosts = self.hosts.iter();
        hosts.flat_map(|(name, host)| host.goals.iter().map(move |(of, goal)| (name, of, goal)))
    }

    fn as_seen(&mut self, sample: &Sample, backends: &HostBackends, now: Seconds) -> Sample {
        let mut seen = sample.grouped(|workflow| backends.subject(workflow, &self.rules));
        seen.is_shadow = self.is_shadow;
        for user in seen.resources.iter_mut().flat_map(|resource| &mut resource.users) {
            user.is_protected |= !self.rules.may_throttle(&user.workflow)
                || backends.caller_of(&user.workflow).is_some();
        }
        for (workflow, delay) in &seen.reply_delays {
            if let Some((own, target)) =
                seen.latencies.get_mut(workflow).zip(self.rules.terms(workflow).target)
            {
                own.delay_by(delay.added_to(own, target.statistic));
            }
        }
        let callers = backends.0.iter().filter(|(one, _)| self.rules.terms(one).target.is_some());
        seen.backends =
            callers.map(|(caller, all)| (caller.clone(), all.iter().cloned().collect())).collect();
        let users = seen.resources.iter().flat_map(|resource| &resource.users);
        let active = seen.latencies.keys().chain(seen.backends.keys());
        let active = active.chain(users.map(|user| &user.workflow));
        let has_target = |one: &&Workflow| self.rules.terms(one).target.is_some();
        for workflow in &active.filter(has_target).cloned().collect::<BTreeSet<_>>() {
            self.elsewhere.complete(&mut seen, workflow, now);
        }
        let held = self.held_on(&sample.host).map(|((_, workflow), _)| workflow);
        let others = self.hosts.iter().filter(|(name, _)| **name != sample.host);
        let is_held_elsewhere = |one: &&Workflow| others.clone().any(|(_, it)| it.holds_back(one));
        let idle = held.filter(|one| !sample.running.contains(one) && !seen.is_active(one));
        let waiting: Vec<_> = idle.filter(is_held_elsewhere).cloned().collect();
        seen.running.extend(waiting);
        seen
    }
}

impl Host {
    fn new(policy: Option<Box<dyn Policy>>, sample: &Sample) -> Self {
        let (backends, early_reports, held, refused, goals) = Default::default();
        let never = Seconds::NEG_INFINITY;
        Self {
            policy,
            sample: sample.clone(),
            backends,
            heard_at: never,
            changed_at: never,
            early_reports,
            held,
            refused,
            goals,
        }
    }

    /// Whether a workflow is throttled here, and has work.
    fn holds_back(&self, workflow: &Workflow) -> bool {
        self.held.keys().any(|key| key.1 == *workflow) && self.sample.is_active(workflow)
    }

    /// Why a new throttle may not begin.
    fn objection(
        &self,
        (resource, workflow): &(Label, Workflow),
        has_room: bool,
        rules: &Rules,
    ) -> Option<String> {
        if let Some(caller) = self.backends.caller_of(workflow) {
            return Some(backend_of(caller));
        }
        match self.sample.resource(resource).and_then(|resource| resource.user(workflow)) {
            Some(user) if user.is_protected => Some("it is protected".into()),
            Some(user) if user.flows.is_empty() => {
                Some("it passes no control point on its way there".into())
            }
            Some(user) if user.load > 0.0 => match (has_room, self.held.len()) {
                (false, _) => {
                    Some(format!("max_hosts is {}, and so many have throttles", rules.max_hosts))
                }
                (_, MAX_THROTTLES_PER_HOST..) => {
                    Some(format!("the host has {MAX_THROTTLES_PER_HOST} throttles"))
                }
                _ => None,
            },
            _ => Some("it has no load there".into()),
        }
    }

    /// Ends the throttles for which `why` has a reason.
    fn release(
        &mut self,
        mut why: impl FnMut(&(Label, Workflow), &Held) -> Option<String>,
    ) -> Vec<Decision> {
        let over: Vec<_> = self
            .held
            .iter()
            .filter_map(|(key, held)| Some((key.clone(), why(key, held)?)))
            .collect();
        let release = |(key, reason)| {
            self.held.remove(&key);
            self.decision(&key, Action::Release, reason)
        };
        over.into_iter().map(release).collect()
    }

    /// Keeps the goals, and tells of those that have just been given up.
    fn note(&mut self, goals: BTreeMap<Workflow, Goal>) -> Vec<Decision> {
        let before = std::mem::replace(&mut self.goals, goals);
        let news = |(workflow, goal): (&Workflow, &Goal)| {
            let is_known = matches!(
                before.get(workflow),
                Some(Goal { standing: Standing::Unattainable(_), .. })
            );
            let Standing::Unattainable(reason) = goal.standing.clone() else { return None };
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
        self.goals.iter().filter_map(news).collect()
    }

    fn decision(&self, key: &(Label, Workflow), action: Action, reason: String) -> Decision {
        Decision {
            host: self.sample.host.clone(),
            workflow: key.1.clone(),
            resource: Some(key.0.clone()),
            action,
            rates: self.held.get(key).map(|held| held.rates.clone()).unwrap_or_default(),
            reason,
        }
    }
}

fn backend_of(caller: &Workflow) -> String {
    format!("it is a backend of {caller}, which is protected")
}

#[cfg(test)]
mod tests;
