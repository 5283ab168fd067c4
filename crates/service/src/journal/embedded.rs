//! A journal in an embedded database, for a master with no standby. The folder's lock fences it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs};

use anyhow::Context;
use parking_lot::Mutex;
use redb::{ReadableTable, TableDefinition, WriteTransaction};
use tenantry_meter::spawn_blocking;

use super::tenure::next_epoch;
use super::{Archive, Epoch, Error, Index, Master};
use crate::dir::sync_folder;
use crate::store::{META, Store};
use crate::write_atomically;

const FORMAT: u64 = 1;
const RECORDS: TableDefinition<Index, &[u8]> = TableDefinition::new("records");
/// At most one entry, under the index of the last record that it stands for.
const SNAPSHOT: TableDefinition<Index, &[u8]> = TableDefinition::new("snapshot");
const IMAGE_PREFIX: &str = "image-";

#[derive(Clone)]
pub struct Embedded {
    path: PathBuf,
    store: Arc<Mutex<Store>>,
    /// Where snapshots are files of their own, whose names alone are in the database. Records can
    /// then be added while a large one is written, and a file that is not named there is rubbish.
    images: Option<PathBuf>,
}

impl Embedded {
    /// Opens or creates the file.
    pub fn open(path: &Path, images: Option<PathBuf>) -> anyhow::Result<Self> {
        let store = Arc::new(Mutex::new(Store::open(path, FORMAT)?));
        Ok(Self { path: path.into(), store, images })
    }

    pub async fn claim(&self) -> Result<Epoch, Error> {
        self.commit(|transaction| {
            let epoch = next_epoch(number(transaction, "epoch")?);
            transaction.open_table(META)?.insert("epoch", epoch)?;
            Ok(epoch)
        })
        .await
    }

    pub async fn append(&self, index: Index, record: Vec<u8>) -> Result<(), Error> {
        self.commit(move |transaction| put(transaction, index, [record])).await
    }

    pub async fn checkpoint(&self, through: Index, snapshot: Vec<u8>) -> anyhow::Result<()> {
        let Some(folder) = self.images.clone() else {
            return Ok(self.commit(move |it| fold(it, through, &snapshot)).await?);
        };
        let name = format!("{IMAGE_PREFIX}{:016x}", getrandom::u64()?);
        let (image, synced) = (folder.join(&name), folder.clone());
        let write = move || write_atomically(&image, &snapshot, 0o600).and(sync_folder(&synced));
        spawn_blocking(write).await?.context("cannot write an image")?;
        let stored = name.clone();
        self.commit(move |it| fold(it, through, stored.as_bytes())).await?;
        for entry in fs::read_dir(folder)?.flatten().filter(|entry| entry.file_name() != *name) {
            // The second is what a crash leaves of an image that was being written.
            let is_rubbish = |start| entry.file_name().to_string_lossy().starts_with(start);
            if [IMAGE_PREFIX, ".tmp"].into_iter().any(is_rubbish) {
                fs::remove_file(entry.path()).ok();
            }
        }
        Ok(())
    }

    /// Blocks.
    pub fn read(&self, master: Master) -> anyhow::Result<Archive> {
        self.store.lock().with(|database| {
            let transaction = database.begin_write()?;
            let all = |table| -> Result<Vec<Vec<u8>>, redb::Error> {
                Ok(entries_after(&transaction, table, 0)?.into_iter().map(|it| it.1).collect())
            };
            let snapshot = match (all(SNAPSHOT)?.pop(), &self.images) {
                (Some(name), Some(folder)) => {
                    let path = folder.join(String::from_utf8(name)?);
                    Some(
                        fs::read(&path)
                            .with_context(|| format!("cannot read {}", path.display()))?,
                    )
                }
                (snapshot, _) => snapshot,
            };
            let (records, last) = (all(RECORDS)?, number(&transaction, "last")?);
            Ok(Archive { snapshot, records, last, ..Archive::empty(master) })
        })
    }

    /// Gives an empty journal the contents of another.
    pub async fn fill(&self, Archive { snapshot, records, .. }: Archive) -> anyhow::Result<()> {
        let first = if snapshot.is_some() { 2 } else { 1 };
        if let Some(snapshot) = snapshot {
            self.checkpoint(1, snapshot).await?;
        }
        Ok(self.commit(move |transaction| put(transaction, first, records)).await?)
    }

    /// Commits `work` off the runtime's threads, and in the caller's workflow.
    async fn commit<T: Send + 'static>(
        &self,
        work: impl FnOnce(&WriteTransaction) -> Result<T, redb::Error> + Send + 'static,
    ) -> Result<T, Error> {
        let store = self.store.clone();
        let done = spawn_blocking(move || {
            store.lock().with(|database| {
                let transaction = database.begin_write()?;
                let result = work(&transaction)?;
                Ok(transaction.commit().map(|()| result)?)
            })
        });
        let done = done.await.map_err(|panic| Error::Storage(panic.into()))?;
        done.map_err(|error| Error::Storage(error.into()))
    }
}

/// Its files.
impl fmt::Display for Embedded {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.path.display())?;
        let mut images = self.images.iter().map(|folder| folder.join(IMAGE_PREFIX));
        images.try_for_each(|start| write!(f, " and {}*", start.display()))
    }
}

fn number(transaction: &WriteTransaction, name: &str) -> Result<u64, redb::Error> {
    Ok(transaction.open_table(META)?.get(name)?.map_or(0, |number| number.value()))
}

fn put(
    transaction: &WriteTransaction,
    first: Index,
    records: impl IntoIterator<Item = Vec<u8>>,
) -> Result<(), redb::Error> {
    let (mut table, mut last) = (transaction.open_table(RECORDS)?, first - 1);
    for record in records {
        last += 1;
        table.insert(last, &*record)?;
    }
    transaction.open_table(META)?.insert("last", last)?;
    Ok(())
}

fn fold(
    transaction: &WriteTransaction,
    through: Index,
    snapshot: &[u8],
) -> Result<(), redb::Error> {
    // `retain_in` would copy several pages for each record that it drops, and take seconds.
    let later = entries_after(transaction, RECORDS, through)?;
    transaction.delete_table(RECORDS)?;
    put(transaction, through + 1, later.into_iter().map(|(_, record)| record))?;
    transaction.delete_table(SNAPSHOT)?;
    transaction.open_table(SNAPSHOT)?.insert(through, snapshot)?;
    Ok(())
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DataDir;

    #[tokio::test]
    async fn records_and_their_snapshot_survive_reopening_and_a_restore() {
        for master in [Master::Controller, Master::NameNode] {
            let folder = tempfile::tempdir().unwrap();
            let dir = DataDir::new(folder.path().into());
            let journal = master.open_embedded(&dir).unwrap();
            for (index, record) in (1..).zip(["a", "b", "c"]) {
                journal.append(index, record.into()).await.unwrap();
            }
            journal.checkpoint(2, "ab".into()).await.unwrap();
            drop(journal);

            let read = || master.open_embedded(&dir).unwrap().read(master).unwrap();
            let contents = |it: Archive| (it.snapshot, it.records);
            assert_eq!((read().last, contents(read())), (3, (Some("ab".into()), vec!["c".into()])));
            assert!(Master::restore(read(), &dir, false).await.is_err());
            assert_eq!(Master::restore(read(), &dir, true).await.unwrap().len(), 1);
            assert_eq!((read().last, contents(read())), (2, (Some("ab".into()), vec!["c".into()])));
        }
    }

    #[tokio::test]
    async fn a_checkpoint_needs_no_more_room_than_the_records_that_it_drops() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let journal = Embedded::open(&path, None).unwrap();
        journal.commit(|transaction| put(transaction, 1, vec![vec![7; 100]; 3000])).await.unwrap();
        let size = || path.metadata().unwrap().len();
        let before = size();
        journal.checkpoint(2999, "all".into()).await.unwrap();
        assert!(size() <= 2 * before, "{} after {before}", size());
        assert_eq!(journal.read(Master::Controller).unwrap().records.len(), 1);
    }
}
