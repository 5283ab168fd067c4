//! Following an application to its end, and telling the user how it goes.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Context;
use tenantry_rpc::Client;

use crate::status::{State, Status};
use crate::{ApplicationId, calls};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_OUTAGE: Duration = Duration::from_secs(900);

/// Waits for an application's end, through an outage of the resource manager too. `on_update` gets each
/// update once.
pub fn follow(
    client: &Client,
    id: ApplicationId,
    mut on_update: impl FnMut(&str),
) -> anyhow::Result<Status> {
    let (mut reported, mut last_contact) = (BTreeMap::new(), Instant::now());
    loop {
        match client.call_blocking(calls::STATUS, &id) {
            Ok(status) => {
                for (topic, text) in updates(&status) {
                    if reported.insert(topic, text.clone()).as_ref() != Some(&text) {
                        on_update(&text);
                    }
                }
                if status.state.is_final() {
                    return Ok(status);
                }
                last_contact = Instant::now();
            }
            Err(why) if why.is_transient() && last_contact.elapsed() < MAX_OUTAGE => {}
            Err(why) => return Err(why).with_context(|| format!("cannot follow {}", id.job())),
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn updates(status: &Status) -> Vec<((&'static str, usize), String)> {
    let (progress, mut updates) = (&status.progress, Vec::new());
    let replaced = status.attempts.len().saturating_sub(1);
    for (at, attempt) in status.attempts.iter().enumerate().take(replaced) {
        if let Some(why) = &attempt.failure {
            updates.push((("master", at), format!("Starting another master: {why}")));
        }
    }
    updates.extend(
        progress
            .diagnostics
            .iter()
            .enumerate()
            .map(|(at, text)| (("diagnostic", at), text.clone())),
    );
    updates.extend(
        status.message.clone().filter(|_| !status.state.is_final()).map(|text| (("wait", 0), text)),
    );
    let stages =
        progress.stages.iter().map(|(stage, done)| format!(" {stage} {}%", (done * 100.0).floor()));
    updates.extend((!progress.stages.is_empty()).then(|| (("stages", 0), stages.collect())));
    updates
}

/// Why an application has not succeeded, in one or more lines. Control characters are escaped.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct JobFailure(pub String);

impl Status {
    /// Of an application that has ended.
    pub fn outcome(&self) -> anyhow::Result<()> {
        let how = match (self.state, &self.message) {
            (State::Finished, _) => return Ok(()),
            (_, Some(why)) => format!("has failed: {}", escape_controls(why)),
            (_, None) => "was killed".into(),
        };
        Err(JobFailure(format!("{} {how}", self.id.job())).into())
    }

    /// Its counters, laid out as Hadoop prints them.
    pub fn counter_lines(&self) -> String {
        let counters = &self.progress.counters;
        let mut text = format!("Counters: {}", counters.values().map(BTreeMap::len).sum::<usize>());
        for (group, names) in counters {
            text += &format!("\n\t{group}");
            text.extend(names.iter().map(|(name, count)| format!("\n\t\t{name}={count}")));
        }
        text
    }
}

/// What a container wrote, with its lines and tabs but with other control characters escaped.
pub fn escape_controls(text: &str) -> String {
    let is_harmless = |c: char| !c.is_control() || c == '\n' || c == '\t';
    text.chars()
        .map(|c| if is_harmless(c) { c.into() } else { c.escape_default().to_string() })
        .collect()
}

/// Writes a message that may have several lines.
pub fn print_message(text: &str) {
    writeln!(std::io::stderr(), "{}", escape_controls(text)).ok();
}
