//! The handle that travels with a request.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tenantry_model::{Usage, Workflow as Name};

use crate::account::{Account, AccountId, OWN};
use crate::registry;

/// Whom some work is for: a named workflow, a batch of them, or by default this process itself.
///
/// It is cheap to clone.
///
/// ```
/// use tenantry_meter::Workflow;
///
/// let etl = Workflow::new("etl/nightly")?;
/// etl.scope(|| assert_eq!(Workflow::current().name(), Some("etl/nightly")));
/// assert_eq!(Workflow::current().name(), None);
/// # Ok::<(), tenantry_meter::NameError>(())
/// ```
#[derive(Clone, Default)]
pub struct Workflow(Kind);

#[derive(Clone, Default)]
enum Kind {
    #[default]
    Own,
    One(Arc<Account>),
    Batch(Arc<Batch>),
}

/// Named workflows with their shares, largest first. What these leave is the process's own.
struct Batch(Vec<(Arc<Account>, f64)>);

/// Why some text is not the name of a workflow.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct NameError(tenantry_model::WorkflowError);

impl Workflow {
    /// The workflow of this name. A slash nests, as in `tenant/job`.
    pub fn new(name: &str) -> Result<Self, NameError> {
        let open = || Name::chosen(name).map(registry::open).map_err(NameError);
        let known = registry::find(name).filter(|_| name != "other");
        known.map_or_else(open, Ok).map(Self::of)
    }

    /// One piece of work for several workflows, such as a group commit. All that it costs is split
    /// by their parts, which may be in any unit. A batch is never held back, since that would
    /// delay all of them: each pays for its share on its next request.
    ///
    /// ```
    /// use tenantry_meter::Workflow;
    ///
    /// let entries = [(Workflow::new("etl")?, 3072), (Workflow::new("web")?, 1024)];
    /// let batch = Workflow::batch(entries);
    /// assert_eq!(batch.shares().collect::<Vec<_>>(), [("etl", 0.75), ("web", 0.25)]);
    /// batch.scope(|| { /* write and sync them all */ });
    /// # Ok::<(), tenantry_meter::NameError>(())
    /// ```
    pub fn batch(parts: impl IntoIterator<Item = (Self, u64)>) -> Self {
        let (mut merged, mut total) = (BTreeMap::new(), 0.0);
        for (workflow, part) in parts.into_iter().filter(|(_, part)| *part > 0) {
            total += part as f64;
            for (account, share) in workflow.accounts() {
                merged.entry(account.id).or_insert_with(|| (account.clone(), 0.0)).1 +=
                    share * part as f64;
            }
        }
        let mut shares: Vec<_> =
            merged.into_values().map(|(account, part)| (account, part / total)).collect();
        shares.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        Self(if shares.is_empty() { Kind::Own } else { Kind::Batch(Batch(shares).into()) })
    }

    /// Its name, unless it is a batch or the process itself.
    pub fn name(&self) -> Option<&str> {
        self.account().map(Account::label)
    }

    /// Who pays for it and what part, largest first.
    pub fn shares(&self) -> impl Iterator<Item = (&str, f64)> {
        self.accounts().map(|(account, share)| (account.label(), share))
    }

    /// Adds a request to the workflow's latency histogram.
    pub fn record_latency(&self, latency: Duration) {
        self.for_each_account(|account, _| account.record_latency(latency));
    }

    pub(crate) fn of(account: Arc<Account>) -> Self {
        Self(Kind::One(account))
    }

    #[inline]
    pub(crate) fn account(&self) -> Option<&Account> {
        if let Kind::One(account) = &self.0 { Some(account) } else { None }
    }

    /// Batches have none.
    #[inline]
    pub(crate) fn id(&self) -> Option<AccountId> {
        match &self.0 {
            Kind::Own => Some(0),
            Kind::One(account) => Some(account.id),
            Kind::Batch(_) => None,
        }
    }

    pub(crate) fn is_own(&self) -> bool {
        matches!(self.0, Kind::Own)
    }

    fn accounts(&self) -> impl Iterator<Item = (&Arc<Account>, f64)> {
        let (one, batch) = match &self.0 {
            Kind::Own => (None, [].iter()),
            Kind::One(account) => (Some((account, 1.0)), [].iter()),
            Kind::Batch(batch) => (None, batch.0.iter()),
        };
        one.into_iter().chain(batch.map(|(account, share)| (account, *share)))
    }

    /// Visits those that it stands for, this process included, with their shares.
    pub(crate) fn for_each_account(&self, mut visit: impl FnMut(&Account, f64)) {
        let mut left = 1.0;
        for (account, share) in self.accounts() {
            visit(account, share);
            left -= share;
        }
        if left > 1e-9 {
            visit(&OWN, left);
        }
    }

    /// Apportions counts, so that the parts add up to the whole.
    #[inline]
    pub(crate) fn apportion<const N: usize>(
        &self,
        counts: [u64; N],
        pay: impl Fn(&Account, [u64; N]),
    ) {
        if let Some(account) = self.account() {
            return pay(account, counts);
        }
        let (mut reached, mut apportioned) = (0.0, [0; N]);
        self.for_each_account(|account, share| {
            reached += share;
            let due = counts.map(|count| (count as f64 * reached).round() as u64);
            pay(account, std::array::from_fn(|at| due[at] - apportioned[at]));
            apportioned = due;
        });
    }

    /// What the kernel measures for the process itself needs no claim: it stays where it is.
    #[inline]
    pub(crate) fn charge_cpu(&self, time: u64, wait: u64) {
        match &self.0 {
            Kind::Own => {}
            Kind::One(account) => account.charge_cpu(time, wait),
            Kind::Batch(batch) => batch.charge_cpu(time, wait),
        }
    }

    pub(crate) fn charge_transfer(&self, device: u32, usage: &Usage) {
        let (mut reached, mut apportioned) = (0.0, Usage::default());
        for (account, share) in self.accounts() {
            reached += share;
            let due = usage.scaled(reached);
            account.charge_transfer(device, &due.since(&apportioned));
            apportioned = due;
        }
    }
}

impl Batch {
    fn charge_cpu(&self, time: u64, wait: u64) {
        for (account, share) in &self.0 {
            account.charge_cpu((time as f64 * share) as u64, (wait as f64 * share) as u64);
        }
    }
}

impl fmt::Debug for Workflow {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_map().entries(self.shares()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(name: &str) -> Workflow {
        Workflow::new(name).unwrap()
    }

    #[test]
    fn a_batch_merges_repeats_and_opens_batches_within_it() {
        let inner = Workflow::batch([(named("a"), 1), (named("b"), 1)]);
        let outer = [(inner, 2), (named("a"), 4), (named("c"), 0), (Workflow::default(), 2)];
        let outer = Workflow::batch(outer);
        assert_eq!(outer.shares().collect::<Vec<_>>(), [("a", 0.625), ("b", 0.125)]);
        assert!(Workflow::batch([(named("a"), 0)]).is_own());
    }

    #[test]
    fn a_panic_ends_the_scope() {
        named("outer").scope(|| {
            let inner = std::panic::AssertUnwindSafe(|| named("inner").scope(|| panic!()));
            assert!(std::panic::catch_unwind(inner).is_err());
            assert_eq!(Workflow::current().name(), Some("outer"));
        });
    }

    #[test]
    fn a_bad_name_is_refused_with_the_cause() {
        assert!(Workflow::new("a b").unwrap_err().to_string().contains("' '"));
        assert!(Workflow::new("other").is_err());
    }
}
