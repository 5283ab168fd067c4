//! The leader's end of the journal.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tenantry_meter::spawn_blocking;

use super::{Backend, Error, Index, Journal, Snapshot, Term};

/// A record's overhead beside its bytes, so that many small ones also trigger a checkpoint.
const RECORD_BYTES: u64 = 1 << 10;
/// etcd holds 2 GiB in all, for three kinds of master, whose logs stay until a standby has caught up.
const MAX_SHARED_BYTES: u64 = 128 << 20;

/// How much of a journal there is.
#[derive(Default)]
pub(super) struct LogSize {
    pub last: Index,
    /// A checkpoint sets this when it ends.
    pub snapshot_bytes: Arc<AtomicU64>,
    /// Since the snapshot, or the last attempt at one.
    pub log_bytes: u64,
}

impl LogSize {
    pub fn add(&mut self, record_bytes: usize) {
        self.last += 1;
        self.log_bytes += record_bytes as u64 + RECORD_BYTES;
    }

    pub fn reset(&mut self, snapshot: &[u8]) {
        self.snapshot_bytes.store(snapshot.len() as u64, Ordering::Relaxed);
        self.log_bytes = 0;
    }
}

/// Writes for one term. Once another master has been elected, no write of this one's goes in.
pub struct Writer {
    journal: Journal,
    term: Term,
    size: LogSize,
    checkpoint_after_bytes: u64,
}

impl Writer {
    pub(super) fn new(journal: Journal, term: Term, size: LogSize, threshold: u64) -> Self {
        journal.status.send_modify(|status| status.index = size.last);
        Self { journal, term, size, checkpoint_after_bytes: threshold }
    }

    /// Its term.
    pub fn term(&self) -> &Term {
        &self.term
    }

    /// Says that the leader's services are ready for calls.
    pub fn set_active(&self) {
        self.journal.status.send_modify(|status| status.term = Some(self.term.clone()));
        if self.journal.is_shared() {
            tracing::info!("this {} leads, in epoch {}", self.journal.master, self.term.epoch);
        }
    }

    /// See [`Journal::is_full`].
    pub fn is_full(&self) -> bool {
        self.journal.is_full()
    }

    /// Adds a record, which is durable once this returns.
    pub async fn append(&mut self, record: Vec<u8>) -> Result<(), Error> {
        let (index, bytes) = (self.size.last + 1, record.len());
        match &self.journal.backend {
            Backend::Embedded(embedded) => embedded.append(record).await?,
            Backend::Etcd(etcd) => etcd.append(&self.term, index, &record).await?,
        }
        self.size.add(bytes);
        self.journal.status.send_modify(|status| status.index = index);
        Ok(())
    }

    /// Whether the log has grown enough since the last attempt.
    pub fn wants_checkpoint(&self) -> bool {
        let most = if self.journal.is_shared() { MAX_SHARED_BYTES } else { u64::MAX };
        let snapshot_bytes = self.size.snapshot_bytes.load(Ordering::Relaxed);
        self.size.log_bytes > snapshot_bytes.clamp(self.checkpoint_after_bytes, most)
    }

    /// Replaces the records so far with a snapshot. Appends go on meanwhile, and failure is harmless.
    pub fn checkpoint<S: Snapshot>(
        &mut self,
        snapshot: S,
    ) -> impl Future<Output = anyhow::Result<()>> + use<S> {
        let (Journal { backend, status, .. }, through) = (self.journal.clone(), self.size.last);
        let snapshot_bytes = self.size.snapshot_bytes.clone();
        self.size.log_bytes = 0;
        async move {
            let bytes = match backend {
                Backend::Embedded(embedded) => embedded.checkpoint(through, snapshot).await?,
                Backend::Etcd(etcd) => {
                    let snapshot = spawn_blocking(move || snapshot.into_bytes()).await?;
                    let bytes = snapshot.len() as u64;
                    etcd.checkpoint(through, snapshot).await.map(|()| bytes)?
                }
            };
            snapshot_bytes.store(bytes, Ordering::Relaxed);
            status.send_modify(|status| status.checkpoint = through);
            Ok(())
        }
    }

    /// Makes a checkpoint if one is due.
    pub async fn compact(&mut self, snapshot: impl FnOnce() -> anyhow::Result<Vec<u8>>) {
        if self.wants_checkpoint()
            && let Err(why) = async { self.checkpoint(snapshot()?).await }.await
        {
            tracing::warn!("no checkpoint, so the journal grows: {why:#}");
        }
    }
}
