//! Memory: each cgroup's counters, and from their differences who has evicted whom.
//!
//! No probe runs for this. kswapd evicts for nobody in particular, so a tracepoint in reclaim would
//! not name a culprit, and those for growth fire on every page. `levels` says when a cgroup is read.

mod blame;
mod evictions;
mod growth;

use std::mem::take;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tenantry_api::v1::HostMemory;
use tenantry_model::Counter::*;
use tenantry_model::{Levels, Stats, Usage, Workflow};

use self::blame::{Blame, Interval, Reads, Shortage};
use self::growth::Change;
use crate::host::memory::{self, HostStat, MemoryStat};
use crate::host::mounts::Mounts;
use crate::tree::{Cgroup, CgroupId, Tree};

/// A stall that goes on after reclaim has ended is seen for this long.
const ALERT_FOR: Duration = Duration::from_secs(3);
/// The reads of a server's further tenants count as its own.
const MAX_READERS: usize = 256;

pub struct Memory {
    /// The tops of the subtrees that are all one workflow.
    cgroups: HashMap<CgroupId, Followed>,
    newest: CgroupId,
    blame: Blame,
    host: HostStat,
    earlier_host: HostStat,
    host_bytes: u64,
    active_at: Option<Instant>,
    /// The anonymous memory of the host that was in none of the cgroups, at the last reading.
    rest_anon: Option<f64>,
    /// Of the readings under way.
    ancestor_hits: HashMap<PathBuf, u64>,
    intervals: Vec<(CgroupId, Interval)>,
    used: Vec<(CgroupId, Usage)>,
}

#[derive(Default)]
struct Followed {
    /// None until it is read, if it has a past that the agent has not seen.
    last: Option<Reading>,
    /// A 0 for each counter that is measured for it, so that those do not show as `n/a`.
    zero: Usage,
    /// Its nanoseconds on a CPU and in disk reads since then. It cannot grow or refault without any.
    activity: u64,
    reads: HashMap<Workflow, Reads>,
}

#[derive(Clone, Default)]
struct Reading {
    /// Whether it has the memory controller.
    is_accounted: bool,
    /// Whether it was idle, and as at the reading before. `memory.stat` lags by up to two seconds.
    is_settled: bool,
    stat: MemoryStat,
    swap_bytes: Option<u64>,
    stalled_us: u64,
    /// Its own, and then those of its ancestors. Empty unless they were read.
    limit_hits: Vec<u64>,
    host: HostStat,
}

impl Memory {
    pub fn new(tree: &Tree) -> Self {
        let is_whole_host = tree.root().path == Path::new("/");
        let rest = if is_whole_host { Workflow::unattributed() } else { Workflow::unwatched() };
        let (host_bytes, host) = (memory::total_ram(), HostStat::read());
        Self {
            cgroups: HashMap::default(),
            newest: tree.all().map(|cgroup| cgroup.id).max().unwrap_or(0),
            blame: Blame::new(rest, host_bytes),
            host,
            earlier_host: host,
            host_bytes,
            active_at: None,
            rest_anon: None,
            ancestor_hits: HashMap::default(),
            intervals: Vec::new(),
            used: Vec::new(),
        }
    }

    /// Says which cgroups are read from now on.
    pub fn follow<'a>(&mut self, tops: impl Iterator<Item = &'a Cgroup>, tree: &Tree) {
        let mut earlier = take(&mut self.cgroups);
        for Cgroup { id, path, name, .. } in tops {
            let from_start = Reading { host: self.host, ..Reading::default() };
            let new = || Followed {
                last: (*id > self.newest).then_some(from_start),
                ..Followed::default()
            };
            self.cgroups.insert(*id, earlier.remove(id).unwrap_or_else(new));
            self.blame.name(*id, &name.workflow, path);
        }
        for (id, Followed { last, .. }) in earlier {
            self.blame.forget(id);
            // Its memory is the rest's from now on, and no growth of that.
            if let Some(last) = last.filter(|_| tree.get(id).is_some_and(|it| it.is_live)) {
                self.rest_anon = self.rest_anon.map(|rest| rest + last.stat.anon as f64);
            }
        }
        self.newest = tree.all().map(|cgroup| cgroup.id).fold(self.newest, u64::max);
    }

    /// Notes what the probes have counted in a cgroup, for its own workflow or for a tenant.
    /// Returns a 0 for each memory counter that is measured for the cgroup.
    pub fn note_use(
        &mut self,
        id: CgroupId,
        workflow: &Workflow,
        usage: &Usage,
        tree: &Tree,
    ) -> Usage {
        let top = tree.ancestry(id).find(|cgroup| self.cgroups.contains_key(&cgroup.id));
        let Some((top, followed)) = top.and_then(|top| Some((top, self.cgroups.get_mut(&top.id)?)))
        else {
            return Usage::default();
        };
        let [cpu, bytes, nanoseconds] =
            [CpuTime, DiskReadBytes, DiskReadLatency].map(|it| usage.get(it).unwrap_or(0));
        followed.activity += cpu + nanoseconds;
        if bytes + nanoseconds > 0 {
            let has_room =
                followed.reads.len() < MAX_READERS || followed.reads.contains_key(workflow);
            let reader = if has_room { workflow } else { &top.name.workflow };
            let reads = followed.reads.entry(reader.clone()).or_default();
            reads.bytes += bytes as f64;
            reads.nanoseconds += nanoseconds as f64;
        }
        followed.zero
    }

    /// Begins a round of readings. While memory is being reclaimed, it returns up to `count` cgroups
    /// that are to be among them: those that have been busiest since they were last read.
    pub fn begin(&mut self, count: usize, now: Instant) -> Vec<CgroupId> {
        self.earlier_host = std::mem::replace(&mut self.host, HostStat::read());
        self.ancestor_hits.clear();
        if self.host.activity != self.earlier_host.activity {
            self.active_at = Some(now);
        }
        self.active_at.take_if(|at| now > *at + ALERT_FOR);
        let cgroups = self.cgroups.iter().filter(|_| self.active_at.is_some());
        let mut busy = Vec::from_iter(cgroups.filter(|(_, it)| it.activity > 0));
        busy.sort_unstable_by_key(|(_, it)| std::cmp::Reverse(it.activity));
        busy.into_iter().take(count).map(|(id, _)| *id).collect()
    }

    /// Reads one cgroup, which has been stalled for memory for so long in all. Returns its sizes.
    pub fn read(&mut self, cgroup: &Cgroup, stalled_us: Option<u64>, mounts: &Mounts) -> Levels {
        let reading = self.take_reading(cgroup, stalled_us.unwrap_or(0), mounts);
        let (stat, swap_bytes) = (reading.is_accounted.then_some(reading.stat), reading.swap_bytes);
        let knows_evictions = stat.is_some() && mounts.memory.is_none();
        if let Some(followed) = self.cgroups.get_mut(&cgroup.id) {
            let measured = [stat.map(|_| RefaultBytes), stalled_us.map(|_| MemoryStall)];
            followed.zero = measured.into_iter().flatten().map(|counter| (counter, 0)).collect();
            let earlier = followed.last.replace(reading.clone()).unwrap_or_else(|| {
                self.rest_anon = self.rest_anon.map(|rest| rest - reading.stat.anon as f64);
                reading.clone()
            });
            let mut interval = reading.since(&earlier, &cgroup.path);
            (interval.reads, followed.activity) = (take(&mut followed.reads), 0);

            let mut usage = followed.zero;
            let counts =
                [(RefaultBytes, interval.change.refaulted), (MemoryStall, interval.stalled)];
            for (counter, count) in counts.into_iter().filter(|(_, count)| *count > 0.0) {
                usage.add(counter, count as u64);
            }
            self.used.extend((!usage.is_zero()).then_some((cgroup.id, usage)));
            if !knows_evictions {
                interval = Interval { stalled: interval.stalled, ..Interval::default() };
            }
            self.intervals.push((cgroup.id, interval));
        }
        Levels {
            memory_bytes: stat.map(|stat| stat.current),
            anon_bytes: stat.map(|stat| stat.anon),
            cached_bytes: stat.map(|stat| stat.file),
            reclaimable_bytes: stat.map(|stat| stat.reclaimable),
            swap_bytes,
            ..Levels::default()
        }
    }

    /// Ends the round. Adds its waits to `stats`, and returns what each cgroup has used.
    pub fn finish(&mut self, now: Instant, stats: &mut Stats) -> Vec<(CgroupId, Usage)> {
        let mut intervals = take(&mut self.intervals);
        if memory::misses_refaults() {
            intervals.iter_mut().for_each(|(id, it)| self.blame.estimate_refaults(*id, it));
        }
        let is_host_short = self.host.evicted != self.earlier_host.evicted;
        let rest = self.rest(&intervals);
        self.blame.add_rest(&rest, is_host_short, now, stats);
        self.blame.add(&intervals, now, stats);
        take(&mut self.used)
    }

    /// None unless memory has been reclaimed lately.
    pub fn of_host(&self) -> Option<HostMemory> {
        self.active_at.map(|_| HostMemory {
            total_bytes: self.host_bytes,
            free_bytes: self.host.free,
            reclaimable_bytes: self.host.reclaimable,
        })
    }

    /// The change of the host that the cgroups do not account for. An idle cgroup loses cache long
    /// before it is read, so only anonymous memory counts as held.
    fn rest(&mut self, intervals: &[(CgroupId, Interval)]) -> Change {
        let stats = || self.cgroups.values().filter_map(|it| Some(it.last.as_ref()?.stat));
        let (anon, file) = stats().fold((0, 0), |sum, it| (sum.0 + it.anon, sum.1 + it.file));
        let anon = self.host.anon as f64 - anon as f64;
        let grown = anon - self.rest_anon.replace(anon).unwrap_or(anon);

        let charged = |host: &HostStat| (host.anon + host.file + host.evicted) as f64;
        let on_host = |(_, Interval { change, shortage, .. }): &(CgroupId, Interval)| {
            if *shortage == Some(Shortage::Host) { change.charged() } else { change.grown }
        };
        let known: f64 = intervals.iter().map(on_host).sum();
        let charged = charged(&self.host) - charged(&self.earlier_host) - known;
        let cache = self.host.file as f64 - file as f64;
        Change { grown, evicted: charged - grown, refaulted: 0.0, cache }
    }

    /// On a host with no reclaim, this reads only what can have changed.
    fn take_reading(&mut self, cgroup: &Cgroup, stalled_us: u64, mounts: &Mounts) -> Reading {
        let blank = Reading { stalled_us, host: self.host, ..Reading::default() };
        if let Some(dir) = mounts.memory.as_ref().map(|v1| v1.dir(&cgroup.path)) {
            let Some(stat) = MemoryStat::read_v1(&dir) else { return blank };
            return Reading {
                is_accounted: true,
                stat,
                swap_bytes: memory::swapped_v1(&dir),
                ..blank
            };
        }
        let dir = mounts.unified.dir(&cgroup.path);
        let followed = self.cgroups.get(&cgroup.id);
        let calm = followed.and_then(|it| it.last.clone()).filter(|last| {
            last.is_accounted
                && (last.host.activity, last.stalled_us) == (self.host.activity, stalled_us)
        });
        let is_idle = followed.is_some_and(|it| it.activity == 0);
        if let Some(last) = calm.as_ref().filter(|_| is_idle)
            && memory::number(&dir.join("memory.current")) == Some(last.stat.current)
            && last.is_settled
        {
            return last.clone();
        }
        let Some(stat) = MemoryStat::read(&dir) else { return blank };
        let swap_bytes = match calm.as_ref().map(|last| last.swap_bytes) {
            Some(none @ (None | Some(0))) => none,
            _ => memory::number(&dir.join("memory.swap.current")),
        };
        let is_settled = is_idle && calm.as_ref().is_some_and(|last| last.stat == stat);
        let limit_hits =
            calm.map_or_else(|| self.limit_hits(cgroup, mounts), |last| last.limit_hits);
        Reading { is_accounted: true, is_settled, stat, swap_bytes, limit_hits, ..blank }
    }

    fn limit_hits(&mut self, cgroup: &Cgroup, mounts: &Mounts) -> Vec<u64> {
        let read = |path: &Path, file| memory::limit_hits(&mounts.unified.dir(path).join(file));
        let of_ancestors = cgroup.path.ancestors().skip(1).map(|path| {
            let known = self.ancestor_hits.entry(path.into());
            *known.or_insert_with(|| read(path, "memory.events.local"))
        });
        [read(&cgroup.path, "memory.events")].into_iter().chain(of_ancestors).collect()
    }
}

impl Reading {
    /// With no reads yet. Counters begin again when a cgroup gets its controller anew.
    fn since(&self, earlier: &Self, path: &Path) -> Interval {
        let added = |counter: fn(&MemoryStat) -> u64| {
            counter(&self.stat).saturating_sub(counter(&earlier.stat)) as f64
        };
        let size = |stat: &MemoryStat| (stat.anon + stat.file) as f64;
        // Of a new cgroup, only its own count is known to have begun at 0.
        let before = earlier.limit_hits.iter().chain([&0]);
        let hit = self.limit_hits.iter().zip(before).position(|(now, before)| now > before);
        let shortage = match hit {
            Some(0) => Some(Shortage::OwnLimit),
            Some(depth) => path.ancestors().nth(depth).map(|it| Shortage::Ancestor(it.into())),
            None => (self.host.evicted != earlier.host.evicted).then_some(Shortage::Host),
        };
        let refaulted = added(|stat| stat.refaulted);
        Interval {
            change: Change {
                grown: size(&self.stat) - size(&earlier.stat),
                evicted: added(|stat| stat.evicted),
                refaulted,
                cache: self.stat.reclaimable as f64,
            },
            shortage,
            stalled: 1e3 * self.stalled_us.saturating_sub(earlier.stalled_us) as f64,
            restored_part: (added(|stat| stat.restored) / refaulted.max(1.0)).min(1.0),
            reads: HashMap::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tree::tests::tree_of;

    #[test]
    fn a_known_reader_keeps_its_reads_when_the_table_is_full() {
        let tree = tree_of("", &["/db"]);
        let (mut memory, server) = (Memory::new(&tree), tree.top_down()[1]);
        memory.follow([server].into_iter(), &tree);
        let tenant = |number: usize| Workflow::sanitized(&format!("db/{number}"));
        let one_byte = Usage::from_iter([(DiskReadBytes, 1)]);
        for number in (0..=MAX_READERS).chain([0]) {
            memory.note_use(server.id, &tenant(number), &one_byte, &tree);
        }
        let reads = &memory.cgroups[&server.id].reads;
        assert_eq!([reads[&tenant(0)].bytes, reads[&server.name.workflow].bytes], [2.0, 1.0]);
    }
}
