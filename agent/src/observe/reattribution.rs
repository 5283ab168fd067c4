//! Moves what a daemon did for workflows out of its own row and into theirs.
//!
//! A daemon's reports are claims. They come out of what the probes have counted for its cgroup, and
//! scaled down if they come to more, so the rows always add up to the kernel's total. Reports trail
//! the work, so what is left of a reading is held until the next before it is the daemon's.

use tenantry_model::Counter::*;
use tenantry_model::{Usage, Workflow};

use crate::daemons::Claims;

#[derive(Default)]
pub struct Reattribution {
    held: Usage,
    /// Claims that came before the kernel's count, as for data in a socket's buffer.
    pending: Claims,
}

impl Reattribution {
    /// Takes a `fresh` reading and the claims since the last, and charges what is due. Returns what
    /// has turned out to be the daemon's own.
    pub fn reconcile(
        &mut self,
        mut fresh: Usage,
        [early, late]: [Claims; 2],
        mut charge: impl FnMut(&Workflow, &Usage),
    ) -> Usage {
        let mut due = std::mem::take(&mut self.pending);
        add(&mut due, &early);
        charge_claims(&mut due, &mut self.held, &mut charge);
        add(&mut due, &late);
        charge_claims(&mut due, &mut fresh, &mut charge);

        // Only new claims get a second chance, so that false ones do not pile up.
        self.pending = early;
        add(&mut self.pending, &late);
        self.pending.retain(|workflow, new| {
            *new = new.portion(new, &due[workflow]);
            !new.is_zero()
        });
        std::mem::replace(&mut self.held, fresh)
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_zero() && self.pending.is_empty()
    }
}

fn add(claims: &mut Claims, more: &Claims) {
    more.iter().for_each(|(workflow, usage)| *claims.entry(workflow.clone()).or_default() += usage);
}

fn charge_claims(
    claims: &mut Claims,
    pool: &mut Usage,
    charge: &mut impl FnMut(&Workflow, &Usage),
) {
    let (mut claimed, available) = (Usage::default(), *pool);
    claims.values().for_each(|claim| claimed += claim);
    for (workflow, claim) in claims {
        // The sum of absurd claims saturates, and then their portions could exceed the pool.
        let portion = claim.portion(&claimed, &available);
        let portion = with_loopback(portion.portion(&portion, pool), pool);
        let charged = portion.portion(&portion, pool);
        if !charged.is_zero() {
            charge(workflow, &charged);
            (*claim, *pool) = (claim.since(&charged), pool.since(&charged));
        }
    }
}

/// A daemon does not know where its packets went, so a claim gets the same mix as the pool has.
fn with_loopback(mut claim: Usage, pool: &Usage) -> Usage {
    let parts = [
        (NetLoopbackBytes, NetSentBytes),
        (NetLoopbackPackets, NetSentPackets),
        (NetUnqueuedPackets, NetSentPackets),
    ];
    for (part, whole) in parts {
        let count = |usage: &Usage, counter| u128::from(usage.get(counter).unwrap_or(0));
        let share = (count(&claim, whole) * count(pool, part)).checked_div(count(pool, whole));
        share.into_iter().for_each(|share| claim.add(part, share as u64));
    }
    claim
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    type Round<'a> = (u64, &'a [(&'a str, u64)], &'a [(&'a str, u64)]);

    /// Each row's total after these rounds of a reading, early claims and late claims.
    fn rows(rounds: &[Round]) -> String {
        let cpu = |nanoseconds| Usage::from_iter([(CpuTime, nanoseconds)]);
        let claims = |all: &[(&str, u64)]| {
            all.iter().map(|(name, count)| (Workflow::sanitized(name), cpu(*count))).collect()
        };
        let (mut reattribution, mut rows) =
            (Reattribution::default(), BTreeMap::<String, u64>::new());
        for (fresh, early, late) in rounds.iter().chain(&[(0, &[][..], &[][..]); 2]) {
            let mut record = |name: &str, usage: &Usage| {
                *rows.entry(name.into()).or_default() += usage.get(CpuTime).unwrap_or(0)
            };
            let own =
                reattribution.reconcile(cpu(*fresh), [claims(early), claims(late)], |to, usage| {
                    record(to.as_str(), usage)
                });
            record("own", &own);
        }
        assert!(reattribution.is_empty());
        format!("{rows:?}")
    }

    #[test]
    fn claims_that_trail_or_lead_the_reading_are_charged_in_full() {
        let trailing = [(100, &[][..], &[("a", 60)][..]), (5, &[("a", 30)], &[])];
        assert_eq!(rows(&trailing), r#"{"a": 90, "own": 15}"#);
        assert_eq!(rows(&[(10, &[], &[("a", 50)]), (45, &[], &[])]), r#"{"a": 50, "own": 5}"#);
    }

    #[test]
    fn false_claims_get_no_more_than_the_cgroup_used_and_do_not_linger() {
        let lies = [("a", 3000), ("b", 1000)];
        assert_eq!(
            rows(&[(100, &[], &lies), (0, &[], &[]), (7, &[], &[])]),
            r#"{"a": 75, "b": 25, "own": 7}"#
        );
        let absurd = rows(&[(100, &[], &[("a", u64::MAX), ("b", u64::MAX)])]);
        assert_eq!(absurd.replace(['a', 'b'], "x"), r#"{"x": 100, "own": 0}"#);
    }
}
