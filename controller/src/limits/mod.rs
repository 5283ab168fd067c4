//! The limits, the policy file and their audit trail.
//!
//! `request` turns a call into a [`Change`], the journal makes it durable, and only then does the
//! [`Book`] apply it. Replaying the journal therefore gives the same book.

mod applied;
mod book;
mod codec;
pub mod request;

use anyhow::Context;
use tenantry_service::journal::{self, Epoch, Journal};

pub use self::applied::{Applied, parse_policy};
pub use self::book::{Book, Change};

/// Records between two checkpoints.
const CHECKPOINT_EVERY: u64 = 1000;

/// A book that outlives the process.
pub struct JournaledBook<J> {
    book: Book,
    journal: J,
    epoch: Epoch,
}

impl<J: Journal> JournaledBook<J> {
    /// Takes over the journal and replays it.
    pub async fn open(journal: J) -> anyhow::Result<Self> {
        let epoch = journal.claim().await?;
        let tail = journal.read(0).await?;
        let mut book = match tail.snapshot {
            Some(snapshot) => {
                codec::decode_book(&snapshot).context("the stored limits are damaged")?
            }
            None => Book::default(),
        };
        for record in tail.records {
            book.apply(codec::decode_change(&record).context("the journal of limits is damaged")?);
        }
        Ok(Self { book, journal, epoch })
    }

    pub fn book(&self) -> &Book {
        &self.book
    }

    /// Makes a change durable, and then applies it.
    pub async fn commit(&mut self, change: Change) -> Result<(), journal::Error> {
        if change.is_empty() {
            return Ok(());
        }
        let index = self.journal.append(self.epoch, codec::encode_change(&change)).await?;
        self.book.apply(change);
        if index % CHECKPOINT_EVERY == 0 {
            let snapshot = codec::encode_book(&self.book);
            if let Err(error) = self.journal.checkpoint(self.epoch, index, snapshot).await {
                tracing::warn!("cannot shorten the journal: {:#}", anyhow::Error::new(error));
            }
        }
        Ok(())
    }
}
