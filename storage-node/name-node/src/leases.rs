//! Which client may write each open file, and when it last renewed its lease.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use crate::inode::InodeId;

/// After this long with no renewal, another client may take a file over.
pub const SOFT_LIMIT: Duration = Duration::from_secs(60);
/// After this long, the name node recovers and closes the file.
pub const HARD_LIMIT: Duration = Duration::from_secs(20 * 60);

/// The holder of the files that are being recovered. No client can have this name.
pub const RECOVERY: &str = "";

#[derive(Default)]
pub struct Leases {
    files: BTreeMap<InodeId, String>,
    holders: HashMap<String, Lease>,
    /// The files under recovery, with when the next attempt is due. One that is under way has no time.
    pub attempts: BTreeMap<InodeId, Option<Instant>>,
}

struct Lease {
    renewed: Instant,
    files: usize,
}

impl Leases {
    pub fn count(&self) -> usize {
        self.files.len()
    }

    pub fn all(&self) -> impl Iterator<Item = (InodeId, &str)> {
        self.files.iter().map(|(file, holder)| (*file, holder.as_str()))
    }

    pub fn holder(&self, file: InodeId) -> Option<&str> {
        self.files.get(&file).map(String::as_str)
    }

    pub fn grant(&mut self, file: InodeId, holder: &str, now: Instant) {
        self.release(file);
        self.files.insert(file, holder.into());
        self.holders.entry(holder.into()).or_insert(Lease { renewed: now, files: 0 }).files += 1;
        self.renew(holder, now);
        if holder == RECOVERY {
            self.attempts.insert(file, Some(now));
        }
    }

    pub fn release(&mut self, file: InodeId) {
        let Some(holder) = self.files.remove(&file) else { return };
        self.attempts.remove(&file);
        match self.holders.get_mut(&holder) {
            Some(lease) if lease.files > 1 => lease.files -= 1,
            _ => drop(self.holders.remove(&holder)),
        }
    }

    pub fn renew(&mut self, holder: &str, now: Instant) {
        if let Some(lease) = self.holders.get_mut(holder) {
            lease.renewed = now;
        }
    }

    pub fn times_renewed(&mut self) -> impl Iterator<Item = &mut Instant> {
        self.holders.values_mut().map(|lease| &mut lease.renewed)
    }

    pub fn idle_time(&self, holder: &str, now: Instant) -> Duration {
        self.holders.get(holder).map_or(Duration::ZERO, |lease| now - lease.renewed)
    }

    /// The files whose writers are past the hard limit.
    pub fn abandoned(&self, now: Instant) -> Vec<InodeId> {
        let is_gone = |holder: &str| holder != RECOVERY && self.idle_time(holder, now) > HARD_LIMIT;
        if !self.holders.keys().any(|holder| is_gone(holder)) {
            return Vec::new();
        }
        self.all().filter(|(_, holder)| is_gone(holder)).map(|(file, _)| file).collect()
    }
}
