//! The limits and the policy in force, and the changes that led to them, as a deterministic state machine.

use std::collections::{BTreeMap, VecDeque};
use std::time::SystemTime;

use tenantry_api::v1::AuditRow;
use tenantry_model::{Limit, LimitId};

use super::Applied;

/// The most changes that the audit trail keeps.
const MAX_AUDIT: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Set,
    Clear,
    Expire,
    /// Moves the expiry of a run's limits. It happens all the time, and is not audited.
    Renew,
    ApplyPolicy,
    ClearPolicy,
}

/// One action on some limits, all at once, or on the policy.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub time: SystemTime,
    pub caller: String,
    pub action: Action,
    pub limits: Vec<Limit>,
    /// The one to apply. The audit trail keeps only the note on it.
    pub policy: Option<Applied>,
    pub note: Option<String>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Book {
    pub(super) limits: BTreeMap<LimitId, Limit>,
    pub(super) audit: VecDeque<Change>,
    pub(super) last_id: LimitId,
    pub(super) policy: Option<Applied>,
}

impl Book {
    pub fn limits(&self) -> impl ExactSizeIterator<Item = &Limit> + Clone {
        self.limits.values()
    }

    pub fn policy(&self) -> Option<&Applied> {
        self.policy.as_ref()
    }

    pub fn apply(&mut self, mut change: Change) {
        if matches!(change.action, Action::ApplyPolicy | Action::ClearPolicy) {
            self.policy = change.policy.take();
        }
        for limit in &change.limits {
            self.limits.retain(|_, old| !limit.replaces(old));
            if matches!(change.action, Action::Set | Action::Renew) {
                self.limits.insert(limit.id, limit.clone());
                self.last_id = self.last_id.max(limit.id);
            }
        }
        if change.action != Action::Renew {
            if self.audit.len() == MAX_AUDIT {
                self.audit.pop_front();
            }
            self.audit.push_back(change);
        }
    }

    /// The change that ends the limits whose time is up.
    pub fn expired(&self, now: SystemTime) -> Change {
        let over = self.limits().filter(|limit| limit.expires.is_some_and(|end| end <= now));
        let limits = over.cloned().collect();
        Change {
            time: now,
            caller: "controller".into(),
            action: Action::Expire,
            limits,
            policy: None,
            note: None,
        }
    }

    /// The audit trail from `start` on, oldest first.
    pub fn audit(&self, start: SystemTime) -> Vec<AuditRow> {
        let recent = self.audit.iter().filter(|change| change.time >= start);
        recent.flat_map(Change::rows).collect()
    }
}

impl Change {
    pub fn is_empty(&self) -> bool {
        self.limits.is_empty() && self.note.is_none()
    }

    fn rows(&self) -> impl Iterator<Item = AuditRow> {
        let row = || AuditRow {
            time: humantime::format_rfc3339_seconds(self.time).to_string(),
            caller: self.caller.clone(),
            action: self.action.name().into(),
            ..AuditRow::default()
        };
        let on_policy = self.note.clone().map(|note| AuditRow { reason: Some(note), ..row() });
        let on_limits = self.limits.iter().map(move |limit| AuditRow {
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

impl Action {
    pub const ALL: [Self; 6] =
        [Self::Set, Self::Clear, Self::Expire, Self::Renew, Self::ApplyPolicy, Self::ClearPolicy];

    pub fn name(self) -> &'static str {
        match self {
            Self::Set => "set",
            Self::Clear => "clear",
            Self::Expire => "expire",
            Self::Renew => "renew",
            Self::ApplyPolicy => "apply-policy",
            Self::ClearPolicy => "clear-policy",
        }
    }
}
