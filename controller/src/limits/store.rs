//! The limits and the policy in force, and the changes that led to them, as a deterministic state machine.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::SystemTime;

use tenantry_api::v1::AuditRow;
use tenantry_model::{Limit, LimitId};

use super::PolicyFile;

/// The most changes that the audit trail keeps, and the most limits in them.
const MAX_AUDIT: usize = 10_000;
const MAX_AUDITED_LIMITS: usize = 100_000;

/// The journal and the audit trail have these by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Action {
    Set,
    Clear,
    Expire,
    /// Moves the expiry of a run's limits. It happens all the time, and is not audited.
    Renew,
    ApplyPolicy,
    ClearPolicy,
    /// Sets some limits and clears others.
    ApplyLimits,
}

/// One action on some limits, all at once, or on the policy.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub time: SystemTime,
    pub caller: String,
    pub action: Action,
    pub limits: Vec<Limit>,
    /// Those that end at the same time.
    pub cleared: Vec<Limit>,
    /// The one to apply. The audit trail keeps only the note on it.
    pub policy: Option<PolicyFile>,
    pub note: Option<String>,
}

#[derive(Debug, Default, PartialEq)]
pub struct LimitStore {
    pub(super) limits: BTreeMap<LimitId, Limit>,
    pub(super) audit: VecDeque<Change>,
    pub(super) last_id: LimitId,
    pub(super) policy: Option<PolicyFile>,
}

impl LimitStore {
    pub fn limits(&self) -> impl ExactSizeIterator<Item = &Limit> + Clone {
        self.limits.values()
    }

    pub fn policy(&self) -> Option<&PolicyFile> {
        self.policy.as_ref()
    }

    pub fn apply(&mut self, mut change: Change) {
        if matches!(change.action, Action::ApplyPolicy | Action::ClearPolicy) {
            self.policy = change.policy.take();
        }
        let ended: BTreeSet<_> =
            change.limits.iter().chain(&change.cleared).map(Limit::key).collect();
        let workflows: BTreeSet<_> = ended.iter().map(|(workflow, ..)| workflow).collect();
        self.limits
            .retain(|_, old| !workflows.contains(&old.workflow) || !ended.contains(&old.key()));
        if matches!(change.action, Action::Set | Action::Renew | Action::ApplyLimits) {
            for limit in &change.limits {
                self.limits.insert(limit.id, limit.clone());
                self.last_id = self.last_id.max(limit.id);
            }
        }
        if change.action != Action::Renew {
            change.limits.shrink_to_fit();
            self.audit.push_back(change);
            let mut limits: usize = self.audit.iter().map(Change::len).sum();
            while self.audit.len() > MAX_AUDIT || limits > MAX_AUDITED_LIMITS {
                limits -= self.audit.pop_front().as_ref().map_or(0, Change::len);
            }
        }
    }

    /// The change that ends the limits whose time is up.
    pub fn expired(&self, now: SystemTime) -> Change {
        let over = self.limits().filter(|limit| limit.expires.is_some_and(|end| end <= now));
        Change {
            limits: over.cloned().collect(),
            ..Change::new(Action::Expire, "controller".into(), now)
        }
    }

    /// The audit trail from `start` on, oldest first.
    pub fn audit(&self, start: SystemTime) -> Vec<AuditRow> {
        let recent = self.audit.iter().filter(|change| change.time >= start);
        recent.flat_map(Change::rows).collect()
    }
}

impl Change {
    /// Whether it does more than end limits or the policy.
    pub fn adds_anything(&self) -> bool {
        match self.action {
            Action::Set | Action::Renew | Action::ApplyPolicy => true,
            Action::ApplyLimits => !self.limits.is_empty(),
            Action::Clear | Action::Expire | Action::ClearPolicy => false,
        }
    }

    /// One that touches nothing yet.
    pub fn new(action: Action, caller: String, time: SystemTime) -> Self {
        let (limits, cleared, policy, note) = Default::default();
        Self { time, caller, action, limits, cleared, policy, note }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0 && self.note.is_none()
    }

    fn len(&self) -> usize {
        self.limits.len() + self.cleared.len()
    }

    fn rows(&self) -> impl Iterator<Item = AuditRow> {
        let row = || AuditRow {
            time: humantime::format_rfc3339_seconds(self.time).to_string(),
            caller: self.caller.clone(),
            action: self.action.to_string(),
            ..AuditRow::default()
        };
        let on_policy = self.note.clone().map(|note| AuditRow { reason: Some(note), ..row() });
        let action = if self.action == Action::ApplyLimits { Action::Set } else { self.action };
        let limits = self.limits.iter().map(move |limit| (action, limit));
        let limits = limits.chain(self.cleared.iter().map(|limit| (Action::Clear, limit)));
        let on_limits = limits.map(move |(action, limit)| AuditRow {
            action: action.to_string(),
            workflow: limit.workflow.to_string(),
            point: limit.point.to_string(),
            scope: limit.scope.to_string(),
            rate: limit.rate.per_second(),
            reason: limit.reason.clone(),
            ..row()
        });
        on_limits.chain(on_policy)
    }
}
