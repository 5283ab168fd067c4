//! The edit log's group commit. A call adds its edits under the namespace's lock, and waits for the disk outside
//! it. Whatever gathers during one sync goes out in the next, as a batch of those who added to it.

use parking_lot::Mutex;
use tenantry_hdfs::{Kind, Result};
use tenantry_meter::Workflow;
use tokio::sync::{Notify, watch};

/// More than this waits only if the disk has stalled.
const MAX_WAITING_BYTES: usize = 64 << 20;

/// Counts the records that have been added in one term.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TxId {
    term: u64,
    number: u64,
}

#[derive(Default)]
pub struct Batch {
    pub record: Vec<u8>,
    pub parts: Vec<(Workflow, u64)>,
    pub last: TxId,
}

#[derive(Default)]
pub struct EditLog {
    waiting: Mutex<Batch>,
    filled: Notify,
    synced: watch::Sender<TxId>,
}

impl EditLog {
    pub fn check_room(&self) -> Result<()> {
        let has_room = self.waiting.lock().record.len() < MAX_WAITING_BYTES;
        has_room.then_some(()).ok_or_else(|| Kind::Busy.because("the journal's disk has stalled"))
    }

    /// With an empty record, the ticket is that of the latest edit, which the caller may have seen.
    pub fn add(&self, record: &[u8]) -> TxId {
        let mut batch = self.waiting.lock();
        if !record.is_empty() {
            batch.record.extend_from_slice(record);
            batch.parts.push((Workflow::current(), record.len() as u64));
            batch.last.number += 1;
            self.filled.notify_one();
        }
        batch.last
    }

    pub async fn synced(&self, txid: TxId) -> Result<()> {
        match self.synced.subscribe().wait_for(|synced| *synced >= txid).await {
            Ok(synced) if synced.term == txid.term => Ok(()),
            _ => Err(Kind::Standby.because("this name node has lost the lead")),
        }
    }

    /// Ends the term. What has not been synced never will be.
    pub fn abandon(&self) {
        let mut batch = self.waiting.lock();
        *batch = Batch { last: TxId { term: batch.last.term + 1, number: 0 }, ..Batch::default() };
        self.confirm(batch.last);
    }

    pub fn filled(&self) -> impl Future<Output = ()> {
        self.filled.notified()
    }

    pub fn take(&self) -> Batch {
        let mut batch = self.waiting.lock();
        let next = Batch { last: batch.last, ..Batch::default() };
        std::mem::replace(&mut batch, next)
    }

    pub fn confirm(&self, txid: TxId) {
        self.synced.send_replace(txid);
    }
}
