//! Metering a resource of one's own.

use super::{Held, Recorder};

/// Something that requests take turns at, such as a pool of connections. Wrapped in [`Metered`],
/// it is reported as the locks of this crate are.
///
/// ```
/// use tenantry_meter::{Metered, Resource};
/// use tokio::sync::{Semaphore, SemaphorePermit};
///
/// struct Gpus(Semaphore);
///
/// impl Resource for Gpus {
///     type Guard<'a> = SemaphorePermit<'a>;
///
///     async fn acquire(&self) -> SemaphorePermit<'_> {
///         self.0.acquire().await.unwrap()
///     }
/// }
///
/// # #[tokio::main] async fn main() {
/// let gpus = Metered::new("render.gpus", Gpus(Semaphore::new(4)));
/// let _gpu = gpus.acquire().await;
/// assert_eq!(gpus.inner().0.available_permits(), 3);
/// # }
/// ```
pub trait Resource {
    /// Lets go of the resource when it is dropped.
    type Guard<'a>
    where
        Self: 'a;

    /// Waits for a turn.
    fn acquire(&self) -> impl Future<Output = Self::Guard<'_>> + Send;

    /// How many units of the resource a guard stands for.
    fn units(_guard: &Self::Guard<'_>) -> u32 {
        1
    }
}

impl<T: Send> Resource for tokio::sync::Mutex<T> {
    type Guard<'a>
        = tokio::sync::MutexGuard<'a, T>
    where
        T: 'a;

    fn acquire(&self) -> impl Future<Output = Self::Guard<'_>> + Send {
        self.lock()
    }
}

/// A [`Resource`] that reports its use.
pub struct Metered<R> {
    recorder: Recorder,
    inner: R,
}

impl<R: Resource> Metered<R> {
    /// Gives `resource` a name as for [`Recorder::new`].
    pub fn new(name: &'static str, resource: R) -> Self {
        Self { recorder: Recorder::new(name), inner: resource }
    }

    /// Waits for a turn.
    pub async fn acquire(&self) -> Held<R::Guard<'_>> {
        let waiting = self.recorder.wait();
        let guard = self.inner.acquire().await;
        let holding = waiting.hold(R::units(&guard));
        Held::new(guard, holding)
    }

    /// The resource itself.
    pub fn inner(&self) -> &R {
        &self.inner
    }
}
