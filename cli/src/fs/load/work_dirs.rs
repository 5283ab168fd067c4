//! A load's directories in the store, and their clean-up after a signal.

use std::time::Duration;

use anyhow::{Context, ensure};
use tenantry_hdfs::rpc::Connection;
use tenantry_service::termination;
use tokio_util::sync::CancellationToken;

use crate::fs::{Session, join};

/// A signal may arrive twice, as from `timeout`, which sends it to the process and to its group.
const SIGNAL_DEBOUNCE: Duration = Duration::from_millis(500);

/// A load makes only names that begin with `load-`.
pub struct WorkDirs {
    /// For what is only read or listed.
    pub dataset: String,
    /// This run's own.
    pub scratch: String,
    interrupted: CancellationToken,
}

impl WorkDirs {
    /// From here on, one signal asks the load to clean up, and another ends the process.
    pub fn new(session: &Session, path: Option<&str>) -> anyhow::Result<Self> {
        let own = format!("load-{:016x}", fastrand::u64(..));
        let dataset = session.resolve(path.unwrap_or(&own))?;
        let scratch = path.map_or(dataset.clone(), |_| join(&dataset, &own));
        let interrupted = CancellationToken::new();
        let (first, token, left) = (termination()?, interrupted.clone(), scratch.clone());
        tokio::spawn(async move {
            first.await;
            token.cancel();
            tokio::time::sleep(SIGNAL_DEBOUNCE).await;
            if let Ok(second) = termination() {
                second.await;
                say!("error: interrupted again, so {left} is left behind");
                std::process::exit(1);
            }
        });
        Ok(Self { dataset, scratch, interrupted })
    }

    pub async fn interruption(&self) {
        self.interrupted.cancelled().await;
    }

    pub fn ensure_uninterrupted(&self) -> anyhow::Result<()> {
        ensure!(!self.interrupted.is_cancelled(), "interrupted");
        Ok(())
    }

    pub fn clear(&self, name_node: &mut Connection) -> anyhow::Result<()> {
        let deleted = name_node.delete(&self.scratch, true);
        deleted.map(drop).with_context(|| format!("cannot delete {}", self.scratch))
    }
}
