//! Divides evictions, and the waits that follow from them, among those whose growth forced them.
//! Nothing here has I/O or reads a clock.

use std::path::{Path, PathBuf};
use std::time::Instant;

use foldhash::HashMap;
use tenantry_model::{Label, Reclaim, Stat, Stats, Workflow};

use super::evictions::{Cause, Causes, Evictions};
use super::growth::{Change, Growth};
use crate::tree::CgroupId;

/// Less growth than this, in bytes, is noise.
const MIN_GROWTH: f64 = 65_536.0;
/// Among so many workflows that have grown most, a wait is divided.
const MAX_CULPRITS: usize = 32;

/// What ran short, and so forced reclaim.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Shortage {
    /// A limit on the cgroup itself, or inside it.
    OwnLimit,
    /// The limit of the ancestor at this path.
    Ancestor(PathBuf),
    Host,
}

/// Reads from block devices.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reads {
    pub bytes: f64,
    pub nanoseconds: f64,
}

/// One memory cgroup between two readings.
#[derive(Default)]
pub struct Interval {
    pub change: Change,
    /// The innermost, if there was any.
    pub shortage: Option<Shortage>,
    /// For how many nanoseconds any of its tasks was stalled for memory.
    pub stalled: f64,
    /// The part of its refaults for which the wait is in that time.
    pub restored_part: f64,
    /// By the cgroup's workflow, and by the tenants of a server in it.
    pub reads: HashMap<Workflow, Reads>,
}

struct Account {
    workflow: Workflow,
    path: PathBuf,
    growth: Growth,
    evictions: Evictions,
    /// The last that it has met.
    shortage: Option<Shortage>,
}

pub struct Blame {
    accounts: HashMap<CgroupId, Account>,
    /// All memory of the host that is in no account, and its name.
    rest: (Workflow, Growth),
    host_bytes: f64,
}

impl Blame {
    pub fn new(rest: Workflow, host_bytes: u64) -> Self {
        Self {
            accounts: HashMap::default(),
            rest: (rest, Growth::default()),
            host_bytes: host_bytes as f64,
        }
    }

    /// Opens an account, or renames it.
    pub fn name(&mut self, id: CgroupId, workflow: &Workflow, path: &Path) {
        let new = || Account {
            workflow: workflow.clone(),
            path: path.into(),
            growth: Growth::default(),
            evictions: Evictions::default(),
            shortage: None,
        };
        self.accounts.entry(id).or_insert_with(new).workflow = workflow.clone();
    }

    pub fn forget(&mut self, id: CgroupId) {
        self.accounts.remove(&id);
    }

    /// Takes what is left of the host's counters after those of all accounts.
    pub fn add_rest(&mut self, change: &Change, is_host_short: bool, now: Instant, to: &mut Stats) {
        let (name, growth) = &mut self.rest;
        growth.add_estimate(change, is_host_short, now);
        if is_host_short && change.charged() > MIN_GROWTH {
            to.add(name.clone(), Stat::Reclaim(Reclaim::Charged), change.charged() as u64);
        }
    }

    /// For a kernel that misses most refaults. A cgroup that others have evicted is taken to read
    /// its own data back.
    pub fn estimate_refaults(&self, id: CgroupId, interval: &mut Interval) {
        let Some(Account { workflow, evictions, .. }) = self.accounts.get(&id) else { return };
        if matches!(evictions.last_cause(), Some(Cause::Growth(culprit)) if culprit != workflow) {
            let read: f64 = interval.reads.values().map(|reads| reads.bytes).sum();
            let change = &mut interval.change;
            change.refaulted =
                read.min(change.charged()).min(evictions.bytes()).max(change.refaulted);
        }
    }

    /// Takes the cgroups that have just been read, and adds their waits to the stats.
    pub fn add(&mut self, intervals: &[(CgroupId, Interval)], now: Instant, to: &mut Stats) {
        for (id, Interval { change, shortage, .. }) in intervals {
            let Some(account) = self.accounts.get_mut(id) else { continue };
            account.growth.add(change, shortage.is_some(), now);
            if shortage.is_some() {
                account.shortage = shortage.clone();
                let charged = Stat::Reclaim(Reclaim::Charged);
                to.add(account.workflow.clone(), charged, change.charged() as u64);
            }
        }
        let mut growers = HashMap::default();
        for (id, interval) in intervals {
            let Change { evicted, refaulted, .. } = interval.change;
            if evicted + refaulted + interval.stalled == 0.0 {
                continue;
            }
            // With no shortage, somebody has lowered a limit or written to `memory.reclaim`.
            let shortage = interval.shortage.as_ref().unwrap_or(&Shortage::OwnLimit);
            let growers = growers.entry(shortage).or_insert_with(|| self.growers(shortage, now));
            if let Some(account) = self.accounts.get_mut(id) {
                let causes = account.causes(shortage, growers, evicted);
                account.evict(&causes, evicted, self.host_bytes, to);
                account.add_waits(interval, &causes, to);
            }
        }
        let mut weights = HashMap::default();
        for (workflow, bytes) in growers.into_values().flatten() {
            weights.entry(workflow).and_modify(|most| *most = bytes.max(*most)).or_insert(bytes);
        }
        for (workflow, bytes) in weights {
            to.add(workflow, Stat::Reclaim(Reclaim::Growth), bytes as u64);
        }
    }

    /// Those whose growth adds to a shortage, with their weights.
    fn growers(&mut self, shortage: &Shortage, now: Instant) -> Vec<(Workflow, f64)> {
        let mut weights: HashMap<&Workflow, f64> = HashMap::default();
        let within = match shortage {
            Shortage::OwnLimit => return Vec::new(),
            Shortage::Ancestor(path) => Some(path),
            Shortage::Host => None,
        };
        if within.is_none() {
            weights.insert(&self.rest.0, self.rest.1.against_others(true));
        }
        let accounts = self.accounts.values_mut();
        for account in accounts.filter(|it| within.is_none_or(|path| it.path.starts_with(path))) {
            account.growth.fade(now);
            let shares_reclaim = match &account.shortage {
                Some(Shortage::Host) => true,
                Some(Shortage::Ancestor(own)) => within.is_some_and(|path| path.starts_with(own)),
                Some(Shortage::OwnLimit) | None => false,
            };
            *weights.entry(&account.workflow).or_default() +=
                account.growth.against_others(shares_reclaim);
        }
        let notable = weights.into_iter().filter(|(_, bytes)| *bytes > MIN_GROWTH);
        let mut growers = Vec::from_iter(notable.map(|(name, bytes)| (name.clone(), bytes)));
        growers.sort_by(|a, b| b.1.total_cmp(&a.1));
        growers.truncate(MAX_CULPRITS);
        growers
    }
}

impl Account {
    /// Who is to blame for the reclaim that it meets now. Others answer for no more of what it lacks
    /// than they have taken, so a small neighbour is not blamed for a working set that never fitted.
    fn causes(&self, shortage: &Shortage, growers: &[(Workflow, f64)], evicted: f64) -> Causes {
        let others = growers.iter().filter(|(workflow, _)| *workflow != self.workflow);
        let taken: f64 = others.clone().map(|(_, bytes)| bytes).sum();
        let lacking = (self.evictions.bytes() + evicted).min(self.growth.refaulted());
        let own = match shortage {
            Shortage::Host => Cause::Growth(self.workflow.clone()),
            _ => Cause::Limit,
        };
        let own = (own, self.growth.against_itself().max(lacking.max(MIN_GROWTH) - taken));
        let others = others.map(|(workflow, bytes)| (Cause::Growth(workflow.clone()), *bytes));
        others.chain([own]).collect()
    }

    fn evict(&mut self, causes: &Causes, bytes: f64, max_bytes: f64, to: &mut Stats) {
        if bytes == 0.0 {
            return;
        }
        self.evictions.push(causes.divide(bytes).collect(), max_bytes);
        for (cause, bytes) in causes.divide(bytes).filter(|_| self.growth.refaulted() > MIN_GROWTH)
        {
            if let Cause::Growth(culprit) = cause
                && culprit != self.workflow
            {
                to.add(culprit, Stat::Reclaim(Reclaim::Evicting), bytes as u64);
            }
        }
    }

    /// `present` are the causes of the reclaim in the interval, if there was any.
    fn add_waits(&mut self, interval: &Interval, present: &Causes, to: &mut Stats) {
        let Interval { change, shortage, stalled, restored_part, reads } = interval;
        let earlier = self.evictions.pop(change.refaulted);
        let read_bytes: f64 = reads.values().map(|reads| reads.bytes).sum();
        let refaulted_part = (change.refaulted / read_bytes.max(1.0)).min(1.0);
        let mut rereading = 0.0;
        for (reader, reads) in reads {
            rereading += refaulted_part * reads.nanoseconds;
            add_wait(reader, Label::cache(), refaulted_part * reads.nanoseconds, &earlier, to);
        }
        let stalled = (stalled - restored_part * rereading).max(0.0);
        match shortage {
            Some(_) => add_wait(&self.workflow, Label::memory(), stalled, present, to),
            None => add_wait(&self.workflow, Label::memory(), stalled, &earlier, to),
        }
    }
}

/// A wait with no known cause, as for compaction, is behind nobody.
fn add_wait(waiter: &Workflow, at: Label, nanoseconds: f64, causes: &Causes, to: &mut Stats) {
    let mut add = |stat, nanoseconds: f64| to.add(waiter.clone(), stat, nanoseconds as u64);
    if causes.total() == 0.0 {
        add(Stat::Wait(at.clone()), nanoseconds);
    }
    for (cause, part) in causes.divide(nanoseconds) {
        match cause {
            Cause::Limit => add(Stat::Reclaim(Reclaim::AtLimit), part),
            Cause::Growth(culprit) => {
                add(Stat::Wait(at.clone()), part);
                add(Stat::Behind(at.clone(), culprit), part);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::time::Duration;

    use super::*;

    const MIB: f64 = 1_048_576.0;
    const NAMES: [&str; 3] = ["db", "big", "light"];
    /// In MiB: grown, evicted, refaulted, and the cache.
    type Second = [f64; 4];
    type Cgroups = [(Second, Option<Shortage>); 3];
    const IDLE: Second = [0.0; 4];
    const LIGHT: Second = [0.0, 0.5, 0.0, 5.0];
    const THRASHING: Second = [0.0, 4.0, 4.0, 200.0];

    /// Plays each phase for so many seconds, and returns the causes of the last one's cache wait.
    fn blamed(phases: &[(u32, Cgroups)]) -> BTreeMap<String, f64> {
        let (mut blame, mut now) = (Blame::new(Workflow::unattributed(), 2 << 30), Instant::now());
        for (id, name) in (0..).zip(NAMES) {
            blame.name(id, &Workflow::sanitized(name), &Path::new("/slice").join(name));
        }
        let mut stats = Stats::default();
        for (seconds, cgroups) in phases {
            for _ in 0..*seconds {
                let interval = |(id, (second, shortage)): (u64, &(Second, Option<Shortage>))| {
                    let [grown, evicted, refaulted, cache] = second.map(|mib| mib * MIB);
                    let reads = Reads { bytes: refaulted, nanoseconds: 1e9 };
                    let interval = Interval {
                        change: Change { grown, evicted, refaulted, cache },
                        shortage: shortage.clone(),
                        reads: HashMap::from_iter([(
                            Workflow::sanitized(NAMES[id as usize]),
                            reads,
                        )]),
                        ..Interval::default()
                    };
                    (id, interval)
                };
                (now, stats) = (now + Duration::from_secs(1), Stats::default());
                blame.add(&Vec::from_iter((0..).zip(cgroups).map(interval)), now, &mut stats);
            }
        }
        let of_db = stats.iter().filter(|(waiter, ..)| waiter.as_str() == "db");
        let share = |(_, stat, count): (_, &Stat, u64)| match stat {
            Stat::Behind(_, culprit) => Some((culprit.to_string(), count as f64 / 1e9)),
            Stat::Reclaim(Reclaim::AtLimit) => Some(("limit".into(), count as f64 / 1e9)),
            _ => None,
        };
        of_db.filter_map(share).collect()
    }

    fn on_host(seconds: [Second; 3]) -> Cgroups {
        seconds.map(|second| (second, Some(Shortage::Host)))
    }

    #[test]
    fn a_reader_that_stays_the_same_size_is_blamed_for_what_it_pushes_through() {
        let shares = blamed(&[(600, on_host([THRASHING, [0.0, 50.0, 50.0, 900.0], LIGHT]))]);
        assert!(shares["big"] > 0.95, "{shares:?}");
    }

    #[test]
    fn a_process_that_has_allocated_keeps_the_blame_while_it_holds_the_memory() {
        let allocating = on_host([[-100.0, 100.0, 0.0, 200.0], [100.0, 0.0, 0.0, 0.0], LIGHT]);
        let shares = blamed(&[(3, allocating), (3600, on_host([THRASHING, IDLE, LIGHT]))]);
        assert!(shares["big"] > 0.9, "{shares:?}");
    }

    #[test]
    fn a_process_that_has_just_taken_all_free_memory_is_blamed_for_what_follows() {
        let allocating = [IDLE, [100.0, 0.0, 0.0, 0.0], LIGHT].map(|second| (second, None));
        let shares = blamed(&[(3, allocating), (60, on_host([THRASHING, IDLE, LIGHT]))]);
        assert!(shares["big"] > 0.9, "{shares:?}");
    }

    #[test]
    fn a_culprit_that_has_left_is_blamed_for_the_reads_that_follow() {
        let evicting = on_host([[-100.0, 100.0, 0.0, 0.0], [100.0, 0.0, 0.0, 300.0], LIGHT]);
        let left = [IDLE, [-300.0, 0.0, 0.0, 0.0], LIGHT].map(|second| (second, None));
        let warming = [[4.0, 0.0, 4.0, 50.0], IDLE, LIGHT].map(|second| (second, None));
        let shares = blamed(&[(3, evicting), (1, left), (60, warming)]);
        assert!(shares["big"] > 0.95, "{shares:?}");
    }

    #[test]
    fn a_working_set_that_never_fitted_is_not_a_light_neighbours_fault() {
        let first_pass = on_host([[0.0, 50.0, 0.0, 200.0], IDLE, LIGHT]);
        let shares = blamed(&[(20, first_pass), (600, on_host([THRASHING, IDLE, LIGHT]))]);
        assert!(shares["db"] > 0.9, "{shares:?}");
    }

    #[test]
    fn nobody_is_blamed_for_thrashing_in_its_own_limit() {
        let mut cgroups = on_host([THRASHING, [0.0, 50.0, 0.0, 900.0], LIGHT]);
        cgroups[0].1 = Some(Shortage::OwnLimit);
        assert_eq!(blamed(&[(60, cgroups)]), [("limit".into(), 1.0)].into());
    }

    #[test]
    fn a_reader_that_stays_within_its_own_limit_evicts_nobody() {
        let mut cgroups = on_host([THRASHING, [0.0, 50.0, 0.0, 900.0], [0.0, 20.0, 0.0, 400.0]]);
        cgroups[1].1 = Some(Shortage::OwnLimit);
        assert_eq!(Vec::from_iter(blamed(&[(60, cgroups)]).into_keys()), ["light"]);
    }

    #[test]
    fn under_a_shared_limit_a_sibling_is_blamed() {
        let shared = |second| (second, Some(Shortage::Ancestor("/slice".into())));
        let shares = blamed(&[(60, [THRASHING, [0.0, 50.0, 0.0, 900.0], LIGHT].map(shared))]);
        assert!(shares["big"] > 0.95, "{shares:?}");
    }
}
