//! A submitter's side: handing an application in, and following it to its end.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::Args;
use tenantry_model::Workflow;

use crate::messages::{Setting, Submission};
use crate::status::{State, Status};
use crate::store::{Store, Url};
use crate::{ApplicationId, CallError, Client, Refusal, Resources, Session, check_tenant};

const LOOK_EVERY: Duration = Duration::from_millis(100);
const OUTAGE: Duration = Duration::from_secs(900);
const MASTER_ATTEMPTS: u32 = 2;

/// The flags that every way of submitting has.
#[derive(Args, Clone)]
pub struct Terms {
    /// Run it below this workflow [default: the user's name]
    #[arg(short, long, env = "TENANTRY_WORKFLOW", value_name = "NAME", value_parser = Workflow::chosen)]
    pub workflow: Option<Workflow>,
    /// The queue in which it competes for room [default: default]
    #[arg(long, value_name = "NAME")]
    pub queue: Option<String>,
    /// Print its ID, and do not wait for it
    #[arg(long, alias = "background")]
    pub detach: bool,
}

/// An application that has an ID, and is yet to be submitted.
pub struct Draft {
    /// To be filled in.
    pub submission: Submission,
    /// The store, in the application's workflow.
    pub store: Store,
    client: Client,
}

impl Draft {
    /// For a master that runs `command`.
    pub fn new(
        session: &Session,
        terms: &Terms,
        kind: &str,
        name: &str,
        command: Vec<String>,
    ) -> anyhow::Result<Self> {
        let (client, tenant) = (session.writer()?, session.tenant(terms.workflow.as_ref()));
        let id = client.new_id()?;
        check_tenant(&tenant, id)?;
        let store = session.store(Some(id.workflow(&tenant)));
        let name_node = session.name_node().map(|address| format!("hdfs://{address}"));
        let environment =
            name_node.into_iter().map(|url| ("TENANTRY_NAME_NODE".into(), url)).collect();
        let submission = Submission {
            id,
            name: name[..name.floor_char_boundary(255)].into(),
            kind: kind.into(),
            tenant,
            queue: terms.queue.clone().unwrap_or_else(|| "default".into()),
            max_attempts: MASTER_ATTEMPTS,
            command,
            resources: Resources::MASTER,
            setting: Setting { user: session.user.clone(), environment, files: BTreeMap::new() },
            scratch: None,
        };
        Ok(Self { submission, store, client })
    }

    /// Gives it a scratch directory that is hidden in `parent`.
    pub fn scratch_in(&mut self, parent: &Url) -> anyhow::Result<Url> {
        let scratch = parent.join(&format!(".{}", self.submission.id.job()));
        self.store.make_directory(parent, 0o755)?;
        self.store.make_directory(&scratch, 0o700)?;
        Ok(self.submission.scratch.insert(scratch).clone())
    }

    /// Unless it is refused, the scratch directory is the resource manager's to delete.
    pub fn submit(mut self) -> anyhow::Result<ApplicationId> {
        let (id, outcome) = (self.submission.id, self.client.submit(&self.submission));
        // A standby may be the leader that took it, and then lost its quorum.
        if let Err(CallError::Refused(refusal @ Refusal { is_standby: false, .. })) = outcome {
            return Err(refusal.into());
        }
        self.submission.scratch = None;
        outcome
            .map(|()| id)
            .with_context(|| format!("{} may or may not run; see `tenantry job list`", id.job()))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.submission.scratch.iter().for_each(|scratch| drop(self.store.delete(scratch)));
    }
}

/// Waits for an application's end, through an outage of the resource manager too. `tell` gets each
/// piece of news once.
pub fn follow(
    client: &Client,
    id: ApplicationId,
    mut tell: impl FnMut(&str),
) -> anyhow::Result<Status> {
    let (mut told, mut heard_at) = (BTreeMap::new(), Instant::now());
    loop {
        match client.status(id) {
            Ok(status) => {
                for (topic, text) in news(&status) {
                    if told.insert(topic, text.clone()).as_ref() != Some(&text) {
                        tell(&text);
                    }
                }
                if status.state.is_final() {
                    return Ok(status);
                }
                heard_at = Instant::now();
            }
            Err(why) if why.is_passing() && heard_at.elapsed() < OUTAGE => {}
            Err(why) => return Err(why).with_context(|| format!("cannot follow {}", id.job())),
        }
        std::thread::sleep(LOOK_EVERY);
    }
}

fn news(status: &Status) -> Vec<((&'static str, usize), String)> {
    let (progress, mut news) = (&status.progress, Vec::new());
    for (at, attempt) in status.attempts.iter().enumerate().rev().skip(1).rev() {
        news.extend(
            attempt
                .failure
                .iter()
                .map(|why| (("master", at), format!("Starting another master: {why}"))),
        );
    }
    news.extend(
        progress.setbacks.iter().enumerate().map(|(at, text)| (("setback", at), text.clone())),
    );
    news.extend(
        status.message.clone().filter(|_| !status.state.is_final()).map(|text| (("wait", 0), text)),
    );
    let stages =
        progress.stages.iter().map(|(stage, done)| format!(" {stage} {}%", (done * 100.0).floor()));
    news.extend((!progress.stages.is_empty()).then(|| (("stages", 0), stages.collect())));
    news
}

/// Why an application has not succeeded, in one or more [`legible`] lines.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct JobFailure(pub String);

impl Status {
    /// Of an application that has ended.
    pub fn outcome(&self) -> anyhow::Result<()> {
        let how = match (self.state, &self.message) {
            (State::Finished, _) => return Ok(()),
            (_, Some(why)) => format!("has failed: {}", legible(why)),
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

/// What a container wrote, with its lines and tabs but nothing that could steer a terminal.
pub fn legible(text: &str) -> String {
    let is_harmless = |c: char| !c.is_control() || c == '\n' || c == '\t';
    text.chars()
        .map(|c| if is_harmless(c) { c.into() } else { c.escape_default().to_string() })
        .collect()
}

/// Writes a message that may have several lines.
pub fn tell(text: &str) {
    writeln!(std::io::stderr(), "{}", legible(text)).ok();
}

/// Parses `NAME=VALUE`.
pub fn assignment(text: &str) -> anyhow::Result<(String, String)> {
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| !name.trim().is_empty())
        .context("write NAME=VALUE")?;
    Ok((name.trim().into(), value.into()))
}
