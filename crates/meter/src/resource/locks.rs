//! Locks that report their use. None is poisoned by a panic.

use std::ops::{Deref, DerefMut};

use super::{Holding, Recorder};

/// A guard, with the record of its hold.
#[must_use = "the resource is let go when this is dropped"]
pub struct Held<G> {
    // First, so that the hold has ended before the next one begins.
    _holding: Holding,
    guard: G,
}

impl<G> Held<G> {
    pub(super) fn new(guard: G, holding: Holding) -> Self {
        Self { _holding: holding, guard }
    }
}

impl<G: Deref> Deref for Held<G> {
    type Target = G::Target;

    fn deref(&self) -> &G::Target {
        &self.guard
    }
}

impl<G: DerefMut> DerefMut for Held<G> {
    fn deref_mut(&mut self) -> &mut G::Target {
        &mut self.guard
    }
}

/// A blocking mutex. For one that is held across an `await`, see [`Metered`](super::Metered).
///
/// ```
/// let table = tenantry_meter::Mutex::new("shop.table", Vec::new());
/// table.lock().push("row");
/// assert_eq!(table.lock().len(), 1);
/// ```
pub struct Mutex<T> {
    recorder: Recorder,
    inner: parking_lot::Mutex<T>,
}

impl<T> Mutex<T> {
    /// A mutex with a name as for [`Recorder::new`].
    pub fn new(name: &'static str, value: T) -> Self {
        Self { recorder: Recorder::new(name), inner: value.into() }
    }

    /// Waits for the mutex.
    pub fn lock(&self) -> Held<impl DerefMut<Target = T>> {
        if let Some(guard) = self.inner.try_lock() {
            return Held::new(guard, self.recorder.hold(1));
        }
        let waiting = self.recorder.wait();
        Held::new(self.inner.lock(), waiting.hold(1))
    }
}

/// A blocking read-write lock that starves neither side. Readers divide the load of the time that
/// they share.
pub struct RwLock<T> {
    recorder: Recorder,
    inner: parking_lot::RwLock<T>,
}

impl<T> RwLock<T> {
    /// A lock with a name as for [`Recorder::new`].
    pub fn new(name: &'static str, value: T) -> Self {
        Self { recorder: Recorder::new(name), inner: value.into() }
    }

    /// Waits for a shared hold.
    pub fn read(&self) -> Held<impl Deref<Target = T>> {
        if let Some(guard) = self.inner.try_read() {
            return Held::new(guard, self.recorder.share());
        }
        let waiting = self.recorder.wait();
        Held::new(self.inner.read(), waiting.share())
    }

    /// Waits for the only hold.
    pub fn write(&self) -> Held<impl DerefMut<Target = T>> {
        if let Some(guard) = self.inner.try_write() {
            return Held::new(guard, self.recorder.hold(1));
        }
        let waiting = self.recorder.wait();
        Held::new(self.inner.write(), waiting.hold(1))
    }

    /// A shared hold, if that needs no wait.
    pub fn try_read(&self) -> Option<Held<impl Deref<Target = T>>> {
        Some(Held::new(self.inner.try_read()?, self.recorder.share()))
    }

    /// The only hold, if that needs no wait.
    pub fn try_write(&self) -> Option<Held<impl DerefMut<Target = T>>> {
        Some(Held::new(self.inner.try_write()?, self.recorder.hold(1)))
    }
}

/// A number of permits, given out in the order in which they are asked for.
pub struct Semaphore {
    recorder: Recorder,
    permits: u32,
    inner: tokio::sync::Semaphore,
}

impl Semaphore {
    /// A semaphore with a name as for [`Recorder::new`].
    pub fn new(name: &'static str, permits: u32) -> Self {
        let inner = tokio::sync::Semaphore::new(permits as usize);
        Self { recorder: Recorder::new(name), permits, inner }
    }

    /// Waits for so many permits, or for all if there are fewer.
    pub async fn acquire(&self, permits: u32) -> Held<impl Send + Sync> {
        let permits = permits.min(self.permits);
        let waiting = self.recorder.wait();
        let guard = self.inner.acquire_many(permits).await.expect("it is never closed");
        Held::new(guard, waiting.hold(permits))
    }

    /// As [`Self::acquire`], for a thread.
    pub fn acquire_blocking(&self, permits: u32) -> Held<impl Send + Sync> {
        pollster::block_on(tokio::task::unconstrained(self.acquire(permits)))
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::time::Duration;

    use super::*;
    use crate::Workflow;
    use crate::resource::{declared, take_blame};

    #[tokio::test]
    async fn a_panic_and_a_cancelled_wait_leave_no_waiter_behind() {
        let (mutex, permits) = (Mutex::new("test.mutex", ()), Semaphore::new("test.permits", 1));
        let failed = catch_unwind(AssertUnwindSafe(|| {
            let _held = (mutex.lock(), permits.acquire_blocking(1));
            panic!();
        }));
        assert!(failed.is_err());
        assert!(!mutex.inner.is_locked());
        let held = permits.acquire(1).await;
        assert!(tokio::time::timeout(Duration::ZERO, permits.acquire(1)).await.is_err());
        drop(held);

        let index = declared().iter().position(|name| *name == "test.permits").unwrap();
        take_blame(index);
        let workflow = Workflow::new("after-the-panic").unwrap();
        let held = workflow.scope(|| permits.acquire_blocking(1));
        std::thread::sleep(Duration::from_millis(2));
        drop(held);
        assert!(take_blame(index).is_empty());
        let work = workflow.account().unwrap().take(&declared(), &[]).unwrap();
        assert!(work.uses[0].operations == 1 && work.uses[0].hold_ns > 1_500_000);
    }
}
