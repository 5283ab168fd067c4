//! When the names of tenants, and the probes' address rules and splits, have to be made again.

use std::collections::HashSet;

use crate::tree::{CgroupId, Tree};

/// What they were last made for.
#[derive(Default)]
pub struct Followed {
    renames: Option<u64>,
    version: u64,
    metered: HashSet<CgroupId>,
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
    pub fn take_due(&mut self, tree: &Tree, metered: &HashSet<CgroupId>) -> Due {
        let due = if self.renames != Some(tree.renames()) {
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
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tree::tests::tree_of;

    #[test]
    fn the_splits_are_due_when_a_metered_daemon_comes_and_when_it_goes() {
        let (tree, mut followed) = (tree_of("", &[]), Followed::default());
        let metered = [None, Some(7), Some(7), None];
        assert_eq!(
            metered.map(|cgroup| followed.take_due(&tree, &cgroup.into_iter().collect())),
            [Due::All, Due::Splits, Due::Nothing, Due::Splits]
        );
    }
}
