//! The leader's end of the journal.

use super::{Backend, Error, Index, Journal, Tenure};

/// What a record weighs beside its bytes, so that many small ones bring a checkpoint on too.
const RECORD_BYTES: u64 = 1 << 10;
/// etcd holds 2 GiB in all, for three kinds of master, whose logs stay until a standby has caught up.
const MAX_SHARED_BYTES: u64 = 128 << 20;

/// How much of a journal there is.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    pub last: Index,
    pub snapshot_bytes: u64,
    /// Since the snapshot.
    pub log_bytes: u64,
}

impl Extent {
    pub fn add(&mut self, record_bytes: usize) {
        self.last += 1;
        self.log_bytes += record_bytes as u64 + RECORD_BYTES;
    }

    pub fn fold(&mut self, snapshot: &[u8]) {
        (self.snapshot_bytes, self.log_bytes) = (snapshot.len() as u64, 0);
    }
}

/// Writes for one term. Once another master has been elected, no write of this one's goes in.
pub struct Writer {
    journal: Journal,
    tenure: Tenure,
    extent: Extent,
    checkpoint_after_bytes: u64,
}

impl Writer {
    pub(super) fn new(journal: Journal, tenure: Tenure, extent: Extent, threshold: u64) -> Self {
        journal.notes.send_modify(|notes| notes.index = extent.last);
        Self { journal, tenure, extent, checkpoint_after_bytes: threshold }
    }

    /// Its term.
    pub fn tenure(&self) -> &Tenure {
        &self.tenure
    }

    /// Says that the leader's services are ready for calls.
    pub fn announce(&self) {
        self.journal.notes.send_modify(|notes| notes.tenure = Some(self.tenure.clone()));
        if self.journal.is_shared() {
            tracing::info!("this {} leads, in epoch {}", self.journal.master, self.tenure.epoch);
        }
    }

    /// See [`Journal::is_full`].
    pub fn is_full(&self) -> bool {
        self.journal.is_full()
    }

    /// Adds a record, which is durable once this returns.
    pub async fn append(&mut self, record: Vec<u8>) -> Result<(), Error> {
        let (index, bytes) = (self.extent.last + 1, record.len());
        match &self.journal.backend {
            Backend::Embedded(embedded) => embedded.append(record).await?,
            Backend::Etcd(etcd) => etcd.append(&self.tenure, index, &record).await?,
        }
        self.extent.add(bytes);
        self.journal.notes.send_modify(|notes| notes.index = index);
        Ok(())
    }

    /// Whether the log has grown enough since the last attempt.
    pub fn wants_checkpoint(&self) -> bool {
        let most = if self.journal.is_shared() { MAX_SHARED_BYTES } else { u64::MAX };
        self.extent.log_bytes > self.extent.snapshot_bytes.clamp(self.checkpoint_after_bytes, most)
    }

    /// Replaces all records so far with the state that they add up to. More can be added meanwhile,
    /// and a failure harms nothing.
    pub fn checkpoint(
        &mut self,
        snapshot: Vec<u8>,
    ) -> impl Future<Output = anyhow::Result<()>> + use<> {
        let (Journal { backend, notes, .. }, through) = (self.journal.clone(), self.extent.last);
        self.extent.fold(&snapshot);
        async move {
            match backend {
                Backend::Embedded(embedded) => embedded.checkpoint(through, snapshot).await?,
                Backend::Etcd(etcd) => etcd.checkpoint(through, snapshot).await?,
            }
            notes.send_modify(|notes| notes.checkpoint = through);
            Ok(())
        }
    }

    /// Makes a checkpoint if one is due.
    pub async fn tidy(&mut self, snapshot: impl FnOnce() -> anyhow::Result<Vec<u8>>) {
        if self.wants_checkpoint()
            && let Err(why) = async { self.checkpoint(snapshot()?).await }.await
        {
            tracing::warn!("no checkpoint, so the journal grows: {why:#}");
        }
    }
}
