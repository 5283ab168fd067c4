//! Latencies that were not measured on the host where a workflow waits.

use std::collections::{BTreeMap, VecDeque};

use tenantry_model::{Label, Latencies, Workflow};

use crate::{Sample, Seconds, Spread};

/// For this long after a push, what hosts measure of that workflow is ignored.
const PUSH_TTL: Seconds = 30.0;
/// Pushes this close together are kept as one.
const PUSH_MERGE_WINDOW: Seconds = 0.1;
const FRESH_FOR: Seconds = 2.0;

/// Of the workflows that have an SLO.
#[derive(Default)]
pub struct RemoteLatencies {
    pushed: BTreeMap<Workflow, VecDeque<(Seconds, Latencies)>>,
    /// By each host on which the workflow is active. Some may have measured nothing.
    measured: BTreeMap<Workflow, BTreeMap<Label, Measured>>,
}

struct Measured {
    start: Seconds,
    at: Seconds,
    latencies: Latencies,
    longest_wait: f64,
}

impl RemoteLatencies {
    pub fn push(&mut self, workflow: Workflow, latencies: &Latencies, now: Seconds) {
        let pushes = self.pushed.entry(workflow).or_default();
        match pushes.back_mut() {
            Some((at, last)) if now < *at + PUSH_MERGE_WINDOW => *last += latencies,
            _ => pushes.push_back((now, latencies.clone())),
        }
        while pushes.front().is_some_and(|(at, _)| *at + FRESH_FOR < now) {
            pushes.pop_front();
        }
    }

    /// Gives a workflow that is active in `sample` its best latencies: those that it has pushed, or
    /// else this host's, or else those of all other hosts.
    pub fn complete(&mut self, sample: &mut Sample, workflow: &Workflow, now: Seconds) {
        let own = sample.latencies.remove(workflow);
        let measured = self.measured.entry(workflow.clone()).or_default();
        let longest_wait = sample.longest_wait(workflow);
        let latencies = own.clone().unwrap_or_default();
        let latest = Measured { start: sample.start, at: now, latencies, longest_wait };
        measured.insert(sample.host.clone(), latest);
        if own.is_none() || self.pushed.contains_key(workflow) {
            let longest_wait = measured.values().map(|one| one.longest_wait).fold(0.0, f64::max);
            let is_source =
                |one: &&Measured| !one.latencies.is_empty() && !self.pushed.contains_key(workflow);
            let starts = measured.values().filter(is_source).map(|one| one.start);
            let since = starts.fold(sample.start, f64::min);
            let spread = Spread { hosts: measured.len(), longest_wait, since };
            sample.spread.insert(workflow.clone(), spread);
        }
        let mut merged = Latencies::default();
        match (self.pushed.get(workflow), own) {
            (Some(pushes), _) => {
                pushes
                    .iter()
                    .filter(|(at, _)| *at > sample.start)
                    .for_each(|(_, one)| merged += one);
            }
            (None, Some(own)) => merged = own,
            (None, None) => measured.values().for_each(|one| merged += &one.latencies),
        }
        sample.latencies.extend((!merged.is_empty()).then(|| (workflow.clone(), merged)));
    }

    pub fn expire(&mut self, now: Seconds) {
        self.pushed.retain(|_, pushes| pushes.back().is_some_and(|(at, _)| now < at + PUSH_TTL));
        self.measured.retain(|_, hosts| {
            hosts.retain(|_, one| now < one.at + FRESH_FOR);
            !hosts.is_empty()
        });
    }
}
