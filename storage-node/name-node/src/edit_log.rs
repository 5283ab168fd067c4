//! The edit log's group commit. A call adds its edits under the namespace's lock, and waits for the disk outside
//! it. Whatever gathers during one sync goes out in the next, as a batch of those who added to it.

use parking_lot::Mutex;
use tenantry_hdfs::{Kind, Result, ensure};
use tenantry_meter::Workflow;
use tokio::sync::{Notify, watch};

/// More than this waits only if the disk has stalled.
const MAX_WAITING_BYTES: usize = 64 << 20;

/// If it is dropped before it is confirmed, its calls fail.
#[derive(Default)]
pub struct Batch {
    pub record: Vec<u8>,
    pub parts: Vec<(Workflow, u64)>,
    pub is_synced: watch::Sender<bool>,
}

/// The outcome of one batch's sync. Each batch has its own, so a sync wakes only those whom it concerns.
#[derive(Clone, Default)]
pub struct PendingSync(Option<watch::Receiver<bool>>);

impl PendingSync {
    pub async fn wait(self) -> Result<()> {
        let Some(mut is_synced) = self.0 else { return Ok(()) };
        let synced = is_synced.wait_for(|is_synced| *is_synced).await;
        synced.map(drop).map_err(|_| Kind::Standby.because("this name node has lost the lead"))
    }
}

#[derive(Default)]
pub struct EditLog {
    state: Mutex<State>,
    filled: Notify,
}

#[derive(Default)]
struct State {
    waiting: Option<Batch>,
    /// Of the batch with the latest edit in this term.
    latest: PendingSync,
}

impl EditLog {
    pub fn check_room(&self) -> Result<()> {
        let bytes = self.state.lock().waiting.as_ref().map_or(0, |batch| batch.record.len());
        ensure!(bytes < MAX_WAITING_BYTES, Kind::Busy, "the journal's disk has stalled");
        Ok(())
    }

    /// With an empty record, the sync is that of the latest edit, which the caller may have seen.
    pub fn add(&self, record: &[u8]) -> PendingSync {
        let State { waiting, latest } = &mut *self.state.lock();
        if !record.is_empty() {
            let batch = waiting.get_or_insert_with(|| {
                let batch = Batch::default();
                *latest = PendingSync(Some(batch.is_synced.subscribe()));
                self.filled.notify_one();
                batch
            });
            batch.record.extend_from_slice(record);
            batch.parts.push((Workflow::current(), record.len() as u64));
        }
        latest.clone()
    }

    /// Ends the term. What has not been synced never will be.
    pub fn abandon(&self) {
        *self.state.lock() = State::default();
    }

    pub fn filled(&self) -> impl Future<Output = ()> {
        self.filled.notified()
    }

    pub fn take(&self) -> Option<Batch> {
        self.state.lock().waiting.take()
    }
}

#[tokio::test]
async fn a_call_waits_for_the_latest_edit_and_fails_with_its_batch() {
    let log = EditLog::default();
    let (writer, reader) = (log.add(b"first"), log.add(b""));
    let (first, abandoned) = (log.take().unwrap(), log.add(b"second"));
    assert!(tokio::time::timeout(Default::default(), reader.clone().wait()).await.is_err());
    first.is_synced.send_replace(true);
    drop(first);
    log.abandon();
    assert_eq!([writer.wait().await, reader.wait().await], [Ok(()), Ok(())]);
    assert_eq!(abandoned.wait().await.unwrap_err().kind, Kind::Standby);
    assert_eq!(log.add(b"").wait().await, Ok(()));
}
