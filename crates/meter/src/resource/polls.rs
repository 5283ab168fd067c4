//! An async runtime as a resource: a task waits from its wake to its poll, and holds while polled.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use atomic_waker::AtomicWaker;

use super::Recorder;
use crate::clock;

const NOT_WOKEN: u64 = u64::MAX;

/// Wraps a task's waker, to record when it is woken.
struct TimedWaker {
    woken_at: AtomicU64,
    task: AtomicWaker,
}

impl Wake for TimedWaker {
    fn wake(self: Arc<Self>) {
        self.woken_at.fetch_min(clock::nanos(), Release);
        self.task.wake();
    }
}

impl Recorder {
    /// Records each poll of `task` as an operation, which has waited since the task was woken, or
    /// since this call.
    ///
    /// An async server that is short of CPU has its queue in the runtime, where neither the kernel
    /// nor any lock shows it.
    ///
    /// ```
    /// use std::sync::LazyLock;
    /// use tenantry_meter::Recorder;
    ///
    /// static RUNTIME: LazyLock<Recorder> = LazyLock::new(|| Recorder::new("shop.runtime"));
    ///
    /// # #[tokio::main] async fn main() {
    /// let request = tenantry_meter::spawn(RUNTIME.polls(async { 6 * 7 }));
    /// assert_eq!(request.await.unwrap(), 42);
    /// # }
    /// ```
    pub fn polls<F: Future>(&self, task: F) -> impl Future<Output = F::Output> {
        let timed_waker =
            Arc::new(TimedWaker { woken_at: clock::nanos().into(), task: AtomicWaker::new() });
        async move {
            let (waker, mut task) = (Waker::from(timed_waker.clone()), pin!(task));
            let poll = |context: &mut Context| {
                timed_waker.task.register(context.waker());
                let woken_at = timed_waker.woken_at.swap(NOT_WOKEN, Acquire);
                // It shares its task with another future, which is the one that was woken.
                if woken_at == NOT_WOKEN {
                    return Poll::Pending;
                }
                let began = clock::nanos();
                let wait = began.saturating_sub(woken_at);
                let outcome = task.as_mut().poll(&mut Context::from_waker(&waker));
                let hold = clock::nanos().saturating_sub(began);
                self.record(Duration::from_nanos(wait), Duration::from_nanos(hold));
                outcome
            };
            poll_fn(poll).await
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resource::declared;
    use crate::{Within, Workflow};

    #[tokio::test]
    async fn a_task_waits_from_its_wake_and_not_while_it_sleeps() {
        let workflow = Workflow::new("polled").unwrap();
        let runtime: &Recorder = Box::leak(Recorder::new("test.runtime").into());
        let (wake, woken) = tokio::sync::oneshot::channel();
        let task = tokio::spawn(runtime.polls(woken).within(workflow.clone()));
        let began = clock::nanos();
        tokio::time::sleep(Duration::from_millis(100)).await;
        wake.send(()).unwrap();
        std::thread::sleep(Duration::from_millis(20));
        task.await.unwrap().unwrap();

        let awake = clock::nanos() - began - 50_000_000;
        let work = workflow.account().unwrap().take(&declared(), &[]).unwrap();
        assert_eq!(work.uses[0].operations, 2);
        assert!((15_000_000..awake).contains(&work.uses[0].wait_ns), "{:?}", work.uses[0]);
    }
}
