//! What a workflow has used.

use std::ops::AddAssign;

/// A kind of thing that workflows share. Each has a probe, which may be missing on some host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    /// The processors.
    Cpu,
    /// Block devices.
    Disk,
    /// IPv4 and IPv6.
    Network,
    /// Main memory, with the page cache.
    Memory,
}

/// The counters of memory have three sources, and so a bit each for whether they are measured.
const REFAULTS_BIT: u32 = 1 << 3;
const STALL_BIT: u32 = 1 << 4;
const OOM_KILLS_BIT: u32 = 1 << 5;

impl Resource {
    /// Every resource.
    pub const ALL: [Self; 4] = [Self::Cpu, Self::Disk, Self::Network, Self::Memory];

    /// The name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Disk => "disk",
            Self::Network => "network",
            Self::Memory => "memory",
        }
    }

    fn bits(self) -> u32 {
        match self {
            Self::Memory => REFAULTS_BIT | STALL_BIT | OOM_KILLS_BIT,
            _ => 1 << self as u32,
        }
    }
}

/// One count within [`Usage`]; times are in nanoseconds. The order is sent and stored, so new
/// counters go at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the API's UsageRow describes the others")]
pub enum Counter {
    CpuTime,
    CpuWait,
    DiskReadBytes,
    DiskWriteBytes,
    DiskReads,
    DiskWrites,
    DiskReadLatency,
    DiskWriteLatency,
    NetSentBytes,
    NetReceivedBytes,
    NetSentPackets,
    NetReceivedPackets,
    NetDroppedPackets,
    /// The part of `CpuWait` in which a quota had run out.
    CpuThrottled,
    /// The time that disk operations would have taken with the device to themselves.
    DiskService,
    /// The part of `NetSentBytes` that stayed on the host.
    NetLoopbackBytes,
    /// The part of `NetSentPackets` that stayed on the host, or whose connection showed no queue.
    NetUnqueuedPackets,
    /// The part of `NetSentPackets` that stayed on the host.
    NetLoopbackPackets,
    RefaultBytes,
    MemoryStall,
    OomKills,
}

const COUNTERS: usize = Counter::OomKills as usize + 1;

/// The bit that says whether a counter is measured.
fn bit_at(index: usize) -> u32 {
    match index {
        _ if index <= Counter::CpuWait as usize => Resource::Cpu.bits(),
        _ if index <= Counter::DiskWriteLatency as usize => Resource::Disk.bits(),
        _ if index == Counter::CpuThrottled as usize => Resource::Cpu.bits(),
        _ if index == Counter::DiskService as usize => Resource::Disk.bits(),
        _ if index == Counter::RefaultBytes as usize => REFAULTS_BIT,
        _ if index == Counter::MemoryStall as usize => STALL_BIT,
        _ if index == Counter::OomKills as usize => OOM_KILLS_BIT,
        _ => Resource::Network.bits(),
    }
}

/// Counters, and which of them were measured at all: unknown is not zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    counts: [u64; COUNTERS],
    measured: u32,
}

impl Usage {
    /// Nothing used, as far as these resources are concerned.
    pub fn measuring(resources: impl IntoIterator<Item = Resource>) -> Self {
        let measured = resources.into_iter().fold(0, |bits, resource| bits | resource.bits());
        Self { measured, ..Self::default() }
    }

    /// Adds to one counter.
    pub fn add(&mut self, counter: Counter, amount: u64) {
        let count = &mut self.counts[counter as usize];
        *count = count.saturating_add(amount);
        self.measured |= bit_at(counter as usize);
    }

    /// One count, if it was measured.
    pub fn get(&self, counter: Counter) -> Option<u64> {
        let measured = self.measured & bit_at(counter as usize) != 0;
        measured.then_some(self.counts[counter as usize])
    }

    /// A count of time, in seconds.
    pub fn seconds(&self, counter: Counter) -> Option<f64> {
        self.get(counter).map(|nanoseconds| nanoseconds as f64 / 1e9)
    }

    /// Whether nothing was used.
    pub fn is_zero(&self) -> bool {
        self.counts == [0; COUNTERS]
    }

    /// What was added since `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        self.map(|index, count| count.saturating_sub(earlier.counts[index]))
    }

    /// Every count times `factor`.
    pub fn scaled(&self, factor: f64) -> Self {
        // `round` would be a call into the C library for each count, and most are 0.
        self.map(|_, count| if count == 0 { 0 } else { (count as f64 * factor + 0.5) as u64 })
    }

    /// What this claim gets of `available`, when all the claims on it come to `claimed`: the whole
    /// of each count of which there is enough, and otherwise its proportion.
    pub fn portion(&self, claimed: &Self, available: &Self) -> Self {
        let portion = self.map(|index, count| {
            let (claimed, available) = (claimed.counts[index], available.counts[index]);
            let scaled = u128::from(count) * u128::from(available.min(claimed));
            scaled.checked_div(claimed.into()).unwrap_or(0) as u64
        });
        Self { measured: available.measured, ..portion }
    }

    /// The part that concerns one resource.
    pub fn of(&self, resource: Resource) -> Self {
        let bits = resource.bits();
        let part = self.map(|index, count| if bit_at(index) & bits != 0 { count } else { 0 });
        Self { measured: self.measured & bits, ..part }
    }

    /// The form that is sent and stored: the measured resources as bits, then the counts up to the
    /// last that is not zero.
    pub fn to_words(&self) -> Vec<u64> {
        let used = self.counts.iter().rposition(|count| *count != 0).map_or(0, |last| last + 1);
        [self.measured.into()].iter().chain(&self.counts[..used]).copied().collect()
    }

    /// The reverse of [`Self::to_words`]. Counters that only a later version knows are left out.
    pub fn from_words(words: &[u64]) -> Self {
        let word = |index: usize| words.get(index).copied().unwrap_or(0);
        Self { measured: word(0) as u32, counts: std::array::from_fn(|index| word(index + 1)) }
    }

    /// Appends the form for a small change: a word with the measured resources in its low byte and
    /// above that a bit for each count that is not zero, and then those counts.
    pub fn push_sparse(&self, words: &mut Vec<u64>) {
        let header = words.len();
        words.push(u64::from(self.measured as u8));
        for (index, count) in self.counts.iter().enumerate().filter(|(_, count)| **count != 0) {
            words[header] |= 1 << (index as u32 + u8::BITS);
            words.push(*count);
        }
    }

    /// The reverse of [`Self::push_sparse`], unless the words end too soon.
    #[inline]
    pub fn read_sparse(words: &mut std::slice::Iter<u64>) -> Option<Self> {
        let header = *words.next()?;
        let mut usage = Self { measured: u32::from(header as u8), ..Self::default() };
        let mut present = header >> u8::BITS;
        while present != 0 {
            let word = *words.next()?;
            if let Some(count) = usage.counts.get_mut(present.trailing_zeros() as usize) {
                *count = word;
            }
            present &= present - 1;
        }
        Some(usage)
    }

    #[inline]
    fn map(&self, change: impl Fn(usize, u64) -> u64) -> Self {
        Self { counts: std::array::from_fn(|index| change(index, self.counts[index])), ..*self }
    }
}

impl FromIterator<(Counter, u64)> for Usage {
    fn from_iter<I: IntoIterator<Item = (Counter, u64)>>(counts: I) -> Self {
        let mut usage = Self::default();
        counts.into_iter().for_each(|(counter, count)| usage.add(counter, count));
        usage
    }
}

impl AddAssign<&Self> for Usage {
    #[expect(clippy::suspicious_op_assign_impl, reason = "what either side measured is measured")]
    #[inline]
    fn add_assign(&mut self, other: &Self) {
        *self = self.map(|index, count| count.saturating_add(other.counts[index]));
        self.measured |= other.measured;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_with_no_probe_is_unknown_and_not_zero() {
        let mut usage = Usage::measuring([Resource::Cpu]);
        assert_eq!(usage.get(Counter::CpuWait), Some(0));
        assert_eq!(usage.get(Counter::DiskReads), None);
        usage += &Usage::measuring([Resource::Disk]);
        assert_eq!(usage.get(Counter::DiskReads), Some(0));
        assert_eq!(usage.of(Resource::Disk).get(Counter::CpuWait), None);
    }

    #[test]
    fn the_stored_form_keeps_its_order() {
        let mut usage = Usage::measuring([Resource::Cpu]);
        usage.add(Counter::NetSentBytes, 7);
        assert_eq!(usage.to_words(), [0b101, 0, 0, 0, 0, 0, 0, 0, 0, 7]);
        assert_eq!(Usage::from_words(&usage.to_words()), usage);
    }
}
