//! The state machine of a container, whoever starts it.
//!
//! ```text
//! Granted ──its node has it──▶ Running ──▶ Ended
//!    └─────────────┴──▶ Stopping ──its node has let go──▶ Ended
//! ```

use std::time::Duration;

use tenantry_yarn::messages::{Completion, Exit};
use tenantry_yarn::status::LiveContainer;
use tenantry_yarn::{ContainerId, Resources, exit_code};

use super::millis;

/// As in YARN. A grant that has not been started by then is taken back.
pub const START_TIMEOUT: Duration = Duration::from_secs(600);

pub struct Container {
    pub node: String,
    pub resources: Resources,
    pub granted_at: Duration,
    pub state: State,
}

#[derive(Debug, PartialEq)]
pub enum State {
    /// If its ask had a command, each heartbeat response tells its node to start that. If not, its
    /// master takes a container token to the node.
    Granted {
        command: Vec<String>,
    },
    Running,
    Stopping(StopCause),
    /// It is kept until its master has seen this.
    Ended {
        exit: Exit,
        code: i32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StopCause {
    Released,
    Preempted,
    NeverStarted,
}

impl StopCause {
    fn end(self) -> (Exit, i32) {
        let (why, code) = match self {
            Self::Released => ("it was released", exit_code::ABORTED),
            Self::Preempted => ("it was preempted for another queue", exit_code::PREEMPTED),
            Self::NeverStarted => ("it was not started in ten minutes", exit_code::ABORTED),
        };
        (Exit::Interrupted(why.into()), code)
    }
}

impl Container {
    /// Whether it holds resources on its node.
    pub fn is_live(&self) -> bool {
        !matches!(self.state, State::Ended { .. })
    }

    /// Whether it counts towards its owner's share.
    pub fn is_wanted(&self) -> bool {
        matches!(self.state, State::Granted { .. } | State::Running)
    }

    pub fn describe(&self, id: &ContainerId) -> LiveContainer {
        let (node, granted_ms) = (self.node.clone(), millis(self.granted_at));
        LiveContainer { id: id.clone(), node, resources: self.resources, granted_ms }
    }

    pub fn stop(&mut self, cause: StopCause) {
        if self.is_wanted() {
            self.state = State::Stopping(cause);
        }
    }

    pub fn expire(&mut self, now: Duration) {
        if matches!(self.state, State::Granted { .. }) && now - self.granted_at > START_TIMEOUT {
            self.stop(StopCause::NeverStarted);
        }
    }

    /// Follows its node, which has it running, has it ended, or has not got it. Returns the end, if
    /// this is where it ends.
    pub fn observe(&mut self, seen: Option<Option<&Completion>>) -> Option<Exit> {
        let (exit, code) = match (&self.state, seen) {
            (State::Ended { .. }, _) | (State::Granted { .. }, None) => return None,
            (State::Granted { .. }, Some(None)) => {
                self.state = State::Running;
                return None;
            }
            (_, Some(None)) => return None,
            (_, Some(Some(Completion { exit: Exit::Succeeded, .. }))) => (Exit::Succeeded, 0),
            (State::Stopping(cause), _) => cause.end(),
            (_, Some(Some(end))) => (end.exit.clone(), end.code),
            (_, None) => {
                (Exit::Interrupted("its node no longer has it".into()), exit_code::ABORTED)
            }
        };
        self.state = State::Ended { exit: exit.clone(), code };
        Some(exit)
    }
}
