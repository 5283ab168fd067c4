//! The state machines of an application and of its attempts.
//!
//! ```text
//! application   Active ──final status──▶ Ending ──containers gone, scratch deleted──▶ Ended
//! attempt       Waiting ──master placed──▶ Running ──master ended──▶ Over, and the next begins
//! ```
//!
//! The final status comes from a kill, from the master's last call, or from its exit.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenantry_yarn::messages::{Ask, Exit, FinalStatus, Submission};
use tenantry_yarn::status::{Cost, Endpoint, Progress};
use tenantry_yarn::{ApplicationId, ContainerId, Name};

use super::millis;
use super::yarn_master::Session;
use super::yarn_requests::Origin;

/// Masters that are lost through no fault of theirs count only against this.
const MAX_ATTEMPTS: usize = 100;
const MAX_COMPLETED: usize = 1000;
const MAX_REASON_BYTES: usize = 16 << 10;

/// What the journal keeps of an application.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub submission: Submission,
    pub submitted_ms: u64,
    pub phase: Phase,
    /// Never empty.
    pub attempts: Vec<Attempt>,
    pub progress: Progress,
    pub cost: Cost,
}

impl Record {
    /// When a master in YARN's protocol has given the final status.
    pub fn unregistered_ms(&self) -> Option<u64> {
        self.attempts.last()?.registration.as_ref()?.finished_ms
    }

    /// Those to forget: all that have ended but the latest.
    pub fn beyond_retention<'a>(all: impl Iterator<Item = &'a Self>) -> Vec<ApplicationId> {
        let ended = all.filter_map(|record| match record.phase {
            Phase::Ended { at_ms, .. } => Some((at_ms, record.submission.id)),
            _ => None,
        });
        BTreeSet::from_iter(ended).into_iter().rev().skip(MAX_COMPLETED).map(|(_, id)| id).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Active,
    Ending {
        #[serde(rename = "verdict")]
        final_status: FinalStatus,
    },
    Ended {
        #[serde(rename = "verdict")]
        final_status: FinalStatus,
        at_ms: u64,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub began_ms: u64,
    pub state: AttemptState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub registration: Option<Registration>,
}

impl Attempt {
    fn new(now: Duration) -> Self {
        Self { began_ms: millis(now), state: AttemptState::Waiting, registration: None }
    }
}

/// That of a master in YARN's protocol.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registration {
    pub endpoint: Endpoint,
    /// With how many earlier leaders it had registered.
    pub epoch: u32,
    pub finished_ms: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttemptState {
    Waiting,
    Running { node: String },
    Over { node: String, end: Exit },
}

/// An ask that has no container yet.
pub struct Pending {
    pub ask: Ask,
    pub since: Duration,
    /// When it first turned down a node that lacks its data.
    pub delayed_since: Option<Duration>,
    /// For one that follows from a request in YARN's protocol.
    pub origin: Option<Origin>,
}

impl Pending {
    pub fn new(ask: Ask, now: Duration) -> Self {
        Self { ask, since: now, delayed_since: None, origin: None }
    }
}

pub struct Application {
    pub record: Record,
    pub pending: Vec<Pending>,
    /// When the current master last sent an allocate request. One that is a plain command never does.
    pub last_heartbeat: Option<Duration>,
    pub session: Option<Session>,
    /// Whether its scratch directory is being deleted.
    pub is_cleaning_up: bool,
}

impl Application {
    pub fn new(submission: Submission, now: Duration) -> Self {
        let record = Record {
            submission,
            submitted_ms: millis(now),
            phase: Phase::Active,
            attempts: vec![Attempt::new(now)],
            progress: Progress::default(),
            cost: Cost::default(),
        };
        Self::recover(record, now)
    }

    pub fn recover(record: Record, now: Duration) -> Self {
        let mut application = Self {
            record,
            pending: Vec::new(),
            last_heartbeat: None,
            session: None,
            is_cleaning_up: false,
        };
        if application.is_active() && *application.attempt() == AttemptState::Waiting {
            application.ask_for_master(now);
        }
        application
    }

    pub fn is_active(&self) -> bool {
        self.record.phase == Phase::Active
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.record.phase, Phase::Ended { .. })
    }

    pub fn queue(&self) -> &str {
        &self.record.submission.queue
    }

    pub fn workflow(&self) -> String {
        self.record.submission.id.workflow(&self.record.submission.tenant)
    }

    pub fn attempt(&self) -> &AttemptState {
        &self.record.attempts[self.record.attempts.len() - 1].state
    }

    /// Whether the master with this number is the one in charge.
    pub fn is_current(&self, attempt: u32) -> bool {
        self.is_active() && attempt as usize == self.record.attempts.len()
    }

    /// The ID that a container of the current attempt has.
    pub fn container(&self, name: Name) -> ContainerId {
        let attempt = self.record.attempts.len() as u32;
        ContainerId { application: self.record.submission.id, attempt, name }
    }

    /// Decides the application, or begins another attempt.
    pub fn master_ended(&mut self, node: String, mut end: Exit, now: Duration) {
        if end == Exit::Succeeded && self.record.submission.context.is_yarn() {
            end = Exit::Failed("it exited without unregistering".into());
        }
        self.set_attempt(AttemptState::Over { node, end: end.clone() });
        let (Exit::Failed(why) | Exit::Interrupted(why)) = end else {
            return self.set_final_status(FinalStatus::Succeeded);
        };
        let Record { attempts, submission, .. } = &mut self.record;
        let has_failed =
            |it: &&Attempt| matches!(it.state, AttemptState::Over { end: Exit::Failed(_), .. });
        let failures = attempts.iter().filter(has_failed).count();
        if failures >= submission.max_attempts as usize || attempts.len() >= MAX_ATTEMPTS {
            let why =
                format!("its master has ended on attempt {}, the last: {why}", attempts.len());
            return self.set_final_status(FinalStatus::Failed(why));
        }
        attempts.push(Attempt::new(now));
        (self.record.progress, self.last_heartbeat, self.session) =
            (Progress::default(), None, None);
        self.ask_for_master(now);
    }

    /// Only the first final status counts.
    pub fn set_final_status(&mut self, mut final_status: FinalStatus) {
        if let FinalStatus::Failed(why) = &mut final_status {
            why.truncate(why.floor_char_boundary(MAX_REASON_BYTES));
        }
        if self.is_active() {
            self.record.phase = Phase::Ending { final_status };
            (self.pending, self.session) = (Vec::new(), None);
        }
    }

    pub fn finish(&mut self, now: Duration) {
        if let Phase::Ending { final_status } = &self.record.phase {
            self.record.phase =
                Phase::Ended { final_status: final_status.clone(), at_ms: millis(now) };
            self.record.progress.tasks.clear();
        }
    }

    pub fn set_attempt(&mut self, state: AttemptState) {
        let last = self.record.attempts.len() - 1;
        self.record.attempts[last].state = state;
    }

    pub fn registration_mut(&mut self) -> &mut Option<Registration> {
        let last = self.record.attempts.len() - 1;
        &mut self.record.attempts[last].registration
    }

    fn ask_for_master(&mut self, now: Duration) {
        let Record { submission, attempts, .. } = &self.record;
        let mut ask =
            Ask::anywhere(Name::master(), submission.command.clone(), submission.resources);
        for attempt in attempts {
            if let AttemptState::Over { node, .. } = &attempt.state {
                ask.avoid.push(node.clone());
            }
        }
        self.pending = vec![Pending::new(ask, now)];
    }
}
