//! Which workflows and queues a caller may name.

use std::collections::BTreeMap;

use crate::{Caller, Denial};

/// In a grant, for every user.
const EVERYBODY: &str = "*";

/// What an operator has said of users. A caller who may act for anybody may name anything.
#[derive(Clone, Debug, Default)]
pub struct Ownership {
    /// The workflows of the users who are not to have the one of their own name.
    pub rules: BTreeMap<String, String>,
    /// Each is a user, and one more workflow that they may name.
    pub workflows: Vec<(String, String)>,
    /// Likewise for queues.
    pub queues: Vec<(String, String)>,
}

impl Ownership {
    /// The workflow that a user's work is in unless they name another, before it is made a valid name.
    pub fn default_workflow<'a>(&'a self, user: &'a str) -> &'a str {
        self.rules.get(user).map_or(user, String::as_str)
    }

    /// Checks that `named` is one of the caller's workflows, or below one. Those are their
    /// `default`, what they have been granted, and the workflow of the job that the call is from.
    pub fn check_workflow(
        &self,
        caller: &Caller,
        default: &str,
        named: &str,
    ) -> Result<(), Denial> {
        let Some(user) = caller.tenant() else { return Ok(()) };
        let mut own = granted(&self.workflows, user).chain([default]).chain(caller.job_workflows());
        let covers = |own: &str| {
            named.strip_prefix(own).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        own.any(covers).then_some(()).ok_or_else(|| Denial::Workflow {
            user: user.into(),
            named: named.into(),
            default: default.into(),
        })
    }

    /// Checks that the caller has been granted a queue, or has the workflow of that name.
    pub fn check_queue(&self, caller: &Caller, default: &str, queue: &str) -> Result<(), Denial> {
        let Some(user) = caller.tenant() else { return Ok(()) };
        let is_own = granted(&self.queues, user).any(|granted| granted == queue)
            || self.check_workflow(caller, default, queue).is_ok();
        is_own.then_some(()).ok_or_else(|| Denial::Queue(user.into(), queue.into()))
    }
}

fn granted<'a>(grants: &'a [(String, String)], user: &'a str) -> impl Iterator<Item = &'a str> {
    let own = grants.iter().filter(move |(holder, _)| holder == user || holder == EVERYBODY);
    own.map(|(_, name)| name.as_str())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::LocalUser;

    #[test]
    fn a_tenant_has_its_default_its_grants_its_jobs_and_what_is_below_them() {
        let pairs = |pairs: &[(&str, &str)]| {
            pairs.iter().map(|(a, b)| (a.to_string(), b.to_string())).collect()
        };
        let ownership = Ownership {
            workflows: pairs(&[("ann", "web/a"), ("bob", "ads"), ("*", "trial")]),
            queues: pairs(&[("ann", "fast")]),
            ..Ownership::default()
        };
        let ann = Caller::Local(Arc::new(LocalUser {
            uid: 1000,
            name: "ann".into(),
            is_trusted: false,
            may_submit: true,
            workflows: vec!["ops/job_1".into()],
        }));
        let may = |named| ownership.check_workflow(&ann, "etl", named).is_ok();
        assert!(["etl", "etl/x", "web/a/b", "trial", "ops/job_1"].into_iter().all(may));
        assert!(!["ann", "etl2", "web", "web/ab", "ads", "ops", "ops/job_10"].into_iter().any(may));
        let queues =
            ["fast", "etl", "ads"].map(|it| ownership.check_queue(&ann, "etl", it).is_ok());
        assert_eq!(queues, [true, true, false]);
        assert!(ownership.check_workflow(&Caller::Admin("root".into()), "etl", "ads").is_ok());
    }
}
