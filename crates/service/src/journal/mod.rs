//! How a master keeps its state: as a log of records, and a snapshot that stands for the oldest.
//!
//! A master is a [`Replica`]. It follows the journal until it is elected, leads until it is deposed,
//! and then starts over. With the embedded journal it is elected at once, and for good.

mod archive;
mod data_folder;
mod embedded;
mod etcd;
mod format1;
mod ha_state;
mod log_file;
mod master;
mod routes;
mod snapshot;
mod term;
mod writer;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, ensure};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

pub use self::archive::Archive;
use self::embedded::Embedded;
pub use self::etcd::Election;
use self::etcd::Etcd;
use self::ha_state::Status;
pub use self::ha_state::{HaState, Standby};
pub use self::master::Master;
pub use self::snapshot::Snapshot;
pub use self::term::{Epoch, Fence, Term};
pub use self::writer::Writer;
use crate::{DataDir, Lock, Services, Stop, write_atomically};

/// A record's place in the log. The first is 1.
pub type Index = u64;

/// Why the journal did not do as asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The term is over. The record may or may not have gone in before that.
    #[error("this master has lost the lead, so the change may or may not have been made")]
    Deposed,
    /// The disk is full, and the change is not one that frees anything.
    #[error("the disk of the data folder is full; free some space")]
    Full,
    /// This host's disk has failed.
    #[error("the journal's storage failed")]
    Storage(#[source] Box<dyn std::error::Error + Send + Sync>),
}

/// The state that a journal adds up to, and what a master does with it when it leads.
pub trait Replica: Send {
    /// A checkpoint is due when the log is larger than both this and the last snapshot.
    const CHECKPOINT_AFTER_BYTES: u64 = 1 << 20;

    /// Starts afresh, from a snapshot or from nothing.
    fn restore(&mut self, snapshot: Option<&[u8]>) -> anyhow::Result<()>;

    /// Takes in the next record.
    fn apply(&mut self, record: &[u8]) -> anyhow::Result<()>;

    /// All that it has taken in.
    fn snapshot(&self) -> anyhow::Result<Vec<u8>>;

    /// Is told that it has all that any leader had acknowledged by then.
    fn caught_up(&mut self, _as_of: Instant) {}

    /// Whether it could serve at once. If not, the others get a head start in an election.
    fn is_warm(&self) -> bool {
        true
    }

    /// Runs the services that only a leader runs, until the writer's term is over.
    fn lead(&mut self, writer: Writer) -> impl Future<Output = anyhow::Result<()>> + Send;
}

/// One master's way to its journal.
#[derive(Clone)]
pub struct Journal {
    master: Master,
    dir: DataDir,
    backend: Backend,
    status: watch::Sender<Status>,
}

#[derive(Clone)]
enum Backend {
    Embedded(Embedded),
    Etcd(Arc<Etcd>),
}

impl Journal {
    /// Opens the embedded journal in `dir`, or for an `election` the one in etcd. That moves any
    /// embedded data there, and brings the secrets that the masters share into `dir`. It waits for
    /// etcd until `end`, and then returns none. `http` is where the master serves its [`Self::routes`].
    pub async fn open(
        master: Master,
        dir: &DataDir,
        election: Option<Election>,
        http: SocketAddr,
        end: impl Future<Output = ()>,
    ) -> anyhow::Result<Option<Self>> {
        let status = watch::Sender::default();
        let backend = match election {
            Some(election) => tokio::select! {
                etcd = Etcd::join(master, dir, election, http, status.clone()) => Backend::Etcd(etcd?),
                () = end => return Ok(None),
            },
            None => {
                ensure!(
                    !master.checkpoint(dir).exists(),
                    "the {master} in {} keeps its journal in etcd; add --etcd, or go back to one \
                     machine with `tenantry restore`",
                    dir.path().display()
                );
                Backend::Embedded(master.open_to_serve(dir)?)
            }
        };
        Ok(Some(Self { master, dir: dir.clone(), backend, status }))
    }

    /// Whether there may be other masters.
    pub fn is_shared(&self) -> bool {
        matches!(self.backend, Backend::Etcd(_))
    }

    /// Whether the disk is so full that what is left must be kept for changes that free something.
    pub fn is_full(&self) -> bool {
        matches!(&self.backend, Backend::Embedded(embedded) if embedded.is_full())
    }

    /// Follows and leads in turn, until `stop`.
    pub async fn run<R: Replica>(self, mut replica: R, stop: Stop) -> anyhow::Result<()> {
        while let Some(writer) = stop.run_until_cancelled(self.follow(&mut replica, &stop)).await {
            let writer = writer?;
            let term = writer.term().clone();
            let outcome = replica.lead(writer).await;
            term.end();
            if let Backend::Etcd(etcd) = &self.backend {
                etcd.resign(&term).await;
            }
            match outcome {
                Err(why) if matches!(why.downcast_ref(), Some(Error::Deposed)) => {}
                outcome => outcome?,
            }
            if stop.is_cancelled() {
                break;
            }
            tracing::warn!("this {} no longer leads", self.master);
        }
        Ok(())
    }

    /// Runs a master's `services` until `end`. Its `urls` are in `file` from when it can answer calls
    /// until it stops, so one that fails before that has had no address published for it.
    pub async fn serve(
        &self,
        services: Services,
        lock: &Lock,
        file: &Path,
        urls: &[String],
        end: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        let mut published = Ok(());
        let life = async {
            self.ready().await;
            published = write_atomically(file, (urls.join("\n") + "\n").as_bytes(), 0o644);
            if published.is_ok() {
                lock.reserve_space();
                tracing::info!("the {} listens on {}", self.master, urls.join(" and "));
                end.await;
            }
        };
        let outcome = services.run_until(life).await;
        std::fs::remove_file(file).ok();
        outcome.and(published.map_err(Into::into))
    }

    async fn follow<R: Replica>(&self, replica: &mut R, stop: &Stop) -> anyhow::Result<Writer> {
        let (term, size) = match &self.backend {
            Backend::Etcd(etcd) => etcd.follow(replica, stop).await?,
            Backend::Embedded(embedded) => {
                let term = Term::new(embedded.claim().await?, None, stop);
                let size = self.backup().await?.load_into(replica);
                (term, size.with_context(|| format!("cannot load {embedded}"))?)
            }
        };
        Ok(Writer::new(self.clone(), term, size, R::CHECKPOINT_AFTER_BYTES))
    }

    /// All that has been acknowledged so far.
    async fn backup(&self) -> anyhow::Result<Archive> {
        match self.backend.clone() {
            Backend::Etcd(etcd) => etcd.backup().await,
            Backend::Embedded(embedded) => {
                let master = self.master;
                spawn_blocking(move || embedded.read(master)).await?
            }
        }
        .with_context(|| format!("cannot read the {}'s journal", self.master))
    }
}
