//! A job's master: it asks for containers, keeps track of the tasks in them, and commits the output.
//!
//! `tracker` decides everything, with no I/O and no clock. A master that replaces another starts
//! the job afresh, unless the output is committed already.

mod commit;
mod server;
mod speculation;
#[cfg(test)]
mod tests;
mod tracker;
mod uber;
mod view;

use std::io::BufReader;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use anyhow::Result;
use parking_lot::Mutex;
use tenantry_yarn::messages::{Ask, FinalStatus};
use tenantry_yarn::status::Progress;
use tenantry_yarn::{AmRmClient, ContainerEnv};

use self::tracker::{TaskRequest, Tracker};
use self::uber::Uber;
use crate::config::JobConfig;
use crate::protocol::{Assignment, Description, TASK};

pub fn run() -> Result<()> {
    let (description, env) = (Description::read()?, ContainerEnv::from_env()?);
    let (client, store) = (AmRmClient::new(&env), env.store());
    if commit::is_done(&description, &store)? {
        return Ok(client.unregister(FinalStatus::Succeeded, Progress::default())?);
    }
    if env.attempt > 1 {
        commit::remove_side_files(&description, &store)?;
    }
    let splits = serde_json::from_reader(BufReader::new(store.open(&description.splits())?))?;
    let config = JobConfig::of(&description.settings)?;
    let tracker = Arc::new(Mutex::new(Tracker::new(splits, config.clone(), env.attempt)));
    let (wake, woken) = mpsc::sync_channel(1);
    let address = server::start(&env, tracker.clone(), wake)?;

    let maps = tracker.lock().maps();
    let ask = |TaskRequest { attempt, split, resources, hosts, avoid, is_placed }| {
        let assignment =
            serde_json::to_string(&Assignment { master: address.clone(), attempt, split, maps })?;
        let command =
            description.program.iter().cloned().chain([TASK.into(), assignment]).collect();
        anyhow::Ok(Ask { name: attempt.name(), command, resources, hosts, avoid, is_placed })
    };
    let (began, mut uber) =
        (Instant::now(), description.is_uber.then(|| Uber::on(env.node.clone())));
    let outcome = loop {
        let mut state = tracker.lock();
        state.advance(began.elapsed());
        if let Some(outcome) = state.outcome() {
            break outcome;
        }
        let (requests, progress) = (state.requests(), state.progress());
        drop(state);
        let asks = requests.into_iter().map(ask).collect::<Result<Vec<_>>>()?;
        let placements = match &mut uber {
            Some(uber) => client.allocate(Vec::new(), progress).map(|_| uber.allocate(&asks))??,
            None => client.allocate(asks, progress)?,
        };
        tracker.lock().observe(placements);
        woken.recv_timeout(AmRmClient::HEARTBEAT_INTERVAL).ok();
    };
    let successes = tracker.lock().successes();
    let outcome = outcome.and_then(|()| {
        commit::commit(&description, &store, &successes, config).map_err(|why| format!("{why:#}"))
    });
    let progress = tracker.lock().progress();
    Ok(client.unregister(
        outcome.map_or_else(FinalStatus::Failed, |()| FinalStatus::Succeeded),
        progress,
    )?)
}
