//! The limits, the policy file and their audit trail.
//!
//! `request` turns a call into a [`Change`], the journal makes it durable, and only then does the
//! [`Book`] apply it. Replaying the journal therefore gives the same book.

mod applied;
mod book;
mod codec;
mod diff;
mod file;
pub mod request;

use tenantry_service::journal::{self, Replica, Writer};

pub use self::applied::{Applied, parse_policy};
pub use self::book::{Book, Change};
pub use self::diff::Diff;
pub use self::file::{parse_limits, write_limits};
use crate::core::{Event, Handle};

/// Keeps the book while this controller is a standby, and hands it to the core when it leads.
pub struct Understudy {
    pub book: Book,
    pub core: Handle,
}

impl Replica for Understudy {
    fn restore(&mut self, snapshot: Option<&[u8]>) -> anyhow::Result<()> {
        self.book = snapshot.map(codec::decode_book).transpose()?.unwrap_or_default();
        Ok(())
    }

    fn apply(&mut self, record: &[u8]) -> anyhow::Result<()> {
        codec::decode_change(record).map(|change| self.book.apply(change))
    }

    fn snapshot(&self) -> anyhow::Result<Vec<u8>> {
        Ok(codec::encode_book(&self.book))
    }

    async fn lead(&mut self, writer: Writer) -> anyhow::Result<()> {
        let tenure = writer.term().clone();
        let book = JournaledBook { book: std::mem::take(&mut self.book), writer };
        self.core.tell(Event::Elected(book.into())).await?;
        tenure.ended().cancelled().await;
        Ok(self.core.tell(Event::Deposed).await?)
    }
}

/// The leader's book.
pub struct JournaledBook {
    book: Book,
    pub writer: Writer,
}

impl JournaledBook {
    pub fn book(&self) -> &Book {
        &self.book
    }

    /// Makes a change durable, and then applies it.
    pub async fn commit(&mut self, change: Change) -> Result<(), journal::Error> {
        if change.is_empty() {
            return Ok(());
        }
        if self.writer.is_full() && change.adds_anything() {
            return Err(journal::Error::Full);
        }
        self.writer.append(codec::encode_change(&change)).await?;
        self.book.apply(change);
        self.writer.compact(|| Ok(codec::encode_book(&self.book))).await;
        Ok(())
    }
}
