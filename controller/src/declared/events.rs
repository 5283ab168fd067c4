//! Decides which Events to post, within rate limits, and what they may say.
//!
//! An Event that is due but over a rate limit stays due, so a pod's last Event ends up true.

use std::collections::BTreeMap;
use std::time::Duration;

use tenantry_api::v1::Incident;
use tenantry_kubernetes::{Event, Objects, Reason, Regarding, Uid};
use tenantry_model::{AnyPoint, Label, Limit, LimitId, Source, Workflow, show_time};
use tenantry_policy::{Bucket, Seconds};
use tokio::sync::mpsc;

use super::{namespace_workflow, regarding};
use crate::policy_runner::Now;

/// Events a second, and how many may come at once.
const PER_OBJECT: (f64, f64) = (1.0 / 60.0, 10.0);
const PER_NAMESPACE: (f64, f64) = (2.0, 50.0);
const IN_ALL: (f64, f64) = (10.0, 100.0);
/// A limit has to hold a pod back for so long to be told of, and then not for so long.
const THROTTLED_AFTER: Seconds = 2.0;
const RELEASED_AFTER: Seconds = 10.0;
/// What is still so is posted again, since the API server deletes an Event after an hour.
const REPEAT_AFTER: Seconds = 3000.0;

pub struct Events {
    queue: Queue,
    /// Whether an Event may name work outside its own namespace.
    names_neighbours: bool,
    throttles: BTreeMap<(Uid, AnyPoint), Throttle>,
    /// The last message on each object, and when it was posted.
    ignored: BTreeMap<Regarding, (String, Seconds)>,
}

struct Queue {
    sender: mpsc::Sender<Event>,
    /// With the time of the last Event.
    buckets: BTreeMap<Budget, (Bucket, Seconds)>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Budget {
    Object(Uid),
    Namespace(String),
    Cluster,
}

struct Throttle {
    limit: Limit,
    since: Seconds,
    seen_at: Seconds,
    /// The limit that was last told of, and when.
    posted: Option<(LimitId, Seconds)>,
}

impl Events {
    pub fn new(sender: mpsc::Sender<Event>, names_neighbours: bool) -> Self {
        let queue = Queue { sender, buckets: BTreeMap::new() };
        Self { queue, names_neighbours, throttles: BTreeMap::new(), ignored: BTreeMap::new() }
    }

    /// Takes all the annotations that are ignored now.
    pub fn on_ignored(&mut self, ignored: &BTreeMap<Regarding, String>, now: Now) {
        self.ignored.retain(|regarding, (why, at)| {
            ignored.get(regarding) == Some(why) && now.steady < *at + REPEAT_AFTER
        });
        for (regarding, why) in ignored {
            if !self.ignored.contains_key(regarding)
                && self.queue.post(regarding, Reason::InvalidAnnotation, why, now)
            {
                self.ignored.insert(regarding.clone(), (why.clone(), now.steady));
            }
        }
    }

    /// Takes all the pods that a limit holds back now. `exists` says whether a limit is still set.
    pub fn on_held(
        &mut self,
        mut held: Vec<(&Uid, &Limit)>,
        exists: impl Fn(LimitId) -> bool,
        objects: &Objects,
        now: Now,
    ) {
        // Of several at one point, the tightest comes last.
        held.sort_by(|a, b| b.1.rate.per_second().total_cmp(&a.1.rate.per_second()));
        for (uid, limit) in held {
            let key = (uid.clone(), limit.point.clone());
            let before = self.throttles.remove(&key);
            let (since, posted) = before.map_or((now.steady, None), |it| (it.since, it.posted));
            let throttle = Throttle { limit: limit.clone(), since, seen_at: now.steady, posted };
            self.throttles.insert(key, throttle);
        }
        self.throttles.retain(|(uid, point), throttle| {
            let Some(pod) = objects.pods.get(uid) else { return false };
            let Throttle { limit, since, seen_at, posted } = throttle;
            let mut post =
                |reason, note: String| self.queue.post(&regarding(uid, pod), reason, &note, now);
            if *seen_at == now.steady {
                let is_told =
                    posted.is_some_and(|(id, at)| id == limit.id && now.steady < at + REPEAT_AFTER);
                let note = || throttled(limit, &pod.namespace, self.names_neighbours);
                if !is_told
                    && now.steady >= *since + THROTTLED_AFTER
                    && post(Reason::Throttled, note())
                {
                    *posted = Some((limit.id, now.steady));
                }
                return true;
            }
            let why = match exists(limit.id) {
                _ if posted.is_none() => return now.steady < *seen_at + THROTTLED_AFTER,
                false if now.steady >= *seen_at + THROTTLED_AFTER => "the limit has ended",
                true if now.steady >= *seen_at + RELEASED_AFTER => "it stays below the limit",
                _ => return true,
            };
            !post(Reason::Released, format!("No longer held back at {point}: {why}."))
        });
        let refilled_after = PER_OBJECT.1 / PER_OBJECT.0;
        self.queue.buckets.retain(|_, (_, at)| now.steady < *at + refilled_after);
    }

    /// Tells a pod of an incident that has begun.
    pub fn on_slowed(
        &mut self,
        uid: &Uid,
        (incident, culprit): (&Incident, &Workflow),
        objects: &Objects,
        now: Now,
    ) {
        let Some(pod) = objects.pods.get(uid) else { return };
        let (Some(resource), Some(main)) = (&incident.resource, incident.culprits.first()) else {
            return;
        };
        let may_name = self.names_neighbours || namespace_workflow(&pod.namespace).covers(culprit);
        let who = match culprit.as_str() {
            _ if !may_name => "work outside this namespace".to_owned(),
            name if name == main.workflow => name.to_owned(),
            name => format!("{}, most of all {name}", main.workflow),
        };
        // Another resource's name may have a server's in it.
        let is_private = resource.parse().is_ok_and(|it: Label| it.is_server());
        let resource = if is_private && !self.names_neighbours { "a server" } else { resource };
        let missed = if incident.target.is_some() { "It misses its latency target. " } else { "" };
        let note = format!(
            "{missed}It has waited {} for {resource} on {}, {:.0}% of it behind {who}.",
            show_time(incident.wait_seconds),
            incident.host,
            100.0 * main.share
        );
        self.queue.post(&regarding(uid, pod), Reason::Slowed, &note, now);
    }
}

/// A limit's own reason may name anybody.
fn throttled(limit: &Limit, namespace: &str, names_neighbours: bool) -> String {
    let Limit { workflow, point, rate, .. } = limit;
    let is_on_namespace = *workflow == namespace_workflow(namespace);
    let cause = match limit.source {
        Source::Kubernetes if is_on_namespace => {
            format!("the annotation tenantry/{point} of its namespace, for all pods together")
        }
        Source::Kubernetes => format!("its annotation tenantry/{point}"),
        Source::Policy => format!("the policy's limit on {workflow}, since that slows other work"),
        _ => format!("an operator's limit on {workflow}"),
    };
    let amount =
        if limit.low_priority.is_some() { "idle priority".into() } else { rate.to_string() };
    let reason = limit.reason.as_ref().filter(|_| names_neighbours);
    let reason = reason.map(|why| format!(" Reason: {why}")).unwrap_or_default();
    format!("Held to {amount} at {point} by {cause}.{reason}")
}

impl Queue {
    /// Says whether there was room for it.
    fn post(&mut self, regarding: &Regarding, reason: Reason, note: &str, now: Now) -> bool {
        let Ok(place) = self.sender.try_reserve() else { return false };
        let (at, budgets) = (
            Duration::from_secs_f64(now.steady),
            [
                (Budget::Cluster, IN_ALL),
                (Budget::Namespace(regarding.namespace.clone()), PER_NAMESPACE),
                (Budget::Object(regarding.uid.clone()), PER_OBJECT),
            ],
        );
        let has_room = |(budget, _): &(Budget, _)| {
            self.buckets.get_mut(budget).is_none_or(|(bucket, _)| has_token(bucket, at))
        };
        if !budgets.iter().all(has_room) {
            return false;
        }
        for (budget, (rate, burst)) in budgets {
            let new = || (Bucket::new(rate, burst, at), now.steady);
            let (bucket, posted_at) = self.buckets.entry(budget).or_insert_with(new);
            bucket.spend(1.0, at);
            *posted_at = now.steady;
        }
        place.send(Event {
            regarding: regarding.clone(),
            reason,
            note: note.into(),
            time: now.wall,
        });
        true
    }
}

fn has_token(bucket: &mut Bucket, now: Duration) -> bool {
    let ticket = bucket.spend(1.0, now);
    let delay = bucket.delay(ticket, now);
    bucket.refund(1.0);
    delay.is_none()
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use tenantry_api::v1::Culprit;
    use tenantry_model::{Point, Rate, Scope};

    use super::*;
    use crate::declared::tests::objects;

    fn at(second: u32) -> Now {
        Now { wall: UNIX_EPOCH, steady: second.into() }
    }

    fn posted(names_neighbours: bool, act: impl FnOnce(&mut Events)) -> Vec<Event> {
        let (sender, mut queue) = mpsc::channel(9999);
        act(&mut Events::new(sender, names_neighbours));
        std::iter::from_fn(|| queue.try_recv().ok()).collect()
    }

    /// Of a policy's limit that binds in some of so many seconds.
    fn of_limit(names_neighbours: bool, seconds: u32, binds: fn(u32) -> bool) -> Vec<Event> {
        let (uid, rate) = (Uid::from("1"), Rate::new(0.5, Point::Cpu.unit()).unwrap());
        let limit = Limit::new(namespace_workflow("shop"), Point::Cpu.into(), Scope::Cluster, rate);
        let limit =
            Limit { source: Source::Policy, reason: Some("k8s:bank waits".into()), ..limit };
        posted(names_neighbours, |events| {
            for second in 0..seconds {
                let held = Vec::from_iter(binds(second).then_some((&uid, &limit)));
                events.on_held(held, |_| true, &objects(&[], &[]), at(second));
            }
        })
    }

    #[test]
    fn a_lasting_throttle_is_told_of_once_and_a_brief_one_not_at_all() {
        let events = of_limit(false, 99, |second| second < 20 || second == 60);
        let reasons = Vec::from_iter(events.iter().map(|it| it.reason));
        assert_eq!(reasons, [Reason::Throttled, Reason::Released]);
    }

    #[test]
    fn a_pod_that_flaps_gets_an_event_a_minute_and_the_last_is_true() {
        let events = of_limit(false, 3700, |second| second < 3600 && second % 20 < 5);
        assert!((60..=72).contains(&events.len()), "{}", events.len());
        assert_eq!(events.last().unwrap().reason, Reason::Released);
    }

    #[test]
    fn many_bad_annotations_are_all_told_of_in_time_and_once() {
        let count = |namespaces: u32, seconds| {
            let regarding = |number: u32| Regarding {
                uid: number.to_string().into(),
                namespace: (number % namespaces).to_string(),
                pod: None,
            };
            let ignored = (0..500).map(|number| (regarding(number), String::new())).collect();
            posted(false, |it| (0..seconds).for_each(|second| it.on_ignored(&ignored, at(second))))
                .len()
        };
        assert_eq!([1, 11, 100].map(|seconds| count(50, seconds)), [100, 200, 500]);
        assert_eq!([1, 11, 300].map(|seconds| count(1, seconds)), [50, 70, 500]);
    }

    #[test]
    fn another_namespace_is_named_only_if_that_is_allowed() {
        let note = |names_neighbours, namespace: &str| {
            let incident = Incident {
                resource: Some("cpu".into()),
                culprits: vec![Culprit { workflow: namespace.into(), share: 1.0 }],
                ..Incident::default()
            };
            let culprit = Workflow::sanitized(&format!("{namespace}/etl"));
            let slowed = |events: &mut Events| {
                events.on_slowed(&"1".into(), (&incident, &culprit), &objects(&[], &[]), at(0));
            };
            posted(names_neighbours, slowed).remove(0).note
        };
        assert!(note(false, "k8s:shop").contains("k8s:shop/etl"));
        assert!(note(true, "k8s:bank").contains("k8s:bank/etl"));
        assert!(!note(false, "k8s:bank").contains("bank"));
        let names_bank = |allows| of_limit(allows, 9, |_| true)[0].note.contains("bank");
        assert_eq!([names_bank(false), names_bank(true)], [false, true]);
    }
}
