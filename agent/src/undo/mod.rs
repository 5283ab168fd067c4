//! Cgroup settings outlive every process, so each change is preceded by a record of how to undo it.
//!
//! Every run of an agent has a journal: a folder under `/run`, which is gone after a reboot just as
//! the settings are. The agent replays it when it stops. If it cannot, its guardian does, or
//! `tenantry release`, or the next agent. Replaying twice is harmless.

mod guardian;
mod record;
mod replay;

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use tenantry_service::DataDir;
use tokio::sync::Notify;

use self::guardian::Guardian;
pub use self::guardian::guard;
pub use self::record::Record;
pub use self::replay::{Replayer, release};

const JOURNALS: &str = "/run/tenantry";
/// Locked for as long as the agent lives.
const ALIVE: &str = "alive";

/// A record's place in the journal. Later ones are undone first.
#[derive(Clone, Copy, Debug)]
pub struct Entry(u64);

pub struct Journal {
    dir: PathBuf,
    last: u64,
    guardian: Guardian,
    pulse: Arc<Notify>,
    alive: Option<File>,
}

/// Keeps anyone else from replaying the journal while the agent makes changes.
pub struct Turn {
    _lock: File,
    /// Who has replayed it since the last turn.
    pub replayed_by: Option<Replayer>,
}

impl Journal {
    /// Undoes what earlier agents of this data folder left, and starts a journal and its guardian.
    pub fn start(data: &DataDir, pulse: Arc<Notify>) -> anyhow::Result<Self> {
        match replay::replay_all(Some(data), Replayer::Guardian) {
            Ok(0) => {}
            Ok(undone) => tracing::info!("undid {undone} changes that an earlier agent left"),
            Err(error) => tracing::warn!("{error:#}"),
        }
        // Born under another name, lest a `release` take it for a dead agent's.
        let name = format!("{}-{:08x}", data.fingerprint()?, fastrand::u32(..));
        let (nursery, dir) =
            (Path::new(JOURNALS).join(format!(".{name}")), Path::new(JOURNALS).join(name));
        let create = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&nursery)?;
            let alive = File::create(nursery.join(ALIVE))?;
            alive.lock()?;
            fs::rename(&nursery, &dir).map(|()| alive)
        };
        let alive = create().with_context(|| format!("cannot make {}", dir.display()))?;
        Ok(Self { guardian: Guardian::spawn(&dir)?, pulse, dir, last: 0, alive: Some(alive) })
    }

    /// Shows the guardian that the agent is well, and waits for any replay to end.
    pub fn take_turn(&mut self) -> anyhow::Result<Turn> {
        self.show_life()?;
        let lock = File::open(&self.dir).and_then(|dir| dir.lock().map(|()| dir));
        let _lock = lock.with_context(|| format!("cannot lock {}", self.dir.display()))?;
        Ok(Turn { _lock, replayed_by: Replayer::take_mark(&self.dir) })
    }

    /// Stores a record, in place of an `earlier` one for the same thing. Call it before the change.
    pub fn record(&mut self, earlier: Option<Entry>, record: &Record) -> anyhow::Result<Entry> {
        // A round with many slow changes must not look like a hang.
        self.show_life()?;
        let entry = earlier.unwrap_or_else(|| {
            self.last += 1;
            Entry(self.last)
        });
        record.save(&self.file(entry))?;
        Ok(entry)
    }

    pub fn undo(&mut self, entry: Entry) -> anyhow::Result<()> {
        self.show_life()?;
        replay::undo(&self.file(entry))
    }

    /// Undoes everything, during the agent's own turn.
    pub fn undo_all(&mut self) {
        if let Err(error) = replay::undo_all(&self.dir) {
            tracing::warn!("{error:#}");
        }
    }

    /// Undoes everything, and ends the guardian.
    pub fn close(mut self) -> anyhow::Result<()> {
        self.alive = None;
        let replayed = replay::replay(&self.dir, Replayer::Guardian);
        self.guardian.dismiss();
        replayed.map(drop)
    }

    /// To the guardian, and to whoever else watches the pulse.
    fn show_life(&mut self) -> anyhow::Result<()> {
        self.pulse.notify_one();
        self.guardian.reassure(&self.dir)
    }

    fn file(&self, Entry(number): Entry) -> PathBuf {
        self.dir.join(format!("{number:020}.json"))
    }
}
