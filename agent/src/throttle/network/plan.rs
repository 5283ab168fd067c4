//! Which buckets each cgroup's packets draw on. There is no I/O and no clock in here.

use foldhash::HashMap;
use tenantry_model::{LimitId, Workflow};
use tenantry_probes::{Direction, MAX_BUCKETS_IN_CHAIN};

use crate::tree::CgroupId;

/// A limit, and the cgroups that it covers.
pub struct Wanted<'a> {
    pub limit: LimitId,
    pub workflow: &'a Workflow,
    pub direction: Direction,
    pub members: &'a [CgroupId],
}

/// A packet must pass all the limits that cover it, so they form chains from the innermost
/// workflow outwards.
#[derive(Debug, Default)]
pub struct Plan {
    /// Each limit that fits in a chain, with the next one outwards.
    pub parents: HashMap<LimitId, Option<LimitId>>,
    /// Where each cgroup's chain starts.
    pub innermost: HashMap<(CgroupId, Direction), LimitId>,
}

pub fn plan(mut limits: Vec<Wanted>) -> Plan {
    // Outermost first, so that each cgroup ends up with its innermost limit.
    limits.sort_by_cached_key(|wanted| (wanted.workflow.parts().count(), wanted.limit));
    let mut chains: HashMap<(&str, Direction), (LimitId, usize)> = HashMap::default();
    let mut plan = Plan::default();
    for Wanted { limit, workflow, direction, members } in limits {
        let outer = workflow.lineage().rev().find_map(|name| chains.get(&(name, direction)));
        let length = 1 + outer.map_or(0, |(_, length)| *length);
        if length <= MAX_BUCKETS_IN_CHAIN {
            plan.parents.insert(limit, outer.map(|(parent, _)| *parent));
            plan.innermost.extend(members.iter().map(|cgroup| ((*cgroup, direction), limit)));
            chains.insert((workflow.as_str(), direction), (limit, length));
        }
    }
    plan
}

#[cfg(test)]
mod tests {
    use tenantry_probes::Direction::{In, Out};

    use super::*;

    fn plan_of(limits: &[(&str, Direction, &[CgroupId])]) -> Plan {
        let names: Vec<_> = limits.iter().map(|(name, ..)| Workflow::sanitized(name)).collect();
        let wanted = (0..).zip(limits).zip(&names).map(|((limit, wanted), workflow)| Wanted {
            limit,
            workflow,
            direction: wanted.1,
            members: wanted.2,
        });
        plan(wanted.collect())
    }

    #[test]
    fn a_cgroup_starts_at_its_innermost_limit_in_each_direction() {
        let plan = plan_of(&[("etl/a/1", Out, &[7]), ("etl", Out, &[6, 7]), ("etl/a", In, &[7])]);
        assert_eq!(plan.parents, HashMap::from_iter([(0, Some(1)), (1, None), (2, None)]));
        assert_eq!(
            plan.innermost,
            HashMap::from_iter([((7, Out), 0), ((6, Out), 1), ((7, In), 2)])
        );
    }

    #[test]
    fn limits_on_one_workflow_all_hold_until_the_chain_is_full() {
        let plan = plan_of(&[("etl", Out, &[7][..]); MAX_BUCKETS_IN_CHAIN + 1]);
        let start = plan.innermost[&(7, Out)];
        let chain = std::iter::successors(Some(start), |limit| plan.parents[limit]);
        assert_eq!(chain.count(), MAX_BUCKETS_IN_CHAIN);
        assert!(!plan.parents.contains_key(&(MAX_BUCKETS_IN_CHAIN as LimitId)));
    }
}
