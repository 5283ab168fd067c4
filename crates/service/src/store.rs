//! An embedded database, whose format has a version and whose pages are checked when it is opened.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Once;

use anyhow::{Context, ensure};
use redb::{Database, ReadableDatabase, TableDefinition, WriteTransaction};
use rustix::io::Errno;

use crate::dir::open_private;
use crate::integrity::{Damaged, unknown_format};

/// A few named numbers beside the real tables.
pub(crate) const META: TableDefinition<&str, u64> = TableDefinition::new("meta");

const CACHE_BYTES: usize = 16 << 20;

/// Brings the tables to the current format from an earlier one, or from none in a new file.
pub type Migration = fn(&WriteTransaction, Option<u64>) -> anyhow::Result<()>;

/// A database that recovers from a full disk, and reports damage as [`Damaged`].
pub struct Store {
    path: PathBuf,
    version: u64,
    migration: Migration,
    database: Option<Database>,
}

impl Store {
    /// Opens or creates a file in format `version`. One of a later format is refused.
    pub fn open(path: &Path, version: u64, migration: Migration) -> anyhow::Result<Self> {
        let mut store = Self { path: path.into(), version, migration, database: None };
        store.with(|_| Ok(())).map(|()| store)
    }

    /// Runs `work`. A failure reopens and rechecks the file, since redb would refuse further writes.
    pub fn with<T>(
        &mut self,
        work: impl FnOnce(&Database) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let database = self.database.take().map_or_else(|| self.reopen(), Ok)?;
        let outcome = catch_panic(move || work(&database).map(|outcome| (outcome, database)));
        let (outcome, database) = outcome.map_err(|why| Damaged::new(&self.path, why))??;
        self.database = Some(database);
        Ok(outcome)
    }

    /// Commits `work` in two phases. With one, redb would take a damaged commit for an interrupted
    /// one, and go back to the commit before it.
    pub fn write<T>(
        &mut self,
        work: impl FnOnce(&WriteTransaction) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        self.with(|database| commit(database, work))
    }

    fn reopen(&self) -> anyhow::Result<Database> {
        let Self { path, version, migration, .. } = self;
        let is_empty = path.metadata().is_ok_and(|it| it.len() == 0);
        ensure!(!is_empty, Damaged::new(path, "it is empty"));
        let opened = match catch_panic(|| open_checked(path)) {
            Ok(Err(why)) if !is_damage(&why) => {
                return Err(why).with_context(|| format!("cannot open {}", path.display()));
            }
            outcome => outcome.and_then(|opened| opened.map_err(|why| why.to_string())),
        };
        let (database, found) = opened.map_err(|why| Damaged::new(path, why))?;
        if let Some(found) = found.filter(|found| found > version) {
            anyhow::bail!(unknown_format(path.display(), found, version));
        }
        if found != Some(*version) {
            let migrated = commit(&database, |transaction| {
                transaction.open_table(META)?.insert("format", *version)?;
                migration(transaction, found)
            });
            migrated.with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(database)
    }
}

/// redb commits as it closes.
impl Drop for Store {
    fn drop(&mut self) {
        let database = self.database.take();
        catch_panic(|| drop(database)).ok();
    }
}

fn commit<T>(
    database: &Database,
    work: impl FnOnce(&WriteTransaction) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let mut transaction = database.begin_write()?;
    transaction.set_two_phase_commit(true);
    let outcome = work(&transaction)?;
    transaction.commit()?;
    Ok(outcome)
}

/// Also returns its format.
fn open_checked(path: &Path) -> Result<(Database, Option<u64>), redb::Error> {
    let file = open_private(path).map_err(redb::Error::Io)?;
    let mut database = Database::builder().set_cache_size(CACHE_BYTES).create_file(file)?;
    database.check_integrity()?;
    let format = match database.begin_read()?.open_table(META) {
        Err(redb::TableError::TableDoesNotExist(_)) => None,
        meta => meta?.get("format")?.map(|format| format.value()),
    };
    Ok((database, format))
}

/// As opposed to a full disk, a lack of rights and the like.
fn is_damage(error: &redb::Error) -> bool {
    match error {
        redb::Error::Io(error) => Errno::from_io_error(error).is_none_or(|it| it == Errno::IO),
        redb::Error::DatabaseAlreadyOpen | redb::Error::PreviousIo => false,
        _ => true,
    }
}

/// redb panics on many kinds of damage. This returns the panic's message, and does not print it.
fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    thread_local!(static IS_CAUGHT: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_CAUGHT.get() {
                print(panic);
            }
        }));
    });
    let was_caught = IS_CAUGHT.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CAUGHT.set(was_caught);
    outcome.map_err(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str);
        let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
        format!("the database is inconsistent ({})", message.lines().next().unwrap_or_default())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_format_is_refused_and_kept() {
        let folder = tempfile::tempdir().unwrap();
        let open = |version| Store::open(&folder.path().join("data"), version, |_, _| Ok(()));
        drop(open(2).unwrap());
        let why = open(1).err().unwrap();
        assert!(why.to_string().contains("has format 2") && !why.is::<Damaged>());
        assert!(open(2).is_ok());
    }
}
