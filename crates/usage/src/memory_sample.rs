//! The part of a sample that is about memory.

use tenantry_api::v1::HostMemory;
use tenantry_model::{Counter, Point, Reclaim, Stat};
use tenantry_policy::{Memory, Resource, Seconds, User};

use crate::{Delta, HostState};

/// A limit of half its size is proposed for a culprit, so this part of it has to be cache.
const MOSTLY_CACHE: f64 = 0.75;

/// `resources` are those of memory at which anybody has waited.
pub fn memory(
    state: &HostState,
    delta: &Delta,
    mut resources: Vec<Resource>,
    length: Seconds,
) -> Memory {
    let Some(HostMemory { total_bytes, free_bytes, reclaimable_bytes }) = state.report.memory
    else {
        return Memory { resources, ..Memory::default() };
    };
    let (total, free) = (total_bytes.max(1) as f64, free_bytes as f64);
    let mut memory =
        Memory { total, free, available: free + reclaimable_bytes as f64, ..Memory::default() };
    for (workflow, levels) in state.levels() {
        if let Some((all, cache)) = levels.memory_bytes.zip(levels.reclaimable_bytes) {
            let own = memory.uses.entry(workflow.clone()).or_default();
            (own.cache, own.unreclaimable) = (cache as f64, all.saturating_sub(cache) as f64);
        }
    }
    for (key, usage) in delta.rows.iter() {
        if let Some(bytes @ 1..) = usage.get(Counter::RefaultBytes) {
            memory.uses.entry(key.workflow.clone()).or_default().refaulted += bytes as f64 / length;
        }
    }
    for (workflow, stat, count) in state.stats() {
        let Stat::Reclaim(what) = stat else { continue };
        let own = memory.uses.entry(workflow.clone()).or_default();
        match what {
            Reclaim::Charged => own.charged += count as f64 / length,
            Reclaim::Evicting => own.evicting += count as f64 / length,
            Reclaim::AtLimit => {}
            Reclaim::Growth => {
                let size = own.cache + own.unreclaimable;
                let flow = (own.cache > MOSTLY_CACHE * size).then(|| (Point::Memory.into(), size));
                for Resource { users, .. } in &mut resources {
                    let at = users.partition_point(|user| user.workflow < *workflow);
                    if users.get(at).is_none_or(|user| user.workflow != *workflow) {
                        users.insert(at, User::new(workflow.clone()));
                    }
                    let user = &mut users[at];
                    (user.load, user.flows) =
                        (count as f64 / total, flow.iter().cloned().collect());
                    user.is_protected =
                        delta.protected.contains(workflow) || workflow.is_reserved();
                }
            }
        }
    }
    Memory { resources, ..memory }
}
