//! How a master keeps its state: as a log of records, and a snapshot that stands for the oldest.
//!
//! Writing is fenced, so that a master that has been replaced cannot write, and the log can be
//! followed, so that another can stay ready to replace it.

mod embedded;

pub use embedded::EmbeddedJournal;

/// A record's place in the log. The first is 1.
pub type Index = u64;

/// A term of one writer. Each is greater than all before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(u64);

/// What a reader has yet to see.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Tail {
    /// State to start afresh from, if records that the reader lacks have been folded into it.
    pub snapshot: Option<Vec<u8>>,
    /// The records after that, in order.
    pub records: Vec<Vec<u8>>,
    /// How far all this reaches.
    pub last: Index,
}

/// Why the journal did not do as asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Somebody has claimed the journal since.
    #[error("another master has taken over the journal")]
    Fenced,
    /// The storage failed.
    #[error("the journal's storage failed")]
    Storage(#[source] Box<dyn std::error::Error + Send + Sync>),
}

/// A durable log with one writer at a time.
pub trait Journal: Send + Sync + 'static {
    /// Becomes the writer, and fences off all earlier ones.
    fn claim(&self) -> impl Future<Output = Result<Epoch, Error>> + Send;

    /// Adds a record, which is durable once this returns.
    fn append(
        &self,
        epoch: Epoch,
        record: Vec<u8>,
    ) -> impl Future<Output = Result<Index, Error>> + Send;

    /// Replaces the records up to and including `through` with the state that they add up to.
    fn checkpoint(
        &self,
        epoch: Epoch,
        through: Index,
        snapshot: Vec<u8>,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    /// Everything after `seen`, which is 0 for a reader that has seen nothing.
    fn read(&self, seen: Index) -> impl Future<Output = Result<Tail, Error>> + Send;

    /// Waits until there is something after `seen`.
    fn grown_past(&self, seen: Index) -> impl Future<Output = ()> + Send;
}
