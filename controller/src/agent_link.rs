//! The way to one agent for all but its desired state. Queries take it without the core.

use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tenantry_api::v1::answer_envelope::Outcome;
use tenantry_api::v1::command::Part;
use tenantry_api::v1::{AnswerEnvelope, DecisionRow, DecisionsReply, Query};
use tenantry_model::Label;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

const MAX_QUEUED_COMMANDS: usize = 32;
const DISCONNECTED: &str = "the agent has disconnected";

pub struct AgentLink {
    pub host: Label,
    commands: mpsc::Sender<Part>,
    /// None once the stream has ended.
    pending: Mutex<Option<Pending>>,
}

#[derive(Default)]
struct Pending {
    last_id: u64,
    answers: HashMap<u64, oneshot::Sender<Outcome>>,
}

impl AgentLink {
    /// Also returns what is to go down the stream.
    pub fn new(host: Label) -> (Self, mpsc::Receiver<Part>) {
        let (commands, receiver) = mpsc::channel(MAX_QUEUED_COMMANDS);
        (Self { host, commands, pending: Some(Pending::default()).into() }, receiver)
    }

    /// They are dropped if the agent does not keep up.
    pub fn send_decisions(&self, decisions: Vec<DecisionRow>) {
        self.commands.try_send(Part::Decisions(DecisionsReply { decisions, period: None })).ok();
    }

    /// The encoded `Answer`, or why there is none.
    pub async fn ask(&self, query: Query, deadline: Instant) -> Result<Vec<u8>, String> {
        let (sender, answer) = oneshot::channel();
        let id = self.pending.lock().as_mut().map(|pending| {
            pending.answers.retain(|_, waiting| !waiting.is_closed());
            pending.last_id += 1;
            pending.answers.insert(pending.last_id, sender);
            pending.last_id
        });
        let timeout = deadline.saturating_duration_since(Instant::now());
        let query =
            Query { id: id.ok_or(DISCONNECTED)?, timeout_ms: timeout.as_millis() as u64, ..query };
        if timeout == Duration::ZERO {
            return Err("there was no time left to ask the agent".into());
        }
        self.commands.try_send(Part::Query(query)).map_err(|_| "the agent is busy")?;
        match timeout_at(deadline, answer).await {
            Ok(Ok(Outcome::Answer(bytes))) => Ok(bytes),
            Ok(Ok(Outcome::Error(why))) => Err(format!("the agent cannot answer: {why}")),
            Ok(Err(_)) => Err(DISCONNECTED.into()),
            Err(_) => Err("the agent has not answered in time".into()),
        }
    }

    pub fn on_answer(&self, AnswerEnvelope { id, outcome }: AnswerEnvelope) {
        let waiting = self.pending.lock().as_mut().and_then(|pending| pending.answers.remove(&id));
        waiting.zip(outcome).map(|(waiting, outcome)| waiting.send(outcome));
    }

    /// Fails the queries under way, and any later ones.
    pub fn close(&self) {
        self.pending.lock().take();
    }
}
