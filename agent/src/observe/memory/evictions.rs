//! What reclaim has taken from one cgroup and it has not read again, and who is to blame for that.
//!
//! The kernel evicts the coldest pages first, so those that went last are the first to be missed.
//! Hence a stack: an old eviction of data that nobody wants takes no blame for a new one.

use std::collections::VecDeque;

use tenantry_model::Workflow;

/// Past these, the oldest batches are merged, and the least causes are left out.
const MAX_BATCHES: usize = 8;
const MAX_CAUSES: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// A limit on the cgroup, in it or above it, with nobody else to blame.
    Limit,
    /// This workflow's growth, which may be the cgroup's own.
    Growth(Workflow),
}

/// Amounts by cause, largest first.
#[derive(Clone, Debug, Default)]
pub struct Causes(Vec<(Cause, f64)>);

impl FromIterator<(Cause, f64)> for Causes {
    fn from_iter<I: IntoIterator<Item = (Cause, f64)>>(amounts: I) -> Self {
        let mut sums: Vec<(Cause, f64)> = Vec::new();
        for (cause, amount) in amounts.into_iter().filter(|(_, amount)| *amount > 0.0) {
            match sums.iter_mut().find(|(known, _)| *known == cause) {
                Some((_, sum)) => *sum += amount,
                None => sums.push((cause, amount)),
            }
        }
        sums.sort_by(|a, b| b.1.total_cmp(&a.1));
        sums.truncate(MAX_CAUSES);
        Self(sums)
    }
}

impl Causes {
    pub fn total(&self) -> f64 {
        self.0.iter().map(|(_, amount)| amount).sum()
    }

    /// Divides `whole` in the same proportions.
    pub fn divide(&self, whole: f64) -> impl Iterator<Item = (Cause, f64)> + use<'_> {
        let total = self.total();
        self.0.iter().map(move |(cause, amount)| (cause.clone(), whole * amount / total))
    }

    fn main(&self) -> Option<&Cause> {
        self.0.first().map(|(cause, _)| cause)
    }

    fn merged(self, other: Self) -> Self {
        self.0.into_iter().chain(other.0).collect()
    }
}

/// Batches of bytes, the latest last.
#[derive(Default)]
pub struct Evictions(VecDeque<Causes>);

impl Evictions {
    pub fn bytes(&self) -> f64 {
        self.0.iter().map(Causes::total).sum()
    }

    /// The main cause of the latest.
    pub fn last_cause(&self) -> Option<&Cause> {
        self.0.back()?.main()
    }

    /// The oldest are forgotten once there are more than `max_bytes`.
    pub fn push(&mut self, batch: Causes, max_bytes: f64) {
        let alike = self.0.pop_back_if(|last| last.main() == batch.main());
        self.0.push_back(alike.unwrap_or_default().merged(batch));
        if self.0.len() > MAX_BATCHES
            && let Some((oldest, next)) = self.0.pop_front().zip(self.0.pop_front())
        {
            self.0.push_front(oldest.merged(next));
        }
        let mut excess = self.bytes() - max_bytes;
        while excess > 0.0
            && let Some(oldest) = self.0.pop_front()
        {
            excess -= oldest.total();
            if excess < 0.0 {
                self.0.push_front(oldest.divide(-excess).collect());
            }
        }
    }

    /// Takes off bytes that were read again. If more were read than is known to have been evicted,
    /// the rest is `unattributed`.
    pub fn pop(&mut self, mut bytes: f64) -> Causes {
        let mut taken = Vec::new();
        while bytes > 0.0
            && let Some(last) = self.0.pop_back()
        {
            taken.extend(last.divide(bytes.min(last.total())));
            bytes -= last.total();
            if bytes < 0.0 {
                self.0.push_back(last.divide(-bytes).collect());
            }
        }
        taken.into_iter().chain([(Cause::Growth(Workflow::unattributed()), bytes)]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by(name: &str, bytes: f64) -> (Cause, f64) {
        (Cause::Growth(Workflow::sanitized(name)), bytes)
    }

    #[test]
    fn the_last_to_be_evicted_is_the_first_to_be_read_again() {
        let mut evictions = Evictions::default();
        evictions.push([by("backup", 50.0)].into_iter().collect(), 100.0);
        evictions.push([by("scan", 10.0)].into_iter().collect(), 100.0);
        assert_eq!(evictions.pop(8.0).0, [by("scan", 8.0)]);
        assert_eq!(evictions.pop(8.0).0, [by("backup", 6.0), by("scan", 2.0)]);
        let unknown = (Cause::Growth(Workflow::unattributed()), 6.0);
        assert_eq!(evictions.pop(50.0).0, [by("backup", 44.0), unknown]);
    }

    #[test]
    fn it_is_bounded_in_batches_and_in_bytes() {
        let mut evictions = Evictions::default();
        for job in 0..100 {
            evictions.push([by(&job.to_string(), 10.0)].into_iter().collect(), 105.0);
        }
        assert_eq!((evictions.0.len(), evictions.bytes().round()), (MAX_BATCHES, 105.0));
        assert_eq!(evictions.pop(10.0).0, [by("99", 10.0)]);
    }
}
