//! The one change that makes the operator's limits what a file says.

use std::collections::BTreeMap;
use std::time::SystemTime;

use tenantry_model::{Limit, Source};
use tenantry_usage::unix_ms;
use tonic::Status;

use super::request::check_count;
use super::store::{Action, Change, LimitStore};

pub struct Diff {
    /// Each limit as it is and as it will be. One of the two may be missing.
    pub changes: Vec<(Option<Limit>, Option<Limit>)>,
    pub unchanged: usize,
    /// The operator's limits that are not in the file, and stay.
    pub unlisted: usize,
}

impl Diff {
    pub fn new(
        store: &LimitStore,
        wanted: Vec<Limit>,
        prune: bool,
        now: SystemTime,
    ) -> Result<Self, Status> {
        let present = store.limits().filter(|limit| limit.source == Source::Operator);
        let mut present: BTreeMap<_, _> = present.map(|limit| (limit.key(), limit)).collect();
        let mut diff = Self { changes: Vec::new(), unchanged: 0, unlisted: 0 };
        // A file outlives the limits in it that expire.
        let wanted = wanted.into_iter().filter(|limit| limit.expires.is_none_or(|end| end > now));
        for (limit, id) in wanted.zip(store.last_id + 1..) {
            match present.remove(&limit.key()) {
                Some(old) if is_same(old, &limit) => diff.unchanged += 1,
                old => diff.changes.push((old.cloned(), Some(Limit { id, ..limit }))),
            }
        }
        match prune {
            true => diff.changes.extend(present.into_values().map(|old| (Some(old.clone()), None))),
            false => diff.unlisted = present.len(),
        }
        let added = diff.changes.iter().filter(|(old, _)| old.is_none()).count();
        let removed = diff.changes.iter().filter(|(_, new)| new.is_none()).count();
        check_count(store.limits().len() + added - removed).map(|()| diff)
    }

    pub fn change(&self, caller: String, time: SystemTime) -> Change {
        let removed = self.changes.iter().filter(|(_, new)| new.is_none());
        Change {
            limits: self.changes.iter().filter_map(|(_, new)| new.clone()).collect(),
            cleared: removed.filter_map(|(old, _)| old.clone()).collect(),
            ..Change::new(Action::ApplyLimits, caller, time)
        }
    }
}

/// A listing has times in whole seconds.
fn is_same(old: &Limit, new: &Limit) -> bool {
    let end = |limit: &Limit| limit.expires.map(|end| unix_ms(end) / 1000);
    (old.rate, end(old), &old.reason) == (new.rate, end(new), &new.reason)
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;
    use crate::limits::{codec, parse_limits};

    /// Goes through the journal's encoding, and returns what is in force.
    fn apply(store: &mut LimitStore, limits: &str, prune: bool) -> Vec<String> {
        let now = UNIX_EPOCH + Duration::from_secs(60);
        let wanted = parse_limits(&format!("limit = [{limits}]")).unwrap();
        let change = Diff::new(store, wanted, prune, now).unwrap().change("me".into(), now);
        store.apply(codec::decode_change(&codec::encode_change(&change)).unwrap());
        store.limits().map(|one| format!("{} {} {}", one.id, one.workflow, one.rate)).collect()
    }

    #[test]
    fn only_what_differs_is_set_and_only_pruning_clears() {
        let store = &mut LimitStore::default();
        apply(store, "{workflow='a', cpu=1}, {workflow='b', cpu=2}, {workflow='c', cpu=3}", false);
        let next = "{workflow='a', cpu=1}, {workflow='b', cpu=4}";
        assert_eq!(apply(store, next, false), ["1 a 1 core", "3 c 3 cores", "5 b 4 cores"]);
        assert_eq!(apply(store, next, true), ["1 a 1 core", "5 b 4 cores"]);
        let audit =
            store.audit(UNIX_EPOCH).into_iter().skip(3).map(|row| row.action + &row.workflow);
        assert_eq!(audit.collect::<Vec<_>>(), ["setb", "clearc"]);
    }

    #[test]
    fn a_limit_whose_time_is_up_is_not_set_again() {
        let over = "{workflow='a', cpu=1, expires='1970-01-01T00:00:59Z'}";
        assert!(apply(&mut LimitStore::default(), over, false).is_empty());
    }
}
