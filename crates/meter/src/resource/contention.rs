//! Who waits for a resource and who holds it, and from that, who waits behind whom.
//!
//! Counting every pair at every change would cost more than most locks are held for. So the state
//! is sampled at steady steps, and each waiter's step is shared among the holders of that moment.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use parking_lot::Mutex;
use tenantry_meter_link::messages::MAX_RESOURCES;

use crate::Workflow;
use crate::account::AccountId;

const LEAST_STEP_NS: u64 = 100_000;
/// A step is longer by this for each pair, so that sampling never takes more than a sliver of it.
const STEP_PER_PAIR_NS: u64 = 5_000;
/// For one resource, between two reports. The wait of further pairs is behind nobody.
const MAX_PAIRS: usize = 4096;

/// Nanoseconds by waiter and holder.
type WaitAttribution = HashMap<(AccountId, AccountId), f64>;

static BLAME: LazyLock<[Mutex<WaitAttribution>; MAX_RESOURCES]> =
    LazyLock::new(|| std::array::from_fn(|_| Mutex::default()));

pub fn take_blame(resource: usize) -> WaitAttribution {
    std::mem::take(&mut BLAME[resource].lock())
}

#[derive(Default)]
pub struct Contention {
    pub waiters: Participants,
    pub holders: Participants,
    /// How much a shared hold has weighed since the start: time over the number of holds.
    pub shared_load: u64,
    changed_at: u64,
    sample_at: u64,
    step: u64,
}

/// For each workflow, how many are there for it and their weight.
#[derive(Default)]
pub struct Participants {
    of: BTreeMap<AccountId, (usize, f64)>,
    count: u64,
}

impl Participants {
    pub fn join(&mut self, workflow: &Workflow, weight: u32) {
        self.count += 1;
        workflow.for_each_account(|account, share| {
            let (count, total) = self.of.entry(account.id).or_default();
            (*count, *total) = (*count + 1, *total + share * f64::from(weight));
        });
    }

    pub fn leave(&mut self, workflow: &Workflow, weight: u32) {
        self.count -= 1;
        workflow.for_each_account(|account, share| match self.of.get_mut(&account.id) {
            Some((count @ 2.., total)) => {
                (*count, *total) = (*count - 1, *total - share * f64::from(weight));
            }
            _ => _ = self.of.remove(&account.id),
        });
    }
}

impl Contention {
    /// Accounts for the time since the last change. Call it before each.
    pub fn advance(&mut self, resource: usize, now: u64) {
        let elapsed = now.saturating_sub(self.changed_at);
        self.changed_at += elapsed;
        self.shared_load +=
            if self.holders.count > 1 { elapsed / self.holders.count } else { elapsed };
        if now < self.sample_at {
            return;
        }
        let step = self.step.max(LEAST_STEP_NS);
        let steps = 1 + (now - self.sample_at) / step;
        let pairs = self.waiters.of.len() * self.holders.of.len();
        if pairs > 0 {
            self.blame(&mut BLAME[resource].lock(), (steps * step) as f64);
        }
        self.step = LEAST_STEP_NS + STEP_PER_PAIR_NS * pairs as u64;
        self.sample_at += (steps - 1) * step + self.step;
    }

    fn blame(&self, blame: &mut WaitAttribution, nanoseconds: f64) {
        let held: f64 = self.holders.of.values().map(|(_, weight)| weight).sum();
        for (waiter, (_, waiting)) in &self.waiters.of {
            for (holder, (_, holding)) in &self.holders.of {
                if blame.len() < MAX_PAIRS || blame.contains_key(&(*waiter, *holder)) {
                    *blame.entry((*waiter, *holder)).or_default() +=
                        nanoseconds * waiting * holding / held;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_shared_among_the_holders_even_if_each_hold_is_shorter_than_a_step() {
        const RESOURCE: usize = MAX_RESOURCES - 1;
        let [victim, long, short] = ["v", "l", "s"].map(|name| Workflow::new(name).unwrap());
        let (mut contention, mut now) = (Contention::default(), 0);
        contention.waiters.join(&victim, 1);
        for (holder, nanoseconds) in [(&long, 23_130), (&short, 7_710)].repeat(30_000) {
            contention.holders.join(holder, 1);
            now += nanoseconds;
            contention.advance(RESOURCE, now);
            contention.holders.leave(holder, 1);
        }
        let blame = take_blame(RESOURCE);
        let part = |of: &Workflow| blame[&(victim.id().unwrap(), of.id().unwrap())] / now as f64;
        assert!(
            (part(&long) - 0.75).abs() < 0.01 && (part(&short) - 0.25).abs() < 0.01,
            "{blame:?}"
        );
    }

    #[test]
    fn four_shared_holds_weigh_a_quarter_each() {
        let mut contention = Contention::default();
        (0..4).for_each(|_| contention.holders.join(&Workflow::default(), 1));
        contention.advance(0, 1000);
        assert_eq!(contention.shared_load, 250);
    }
}
