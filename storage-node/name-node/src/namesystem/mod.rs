//! The name node's state, and what each call does to it. There is no I/O here, and no clock.
//!
//! A call first checks everything, and then *commits* edits, which cannot fail. Applying the same
//! edits is also how a journal or an image is read, so there is one way in which the state changes.

mod access;
mod apply;
mod attributes;
mod cluster;
mod limits;
mod names;
mod queries;
mod recovery;
#[cfg(test)]
mod tests;
mod writing;

use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;
use prost::Message;
use tenantry_hdfs::{Key, Kind, Result};

pub use self::cluster::Overview;
pub use self::recovery::Recovery;
use crate::blocks::Blocks;
use crate::caller::SUPERGROUP;
use crate::edits::edit::Change;
use crate::edits::{Add, Begin, Edit, Edits};
use crate::leases::Leases;
use crate::retries::Retries;
use crate::tree::{InodeId, ROOT, Tree};

/// The version of `edits.proto`.
pub const FORMAT: u32 = 1;

/// How a store behaves where its clients don't say.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The replicas of a new file.
    pub replication: u16,
    /// The size of a new file's blocks.
    pub block_size: u64,
    /// The silence after which a data node's replicas are made anew elsewhere.
    pub dead_after: Duration,
}

#[derive(Clone, Copy)]
pub struct Now {
    pub instant: Instant,
    /// Since 1970, for the times of files.
    pub millis: u64,
}

impl Now {
    pub fn read() -> Self {
        let millis = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        Self { instant: Instant::now(), millis }
    }
}

/// In safe mode nothing can be changed, and no replica is copied or removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Safe, until the data nodes have reported nearly every block.
    Starting,
    /// Safe, until a superuser says otherwise.
    Held,
    Serving,
}

pub struct Namesystem {
    /// Set before each call that may change anything.
    pub now: Now,
    pub retries: Retries,
    tree: Tree,
    blocks: Blocks,
    leases: Leases,
    cluster: String,
    last_inode: InodeId,
    mode: Mode,
    started: Instant,
    settings: Settings,
    key: Key,
    rng: Rng,
    /// Encoded [`Edits`] that the journal has yet to get.
    unlogged: Vec<u8>,
}

impl Namesystem {
    /// An empty one, to which an image and a journal can be applied.
    pub fn new(settings: Settings, key: Key, rng: Rng, now: Now) -> Self {
        Self {
            now,
            retries: Retries::default(),
            tree: Tree::default(),
            blocks: Blocks::default(),
            leases: Leases::default(),
            cluster: String::new(),
            last_inode: 0,
            mode: Mode::Starting,
            started: now.instant,
            settings,
            key,
            rng,
            unlogged: Vec::new(),
        }
    }

    /// Ends the loading. If nothing was stored, this begins a new store.
    pub fn start(&mut self, superuser: &str, now: Now) {
        (self.now, self.started) = (now, now.instant);
        if self.tree.size() == 0 {
            let cluster = format!("tenantry-{:016x}", self.rng.u64(..));
            // As in HDFS, whose clients take negative IDs for erasure coding and 0 for none.
            let (last_block, last_stamp) = (1 << 30, 1000);
            let begin = Begin { format: FORMAT, cluster, last_inode: 0, last_block, last_stamp };
            self.commit(Change::Begin(begin));
            let (owner, group) = (superuser.into(), SUPERGROUP.into());
            let root = Add { id: ROOT, owner, group, mode: 0o755, ..Add::default() };
            self.commit(Change::Add(Add { modified: now.millis, ..root }));
        }
        self.blocks.survey_soon();
        self.leave_safe_mode_if_ready();
    }

    /// The edits since the last time, as a record for the journal.
    pub fn take_record(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.unlogged)
    }

    pub fn has_changed(&self) -> bool {
        !self.unlogged.is_empty()
    }

    fn commit(&mut self, change: Change) {
        self.apply(&change);
        let edits = Edits { edits: vec![Edit { change: Some(change) }] };
        // Encoded lists join up into one list.
        edits.encode(&mut self.unlogged).expect("a vector grows");
    }

    fn new_stamp(&mut self) -> u64 {
        self.commit(Change::Stamp(self.blocks.last_stamp + 1));
        self.blocks.last_stamp
    }

    fn require_serving(&self) -> Result<()> {
        let census = self.blocks.census;
        let why = match self.mode {
            Mode::Serving => return Ok(()),
            Mode::Held => "A superuser has asked for it".into(),
            Mode::Starting => {
                format!(
                    "No data node has reported {} of the {} blocks",
                    census.missing, census.finished
                )
            }
        };
        Err(Kind::SafeMode.because(format!(
            "Name node is in safe mode. {why}; `tenantry fs safe-mode leave` ends it"
        )))
    }
}
