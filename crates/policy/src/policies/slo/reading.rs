//! What one sample says of one workflow with a target: its latency, and whom it waits behind.

use tenantry_model::{Label, Statistic, Untimed, Workflow, show_time};

use super::working_set::evictors;
use crate::policies::percent;
use crate::{Resource, Rules, Sample, Seconds, Target, User};

/// A wait can be the cause of a miss if it is this part of the time that requests took...
const MATERIAL: f64 = 0.05;
/// ...or could make enough of them late by itself, or is this long in each second. A backlog
/// at the client, or a longer wait elsewhere, makes any wait look small.
const ALWAYS_MATERIAL: f64 = 0.3;
/// A wait is minor if it is less than this part of the longest, here or on another host.
const MINOR: f64 = 0.25;
/// The lightest neighbours are bystanders, as long as they cause no more than this of the wait.
const BYSTANDERS_PART: f64 = 0.15;
/// A neighbour with this many threads runnable takes all that the others give up.
const ALWAYS_RUNNABLE: f64 = 0.8;
/// A target for the mean allows this part of the requests to have no reply.
const UNANSWERED_UNDER_MEAN: f64 = 0.01;
const MAX_NAMED_CULPRITS: usize = 3;

pub struct Reading<'a> {
    pub victim: &'a Workflow,
    pub target: Target,
    pub latency: Seconds,
    /// The part of it that is the wait in a link's queue.
    pub reply_delay: Seconds,
    /// When the first of these requests may have ended.
    pub since: Seconds,
    /// On this host, in a second.
    pub requests: f64,
    /// How many had no reply, if that is more than the target lets be late.
    pub unanswered: Option<u64>,
    /// How many requests in a second have to be late for a miss.
    late_requests: f64,
    /// Its longest wait behind others on any host, if it is on several.
    wait_anywhere: f64,
    /// The least wait that could explain a miss.
    min_material: f64,
    contentions: Vec<Contention<'a>>,
    /// Whether an exempt workflow would otherwise be a culprit.
    pub waits_behind_exempt: bool,
    /// Whether its wait for memory that others have taken could explain a miss, and is not minor.
    pub waits_for_memory: bool,
    /// Whether no second reading will follow.
    pub is_shadow: bool,
}

/// The wait of a workflow and its backends at one resource, behind those who can be throttled.
pub struct Contention<'a> {
    pub resource: &'a Resource,
    pub wait: f64,
    /// Worst first, without the bystanders.
    pub culprits: Vec<(Workflow, f64)>,
    /// The one of them that waits longest.
    waiter: &'a Workflow,
    /// Whether another resource causes far more of the wait.
    pub is_minor: bool,
}

impl<'a> Reading<'a> {
    /// None unless the workflow has a target and requests, and an error if those cannot be timed.
    pub fn take(
        sample: &'a Sample,
        victim: &'a Workflow,
        rules: &Rules,
        is_exempt: impl Fn(&Workflow) -> bool,
    ) -> Option<Result<Self, Untimed>> {
        let target = rules.spec(victim).target?;
        let mut latencies = sample.latencies.get(victim)?.clone();
        latencies.time_out(target.seconds, sample.length);
        if let Some(why) = latencies.why_untrusted() {
            return Some(Err(why));
        }
        let (count, spread) = (latencies.requests() as f64, sample.spread.get(victim));
        let requests = count / spread.map_or(1.0, |all| all.hosts as f64) / sample.length;
        let may_be_late = match target.statistic {
            Statistic::Mean => UNANSWERED_UNDER_MEAN,
            Statistic::Percentile(percent) => 1.0 - percent / 100.0,
        };

        let at = |resource| Contention::at(resource, sample, victim);
        let mut contentions: Vec<_> = sample.resources.iter().filter_map(at).collect();
        let longest = contentions.iter().map(|one| one.wait).fold(0.0, f64::max);
        let for_memory: f64 = evictors(victim, sample).values().sum();
        let longest = longest.max(for_memory);
        let mut waits_behind_exempt = false;
        for contention in &mut contentions {
            contention.is_minor = contention.wait < MINOR * longest;
            let found = contention.culprits.extract_if(.., |(name, _)| is_exempt(name));
            waits_behind_exempt |= found.count() > 0;
        }
        let lies_elsewhere = spread.is_some_and(|all| longest < MINOR * all.longest_wait);
        let in_requests = requests * latencies.seconds(Statistic::Mean);
        let late_requests = (may_be_late * requests).max(1.0);
        let enough_for_a_miss = late_requests * target.seconds;
        let min_material = match lies_elsewhere {
            true => f64::INFINITY,
            false => (MATERIAL * in_requests).min(enough_for_a_miss).min(ALWAYS_MATERIAL),
        };
        (count > 0.0).then(|| {
            Ok(Self {
                victim,
                target,
                latency: latencies.seconds(target.statistic),
                reply_delay: (sample.reply_delays.get(victim))
                    .map_or(0.0, |delay| delay.added_to(&latencies, target.statistic)),
                since: spread.map_or(sample.start, |all| all.since),
                requests,
                unanswered: Some(latencies.unanswered())
                    .filter(|unanswered| *unanswered as f64 > may_be_late * count),
                late_requests,
                wait_anywhere: spread.map_or(0.0, |all| all.longest_wait),
                min_material,
                waits_for_memory: for_memory >= min_material.max(MINOR * longest),
                contentions,
                waits_behind_exempt,
                is_shadow: sample.is_shadow,
            })
        })
    }

    /// The latency, in targets.
    pub fn ratio(&self) -> f64 {
        self.latency / self.target.seconds
    }

    /// All its wait behind those who can be throttled.
    pub fn wait(&self) -> f64 {
        self.contentions.iter().map(|one| one.wait).sum()
    }

    /// The same, or its wait on another host if that is longer.
    pub fn worst_wait(&self) -> f64 {
        self.wait().max(self.wait_anywhere)
    }

    /// Whether the wait is far longer on another host, which then has to act.
    pub fn lies_elsewhere(&self) -> bool {
        self.min_material.is_infinite()
    }

    /// Where throttles could end a miss.
    pub fn causes(&self) -> impl Iterator<Item = &Contention<'a>> {
        self.contentions.iter().filter(|one| {
            let culprits = one.culprits.iter().map(|(_, wait)| wait);
            !one.culprits.is_empty() && culprits.sum::<f64>() >= self.min_material
        })
    }

    /// The most that its wait at a resource can have added to the latency, in targets.
    pub fn most_added_at(&self, resource: &Label) -> f64 {
        let found = self.contentions.iter().find(|one| one.resource.name == *resource);
        found.map_or(0.0, |one| one.wait) / self.late_requests / self.target.seconds
    }

    pub fn evidence(&self) -> String {
        let Self { victim, target, latency, .. } = self;
        let [latency, limit] = [*latency, target.seconds].map(show_time);
        format!("{victim}'s {} is {latency}, against {limit}", target.statistic)
    }
}

impl<'a> Contention<'a> {
    fn at(resource: &'a Resource, sample: &'a Sample, victim: &'a Workflow) -> Option<Self> {
        let waiters = sample.with_backends(victim).filter_map(|name| resource.user(name));
        let waiter = &waiters.max_by(|a, b| a.wait.total_cmp(&b.wait))?.workflow;
        let mut blame = sample.blame_beyond(victim, resource);
        blame.sort_by(|a, b| b.1.total_cmp(&a.1));
        let worst = blame.first()?.1;
        let mut allowance = BYSTANDERS_PART * blame.iter().map(|(_, wait)| wait).sum::<f64>();

        blame.retain(|(name, _)| resource.user(name).is_some_and(User::can_be_throttled));
        let wait = blame.iter().map(|(_, wait)| wait).sum();
        let mut is_bystander = |(name, wait): &(Workflow, f64)| {
            let in_flight = resource.user(name).map_or(0.0, User::in_flight);
            allowance -= wait;
            allowance >= 0.0
                && *wait < MINOR * worst
                && !(resource.has_priority && in_flight >= ALWAYS_RUNNABLE)
        };
        let mut culprits: Vec<_> =
            blame.into_iter().rev().filter(|one| !is_bystander(one)).collect();
        culprits.reverse();
        Some(Self { resource, wait, culprits, waiter, is_minor: false })
    }

    pub fn evidence(&self, reading: &Reading) -> String {
        let named = self.culprits.iter().take(MAX_NAMED_CULPRITS);
        let mut names: Vec<_> =
            named.map(|(name, wait)| format!("{name} ({})", percent(*wait, self.wait))).collect();
        let more = self.culprits.len() - names.len();
        names.extend((more > 0).then(|| format!("{more} more")));
        let who = match self.waiter == reading.victim {
            true => "it".to_owned(),
            false => format!("its backend {}", self.waiter),
        };
        let (wait, names) = (show_time(self.wait), names.join(", "));
        format!("{}; {who} waits {wait} a second here, behind {names}", reading.evidence())
    }
}
