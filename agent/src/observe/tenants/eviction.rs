//! Which tenants give their IDs back. One that has more work gets a new ID and the same name.
//!
//! Busy tenants always keep theirs, so a flood of names or addresses displaces none of them.

use std::cmp::Reverse;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tenantry_probes::{MAX_TENANTS, MAX_TENANTS_PER_SERVER, TenantId};

use crate::tree::CgroupId;

const MAX_IDLE: Duration = Duration::from_secs(600);
/// In a server or a host that has many. That also bounds how fast new names can come.
const MAX_IDLE_IF_CROWDED: Duration = Duration::from_secs(60);
/// Once its server or its caller is gone.
const MAX_IDLE_IF_ORPHAN: Duration = Duration::from_millis(900);

pub struct Candidate {
    pub id: TenantId,
    pub server: CgroupId,
    pub idle: Duration,
    /// It may be idle only because its requests are held.
    pub is_limited: bool,
    pub is_orphan: bool,
}

pub fn choose(mut candidates: Vec<Candidate>) -> HashSet<TenantId> {
    let mut counts: HashMap<CgroupId, usize> = HashMap::default();
    candidates.iter().for_each(|one| *counts.entry(one.server).or_default() += 1);
    let mut total = candidates.len();
    candidates.retain(|one| {
        one.idle >= if one.is_orphan { MAX_IDLE_IF_ORPHAN } else { MAX_IDLE_IF_CROWDED }
    });
    candidates.sort_unstable_by_key(|one| (Reverse(counts[&one.server]), Reverse(one.idle)));

    let goes = |one: &Candidate| {
        let count = counts.entry(one.server).or_default();
        let is_crowded = *count > MAX_TENANTS_PER_SERVER * 3 / 8 || total > MAX_TENANTS * 3 / 4;
        let goes = one.idle >= MAX_IDLE || one.is_orphan || (is_crowded && !one.is_limited);
        (*count, total) = (*count - usize::from(goes), total - usize::from(goes));
        goes
    };
    candidates.into_iter().filter(goes).map(|one| one.id).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn idle_for(id: usize, server: CgroupId, seconds: u64) -> Candidate {
        let (id, idle) = (TenantId(id as u32), Duration::from_secs(seconds));
        Candidate { id, server, idle, is_limited: false, is_orphan: false }
    }

    #[test]
    fn a_flood_makes_room_at_its_own_cost() {
        let flood = (10..MAX_TENANTS_PER_SERVER + 8).map(|id| idle_for(id, 1, 60));
        let held = Candidate { is_limited: true, ..idle_for(2, 1, 90) };
        let evicted = choose(flood.chain([idle_for(1, 1, 0), held, idle_for(3, 2, 300)]).collect());
        assert_eq!(evicted.len(), MAX_TENANTS_PER_SERVER * 5 / 8);
        assert!(evicted.iter().all(|id| id.0 >= 10));
    }

    #[test]
    fn with_room_only_the_long_idle_and_those_of_a_server_that_is_gone_go() {
        let orphan = Candidate { is_orphan: true, ..idle_for(3, 2, 1) };
        let evicted = choose(vec![idle_for(1, 1, 599), idle_for(2, 1, 600), orphan]);
        assert_eq!(evicted, HashSet::from_iter([TenantId(2), TenantId(3)]));
    }
}
