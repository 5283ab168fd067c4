//! Speculative execution: a second attempt at a straggler, on another node. The first to finish counts.

use std::time::Duration;

use tenantry_yarn::messages::MAX_ASKS;

use super::tracker::{Live, Tracker};
use crate::protocol::{Attempt, INPUT_DONE, Kind};

/// Before this, a task's progress rate says little.
const MIN_AGE: Duration = Duration::from_secs(5);

impl Tracker {
    /// How long an attempt has been able to work. A reducer could not finish before the maps had.
    pub(super) fn age(&self, attempt: Attempt) -> Option<Duration> {
        let began_at = self.live.get(&attempt)?.began_at?;
        let able_at = if attempt.kind == Kind::Reduce { self.mapped_at } else { Duration::ZERO };
        Some(self.now - began_at.max(able_at))
    }

    /// Speculates on the task that will end last, if a fresh start would end sooner. At most a tenth of
    /// the tasks have a second attempt, and none while others have yet to start.
    pub(super) fn speculate(&mut self, kind: Kind) {
        let stage = self.stage(kind);
        let Some(mean_run_time) = stage.run_times.0.checked_div(stage.run_times.1) else { return };
        let own = self.attempts(|attempt, _| attempt.kind == kind);
        let (alone, paired): (Vec<_>, Vec<_>) =
            own.iter().copied().partition(|it| self.attempts_of_task(*it).count() == 1);
        if !self.config_of(kind).speculates
            || !stage.waiting.is_empty()
            || own.iter().any(|attempt| self.live[attempt].node.is_none())
            || paired.len() / 2 > stage.tasks.len() / 10
            || self.live.len() >= MAX_ASKS
        {
            return;
        }
        let seconds_left = |attempt: Attempt| {
            let age = self.age(attempt).filter(|age| *age > MIN_AGE.max(2 * mean_run_time))?;
            let Live { done, .. } = self.live[&attempt];
            // A task that has read all its input and has not ended could be anywhere.
            let expected = if done < INPUT_DONE {
                age.as_secs_f64() * (1.0 - done) / done
            } else {
                age.as_secs_f64()
            };
            (expected > mean_run_time.as_secs_f64()).then_some((attempt, expected))
        };
        if let Some((slowest, _)) =
            alone.into_iter().filter_map(seconds_left).max_by(|a, b| a.1.total_cmp(&b.1))
        {
            self.begin(kind, slowest.task).avoid = self.live[&slowest].node.clone();
            self.increment("Speculative", kind);
        }
    }
}
