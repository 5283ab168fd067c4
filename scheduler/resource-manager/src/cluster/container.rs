//! The state machine of a container.
//!
//! ```text
//! Granted ──its node has it──▶ Running ──▶ Ended
//!    └─────────────┴──▶ Stopping ──its node has let go──▶ Ended
//! ```

use std::time::Duration;

use tenantry_yarn::Resources;
use tenantry_yarn::messages::Exit;

pub struct Container {
    pub node: String,
    pub resources: Resources,
    pub granted_at: Duration,
    pub state: State,
}

#[derive(Debug, PartialEq)]
pub enum State {
    /// Its node is told to start it, with each heartbeat until it does.
    Granted {
        command: Vec<String>,
    },
    Running,
    Stopping {
        is_preempted: bool,
    },
    /// It is kept until its master has seen this.
    Ended(Exit),
}

impl Container {
    /// Whether it holds resources on its node.
    pub fn is_live(&self) -> bool {
        !matches!(self.state, State::Ended(_))
    }

    /// Whether it counts towards its owner's share.
    pub fn is_wanted(&self) -> bool {
        matches!(self.state, State::Granted { .. } | State::Running)
    }

    pub fn stop(&mut self, is_preempted: bool) {
        if self.is_wanted() {
            self.state = State::Stopping { is_preempted };
        }
    }

    /// Follows its node, which has it running, has it ended, or has not got it. Returns the end, if
    /// this is where it ends.
    pub fn observe(&mut self, seen: Option<Option<&Exit>>) -> Option<Exit> {
        let end = match (&self.state, seen) {
            (State::Ended(_), _) | (State::Granted { .. }, None) => return None,
            (State::Granted { .. }, Some(None)) => {
                self.state = State::Running;
                return None;
            }
            (_, Some(None)) => return None,
            (_, Some(Some(Exit::Succeeded))) => Exit::Succeeded,
            (State::Stopping { is_preempted: true }, _) => {
                Exit::Interrupted("it was preempted for another queue".into())
            }
            (_, Some(Some(end))) => end.clone(),
            (_, None) => Exit::Interrupted("its node no longer has it".into()),
        };
        self.state = State::Ended(end.clone());
        Some(end)
    }
}
