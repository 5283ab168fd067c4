//! Moving a daemon's children into the workflows that it started them for.

use std::convert::Infallible;

use anyhow::Context;
use procfs::process::Process;
use tenantry_api::v1::AttachRequest;
use tenantry_api::v1::attach_request::Target;
use tenantry_meter_link::messages::Child;
use tenantry_model::Workflow;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::{Duration, sleep};

use super::Peer;
use crate::host::cgroupfs::{self, Pid};
use crate::local::Call;

/// The most processes that are moved for one child. Those that it starts later need no moving.
const MAX_DESCENDANTS: usize = 256;
/// After each child, since looking for it takes a read for each thread, and moving it a round.
const PAUSE: Duration = Duration::from_millis(5);

pub async fn adopt_all(
    daemon: &Peer,
    mut children: mpsc::Receiver<Child>,
    calls: &mpsc::Sender<Call>,
) -> anyhow::Result<Infallible> {
    loop {
        sleep(PAUSE).await;
        let Child { pid, workflow } = children.recv().await.context("the connection was closed")?;
        let parent = daemon.pid;
        let child = spawn_blocking(move || find_child(parent, pid)).await?;
        // A child may well have ended by now.
        let (Some(child), Ok(workflow)) = (child, Workflow::chosen(&workflow)) else {
            continue;
        };
        let mut descendants = vec![child];
        for _ in 0..MAX_DESCENDANTS {
            let Some(pid) = descendants.pop() else { break };
            if cgroupfs::cgroup_of(pid, None).as_ref() == Some(&daemon.path) {
                let target = Some(Target::Caller(pid));
                let (reply, moved) = oneshot::channel();
                calls
                    .send((AttachRequest { workflow: Some(workflow.to_string()), target }, reply))
                    .await?;
                if let Err(why) = moved.await?
                    && cgroupfs::cgroup_of(pid, None).is_some()
                {
                    tracing::warn!("a child of {} stays outside {workflow}: {why:#}", daemon.name);
                }
                descendants.extend(children_of(pid));
            }
        }
    }
}

/// The child that `parent` knows by `pid`, in whichever PID namespace they are.
fn find_child(parent: Pid, pid: Pid) -> Option<Pid> {
    let numbers = |of: Pid| Process::new(of.try_into().ok()?).ok()?.status().ok()?.nspid;
    let level = numbers(parent)?.len().checked_sub(1)?;
    let is_it = |child: &Pid| match level {
        0 => *child == pid,
        _ => numbers(*child).is_some_and(|own| own.get(level) == Some(&pid.cast_signed())),
    };
    children_of(parent).into_iter().find(is_it)
}

fn children_of(parent: Pid) -> Vec<Pid> {
    let threads = Process::new(parent.cast_signed()).and_then(|process| process.tasks());
    threads.into_iter().flatten().flatten().flat_map(|thread| thread.children()).flatten().collect()
}
