//! Latency SLOs: when a workflow misses its target, squeeze those whom it waits behind; when it has
//! room to spare, give some back; and when squeezing does not help, stop and say so.

mod squeeze;

use std::collections::BTreeMap;

use tenantry_model::{Label, Latencies, Statistic, Workflow, show_time};

use self::squeeze::Squeeze;
use super::{Goal, Policy, Standing, Throttles, Verdict, percent};
use crate::{Resource, Rules, Sample, Seconds, Target};

/// The part of the target to aim at. Aiming at all of it would miss in every other second.
const AIM: f64 = 0.85;
/// A resource is a cause if the wait behind others there is this much of the mean latency...
const MATERIAL: f64 = 0.1;
/// ...or this long in each second, since a backlog at the client makes any wait look small...
const ALWAYS_MATERIAL: f64 = 0.3;
/// ...and this much of the longest such wait.
const AMONG_THE_WORST: f64 = 0.33;
/// A miss among hits counts only if there has been another this lately. It may be a hiccup, or the
/// second in which a surge began, whose load says too little.
const LATELY: Seconds = 10.0;
/// So many misses in a row that squeezing cannot mend make a target unattainable.
const STRIKES: u32 = 3;
/// Squeezes that have met the target before are kept through this many that are nobody's doing.
const STRIKES_OF_ITS_OWN: u32 = 30;
/// A deep squeeze that leaves more of the latency than this is not helping.
const NO_BETTER: f64 = 0.8;
/// After giving up, how long until the next try.
const REST: Seconds = 60.0;
/// A workflow that has answered nothing for this long has left, unless it waits this much a second.
const GONE_AFTER: Seconds = 4.0;
const STUCK: f64 = 0.1;
/// A target for the mean allows this part of the requests to have no reply.
const UNANSWERED_UNDER_MEAN: f64 = 0.01;

#[derive(Default)]
pub struct LatencySlo(BTreeMap<Workflow, Watch>);

/// The care of one workflow.
#[derive(Default)]
struct Watch {
    squeezes: BTreeMap<Label, Squeeze>,
    heard_at: Seconds,
    /// Its latency in targets: in the last round that counted, and before any squeeze.
    last_ratio: f64,
    free_ratio: f64,
    /// The first round after a cut still has requests from before it, which are all of the tail.
    is_settling: bool,
    missed_at: Option<Seconds>,
    strikes: u32,
    /// Whether the target has been met under the present squeezes.
    has_worked: bool,
    /// Until when it is given up on, and why.
    rest: Option<(Seconds, String)>,
    goal: Option<Goal>,
}

/// One workflow's latency in one sample.
struct Case<'a> {
    sample: &'a Sample,
    rules: &'a Rules,
    victim: &'a Workflow,
    target: Target,
    latencies: &'a Latencies,
}

impl Policy for LatencySlo {
    fn decide(&mut self, sample: &Sample, held: &Throttles, rules: &Rules) -> Verdict {
        let mut verdict = Verdict::default();
        for (victim, latencies) in &sample.latencies {
            let Some(target) = rules.terms(victim).target else { continue };
            let mut latencies = latencies.clone();
            latencies.time_out(target.seconds, sample.length);
            if let Some(why) = latencies.why_untrusted() {
                let goal = Goal { latency: None, standing: Standing::Unmeasured(why) };
                verdict.goals.insert(victim.clone(), goal);
            } else if latencies.requests() > 0 {
                let case = Case { sample, rules, victim, target, latencies: &latencies };
                self.0.entry(victim.clone()).or_default().judge(&case, held, &mut verdict);
            }
        }
        self.0.retain(|victim, watch| {
            let uses = sample.resources.iter().filter_map(|resource| resource.user(victim));
            let is_stuck = uses.map(|user| user.wait).sum::<f64>() > STUCK;
            let (timeout, why) = match verdict.goals.contains_key(victim) {
                true => (GONE_AFTER, "has requests that cannot be timed"),
                false => (if is_stuck { REST } else { GONE_AFTER }, "has no requests any more"),
            };
            let is_gone = sample.start >= watch.heard_at + timeout;
            if is_gone {
                watch.release(&format!("{victim} {why}"), &mut verdict);
            }
            !is_gone
        });
        for (victim, watch) in &self.0 {
            if let Some(goal) = &watch.goal {
                verdict.goals.entry(victim.clone()).or_insert_with(|| goal.clone());
            }
            for (key, throttle) in watch.squeezes.values().flat_map(|one| one.throttles(rules)) {
                let tightest = verdict.throttles.entry(key).or_insert_with(|| throttle.clone());
                if throttle.load < tightest.load {
                    *tightest = throttle;
                }
            }
        }
        verdict
    }
}

impl Watch {
    fn judge(&mut self, case: &Case, held: &Throttles, verdict: &mut Verdict) {
        let latency = case.latencies.seconds(case.target.statistic);
        let ratio = latency / case.target.seconds;
        self.heard_at = case.sample.start;
        // What the governor has refused, or has let lapse, says nothing about what squeezing does.
        self.squeezes.retain(|_, squeeze| squeeze.is_among(held));
        for resource in &case.sample.resources {
            self.squeezes
                .get_mut(&resource.name)
                .into_iter()
                .for_each(|one| one.check_floors(resource, case.rules));
        }
        self.rest.take_if(|(until, _)| ratio <= 1.0 || case.sample.start >= *until);

        let evidence = format!(
            "{}'s {} is {}, against {}",
            case.victim,
            case.target.statistic,
            show_time(latency),
            show_time(case.target.seconds)
        );
        let standing = match &self.rest {
            Some((_, why)) => Standing::Unattainable(why.clone()),
            None if std::mem::take(&mut self.is_settling) => {
                if ratio <= 1.0 {
                    Standing::Met
                } else {
                    Standing::Missed
                }
            }
            None if ratio <= 1.0 => self.relax(case, ratio, &evidence),
            None if self.is_surprise(case.sample.start) => Standing::Missed,
            None if case.lies_elsewhere() => match self.squeezes.is_empty() {
                true => Standing::Missed,
                false => self.strike(STRIKES_OF_ITS_OWN, case, &evidence, verdict),
            },
            None => self.tighten(case, ratio, &evidence, verdict),
        };
        self.dismiss_idle(case, &evidence, verdict);
        if ratio > 1.0 {
            self.missed_at = Some(case.sample.start);
        }
        let standing = case.unanswered().map_or(Standing::Met, Standing::Unanswered).max(standing);
        self.goal = Some(Goal { latency: Some(latency), standing });
    }

    fn is_surprise(&self, now: Seconds) -> bool {
        self.goal.is_some()
            && self.missed_at.is_none_or(|last| now > last + LATELY)
            && !self.squeezes.values().any(Squeeze::is_rising)
    }

    fn relax(&mut self, case: &Case, ratio: f64, evidence: &str) -> Standing {
        // A percentile of one second is noisy, so the worse of two has to show room.
        let last_ratio = std::mem::replace(&mut self.last_ratio, ratio);
        let room = AIM / if last_ratio <= 1.0 { ratio.max(last_ratio) } else { ratio };
        (self.strikes, self.has_worked) = (0, true);
        for (name, squeeze) in &mut self.squeezes {
            squeeze.ease(room, case.sample.resource(name), case.rules, evidence);
        }
        Standing::Met
    }

    /// After a miss too, which may be somebody else's doing.
    fn dismiss_idle(&mut self, case: &Case, evidence: &str, verdict: &mut Verdict) {
        self.squeezes.retain(|name, squeeze| {
            for culprit in squeeze.dismiss_idle(case.sample.resource(name), case.rules) {
                let why = format!("{evidence}, and this throttle may no longer be needed");
                verdict.releases.insert((name.clone(), culprit), why);
            }
            !squeeze.is_empty()
        });
    }

    fn tighten(
        &mut self,
        case: &Case,
        ratio: f64,
        evidence: &str,
        verdict: &mut Verdict,
    ) -> Standing {
        if self.squeezes.is_empty() {
            (self.free_ratio, self.has_worked) = (ratio, false);
        }
        self.last_ratio = ratio;
        let was_met = self.goal.as_ref().is_some_and(|goal| goal.standing == Standing::Met);
        let causes = case.causes();
        let is_spent = |(resource, _): &(&Resource, _)| {
            self.squeezes.get(&resource.name).is_some_and(|squeeze| {
                squeeze.is_at_floor(case.rules)
                    || (squeeze.is_deep() && ratio > NO_BETTER * self.free_ratio)
            })
        };
        if causes.iter().all(is_spent) {
            let is_own = causes.is_empty() && self.has_worked;
            return self.strike(
                if is_own { STRIKES_OF_ITS_OWN } else { STRIKES },
                case,
                evidence,
                verdict,
            );
        }
        self.strikes = 0;
        // After a hit the level is nearly right, and much of this miss is noise.
        let aim = if was_met { AIM.sqrt() } else { AIM };
        let is_draining = !was_met && !self.squeezes.is_empty();
        for (resource, culprits) in causes {
            // The line from before an earlier cut shows at other resources too, as it moves on.
            let is_doubtful = is_draining && !self.squeezes.contains_key(&resource.name);
            let wait = total_wait(&culprits);
            let shares = culprits
                .iter()
                .take(3)
                .map(|(name, part)| format!("{name} ({})", percent(*part, wait)));
            let evidence = format!(
                "{evidence}; it waits {} a second here, behind {}",
                show_time(wait),
                shares.collect::<Vec<_>>().join(", ")
            );
            let squeeze = self
                .squeezes
                .entry(resource.name.clone())
                .or_insert_with(|| Squeeze::new(resource));
            squeeze.enlist(resource, culprits.into_iter().map(|(name, _)| name));
            squeeze.cut(aim / ratio, was_met, resource, case.rules, evidence);
            if is_doubtful {
                squeeze.lift_ceiling();
            }
        }
        self.is_settling = true;
        Standing::Missed
    }

    /// A miss that no further squeezing would mend.
    fn strike(
        &mut self,
        most: u32,
        case: &Case,
        evidence: &str,
        verdict: &mut Verdict,
    ) -> Standing {
        self.strikes += 1;
        if self.strikes < most {
            return Standing::Missed;
        }
        if self.squeezes.is_empty() {
            return Standing::Unattainable(format!(
                "{evidence}, and it waits behind nobody who may be throttled"
            ));
        }
        let why = format!("{evidence}, even with those in its way throttled");
        self.release(&why, verdict);
        (self.strikes, self.rest) = (0, Some((case.sample.start + REST, why.clone())));
        Standing::Unattainable(why)
    }

    fn release(&mut self, why: &str, verdict: &mut Verdict) {
        for squeeze in std::mem::take(&mut self.squeezes).into_values() {
            verdict.releases.extend(squeeze.keys().map(|key| (key, why.to_owned())));
        }
    }
}

impl<'a> Case<'a> {
    /// How many requests had no reply, if that is more than the target lets be late.
    fn unanswered(&self) -> Option<u64> {
        let allowed = match self.target.statistic {
            Statistic::Mean => UNANSWERED_UNDER_MEAN,
            Statistic::Percentile(percent) => 1.0 - percent / 100.0,
        };
        let unanswered = self.latencies.unanswered();
        (unanswered as f64 > allowed * self.latencies.requests() as f64).then_some(unanswered)
    }

    /// Whether the victim waits far longer behind others on another host. The miss is then that
    /// host's business.
    fn lies_elsewhere(&self) -> bool {
        let spread = self.sample.spread.get(self.victim);
        spread.is_some_and(|all| {
            self.sample.longest_wait(self.victim) < AMONG_THE_WORST * all.longest_wait
        })
    }

    /// The resources at which the victim loses its time, each with its wait behind the culprits.
    fn causes(&self) -> Vec<(&'a Resource, Vec<(Workflow, f64)>)> {
        let latencies = self.latencies;
        let hosts = self.sample.spread.get(self.victim).map_or(1.0, |spread| spread.hosts as f64);
        let requests = latencies.requests() as f64 / hosts / self.sample.length;
        let in_requests = requests * latencies.seconds(Statistic::Mean);
        let mut causes: Vec<_> =
            self.sample.resources.iter().map(|one| (one, self.culprits_at(one))).collect();
        let longest = causes.iter().map(|(_, culprits)| total_wait(culprits)).fold(0.0, f64::max);
        let least = (MATERIAL * in_requests).min(ALWAYS_MATERIAL).max(AMONG_THE_WORST * longest);
        causes.retain(|(_, culprits)| !culprits.is_empty() && total_wait(culprits) >= least);
        causes
    }

    /// Worst first. Those who add little beside the worst are bystanders.
    fn culprits_at(&self, resource: &Resource) -> Vec<(Workflow, f64)> {
        let mut blame =
            resource.user(self.victim).map(|user| resource.blame(user)).unwrap_or_default();
        blame.retain(|(name, _)| name != self.victim);
        blame.sort_by(|a, b| b.1.total_cmp(&a.1));
        let least = blame.first().map_or(0.0, |(_, worst)| AMONG_THE_WORST * worst);
        blame.retain(|(name, wait)| {
            *wait >= least && resource.user(name).is_some_and(|user| user.can_be_throttled())
        });
        blame
    }
}

fn total_wait(culprits: &[(Workflow, f64)]) -> f64 {
    culprits.iter().map(|(_, wait)| wait).sum()
}
