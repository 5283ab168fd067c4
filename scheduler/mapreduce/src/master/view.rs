//! The tasks' state, as the job's watchers see it.

use std::collections::BTreeMap;

use tenantry_yarn::status::{Counters, Progress};

use super::tracker::{Live, Tracker};
use crate::protocol::Kind;
use crate::task::FRAMEWORK_GROUP;

const MAX_STATUSES: usize = 20;

impl Tracker {
    pub fn progress(&self) -> Progress {
        let stage = |kind: Kind| {
            let stage = self.stage(kind);
            let running: f64 = self.furthest(kind).map(|live| live.done).sum();
            let done = (stage.succeeded as f64 + running) / stage.tasks.len() as f64;
            (!stage.tasks.is_empty()).then(|| (kind.name().to_owned(), done))
        };
        let statuses = self
            .live
            .iter()
            .filter_map(|(attempt, live)| Some((attempt.to_string(), live.status.clone()?)));
        Progress {
            stages: [Kind::Map, Kind::Reduce].into_iter().filter_map(stage).collect(),
            counters: self.counters_so_far(),
            diagnostics: self.diagnostics.clone(),
            tasks: statuses.take(MAX_STATUSES).collect(),
        }
    }

    /// A task's own counters count only once it has succeeded.
    fn counters_so_far(&self) -> Counters {
        let mut counters = self.counters.clone();
        let running = self.furthest(Kind::Map).chain(self.furthest(Kind::Reduce));
        for (name, count) in running.flat_map(|live| &live.framework) {
            *counters
                .entry(FRAMEWORK_GROUP.into())
                .or_default()
                .entry(name.clone())
                .or_default() += count;
        }
        counters
    }

    /// Of each task that runs, the attempt that has done most.
    fn furthest(&self, kind: Kind) -> impl Iterator<Item = &Live> {
        let mut furthest = BTreeMap::new();
        for (attempt, live) in self.live.iter().filter(|(attempt, _)| attempt.kind == kind) {
            let best = furthest.entry(attempt.task).or_insert(live);
            if live.done > best.done {
                *best = live;
            }
        }
        furthest.into_values()
    }
}
