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
use tenantry_yarn::messages::{Ask, Verdict};
use tenantry_yarn::status::Progress;
use tenantry_yarn::{Liaison, Surroundings};

use self::tracker::{Tracker, Wish};
use self::uber::Uber;
use crate::protocol::{Assignment, Description, TASK};
use crate::settings::Tuning;

pub fn run() -> Result<()> {
    let (description, here) = (Description::read()?, Surroundings::find()?);
    let (liaison, store) = (Liaison::new(&here), here.store());
    if commit::is_done(&description, &store)? {
        return Ok(liaison.conclude(Verdict::Succeeded, Progress::default())?);
    }
    if here.attempt > 1 {
        commit::remove_side_files(&description, &store)?;
    }
    let splits = serde_json::from_reader(BufReader::new(store.open(&description.splits())?))?;
    let tuning = Tuning::of(&description.settings)?;
    let tracker = Arc::new(Mutex::new(Tracker::new(splits, tuning.clone(), here.attempt)));
    let (wake, woken) = mpsc::sync_channel(1);
    let address = server::start(&here, tracker.clone(), wake)?;

    let maps = tracker.lock().maps();
    let ask = |Wish { attempt, split, resources, hosts, avoid, is_placed }| {
        let assignment =
            serde_json::to_string(&Assignment { master: address.clone(), attempt, split, maps })?;
        let command =
            description.program.iter().cloned().chain([TASK.into(), assignment]).collect();
        anyhow::Ok(Ask { name: attempt.name(), command, resources, hosts, avoid, is_placed })
    };
    let (began, mut uber) =
        (Instant::now(), description.is_uber.then(|| Uber::on(here.node.clone())));
    let outcome = loop {
        let mut state = tracker.lock();
        state.advance(began.elapsed());
        if let Some(outcome) = state.outcome() {
            break outcome;
        }
        let (wishes, progress) = (state.wishes(), state.progress());
        drop(state);
        let asks = wishes.into_iter().map(ask).collect::<Result<Vec<_>>>()?;
        let placements = match &mut uber {
            Some(uber) => {
                liaison.exchange(Vec::new(), progress).map(|_| uber.exchange(&asks))??
            }
            None => liaison.exchange(asks, progress)?,
        };
        tracker.lock().observe(placements);
        woken.recv_timeout(Liaison::PACE).ok();
    };
    let winners = tracker.lock().winners();
    let outcome = outcome.and_then(|()| {
        commit::commit(&description, &store, &winners, tuning).map_err(|why| format!("{why:#}"))
    });
    let progress = tracker.lock().progress();
    Ok(liaison.conclude(outcome.map_or_else(Verdict::Failed, |()| Verdict::Succeeded), progress)?)
}
