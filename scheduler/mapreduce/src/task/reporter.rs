//! A task's heartbeats to its master.

use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;
use tenantry_rpc::Client;

use super::{Context, TaskCounter};
use crate::protocol::{INPUT_DONE, REPORT, Report};

const REPORT_INTERVAL: Duration = Duration::from_millis(500);
/// While a reducer still has map outputs to fetch.
const SHUFFLE_REPORT_INTERVAL: Duration = Duration::from_millis(100);
/// By then the master has been replaced, and this node has not been told.
const MASTER_TIMEOUT: Duration = Duration::from_secs(600);
/// The part of a reduce that is done when it has fetched its input.
const SHUFFLE_DONE: f64 = 1.0 / 3.0;

pub struct Reporter<'a> {
    context: &'a Context<'a>,
    master: Client,
    last_contact: Instant,
}

impl<'a> Reporter<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        Self {
            context,
            master: context.env.client(&context.assignment.master).for_job_master(),
            last_contact: Instant::now(),
        }
    }

    /// Reports until `work` is done, and then how it went. If the master wants no more, the process ends.
    pub fn report_while(mut self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let (finished, outcomes) = mpsc::sync_channel(1);
        std::thread::scope(|threads| {
            threads.spawn(move || {
                let mut outcome = None;
                while !(self.report(outcome.clone()) && outcome.is_some()) {
                    let is_shuffling =
                        self.context.assignment.split.is_none() && !self.has_fetched_all();
                    match outcomes.recv_timeout(if is_shuffling {
                        SHUFFLE_REPORT_INTERVAL
                    } else {
                        REPORT_INTERVAL
                    }) {
                        Ok(ended) => outcome = Some(ended),
                        Err(RecvTimeoutError::Timeout) => {}
                        Err(RecvTimeoutError::Disconnected) => std::thread::sleep(REPORT_INTERVAL),
                    }
                }
            });
            let outcome = work().map_err(|why| format!("{why:#}"));
            outcome.as_ref().inspect_err(|why| eprintln!("error: {why}")).ok();
            Ok(finished.send(outcome)?)
        })
    }

    /// Returns whether the master received it.
    fn report(&mut self, outcome: Option<Result<(), String>>) -> bool {
        let Context { assignment, env, counters, scheduler, .. } = self.context;
        let report = Report {
            attempt: assignment.attempt,
            node: env.node.clone(),
            done: self.done(),
            activity: counters.activity(),
            status: counters.status(),
            counters: counters.snapshot(),
            known_outputs: scheduler.known(),
            unfetchable: scheduler.unfetchable(),
            outcome,
        };
        match self.master.call_blocking(REPORT, &report) {
            Ok(outputs) => {
                scheduler.add_outputs(outputs);
                self.last_contact = Instant::now();
                true
            }
            Err(why) if why.is_transient() && self.last_contact.elapsed() < MASTER_TIMEOUT => false,
            Err(why) => {
                eprintln!("{why}");
                std::process::exit(1)
            }
        }
    }

    fn has_fetched_all(&self) -> bool {
        self.context.counters.get(TaskCounter::ShuffledMaps) >= self.context.assignment.maps.into()
    }

    fn done(&self) -> f64 {
        let Context { assignment, counters, .. } = self.context;
        let part = |done: u64, all: u64| (done as f64 / all.max(1) as f64).min(1.0);
        match &assignment.split {
            Some(split) if split.file.is_some() => {
                INPUT_DONE * part(counters.fetched.load(Ordering::Relaxed), split.length)
            }
            Some(split) => {
                INPUT_DONE * part(counters.get(TaskCounter::MapOutputBytes), split.length)
            }
            None => {
                let reduced = part(
                    counters.get(TaskCounter::ReduceInputBytes),
                    counters.get(TaskCounter::ShuffledBytes),
                );
                SHUFFLE_DONE * part(counters.get(TaskCounter::ShuffledMaps), assignment.maps.into())
                    + (INPUT_DONE - SHUFFLE_DONE) * reduced
            }
        }
    }
}
