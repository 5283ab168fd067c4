//! A fixed number of threads behind a queue.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::{io, thread};

use tokio::sync::oneshot;

use super::Queue;
use crate::ControlPoint;

type Job = Box<dyn FnOnce() + Send>;

/// Threads that run each job in the workflow that gave it. The jobs wait in a [`Queue`], so a
/// throttled workflow occupies no thread. When the pool is dropped, the threads finish the jobs
/// that it has and end.
///
/// ```
/// use tenantry_meter::{ControlPoint, ThreadPool};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let point = ControlPoint::operations("shop.query");
/// let pool = ThreadPool::new("shop.handlers", 4, 10_000, Some(point))?;
/// assert_eq!(pool.run(|| 6 * 7).await?, 42);
/// # Ok(()) }
/// ```
pub struct ThreadPool(Arc<Queue<Job>>);

/// Why a job has no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PoolError {
    /// There is no room for its tenant.
    #[error("the pool has no room for another job of this workflow")]
    Full,
    /// It panicked. The thread lives on.
    #[error("the job panicked")]
    Panicked,
}

impl ThreadPool {
    /// Starts so many `threads`, one at least. The rest is as for a [`Queue`].
    pub fn new(
        name: &'static str,
        threads: usize,
        capacity: usize,
        point: Option<ControlPoint>,
    ) -> io::Result<Self> {
        let queue = point.into_iter().fold(Queue::new(name, capacity), Queue::throttled_at);
        let pool = Self(queue.into());
        for _ in 0..threads.max(1) {
            let queue = pool.0.clone();
            thread::Builder::new().name(name.into()).spawn(move || {
                while let Some(turn) = queue.pop_blocking() {
                    turn.serve(|job: Job| catch_unwind(AssertUnwindSafe(job)).ok());
                }
            })?;
        }
        Ok(pool)
    }

    /// Adds a job, and does not wait for it.
    pub fn execute(&self, job: impl FnOnce() + Send + 'static) -> Result<(), PoolError> {
        self.0.push(Box::new(job)).map_err(|_| PoolError::Full)
    }

    /// Runs a job, and waits for its result. If this is cancelled before the job's turn, the job
    /// does not run, and pays nothing.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, PoolError> {
        let (sender, result) = oneshot::channel();
        let job = Box::new(move || _ = (!sender.is_closed()).then(|| sender.send(job())));
        let caller = Arc::new(());
        self.0.push_for(Some(Arc::downgrade(&caller)), job, 1).map_err(|_| PoolError::Full)?;
        result.await.map_err(|_| PoolError::Panicked)
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        self.0.close();
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::timeout;

    use super::*;
    use crate::throttle::tests::limited;
    use crate::{Within, Workflow};

    #[tokio::test]
    async fn cancelled_jobs_leave_their_tokens_to_the_next() {
        let pool =
            ThreadPool::new("test.pool", 1, 100, Some(ControlPoint::operations("test.pooled")))
                .unwrap();
        let (release, released) = std::sync::mpsc::channel::<()>();
        pool.execute(move || _ = released.recv()).unwrap();
        let requests = async {
            for _ in 0..10 {
                assert!(timeout(Duration::ZERO, pool.run(|| ())).await.is_err());
            }
            drop(release);
            timeout(Duration::from_secs(20), pool.run(|| 7)).await
        };
        assert_eq!(requests.within(limited("test.pooled", 0.001, 1.0)).await, Ok(Ok(7)));
    }

    #[tokio::test]
    async fn a_job_that_panics_leaves_its_thread_alive_and_untagged() {
        let pool = ThreadPool::new("test.pool", 1, 10, None).unwrap();
        let failed = pool.run(|| panic!()).within(Workflow::new("etl").unwrap()).await;
        assert_eq!(failed, Err(PoolError::Panicked));
        assert!(pool.run(Workflow::current).await.unwrap().is_own());
    }
}
