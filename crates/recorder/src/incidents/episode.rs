//! The sums of one victim's bad seconds, and the incident that they make.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use tenantry_api::time;
use tenantry_api::v1::{Incident, MissedTarget, RecordedLimit};
use tenantry_model::{AnyPoint, Label, Workflow, show_time};
use tenantry_usage::Span;
use tenantry_usage::busiest::culprits_of;

use super::Key;
use crate::EnforcedLimit;
use crate::answers::remedy;
use crate::blame::Blame;

/// Of each kind in one episode.
const MAX_ENTRIES: usize = 64;
/// A workflow with this part of the blame is one of an episode's culprits.
const NOTABLE_SHARE: f64 = 0.2;
/// A missed target is put down to a resource if the wait there is this many seconds a second.
const NOTABLE_WAIT: f64 = 0.002;
/// The target that is proposed for a server, over its usual p99.
const TARGET_OVER_USUAL: f64 = 2.0;

pub struct Episode {
    pub span: Span,
    /// How much of that was bad.
    pub bad_ms: u64,
    /// The victim's backends, and the victim.
    pub chain: Vec<Workflow>,
    /// Before it began, if the victim is a server.
    pub usual_p99: Option<f64>,
    target: Option<MissedTarget>,
    resources: BTreeMap<Label, Waits>,
    /// Their rates are sums over time until they are described.
    limits: Vec<RecordedLimit>,
}

/// In seconds.
#[derive(Default)]
struct Waits {
    hold: f64,
    wait: f64,
    behind_others: f64,
    usual_slowdown: Option<f64>,
    culprits: BTreeMap<String, Share>,
}

#[derive(Default)]
struct Share {
    wait: f64,
    /// Its point, the amount that passed, and over how long.
    flow: Option<(AnyPoint, f64, f64)>,
}

impl Episode {
    /// One bad second, which has yet to get its waits.
    pub fn new(span: Span, chain: Vec<Workflow>, target: Option<MissedTarget>) -> Self {
        Self {
            span,
            bad_ms: span.length(),
            chain,
            usual_p99: None,
            target,
            resources: BTreeMap::new(),
            limits: Vec::new(),
        }
    }

    pub fn is_about(&self, waiter: &Workflow) -> bool {
        self.chain.iter().any(|member| member.covers(waiter))
    }

    pub fn add_wait(&mut self, resource: &Label, blame: &Blame, usual_slowdown: Option<f64>) {
        let (user, seconds) = (blame.user, self.span.seconds());
        let mut waits = Waits {
            hold: user.hold * seconds,
            wait: user.wait * seconds,
            behind_others: (user.wait - blame.own) * seconds,
            usual_slowdown,
            culprits: BTreeMap::new(),
        };
        for culprit in &blame.culprits {
            let wait = culprit.wait * seconds;
            // Under a target, the victim's children and backends are not its culprits.
            if self.target.is_some() && culprit.name.parse().is_ok_and(|name| self.is_about(&name))
            {
                waits.behind_others -= wait;
                continue;
            }
            let flow = culprit.flow.map(|(point, rate)| (point.clone(), rate * seconds, seconds));
            waits.culprits.insert(culprit.name.into(), Share { wait, flow });
        }
        self.resources.entry(resource.clone()).or_default().absorb(waits);
    }

    /// Notes those of a second's limits that are on its culprits.
    pub fn add_limits(&mut self, limits: &[EnforcedLimit], seconds: f64) {
        let culprits = || self.resources.values().flat_map(|waits| waits.culprits.keys());
        for limit in
            limits.iter().filter(|it| culprits().any(|name| it.workflow.is_related_to(name)))
        {
            let new = limit.describe();
            let is_same = |old: &RecordedLimit| {
                (&old.workflow, &old.point, &old.device, &old.source)
                    == (&new.workflow, &new.point, &new.device, &new.source)
            };
            let at = self.limits.iter().position(is_same).unwrap_or(self.limits.len());
            self.limits.extend((at == self.limits.len() && at < MAX_ENTRIES).then_some(new));
            if let Some(sum) = self.limits.get_mut(at) {
                sum.rate += limit.rate * seconds;
                sum.seconds += seconds;
                sum.binding_seconds += if limit.is_binding { seconds } else { 0.0 };
            }
        }
    }

    /// Adds later seconds.
    pub fn absorb(&mut self, later: Self) {
        self.span.end = self.span.end.max(later.span.end);
        self.bad_ms += later.bad_ms;
        let latency = |target: &Option<MissedTarget>| target.as_ref()?.latency_seconds;
        if latency(&later.target) > latency(&self.target) {
            self.target = later.target;
        }
        for (resource, waits) in later.resources {
            if self.resources.len() < MAX_ENTRIES || self.resources.contains_key(&resource) {
                self.resources.entry(resource).or_default().absorb(waits);
            }
        }
    }

    /// Its time behind others at the resource where that is longest.
    pub fn wait(&self) -> f64 {
        self.main_resource().map_or(0.0, |(_, waits)| waits.behind_others)
    }

    pub fn main_culprit(&self) -> Option<&str> {
        Some(self.main_resource()?.1.main_culprit()?.0)
    }

    /// Whether the other's main culprit has a notable share here too, or it has none.
    pub fn has_culprit_of(&self, other: &Self) -> bool {
        let Some(((_, waits), name)) = self.main_resource().zip(other.main_culprit()) else {
            return true;
        };
        waits.culprits.get(name).is_some_and(|it| it.wait >= NOTABLE_SHARE * waits.behind_others)
    }

    fn main_resource(&self) -> Option<(&Label, &Waits)> {
        let longest =
            self.resources.iter().max_by(|a, b| a.1.behind_others.total_cmp(&b.1.behind_others));
        longest.filter(|(_, waits)| waits.behind_others >= NOTABLE_WAIT * self.bad_ms as f64 / 1e3)
    }

    pub fn describe(&self, key: &Key, host: &Label, ongoing: bool) -> Incident {
        let mut hasher = DefaultHasher::new();
        (key, host, self.span.start).hash(&mut hasher);
        let limit = |sum: &RecordedLimit| RecordedLimit {
            host: host.to_string(),
            rate: sum.rate / sum.seconds,
            ..sum.clone()
        };
        let mut incident = Incident {
            id: format!("{:016x}", hasher.finish()),
            from: time::format(self.span.start),
            to: time::format(self.span.end),
            ongoing,
            host: host.to_string(),
            workflow: key.0.to_string(),
            target: self.target.clone(),
            limits: self.limits.iter().map(limit).collect(),
            ..Incident::default()
        };
        if let Some((resource, waits)) = self.main_resource() {
            let shares = waits.culprits.iter().map(|(name, share)| (name, share.wait));
            incident.resource = Some(resource.to_string());
            incident.wait_seconds = waits.behind_others;
            incident.slowdown = (waits.hold > 0.0).then(|| 1.0 + waits.wait / waits.hold);
            incident.usual_slowdown = waits.usual_slowdown;
            incident.culprits = culprits_of(waits.behind_others, shares);
            incident.remedy = waits.main_culprit().and_then(|(name, share)| {
                let (point, amount, seconds) = share.flow.as_ref()?;
                remedy(name, (point, amount / seconds), resource, &self.chain)
            });
        }
        // Only a target makes a policy act on memory.
        let is_of_memory = self.main_resource().is_some_and(|(name, _)| name.is_of_memory());
        let needs_policy = incident.remedy.is_some()
            && self.target.is_none()
            && (self.usual_p99.is_some() || !is_of_memory);
        incident.policy = needs_policy.then(|| policy(&key.0, self.usual_p99));
        Incident { summary: summary(&incident, self.span, is_of_memory), ..incident }
    }
}

impl Waits {
    fn absorb(&mut self, later: Self) {
        self.hold += later.hold;
        self.wait += later.wait;
        self.behind_others += later.behind_others;
        self.usual_slowdown = self.usual_slowdown.or(later.usual_slowdown);
        for (name, added) in later.culprits {
            let share = self.culprits.entry(name).or_default();
            share.wait += added.wait;
            match (&mut share.flow, added.flow) {
                (Some(sum), Some(flow)) if sum.0 == flow.0 => {
                    (sum.1, sum.2) = (sum.1 + flow.1, sum.2 + flow.2)
                }
                (sum @ None, flow) => *sum = flow,
                _ => {}
            }
        }
        while self.culprits.len() > MAX_ENTRIES {
            let least = self.culprits.iter().min_by(|a, b| a.1.wait.total_cmp(&b.1.wait));
            least.map(|(name, _)| name.clone()).map(|name| self.culprits.remove(&name));
        }
    }

    fn main_culprit(&self) -> Option<(&str, &Share)> {
        let largest = self.culprits.iter().max_by(|a, b| a.1.wait.total_cmp(&b.1.wait));
        largest.map(|(name, share)| (name.as_str(), share))
    }
}

/// A target for a server, and else a larger weight. A workflow's name has no quote and no backslash.
fn policy(victim: &Workflow, usual_p99: Option<f64>) -> String {
    let (kind, setting) = match usual_p99.map(|p99| (1e3 * TARGET_OVER_USUAL * p99).ceil()) {
        Some(milliseconds) => ("latency-slo", format!("latency = \"{}ms\"", milliseconds.max(1.0))),
        None => ("bottleneck-fair", "weight = 10".into()),
    };
    format!("kind = \"{kind}\"\n\n[workflow.\"{victim}\"]\n{setting}\n")
}

fn summary(incident: &Incident, span: Span, is_of_memory: bool) -> String {
    let Incident { workflow, host, resource, slowdown, target, .. } = incident;
    let length = match span.length().div_ceil(1000) {
        seconds @ ..120 => format!("{seconds} s"),
        seconds => format!("{} min", seconds / 60),
    };
    let what = match (target, slowdown) {
        (Some(MissedTarget { statistic, target_seconds, latency_seconds }), _) => {
            let worst = latency_seconds.map(|worst| format!(", with up to {}", show_time(worst)));
            format!(
                "missed its {statistic} target of {} on {host} for {length}{}",
                show_time(*target_seconds),
                worst.unwrap_or_default()
            )
        }
        (None, Some(slowdown)) => format!("was slowed {slowdown:.1} times on {host} for {length}"),
        (None, None) if is_of_memory => format!("was short of memory on {host} for {length}"),
        (None, None) => format!("was not served on {host} for {length}"),
    };
    let cause = match resource.as_ref().zip(incident.culprits.first()) {
        Some((resource, worst)) => {
            let (wait, share) = (show_time(incident.wait_seconds), 100.0 * worst.share);
            format!(
                "it waited {wait} for {resource}, {share:.0}% of that behind {}",
                worst.workflow
            )
        }
        None if resource.is_some() => "it waited behind many small neighbours".into(),
        None => "it hardly waited behind others there".into(),
    };
    format!("{workflow} {what}: {cause}.")
}
