//! A task's heartbeats to its master.

use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;
use tenantry_yarn::{CallError, Client};

use super::{Context, Figure};
use crate::protocol::{MapOutput, READ, Report};

const EVERY: Duration = Duration::from_millis(500);
/// While a reducer has maps to hear of.
const EAGERLY: Duration = Duration::from_millis(100);
/// By then the master has been replaced, and this node has not been told.
const GIVE_UP_AFTER: Duration = Duration::from_secs(600);
/// The part of a reduce that is done when it has fetched its input.
const FETCHED: f64 = 1.0 / 3.0;

pub struct Reporter<'a> {
    context: &'a Context<'a>,
    master: Client,
    heard_at: Instant,
}

impl<'a> Reporter<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        Self {
            context,
            master: context.here.master(&context.assignment.master),
            heard_at: Instant::now(),
        }
    }

    /// Reports until `work` is done, and then how it went. If the master wants no more, the process ends.
    pub fn accompany(mut self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let (finished, outcomes) = mpsc::sync_channel(1);
        std::thread::scope(|threads| {
            threads.spawn(move || {
                let mut outcome = None;
                while !(self.report(outcome.clone()) && outcome.is_some()) {
                    let is_eager =
                        self.context.assignment.split.is_none() && !self.has_fetched_all();
                    match outcomes.recv_timeout(if is_eager { EAGERLY } else { EVERY }) {
                        Ok(ended) => outcome = Some(ended),
                        Err(RecvTimeoutError::Timeout) => {}
                        Err(RecvTimeoutError::Disconnected) => std::thread::sleep(EVERY),
                    }
                }
            });
            let outcome = work().map_err(|why| format!("{why:#}"));
            outcome.as_ref().inspect_err(|why| eprintln!("error: {why}")).ok();
            Ok(finished.send(outcome)?)
        })
    }

    /// Returns whether it was heard.
    fn report(&mut self, outcome: Option<Result<(), String>>) -> bool {
        let Context { assignment, here, tally, board, .. } = self.context;
        let report = Report {
            attempt: assignment.attempt,
            node: here.node.clone(),
            done: self.done(),
            activity: tally.activity(),
            status: tally.status(),
            counters: tally.counters(),
            known_outputs: board.known(),
            unfetchable: board.unfetchable(),
            outcome,
        };
        let reply: Result<Vec<MapOutput>, CallError> = self.master.post("reports", &report);
        match reply {
            Ok(outputs) => {
                board.post(outputs);
                self.heard_at = Instant::now();
                true
            }
            Err(why) if why.is_passing() && self.heard_at.elapsed() < GIVE_UP_AFTER => false,
            Err(why) => {
                eprintln!("{why}");
                std::process::exit(1)
            }
        }
    }

    fn has_fetched_all(&self) -> bool {
        self.context.tally.get(Figure::ShuffledMaps) >= self.context.assignment.maps.into()
    }

    fn done(&self) -> f64 {
        let Context { assignment, tally, .. } = self.context;
        let part = |done: u64, all: u64| (done as f64 / all.max(1) as f64).min(1.0);
        match &assignment.split {
            Some(split) if split.file.is_some() => {
                READ * part(tally.fetched.load(Ordering::Relaxed), split.length)
            }
            Some(split) => READ * part(tally.get(Figure::MapOutputBytes), split.length),
            None => {
                let reduced =
                    part(tally.get(Figure::ReduceInputBytes), tally.get(Figure::ShuffledBytes));
                FETCHED * part(tally.get(Figure::ShuffledMaps), assignment.maps.into())
                    + (READ - FETCHED) * reduced
            }
        }
    }
}
