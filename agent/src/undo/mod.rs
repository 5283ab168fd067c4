//! Cgroup settings outlive every process, so each change is preceded by a record of how to undo it.
//!
//! Every run of an agent has a journal: a folder under `/run`, which is gone after a reboot just as
//! the settings are. The agent replays it when it stops. If it cannot, its guardian does, or
//! `tenantry release`, or the next agent. Replaying twice is harmless.

mod guardian;
mod network_queue;
mod record;
mod replay;
mod stopped_backends;

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Context;
use parking_lot::Mutex;
use tenantry_service::DataDir;
use tokio::sync::Notify;

use self::guardian::Guardian;
pub use self::guardian::guard;
pub use self::network_queue::NetworkQueue;
pub use self::record::Record;
pub use self::replay::{Replayer, release};
pub use self::stopped_backends::StoppedBackends;

const JOURNALS: &str = "/run/tenantry";
/// Locked for as long as the agent lives.
const ALIVE: &str = "alive";

/// A record's place in the journal. Later ones are undone first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry(u64);

/// A handle for each thread that changes the host.
#[derive(Clone)]
pub struct Journal {
    dir: Arc<Path>,
    last: Arc<AtomicU64>,
    /// The journals of earlier agents that have yet to be undone.
    earlier: Arc<Mutex<Vec<PathBuf>>>,
}

/// A shared lock on the journal, needed to change the host. A replay waits until all are dropped.
pub struct UndoLock<'a> {
    journal: &'a Journal,
    _lock: File,
}

/// The agent's side of a journal's life: it shows that the agent is healthy, and learns of replays.
pub struct Heartbeat {
    dir: Arc<Path>,
    guardian: Guardian,
    watchdog: Arc<Notify>,
    alive: File,
}

impl Journal {
    /// Undoes what earlier agents of this data folder left, and starts a journal and its guardian.
    pub fn start(data: &DataDir, watchdog: Arc<Notify>) -> anyhow::Result<(Self, Heartbeat)> {
        let earlier = Arc::new(Mutex::new(replay::journals(Some(data))?));
        undo_earlier(&earlier).unwrap_or_else(|error| tracing::warn!("{error:#}"));
        // Made under another name, so that `release` does not take it for a dead agent's.
        let name = format!("{}-{:08x}", data.fingerprint()?, fastrand::u32(..));
        let (staging, dir) =
            (Path::new(JOURNALS).join(format!(".{name}")), Path::new(JOURNALS).join(name));
        let create = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&staging)?;
            let alive = File::create(staging.join(ALIVE))?;
            alive.lock()?;
            fs::rename(&staging, &dir).map(|()| alive)
        };
        let alive = create().with_context(|| format!("cannot make {}", dir.display()))?;
        let (guardian, dir) = (Guardian::spawn(&dir)?, Arc::<Path>::from(dir));
        let journal = Self { dir: dir.clone(), last: Arc::default(), earlier };
        Ok((journal, Heartbeat { dir, guardian, watchdog, alive }))
    }

    /// Retries the journals that could not be undone at the start. Until they are, their settings
    /// would be taken for the cgroups' owners'.
    pub fn undo_earlier(&self) -> anyhow::Result<()> {
        undo_earlier(&self.earlier)
    }

    /// None from the start of a replay until the agent has [acknowledged](Heartbeat::acknowledge)
    /// it, so that nothing puts back what was undone on purpose. Hold it briefly.
    pub fn try_lock(&self) -> anyhow::Result<Option<UndoLock<'_>>> {
        let cannot_lock = || format!("cannot lock {}", self.dir.display());
        let lock = File::open(&self.dir).with_context(cannot_lock)?;
        let is_free = match lock.try_lock_shared() {
            Err(fs::TryLockError::Error(error)) => return Err(error).with_context(cannot_lock),
            locked => locked.is_ok() && Replayer::marked_in(&self.dir).is_none(),
        };
        Ok(is_free.then_some(UndoLock { journal: self, _lock: lock }))
    }
}

fn undo_earlier(journals: &Mutex<Vec<PathBuf>>) -> anyhow::Result<()> {
    let mut failure = None;
    journals.lock().retain(|dir| match replay::replay(dir, Replayer::Guardian) {
        Ok(0) => false,
        Ok(undone) => {
            tracing::info!("undid {undone} changes that an earlier agent left");
            false
        }
        Err(error) => {
            failure = Some(error.context("an earlier agent's throttles are still in place"));
            true
        }
    });
    failure.map_or(Ok(()), Err)
}

impl UndoLock<'_> {
    /// Stores a record, in place of an `earlier` one for the same thing. Call it before the change.
    pub fn record(&self, earlier: Option<Entry>, record: &Record) -> anyhow::Result<Entry> {
        let entry = earlier.unwrap_or_else(|| Entry(self.journal.last.fetch_add(1, Relaxed)));
        record.save(&self.file(entry))?;
        Ok(entry)
    }

    /// Undoes a record, and then removes it.
    pub fn undo(&self, entry: Entry) -> anyhow::Result<()> {
        replay::undo(&self.file(entry))?;
        self.remove(entry);
        Ok(())
    }

    /// Removes a record that has nothing left to undo.
    pub fn remove(&self, entry: Entry) {
        fs::remove_file(self.file(entry)).ok();
    }

    fn file(&self, Entry(number): Entry) -> PathBuf {
        self.journal.dir.join(format!("{number:020}.json"))
    }
}

impl Heartbeat {
    /// To the guardian, and to the watchdog.
    pub fn send(&mut self) -> anyhow::Result<()> {
        self.watchdog.notify_one();
        self.guardian.send_heartbeat(&self.dir)
    }

    /// Who has replayed the journal and finished, since the last acknowledgement.
    pub fn replayed_by(&self) -> Option<Replayer> {
        let is_finished = || File::open(&self.dir).is_ok_and(|dir| dir.try_lock_shared().is_ok());
        Replayer::marked_in(&self.dir).filter(|_| is_finished())
    }

    /// Lets the journal be locked again.
    pub fn acknowledge(&self, replayer: Replayer) {
        fs::remove_file(replayer.mark(&self.dir)).ok();
    }

    /// Undoes everything, and ends the guardian. The journal cannot be locked from now on.
    pub fn close(self) -> anyhow::Result<()> {
        drop(self.alive);
        let replayed = replay::replay(&self.dir, Replayer::Guardian);
        // What could not be undone is left to the guardian, which tries again for a while.
        replayed.map(|_| self.guardian.stop())
    }
}
