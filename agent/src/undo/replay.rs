//! Undoing a journal, whether its agent is dead, stuck or healthy.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Context;
use tenantry_service::DataDir;

use super::{ALIVE, JOURNALS, Record};
use crate::host::{self, entries};

/// An agent that is stopped while it holds the lock would never release it.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// Who replays. A living agent finds their mark, and so knows that its throttles are gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replayer {
    /// The agent seemed stuck. It sets its throttles again.
    Guardian,
    /// `tenantry release`. The agent keeps off the limits that it had.
    Operator,
}

impl Replayer {
    pub(super) fn mark(self, dir: &Path) -> PathBuf {
        dir.join(if self == Self::Operator { "released" } else { "lapsed" })
    }

    /// The operator's mark counts for more.
    pub(super) fn marked_in(dir: &Path) -> Option<Self> {
        [Self::Operator, Self::Guardian].into_iter().find(|replayer| replayer.mark(dir).exists())
    }
}

/// Undoes the throttles of every agent on this host, or of those of one data folder, and returns
/// how many changes that took.
pub fn release(data: Option<&DataDir>) -> anyhow::Result<usize> {
    host::require_root("undo throttles")?;
    // All are tried before the first failure is told.
    let outcomes: Vec<_> =
        journals(data)?.iter().map(|dir| replay(dir, Replayer::Operator)).collect();
    outcomes.into_iter().sum()
}

/// The journals that the agents of a data folder have left, or those of all agents.
pub(super) fn journals(data: Option<&DataDir>) -> anyhow::Result<Vec<PathBuf>> {
    let prefix = data.map(DataDir::fingerprint).transpose()?.unwrap_or_default();
    let is_wanted = |name: &str| name.starts_with(&prefix) && !name.starts_with('.');
    Ok(entries(JOURNALS)
        .filter(|dir| dir.file_name().and_then(|name| name.to_str()).is_some_and(is_wanted))
        .collect())
}

pub(super) fn replay(dir: &Path, replayer: Replayer) -> anyhow::Result<usize> {
    let Ok(lock) = File::open(dir) else { return Ok(0) };
    // The mark refuses new holders, so the lock comes free. It is set again once the lock is held, in
    // case the agent has acknowledged it meanwhile.
    let mark = || File::create(replayer.mark(dir)).map(drop);
    mark().ok();
    try_lock_for(&lock, LOCK_TIMEOUT);
    let is_alive = File::open(dir.join(ALIVE)).is_ok_and(|alive| alive.try_lock().is_err());
    if is_alive {
        mark().with_context(|| format!("cannot write in {}", dir.display()))?;
    }

    let mut records: Vec<_> =
        entries(dir).filter(|file| file.extension() == Some("json".as_ref())).collect();
    // They are undone from the end: by stage, and the newest of each stage first.
    records.sort();
    records
        .sort_by_cached_key(|file| Reverse(Record::load(file).map_or(0, |record| record.stage())));
    // A living agent keeps its records: it may be stopped between one and the write that follows.
    let finish = |file: &PathBuf| {
        undo(file)?;
        if !is_alive {
            fs::remove_file(file).ok();
        }
        Ok(())
    };
    let outcomes: Vec<_> = records.iter().rev().map(finish).collect();
    outcomes.into_iter().collect::<anyhow::Result<()>>()?;
    if !is_alive {
        fs::remove_dir_all(dir).ok();
    }
    Ok(records.len())
}

pub(super) fn undo(file: &Path) -> anyhow::Result<()> {
    match Record::load(file).and_then(|record| record.undo(file)) {
        // Unless somebody else got there first.
        Err(error) if file.exists() => Err(error.context("cannot undo a throttle")),
        _ => Ok(()),
    }
}

pub(super) fn try_lock_for(file: &File, timeout: Duration) {
    let deadline = Instant::now() + timeout;
    while file.try_lock().is_err() && Instant::now() < deadline {
        sleep(Duration::from_millis(10));
    }
}
