//! The limits, the policy file and their audit trail.
//!
//! `request` turns a call into a [`Change`], the journal makes it durable, and only then does the
//! [`LimitStore`] apply it. Replaying the journal therefore gives the same state.

mod codec;
mod diff;
mod file;
mod policy_file;
pub mod request;
mod store;

use tenantry_service::journal::{self, Replica, Writer};

pub use self::diff::Diff;
pub use self::file::{parse_limits, write_limits};
pub use self::policy_file::{PolicyFile, parse_policy};
pub use self::store::{Change, LimitStore};
use crate::core::{Event, Handle};

/// Replays the journal on a standby, and gives the limit store to the core on election.
pub struct LimitReplica {
    pub store: LimitStore,
    pub core: Handle,
}

impl Replica for LimitReplica {
    fn restore(&mut self, snapshot: Option<&[u8]>) -> anyhow::Result<()> {
        self.store = snapshot.map(codec::decode_store).transpose()?.unwrap_or_default();
        Ok(())
    }

    fn apply(&mut self, record: &[u8]) -> anyhow::Result<()> {
        codec::decode_change(record).map(|change| self.store.apply(change))
    }

    fn snapshot(&self) -> anyhow::Result<Vec<u8>> {
        Ok(codec::encode_store(&self.store))
    }

    async fn lead(&mut self, writer: Writer) -> anyhow::Result<()> {
        let term = writer.term().clone();
        let store = JournaledStore { store: std::mem::take(&mut self.store), writer };
        self.core.tell(Event::Elected(store.into())).await?;
        term.ended().cancelled().await;
        Ok(self.core.tell(Event::LostLeadership).await?)
    }
}

/// The leader's limit store.
pub struct JournaledStore {
    store: LimitStore,
    pub writer: Writer,
}

impl JournaledStore {
    pub fn state(&self) -> &LimitStore {
        &self.store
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
        self.store.apply(change);
        self.writer.compact(|| Ok(codec::encode_store(&self.store))).await;
        Ok(())
    }
}
