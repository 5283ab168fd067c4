//! Sets of CPUs, on hosts with any number of them.

use smallvec::SmallVec;

/// The CPUs that some work may run on. Where they are not known, it may be on any.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuSet(SmallVec<[u64; 2]>);

impl CpuSet {
    /// The most CPUs that Linux can be built for, in words.
    const MAX_WORDS: usize = 8192 / 64;

    /// For work whose CPUs are not known, or that needs none.
    pub fn any() -> Self {
        Self::default()
    }

    /// From a bit for each CPU, the lowest first. No bit at all stands for [`Self::any`].
    pub fn from_words(words: &[u64]) -> Self {
        let mut set = Self::any();
        words.iter().enumerate().for_each(|(at, bits)| set.insert_word(at, *bits));
        set
    }

    /// The reverse of [`Self::from_words`].
    pub fn words(&self) -> &[u64] {
        &self.0
    }

    /// Makes known some of the CPUs from `64 * at` on.
    fn insert_word(&mut self, at: usize, bits: u64) {
        if bits != 0 && at < Self::MAX_WORDS {
            self.0.resize(self.0.len().max(at + 1), 0);
            self.0[at] |= bits;
        }
    }

    /// Makes known those that `other` knows.
    pub fn insert_all(&mut self, other: &Self) {
        other.0.iter().enumerate().for_each(|(at, bits)| self.insert_word(at, *bits));
    }

    /// Whether no CPU is known.
    pub fn is_any(&self) -> bool {
        self.0.is_empty()
    }

    /// How many are known.
    pub fn count(&self) -> u32 {
        self.0.iter().map(|bits| bits.count_ones()).sum()
    }

    /// Whether the work may run on this CPU.
    pub fn allows(&self, cpu: usize) -> bool {
        self.is_any() || self.0.get(cpu / 64).is_some_and(|bits| bits >> (cpu % 64) & 1 == 1)
    }

    /// The part of these CPUs, from 0 to 1, that `other` may run on too.
    pub fn part_shared_with(&self, other: &Self) -> f64 {
        if self.is_any() || other.is_any() {
            return 1.0;
        }
        let shared = self.0.iter().zip(&other.0).map(|(ours, theirs)| (ours & theirs).count_ones());
        f64::from(shared.sum::<u32>()) / f64::from(self.count())
    }
}

impl FromIterator<usize> for CpuSet {
    fn from_iter<I: IntoIterator<Item = usize>>(cpus: I) -> Self {
        let mut set = Self::any();
        cpus.into_iter().for_each(|cpu| set.insert_word(cpu / 64, 1 << (cpu % 64)));
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpus_that_are_64_apart_are_different_cpus() {
        let [low, high, both] = [0..4, 64..68, 0..128].map(CpuSet::from_iter);
        assert_eq!([&low, &both].map(|set| set.part_shared_with(&high)), [0.0, 4.0 / 128.0]);
        assert!(high.allows(67) && !high.allows(3) && !high.allows(131));
        assert_eq!(CpuSet::from_words(high.words()), high);
    }

    #[test]
    fn all_of_64_cpus_are_known_and_none_is_not() {
        assert_eq!(CpuSet::from_words(&[u64::MAX]).count(), 64);
        assert_eq!(CpuSet::from_words(&[0, 0]), CpuSet::any());
    }
}
