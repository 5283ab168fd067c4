//! Reading an embedded journal of format 1, which is a redb database.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, anyhow};
use redb::{ReadableDatabase, ReadableTable, TableDefinition, TableError};

use super::{Archive, Epoch, Index};
use crate::store::{META, Store};

const RECORDS: TableDefinition<Index, &[u8]> = TableDefinition::new("records");
/// At most one entry: the snapshot, or the name of the image file that has it.
const SNAPSHOT: TableDefinition<Index, &[u8]> = TableDefinition::new("snapshot");

pub fn is_format_1(path: &Path) -> bool {
    let mut magic = [0; 4];
    File::open(path).and_then(|file| file.read_exact_at(&mut magic, 0)).is_ok() && magic == *b"redb"
}

/// Its contents, and the last epoch.
pub fn read(path: &Path, images: Option<&Path>) -> anyhow::Result<(Archive, Epoch)> {
    let mut store = Store::open(path, 1, |_, _| Err(anyhow!("it has no format")))?;
    store.with(|database| {
        let transaction = database.begin_read()?;
        let values = |table| -> anyhow::Result<Vec<Vec<u8>>> {
            match transaction.open_table::<Index, &[u8]>(table) {
                Err(TableError::TableDoesNotExist(_)) => Ok(Vec::new()),
                table => table?.iter()?.map(|entry| Ok(entry?.1.value().to_vec())).collect(),
            }
        };
        let snapshot = match (values(SNAPSHOT)?.pop(), images) {
            (Some(name), Some(folder)) => {
                let image = folder.join(String::from_utf8(name)?);
                Some(fs::read(&image).with_context(|| format!("cannot read {}", image.display()))?)
            }
            (snapshot, _) => snapshot,
        };
        let meta = transaction.open_table(META)?;
        let number = |name: &str| anyhow::Ok(meta.get(name)?.map_or(0, |number| number.value()));
        let (records, last) = (values(RECORDS)?, number("last")?);
        Ok((Archive { snapshot, records, last, ..Archive::default() }, number("epoch")?))
    })
}
