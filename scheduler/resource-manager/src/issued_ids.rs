//! The IDs that have been given out, and have no application yet.
//!
//! Only one of these can be submitted, and only by whoever asked for it. An ID opens its
//! application's logs, so nobody may take another's, or one that has been forgotten or rolled back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tenantry_yarn::{ApiError, ApplicationId};

const MAX_UNUSED: usize = 10_000;

/// The user who has asked, or none for one who may act for anybody.
pub type Requester = Option<String>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct IssuedIds(BTreeMap<ApplicationId, Requester>);

impl IssuedIds {
    pub fn one(id: ApplicationId, requester: Requester) -> Self {
        Self([(id, requester)].into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Past the limit, whoever has most loses their oldest.
    pub fn add(&mut self, more: Self) {
        self.0.extend(more.0);
        while self.0.len() > MAX_UNUSED {
            let mut counts = BTreeMap::new();
            for (id, requester) in &self.0 {
                counts.entry(requester).or_insert((0, *id)).0 += 1;
            }
            let oldest = counts.into_values().max().map(|(_, oldest)| oldest);
            oldest.map(|id| self.0.remove(&id));
        }
    }

    pub fn check(&self, id: ApplicationId, submitter: &Requester) -> Result<(), ApiError> {
        match self.0.get(&id) {
            Some(requester) if submitter.is_none() || requester == submitter => Ok(()),
            _ => Err(ApiError::invalid(format!(
                "{id} was not given out to you; ask for a new application first"
            ))),
        }
    }

    pub fn remove(&mut self, id: ApplicationId) {
        self.0.remove(&id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_its_requesters_once_and_no_flood_of_anothers_takes_it() {
        let id = |number| ApplicationId { stamp: 1, number };
        let [ann, bob] = ["ann", "bob"].map(|name| Some(name.to_owned()));
        let mut issued = IssuedIds::one(id(1), ann.clone());
        (2..MAX_UNUSED as u32 + 9).for_each(|at| issued.add(IssuedIds::one(id(at), bob.clone())));
        assert!(issued.check(id(1), &ann).is_ok() && issued.check(id(1), &None).is_ok());
        assert!(issued.check(id(1), &bob).is_err() && issued.check(id(2), &bob).is_err());
        issued.remove(id(1));
        assert!(issued.check(id(1), &ann).is_err());
    }
}
