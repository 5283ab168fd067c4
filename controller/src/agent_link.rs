//! Sends queries and decisions to one agent, and tracks its clock. Queries use it without the core.

use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tenantry_api::v1::answer_envelope::Outcome;
use tenantry_api::v1::command::Part;
use tenantry_api::v1::{AnswerEnvelope, DecisionRow, DecisionsReply, Query};
use tenantry_model::Label;
use tenantry_recorder::MAX_ANSWER_BYTES;
use tenantry_usage::UnixMs;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

const MAX_QUEUED_COMMANDS: usize = 32;
/// Clocks that differ by less count as equal.
const MIN_CLOCK_OFFSET_MS: u64 = 500;
const CLOCK_PERIOD: Duration = Duration::from_secs(5);
const DISCONNECTED: &str = "the agent has disconnected";

pub struct AgentLink {
    pub host: Label,
    commands: mpsc::Sender<Part>,
    /// None once the stream has ended.
    pending: Mutex<Option<Pending>>,
    clock: Mutex<ClockOffset>,
}

/// By how much an agent's clock is ahead. A delay makes that seem less, so the largest counts: of
/// this period, and of the one before.
struct ClockOffset {
    largest: [i64; 2],
    period_began: Instant,
}

#[derive(Default)]
struct Pending {
    last_id: u64,
    answers: HashMap<u64, oneshot::Sender<Outcome>>,
}

impl AgentLink {
    /// From the agent's hello, and when that came. Also returns what is to go down the stream.
    pub fn new(host: Label, sent_at: UnixMs, now: UnixMs) -> (Self, mpsc::Receiver<Part>) {
        let (commands, receiver) = mpsc::channel(MAX_QUEUED_COMMANDS);
        let clock = ClockOffset {
            largest: [sent_at.wrapping_sub(now) as i64; 2],
            period_began: Instant::now(),
        };
        (
            Self { host, commands, clock: clock.into(), pending: Some(Pending::default()).into() },
            receiver,
        )
    }

    /// Notes the time on a message.
    pub fn on_message(&self, sent_at: UnixMs, now: UnixMs) {
        let (mut clock, offset) = (self.clock.lock(), sent_at.wrapping_sub(now) as i64);
        if clock.period_began.elapsed() >= CLOCK_PERIOD {
            *clock =
                ClockOffset { largest: [offset, clock.largest[0]], period_began: Instant::now() };
        }
        clock.largest[0] = clock.largest[0].max(offset);
    }

    pub fn clock_offset_ms(&self) -> i64 {
        let [newer, older] = self.clock.lock().largest;
        let offset = newer.max(older).max(-i64::MAX);
        if offset.unsigned_abs() < MIN_CLOCK_OFFSET_MS { 0 } else { offset }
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
        let query = Query {
            id: id.ok_or(DISCONNECTED)?,
            clock_offset_ms: self.clock_offset_ms(),
            timeout_ms: timeout.as_millis() as u64,
            ..query
        };
        if timeout == Duration::ZERO {
            return Err("there was no time left to ask the agent".into());
        }
        self.commands.try_send(Part::Query(query)).map_err(|_| "the agent is busy")?;
        match timeout_at(deadline, answer).await {
            Ok(Ok(Outcome::Answer(bytes))) if bytes.len() <= MAX_ANSWER_BYTES => Ok(bytes),
            Ok(Ok(Outcome::Answer(_))) => Err("the agent's answer is too large".into()),
            Ok(Ok(Outcome::Error(why))) => Err(format!("the agent cannot answer: {why:.500}")),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn late_messages_do_not_pass_for_a_clock_that_is_behind() {
        let offset_after = |sent: &[UnixMs]| {
            let (link, _) = AgentLink::new("a1".parse().unwrap(), sent[0], 100_000);
            sent.iter().for_each(|at| link.on_message(*at, 100_000));
            link.clock_offset_ms()
        };
        assert_eq!(offset_after(&[99_990, 98_000, 97_000, 96_000, 95_000, 94_000]), 0);
        assert_eq!(offset_after(&[40_000, 39_000]), -60_000);
    }
}
