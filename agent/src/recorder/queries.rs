//! What controllers ask of the recorder.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures_util::StreamExt;
use prost::Message;
use tenantry_api::time;
use tenantry_api::v1::answer_envelope::Outcome;
use tenantry_api::v1::{AnswerEnvelope, DecisionRow, Query};
use tenantry_model::Label;
use tenantry_recorder::MAX_ANSWER_BYTES;
use tenantry_usage::Span;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio_stream::wrappers::ReceiverStream;

use super::Stores;

/// So one long query holds up no short one, and queries take two cores at most.
const MAX_RUNNING: usize = 2;
const MAX_TIMEOUT: Duration = Duration::from_secs(30);

pub enum Request {
    /// With when it came, and where its answer goes.
    Query(Query, Instant, mpsc::Sender<AnswerEnvelope>),
    Keep(Vec<DecisionRow>),
}

pub async fn serve(requests: mpsc::Receiver<Request>, host: Label, stores: Stores) {
    let handle = async |request| match request {
        Request::Keep(decisions) => {
            for decision in decisions {
                let span = time::unix_ms(&decision.time).map(|at| Span::ending_at(at + 1, 1));
                span.inspect(|span| stores.decisions.append(*span, [&decision]));
            }
        }
        Request::Query(query, received_at, answers) => {
            let (id, host, stores) = (query.id, host.clone(), stores.clone());
            let deadline = received_at + Duration::from_millis(query.timeout_ms).min(MAX_TIMEOUT);
            let answered = spawn_blocking(move || answer(&query, &host, &stores, deadline)).await;
            let outcome = match answered.context("the query has failed").flatten() {
                Ok(bytes) => Outcome::Answer(bytes),
                Err(error) => Outcome::Error(format!("{error:#}")),
            };
            answers.try_send(AnswerEnvelope { id, outcome: Some(outcome) }).ok();
        }
    };
    ReceiverStream::new(requests).for_each_concurrent(MAX_RUNNING, handle).await;
}

fn answer(
    query: &Query,
    host: &Label,
    stores: &Stores,
    deadline: Instant,
) -> anyhow::Result<Vec<u8>> {
    let answer =
        tenantry_recorder::answer(query, host, (&stores.series, &stores.decisions), deadline)?;
    ensure!(answer.encoded_len() <= MAX_ANSWER_BYTES, "its answer is too large; name a workflow");
    Ok(answer.encode_to_vec())
}
