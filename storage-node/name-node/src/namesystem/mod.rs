//! The name node's state, and what each call does to it. There is no I/O here, and the time is given.
//!
//! A call first checks everything, and then *commits* edits, which cannot fail. Applying the same
//! edits is also how a journal or an image is read, so there is one way in which the state changes.

mod access;
mod acls;
mod admin;
mod apply;
mod attributes;
mod heartbeats;
mod ids;
mod limits;
mod listing;
mod names;
mod queries;
mod recovery;
mod snapshot;
#[cfg(test)]
mod tests;
mod writing;
mod xattrs;

use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;
use prost::Message;
use tenantry_access::local::SUPERGROUP;
use tenantry_hdfs::{Key, Kind, Result, bail};
use tenantry_service::journal::Epoch;

pub use self::admin::Overview;
pub use self::recovery::Recovery;
pub use self::snapshot::Snapshot;
use crate::attributes::Attributes;
use crate::blocks::{BlockCounts, Blocks};
use crate::edits::edit::Change;
use crate::edits::{Add, Begin, Edit, Edits};
use crate::inode::InodeId;
use crate::leases::Leases;
use crate::retry_cache::{CallId, RetryCache};
use crate::tree::{ROOT, Tree};

/// The version of `edits.proto`.
pub const FORMAT: u32 = 2;

/// How a store behaves where its clients don't say.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The replicas of a new file.
    pub replication: u16,
    /// The size of a new file's blocks.
    pub block_size: u64,
    /// The heartbeat timeout, after which a data node's replicas are made anew elsewhere.
    pub dead_after: Duration,
    /// Whether a user's first write below `/user/NAME` creates that directory for them.
    pub create_homes: bool,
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
    /// Safe mode, until the data nodes have reported nearly every block.
    Starting,
    /// Safe mode, until a superuser says otherwise.
    Manual,
    Serving,
}

pub struct Namesystem {
    /// Set before each call that may change anything.
    pub now: Now,
    /// Likewise. Then only deletions go into the journal.
    pub is_disk_full: bool,
    pub retry_cache: RetryCache,
    /// Whether another name node may be the one that gets a repeated call.
    pub has_standbys: bool,
    /// Of its term, if it leads. A standby commits nothing, and sends no commands.
    pub epoch: Option<Epoch>,
    tree: Tree,
    attributes: Attributes,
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
            is_disk_full: false,
            retry_cache: RetryCache::default(),
            has_standbys: false,
            epoch: None,
            tree: Tree::default(),
            attributes: Attributes::default(),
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

    /// Makes it empty again.
    pub fn clear(&mut self) {
        let empty = Self::new(self.settings, self.key.clone(), self.rng.fork(), self.now);
        *self = Self { has_standbys: self.has_standbys, ..empty };
    }

    /// Begins to lead. If nothing was stored, this begins a new store.
    pub fn start(&mut self, superuser: &str, epoch: Epoch) {
        let now = self.now;
        (self.epoch, self.started) = (Some(epoch), now.instant);
        // Only the last leader has seen the lease renewals, and its removals may not be reported yet.
        self.leases.times_renewed().for_each(|renewed| *renewed = now.instant);
        self.blocks.nodes.await_reports();
        if self.tree.size() == 0 {
            let cluster = format!("tenantry-{:016x}", self.rng.u64(..));
            self.commit(Begin { format: FORMAT, cluster, ..Begin::default() });
            let (owner, group) = (superuser.into(), SUPERGROUP.into());
            let root = Add { id: ROOT, owner, group, mode: 0o755, ..Add::default() };
            self.commit(Add { modified: now.millis, ..root });
        }
        self.skip_ids();
        self.check_heartbeats();
        self.blocks.rescan_soon();
        self.leave_safe_mode_if_ready();
    }

    /// The edits since the last time, as a record for the journal.
    pub fn take_record(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.unlogged)
    }

    /// Keeps the reply to a call, if that has changed anything.
    pub fn remember_reply(&mut self, call: CallId, reply: &[u8]) {
        if self.unlogged.is_empty() {
            return;
        }
        if self.has_standbys {
            self.log(Edits { edits: Vec::new(), replies: vec![call.with(reply)] });
        }
        self.retry_cache.remember(call, reply.into(), self.now.instant);
    }

    pub fn require_lead(&self) -> Result<()> {
        self.epoch.map(drop).ok_or_else(|| Kind::Standby.because("this name node no longer leads"))
    }

    fn commit(&mut self, change: impl Into<Change>) {
        let change = change.into();
        self.apply(&change);
        self.log(Edits { edits: vec![Edit { change: Some(change) }], replies: Vec::new() });
    }

    fn log(&mut self, edits: Edits) {
        // Encoded lists join up into one list.
        edits.encode(&mut self.unlogged).expect("a vector grows");
    }

    fn new_stamp(&mut self) -> u64 {
        self.commit(Change::Stamp(self.blocks.last_stamp + 1));
        self.blocks.last_stamp
    }

    fn is_in_safe_mode(&self) -> bool {
        self.mode != Mode::Serving || self.is_disk_full
    }

    fn require_serving(&self) -> Result<()> {
        self.require_serving_deletions()?;
        let why = "Name node is in safe mode. The disk of its journal is full; free some space";
        if self.is_disk_full { Err(Kind::SafeMode.because(why)) } else { Ok(()) }
    }

    fn require_serving_deletions(&self) -> Result<()> {
        let BlockCounts { missing, finished, .. } = self.blocks.counts;
        let why = match self.mode {
            Mode::Serving => return Ok(()),
            Mode::Manual => "A superuser has asked for it".into(),
            Mode::Starting => {
                format!("No data node has reported {missing} of the {finished} blocks")
            }
        };
        // A client that is set up for failover then tries again by itself.
        let is_temporary = self.has_standbys && self.mode == Mode::Starting;
        let kind = if is_temporary { Kind::Busy } else { Kind::SafeMode };
        bail!(kind, "Name node is in safe mode. {why}; `tenantry fs safe-mode leave` ends it")
    }
}
