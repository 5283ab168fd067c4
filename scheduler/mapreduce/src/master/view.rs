//! The tasks' state, as the job's watchers see it.

use std::collections::BTreeMap;

use tenantry_yarn::status::Progress;

use super::tracker::Tracker;
use crate::protocol::Kind;

const MAX_STATUSES: usize = 20;

impl Tracker {
    pub fn progress(&self) -> Progress {
        let stage = |kind: Kind| {
            let mut furthest = BTreeMap::new();
            for (attempt, live) in self.live.iter().filter(|(attempt, _)| attempt.kind == kind) {
                let done = furthest.entry(attempt.task).or_insert(0.0);
                *done = live.done.max(*done);
            }
            let stage = self.stage(kind);
            let done =
                (stage.won as f64 + furthest.values().sum::<f64>()) / stage.tasks.len() as f64;
            (!stage.tasks.is_empty()).then(|| (kind.name().to_owned(), done))
        };
        let statuses = self
            .live
            .iter()
            .filter_map(|(attempt, live)| Some((attempt.to_string(), live.status.clone()?)));
        Progress {
            stages: [Kind::Map, Kind::Reduce].into_iter().filter_map(stage).collect(),
            counters: self.counters.clone(),
            setbacks: self.setbacks.clone(),
            tasks: statuses.take(MAX_STATUSES).collect(),
        }
    }
}
