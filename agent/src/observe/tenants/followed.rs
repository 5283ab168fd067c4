//! When the names of tenants, and the probes' address rules and splits, have to be made again.

use std::time::{Duration, Instant};

use foldhash::HashSet;

use crate::tree::{CgroupId, Tree};

/// A write may fail for good, as into a full map, so it is not repeated in every round.
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// What they were last made for.
#[derive(Default)]
pub struct Followed {
    renames: Option<u64>,
    version: u64,
    metered: HashSet<CgroupId>,
    retry_at: Option<Instant>,
}

/// Each takes in the one before it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Due {
    Nothing,
    Splits,
    All,
}

impl Followed {
    /// What has become due since the last call. `metered` are the cgroups of metered daemons.
    pub fn take_due(&mut self, tree: &Tree, metered: &HashSet<CgroupId>, now: Instant) -> Due {
        let is_retry = self.retry_at.take_if(|at| *at <= now).is_some();
        let due = if is_retry || self.renames != Some(tree.renames()) {
            Due::All
        } else if self.version != tree.version() || self.metered != *metered {
            Due::Splits
        } else {
            return Due::Nothing;
        };
        (self.renames, self.version) = (Some(tree.renames()), tree.version());
        self.metered.clone_from(metered);
        due
    }

    /// Notes that some of what was due has failed.
    pub fn retry_later(&mut self, now: Instant) {
        self.retry_at.get_or_insert(now + RETRY_AFTER);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tree::tests::tree_of;

    #[test]
    fn the_splits_are_due_when_a_metered_daemon_comes_and_when_it_goes() {
        let (tree, mut followed) = (tree_of("", &[]), Followed::default());
        let (metered, now) = ([None, Some(7), Some(7), None], Instant::now());
        assert_eq!(
            metered.map(|cgroup| followed.take_due(&tree, &cgroup.into_iter().collect(), now)),
            [Due::All, Due::Splits, Due::Nothing, Due::Splits]
        );
    }

    #[test]
    fn all_is_due_once_more_a_while_after_a_failure() {
        let (tree, mut followed, start) = (tree_of("", &[]), Followed::default(), Instant::now());
        followed.take_due(&tree, &HashSet::default(), start);
        followed.retry_later(start);
        let due_after = |seconds| {
            followed.take_due(&tree, &HashSet::default(), start + Duration::from_secs(seconds))
        };
        assert_eq!([4, 5, 10].map(due_after), [Due::Nothing, Due::All, Due::Nothing]);
    }
}
