//! A journal in one file, for a master with no standby.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use redb::{Database, ReadableTable, TableDefinition, WriteTransaction};
use tokio::sync::watch;

use super::{Epoch, Error, Index, Journal, Tail};
use crate::store::{META, Store};

const FORMAT: u64 = 1;
const RECORDS: TableDefinition<Index, &[u8]> = TableDefinition::new("records");
/// At most one entry, under the index of the last record that it stands for.
const SNAPSHOT: TableDefinition<Index, &[u8]> = TableDefinition::new("snapshot");

/// A [`Journal`] in an embedded database.
#[derive(Clone)]
pub struct EmbeddedJournal {
    store: Arc<Mutex<Store>>,
    appended: watch::Sender<Index>,
}

impl EmbeddedJournal {
    /// Opens or creates the file.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let mut store = Store::open(path, FORMAT)?;
        let last = store.with(|database| Ok(number(&database.begin_write()?, "last")?))?;
        Ok(Self { store: Arc::new(Mutex::new(store)), appended: watch::Sender::new(last) })
    }

    /// Commits `work` off the runtime's threads and in the caller's workflow, unless `writer` has been fenced.
    async fn transact<T: Send + 'static>(
        &self,
        writer: Option<Epoch>,
        work: impl FnOnce(&WriteTransaction) -> Result<T, redb::Error> + Send + 'static,
    ) -> Result<T, Error> {
        let store = self.store.clone();
        let transact = move |database: &Database| {
            let transaction = database.begin_write()?;
            let current = Epoch(number(&transaction, "epoch")?);
            if writer.is_some_and(|writer| writer != current) {
                return Ok(None);
            }
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(Some(result))
        };
        let in_turn = move || store.lock().unwrap_or_else(PoisonError::into_inner).with(transact);
        let done = tenantry_meter::spawn_blocking(in_turn).await;
        let done = done.map_err(|panic| Error::Storage(panic.into()))?;
        done.map_err(|error| Error::Storage(error.into()))?.ok_or(Error::Fenced)
    }
}

fn number(transaction: &WriteTransaction, name: &str) -> Result<u64, redb::Error> {
    Ok(transaction.open_table(META)?.get(name)?.map_or(0, |number| number.value()))
}

fn increment(transaction: &WriteTransaction, name: &str) -> Result<u64, redb::Error> {
    let next = number(transaction, name)? + 1;
    transaction.open_table(META)?.insert(name, next)?;
    Ok(next)
}

fn entries_after(
    transaction: &WriteTransaction,
    table: TableDefinition<Index, &[u8]>,
    index: Index,
) -> Result<Vec<(Index, Vec<u8>)>, redb::Error> {
    let table = transaction.open_table(table)?;
    let entries = table.range(index + 1..)?;
    Ok(entries
        .map(|entry| entry.map(|(index, bytes)| (index.value(), bytes.value().to_vec())))
        .collect::<Result<_, _>>()?)
}

impl Journal for EmbeddedJournal {
    async fn claim(&self) -> Result<Epoch, Error> {
        self.transact(None, |transaction| increment(transaction, "epoch").map(Epoch)).await
    }

    async fn append(&self, epoch: Epoch, record: Vec<u8>) -> Result<Index, Error> {
        let append = move |transaction: &WriteTransaction| {
            let index = increment(transaction, "last")?;
            transaction.open_table(RECORDS)?.insert(index, &*record)?;
            Ok(index)
        };
        let index = self.transact(Some(epoch), append).await?;
        self.appended.send_modify(|last| *last = index.max(*last));
        Ok(index)
    }

    async fn checkpoint(
        &self,
        epoch: Epoch,
        through: Index,
        snapshot: Vec<u8>,
    ) -> Result<(), Error> {
        let fold = move |transaction: &WriteTransaction| {
            // `retain_in` would copy several pages for each record that it drops, and take seconds.
            let later = entries_after(transaction, RECORDS, through)?;
            transaction.delete_table(RECORDS)?;
            let mut records = transaction.open_table(RECORDS)?;
            for (index, record) in later {
                records.insert(index, &*record)?;
            }
            transaction.delete_table(SNAPSHOT)?;
            transaction.open_table(SNAPSHOT)?.insert(through, &*snapshot)?;
            Ok(())
        };
        self.transact(Some(epoch), fold).await
    }

    async fn read(&self, seen: Index) -> Result<Tail, Error> {
        let read = move |transaction: &WriteTransaction| {
            let after_seen = |table| -> Result<Vec<Vec<u8>>, redb::Error> {
                Ok(entries_after(transaction, table, seen)?.into_iter().map(|it| it.1).collect())
            };
            Ok(Tail {
                snapshot: after_seen(SNAPSHOT)?.pop(),
                records: after_seen(RECORDS)?,
                last: number(transaction, "last")?,
            })
        };
        self.transact(None, read).await
    }

    async fn grown_past(&self, seen: Index) {
        // Cannot fail: `self` holds the sender.
        self.appended.subscribe().wait_for(|last| *last > seen).await.ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn records_and_their_snapshot_survive_reopening() {
        let folder = tempfile::tempdir().unwrap();
        let journal = EmbeddedJournal::open(&folder.path().join("journal")).unwrap();
        let epoch = journal.claim().await.unwrap();
        for record in ["a", "b", "c"] {
            journal.append(epoch, record.into()).await.unwrap();
        }
        journal.checkpoint(epoch, 2, "ab".into()).await.unwrap();
        drop(journal);

        let journal = EmbeddedJournal::open(&folder.path().join("journal")).unwrap();
        let whole = Tail { snapshot: Some("ab".into()), records: vec!["c".into()], last: 3 };
        assert_eq!(journal.read(1).await.unwrap(), whole);
        assert_eq!(journal.read(2).await.unwrap(), Tail { snapshot: None, ..whole });
    }

    #[tokio::test]
    async fn a_checkpoint_needs_no_more_room_than_the_records_that_it_drops() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let journal = EmbeddedJournal::open(&path).unwrap();
        let epoch = journal.claim().await.unwrap();
        let fill = |transaction: &WriteTransaction| {
            let mut records = transaction.open_table(RECORDS)?;
            (1..=3000).try_for_each(|index| records.insert(index, &[7; 100][..]).map(drop))?;
            Ok(())
        };
        journal.transact(Some(epoch), fill).await.unwrap();
        let size = || path.metadata().unwrap().len();
        let before = size();
        journal.checkpoint(epoch, 2999, "all".into()).await.unwrap();
        assert!(size() <= 2 * before, "{} after {before}", size());
        assert_eq!(journal.read(0).await.unwrap().records.len(), 1);
    }

    #[tokio::test]
    async fn a_replaced_writer_cannot_write_and_a_follower_sees_the_new_one() {
        let folder = tempfile::tempdir().unwrap();
        let journal = EmbeddedJournal::open(&folder.path().join("journal")).unwrap();
        let (old, new) = (journal.claim().await.unwrap(), journal.claim().await.unwrap());
        assert!(matches!(journal.append(old, "stale".into()).await, Err(Error::Fenced)));

        let follow = async {
            journal.grown_past(0).await;
            journal.read(0).await.unwrap().records
        };
        let (followed, _) = tokio::join!(follow, journal.append(new, "fresh".into()));
        assert_eq!(followed, [b"fresh"]);
    }
}
