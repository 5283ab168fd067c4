//! The running policy: its governor, the limits that carry its throttles out, and its decisions.
//!
//! Only the decisions are stored. After a restart the policy begins afresh, and its old limits have lapsed.

mod decisions;
mod describe;
pub mod request;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use tenantry_api::v1::DecisionRow;
use tenantry_model::{AnyPoint, Label, Latencies, Limit, LimitId, Scope, Source, Workflow};
use tenantry_policy::{CallGraph, Decision, Governor, LEASE, Rules, Sample, Seconds};
use tenantry_usage::host_sample::device_of;
use tenantry_usage::unix_ms;

use crate::declared::Declared;
use crate::limits::PolicyFile;

/// One instant, by the wall clock and by the monotonic clock.
#[derive(Clone, Copy)]
pub struct Now {
    pub wall: SystemTime,
    pub steady: Seconds,
}

type LimitKey = (Workflow, AnyPoint, Scope);

pub struct PolicyRunner {
    /// Its rules include what annotations add.
    running: Option<(Governor, PolicyFile)>,
    /// The operator's own rules, and whether they are in shadow.
    of_file: Option<(Rules, bool)>,
    annotated_weights: BTreeMap<Workflow, f64>,
    limits: BTreeMap<Label, BTreeMap<LimitKey, Limit>>,
    last_id: LimitId,
    /// Those that have yet to be taken out and stored.
    pub decisions: Vec<DecisionRow>,
}

impl PolicyRunner {
    pub fn new(now: SystemTime) -> Self {
        let (running, of_file, annotated_weights, limits, decisions) = Default::default();
        // Far from the stored limits' IDs, and an earlier run's, which agents may still know.
        Self { running, of_file, annotated_weights, limits, last_id: unix_ms(now) << 20, decisions }
    }

    /// Runs the operator's policy with what annotations add to it. Pods come and go all the time,
    /// so the policy begins afresh only for another file or another kind.
    /// `is_seen` says whether any host has work under a name that is an alias on another.
    pub fn follow(
        &mut self,
        file: Option<&PolicyFile>,
        declared: &Declared,
        is_seen: impl Fn(&Workflow) -> bool,
        now: Now,
    ) {
        let resolved = file.map(|file| {
            let mut rules = file.rules.clone();
            for (name, spec) in &file.rules.workflows {
                for meaning in declared.aliases.meanings(name) {
                    rules.workflows.entry(meaning).or_insert(*spec);
                    if !is_seen(name) {
                        rules.workflows.remove(name);
                    }
                }
            }
            rules
        });
        let policy = declared.additions.to(resolved.as_ref()).map(|rules| PolicyFile {
            text: file.map(|it| it.text.clone()).unwrap_or_default(),
            is_shadow: file.is_some_and(|it| it.is_shadow),
            rules,
        });
        self.annotated_weights = declared.additions.weights.clone();
        self.annotated_weights
            .retain(|name, _| file.is_none_or(|it| !it.rules.workflows.contains_key(name)));
        let of_file = file.map(|it| (it.rules.clone(), it.is_shadow));
        let is_same_file = std::mem::replace(&mut self.of_file, of_file) == self.of_file;
        if let Some((_, applied)) = &mut self.running
            && let Some(policy) =
                policy.as_ref().filter(|new| is_same_file && new.rules.kind == applied.rules.kind)
        {
            if std::mem::replace(applied, policy.clone()).rules != policy.rules {
                self.govern(None, now, |governor| governor.set_rules(policy.rules.clone()));
            }
            return;
        }
        let why =
            if policy.is_some() { "the policy was replaced" } else { "the policy was cleared" };
        let next = policy.map(|it| (Governor::new(it.rules.clone(), it.is_shadow), it));
        if let Some((governor, applied)) = std::mem::replace(&mut self.running, next) {
            self.decisions.extend(decisions::rows(governor.end(why), &applied, now.wall));
        }
        self.limits.clear();
    }

    pub fn limits(&self) -> impl Iterator<Item = &Limit> + Clone {
        self.limits.values().flat_map(BTreeMap::values)
    }

    pub fn limits_on(&self, host: &Label) -> impl Iterator<Item = &Limit> {
        self.limits.get(host).into_iter().flat_map(BTreeMap::values)
    }

    /// Whether a policy has to see this report: each in which a resource is overloaded, and others
    /// round-robin.
    pub fn needs_sample(&self, host: &Label, is_notable: bool) -> bool {
        self.running
            .as_ref()
            .is_some_and(|(governor, _)| is_notable || governor.needs_every_sample(host))
    }

    /// Says whether the host has limits of the policy's, or had, or is to report early, or
    /// has missed other targets than before.
    pub fn on_report(&mut self, sample: &Sample, calls: &CallGraph, now: Now) -> bool {
        let had_limits = self.limits.contains_key(&sample.host);
        let (early_reports, misses) =
            (self.early_reports(&sample.host), self.misses_on(&sample.host));
        self.govern(Some(&sample.host), now, |governor| {
            governor.on_report(sample, calls, now.steady)
        });
        had_limits
            || self.limits.contains_key(&sample.host)
            || self.early_reports(&sample.host) != early_reports
            || self.misses_on(&sample.host) != misses
    }

    /// Grows whenever the policy wants this host's next report early.
    pub fn early_reports(&self, host: &Label) -> u64 {
        self.running.as_ref().map_or(0, |(governor, _)| governor.early_reports(host))
    }

    pub fn push(&mut self, workflow: &Workflow, latencies: &Latencies, now: Now) {
        self.running
            .iter_mut()
            .for_each(|(governor, _)| governor.push(workflow, latencies, now.steady));
    }

    pub fn expire(&mut self, now: Now) {
        self.govern(None, now, |governor| governor.expire(now.steady));
    }

    fn govern(
        &mut self,
        host: Option<&Label>,
        now: Now,
        step: impl FnOnce(&mut Governor) -> Vec<Decision>,
    ) -> Vec<DecisionRow> {
        let Some((governor, applied)) = &mut self.running else { return Vec::new() };
        let decisions = step(governor);
        let mut hosts: Vec<_> = decisions.iter().map(|one| &one.host).chain(host).collect();
        hosts.dedup();
        for host in hosts.into_iter().filter(|_| !applied.is_shadow) {
            let before = self.limits.remove(host).unwrap_or_default();
            let mut limits = limits_of(governor, host, now);
            for (key, limit) in &mut limits {
                // With its ID it keeps the agent's knowledge of its demand.
                limit.id = before.get(key).map(|old| old.id).unwrap_or_else(|| {
                    self.last_id += 1;
                    self.last_id
                });
            }
            self.limits.extend((!limits.is_empty()).then(|| (host.clone(), limits)));
        }
        let rows = decisions::rows(decisions, applied, now.wall);
        self.decisions.extend_from_slice(&rows);
        rows
    }
}

/// Where two throttles meet at one point, the tighter holds.
fn limits_of(governor: &Governor, host: &Label, now: Now) -> BTreeMap<LimitKey, Limit> {
    let mut limits: BTreeMap<LimitKey, Limit> = BTreeMap::new();
    for ((resource, workflow), active) in governor.throttles_on(host) {
        let lease = Duration::from_secs_f64((active.renewed_at + LEASE - now.steady).max(0.0));
        for (point, rate) in &active.rates {
            let scope = Scope::new(Some(host.clone()), device_of(resource));
            let limit = Limit {
                source: Source::Policy,
                expires: Some(now.wall + lease),
                low_priority: active.throttle.low_priority.clone(),
                reason: Some(format!("at {resource}, {}", active.throttle.reason)),
                ..Limit::new(workflow.clone(), point.clone(), scope, *rate)
            };
            let key = (workflow.clone(), point.clone(), limit.scope.clone());
            if limits.get(&key).is_none_or(|other| rate.per_second() < other.rate.per_second()) {
                limits.insert(key, limit);
            }
        }
    }
    limits
}
