//! Deletes an ended application's scratch directory, which a killed master could not.

use std::time::Duration;

use tenantry_yarn::store::{Store, Url};

const MAX_ATTEMPTS: u32 = 5;
const RETRY_DELAY: Duration = Duration::from_secs(2);

/// Gives up in the end, since the application is not over until this is.
pub async fn delete_scratch(store: Store, scratch: Url) {
    for attempt in 1..=MAX_ATTEMPTS {
        let (store, scratch) = (store.clone(), scratch.clone());
        match tokio::task::spawn_blocking(move || store.delete(&scratch)).await {
            Ok(Err(_)) if attempt < MAX_ATTEMPTS => tokio::time::sleep(RETRY_DELAY).await,
            Ok(Err(why)) => tracing::warn!("a job's scratch directory stays: {why:#}"),
            Ok(Ok(())) | Err(_) => return,
        }
    }
}
