//! The limits, the policy file and their audit trail.
//!
//! `request` turns a call into a [`Change`], the journal makes it durable, and only then does the
//! [`LimitStore`] apply it. Replaying the journal therefore gives the same state.

pub mod codec;
mod diff;
mod file;
mod policy_file;
pub mod request;
mod store;

use tenantry_service::journal::{self, Writer};

pub use self::diff::Diff;
pub use self::file::{parse_limits, write_limits};
pub use self::policy_file::{PolicyFile, parse_policy};
pub use self::store::{Change, LimitStore};

/// The leader's limit store.
pub struct JournaledStore {
    pub limits: LimitStore,
    pub writer: Writer,
}

impl JournaledStore {
    /// Makes a change durable, and then applies it.
    pub async fn commit(&mut self, change: Change) -> Result<(), journal::Error> {
        if change.is_empty() {
            return Ok(());
        }
        if self.writer.is_full() && change.adds_anything() {
            return Err(journal::Error::Full);
        }
        self.writer.append(codec::encode_change(&change)).await?;
        self.limits.apply(change);
        self.writer.compact(|| Ok(codec::encode_store(&self.limits))).await;
        Ok(())
    }
}
