//! The controller as a replica of its journal.

use tenantry_service::journal::{Replica, Writer};

use crate::core::{Event, Handle};
use crate::limits::{JournaledStore, LimitStore, codec};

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
        let store = JournaledStore { limits: std::mem::take(&mut self.store), writer };
        self.core.tell(Event::Elected(store.into())).await?;
        term.ended().cancelled().await;
        Ok(self.core.tell(Event::LostLeadership).await?)
    }
}
