//! A limit on each tenant's concurrent requests, so that none fills the queue ahead of heartbeats.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MAX_PER_TENANT: usize = 4;

/// Has an entry for each tenant with a request under way.
#[derive(Default)]
pub struct Concurrency(Mutex<HashMap<String, Weak<Semaphore>>>);

impl Concurrency {
    /// Waits until the tenant has fewer than the most.
    pub async fn acquire(&self, tenant: &str) -> Option<OwnedSemaphorePermit> {
        self.semaphore_of(tenant).acquire_owned().await.ok()
    }

    fn semaphore_of(&self, tenant: &str) -> Arc<Semaphore> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.get(tenant).and_then(Weak::upgrade).unwrap_or_else(|| {
            let new = Arc::new(Semaphore::new(MAX_PER_TENANT));
            all.retain(|_, semaphore| semaphore.strong_count() > 0);
            all.insert(tenant.into(), Arc::downgrade(&new));
            new
        })
    }
}
