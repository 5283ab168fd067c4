//! The kernel's counters of memory, for a cgroup and for the host. All sizes are in bytes.

use std::fs;
use std::path::Path;

use super::cgroupfs::field;

/// A memory cgroup, with all below it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MemoryStat {
    /// All that is charged.
    pub current: u64,
    pub anon: u64,
    /// The page cache, with tmpfs and shared memory.
    pub file: u64,
    /// What can be taken back without swap.
    pub reclaimable: u64,
    /// The part of that which has to be written first.
    pub unwritten: u64,
    /// What can be taken back only with swap.
    pub swappable: u64,
    /// All that reclaim has taken, ever.
    pub evicted: u64,
    /// All that was read again after that, from files or from swap.
    pub refaulted: u64,
    /// The part of that which came from swap.
    pub swapped_in: u64,
    /// The part for which the wait counts as memory pressure.
    pub restored: u64,
}

impl MemoryStat {
    /// None if the v2 cgroup lacks the memory controller, or is the root.
    pub fn read(dir: &Path) -> Option<Self> {
        let current = number(&dir.join("memory.current"))?;
        Some(Self { current, ..Self::parse(&fs::read_to_string(dir.join("memory.stat")).ok()?) })
    }

    /// Cgroup v1 does not count what reclaim has taken.
    pub fn read_v1(dir: &Path) -> Option<Self> {
        let current = number(&dir.join("memory.usage_in_bytes"))?;
        let text = fs::read_to_string(dir.join("memory.stat")).ok()?;
        let total = |key: &str| field(&text, &format!("total_{key}")).unwrap_or(0);
        let refaults = total("workingset_refault_file") + total("workingset_refault_anon");
        Some(Self {
            current,
            anon: total("rss"),
            file: total("cache"),
            reclaimable: total("active_file") + total("inactive_file"),
            refaulted: bytes_in(refaults),
            ..Self::default()
        })
    }

    fn parse(text: &str) -> Self {
        let mut stat = Self::default();
        for (key, count) in counts(text) {
            match key {
                "anon" => stat.anon = count,
                "file" => stat.file = count,
                "active_file" | "inactive_file" | "slab_reclaimable" => stat.reclaimable += count,
                "file_dirty" | "file_writeback" => stat.unwritten += count,
                "active_anon" | "inactive_anon" => stat.swappable += count,
                "pgsteal" => stat.evicted = bytes_in(count),
                "workingset_refault_file" => stat.refaulted += bytes_in(count),
                "workingset_refault_anon" => stat.swapped_in = bytes_in(count),
                "workingset_restore_file" | "workingset_restore_anon" => {
                    stat.restored += bytes_in(count);
                }
                _ => {}
            }
        }
        Self { refaulted: stat.refaulted + stat.swapped_in, ..stat }
    }
}

/// The whole host.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct HostStat {
    pub anon: u64,
    pub file: u64,
    pub free: u64,
    /// What can be taken back without swap.
    pub reclaimable: u64,
    /// All that reclaim has taken because the host was short, and not for a cgroup's limit.
    pub evicted: u64,
    /// Grows with any reclaim and with any refault.
    pub activity: u64,
    pub swapped_in: u64,
}

impl HostStat {
    pub fn read() -> Self {
        let mut stat = Self::default();
        for (key, pages) in counts(&fs::read_to_string("/proc/vmstat").unwrap_or_default()) {
            let total = match key {
                "nr_anon_pages" => &mut stat.anon,
                "nr_file_pages" => &mut stat.file,
                "nr_free_pages" => &mut stat.free,
                "nr_active_file" | "nr_inactive_file" => &mut stat.reclaimable,
                "pgsteal_kswapd" | "pgsteal_direct" | "pgsteal_khugepaged" => &mut stat.evicted,
                "pgscan_anon" | "pgscan_file" => &mut stat.activity,
                "workingset_refault_file" => &mut stat.activity,
                "workingset_refault_anon" => &mut stat.swapped_in,
                _ => continue,
            };
            *total = total.wrapping_add(bytes_in(pages));
        }
        Self { activity: stat.activity.wrapping_add(stat.swapped_in), ..stat }
    }
}

/// Before Linux 6.5, the multi-generational LRU counts a refault only if its page was evicted from
/// the generation that is still the oldest.
pub fn misses_refaults() -> bool {
    let is_enabled = |mask: String| mask.trim() != "0x0000";
    super::kernel_series() < (6, 5)
        && fs::read_to_string("/sys/kernel/mm/lru_gen/enabled").is_ok_and(is_enabled)
}

/// The host's RAM.
pub fn total_ram() -> u64 {
    let system = rustix::system::sysinfo();
    system.totalram * u64::from(system.mem_unit)
}

fn free_swap() -> u64 {
    let system = rustix::system::sysinfo();
    system.freeswap * u64::from(system.mem_unit)
}

/// How much more a v2 cgroup may have in swap, by the limits on it and above it.
pub fn swap_room(dir: &Path) -> u64 {
    let free = free_swap();
    // At swappiness 0, reclaim for a cgroup's limit never swaps.
    if free == 0 || number("/proc/sys/vm/swappiness".as_ref()) == Some(0) {
        return 0;
    }
    let room = |dir: &Path| {
        let most = number(&dir.join("memory.swap.max"))?;
        Some(most.saturating_sub(number(&dir.join("memory.swap.current"))?))
    };
    dir.ancestors().filter_map(room).fold(free, u64::min)
}

/// How often a limit has forced reclaim, from `memory.events` or `memory.events.local`.
pub fn limit_hits(events: &Path) -> u64 {
    let text = fs::read_to_string(events).unwrap_or_default();
    ["high", "max"].iter().filter_map(|key| field(&text, key)).sum()
}

/// What a v1 cgroup has in swap, if that is counted.
pub fn swapped_v1(dir: &Path) -> Option<u64> {
    let with_swap = number(&dir.join("memory.memsw.usage_in_bytes"))?;
    Some(with_swap.saturating_sub(number(&dir.join("memory.usage_in_bytes"))?))
}

/// The number in a file. None if there is no file, or it says `max`.
pub fn number(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

fn counts(text: &str) -> impl Iterator<Item = (&str, u64)> {
    text.lines().filter_map(|line| {
        let (key, count) = line.split_once(' ')?;
        Some((key, count.parse().ok()?))
    })
}

fn bytes_in(pages: u64) -> u64 {
    pages.wrapping_mul(rustix::param::page_size() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_memory_is_cache_but_cannot_be_reclaimed_without_swap() {
        let stat = MemoryStat::parse(
            "anon 100\nfile 70\nshmem 30\ninactive_anon 130\nactive_file 25\ninactive_file 15\n\
             workingset_refault_anon 1\nworkingset_refault_file 2\npgsteal 5\npgsteal_kswapd 5\n",
        );
        assert_eq!((stat.file, stat.reclaimable, stat.swappable), (70, 40, 130));
        assert_eq!((stat.refaulted, stat.evicted), (bytes_in(3), bytes_in(5)));
    }
}
