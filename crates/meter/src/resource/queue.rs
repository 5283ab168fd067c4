//! A queue in which no workflow stands in another's way.

use std::fmt;
use std::sync::Weak;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use super::fair_queue::{Entry, FairQueue};
use super::{Holding, Recorder};
use crate::{Carried, ControlPoint, Workflow};

/// A bounded queue for any number of threads or tasks. Workflows take turns, and each one's
/// entries keep their order.
///
/// With a control point, it holds back the entries of a workflow that is over a limit, however
/// long that takes, and serves the others meanwhile. That time does not count as waiting.
///
/// ```
/// use tenantry_meter::{ControlPoint, Queue, Workflow};
///
/// let calls = Queue::new("shop.calls", 1000).throttled_at(ControlPoint::operations("shop.call"));
/// Workflow::new("etl")?.scope(|| calls.push("a call"))?;
/// calls.close();
///
/// while let Some(turn) = calls.pop_blocking() {
///     turn.serve(|_call| assert_eq!(Workflow::current().name(), Some("etl")));
/// }
/// # anyhow::Ok(())
/// ```
pub struct Queue<T> {
    recorder: Recorder,
    point: Option<ControlPoint>,
    state: Mutex<State<T>>,
    threads: Condvar,
    tasks: Notify,
}

struct State<T> {
    fair_queue: FairQueue<T>,
    is_closed: bool,
}

/// An entry that a queue did not take.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Rejected<T> {
    /// There is no room for its tenant.
    #[error("the queue has no room for another request of this workflow")]
    Full(T),
    /// The queue has been closed.
    #[error("the queue is closed")]
    Closed(T),
}

impl<T> fmt::Debug for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if let Self::Full(_) = self { "Full" } else { "Closed" })
    }
}

/// An entry whose turn has come. It holds the queue's resource until it has been served.
#[must_use = "this is the entry"]
pub struct Turn<T> {
    entry: Carried<T>,
    _holding: Holding,
}

impl<T> Turn<T> {
    /// Handles the entry in its workflow.
    pub fn serve<R>(self, handle: impl FnOnce(T) -> R) -> R {
        self.entry.open(handle)
    }

    /// As [`Self::serve`], for async work.
    pub async fn serve_async<F: Future>(self, handle: impl FnOnce(T) -> F) -> F::Output {
        self.entry.open_async(handle).await
    }
}

impl<T> Queue<T> {
    /// A queue with a name as for [`Recorder::new`]. A tenant, that is a top-level workflow with
    /// its children, may have as many entries as there is room left. So one alone can fill half of
    /// `capacity`, and a flood leaves room for the others.
    pub fn new(name: &'static str, capacity: usize) -> Self {
        let state = Mutex::new(State { fair_queue: FairQueue::new(capacity), is_closed: false });
        let (threads, tasks) = Default::default();
        Self { recorder: Recorder::new(name), point: None, state, threads, tasks }
    }

    /// Makes each entry pass `point` on its way out.
    pub fn throttled_at(self, point: ControlPoint) -> Self {
        Self { point: Some(point), ..self }
    }

    /// Adds an entry for the current workflow. It counts as 1 at the control point.
    pub fn push(&self, value: T) -> Result<(), Rejected<T>> {
        self.push_amount(value, 1)
    }

    /// As [`Self::push`], for an entry that counts as `amount`.
    pub fn push_amount(&self, value: T, amount: u64) -> Result<(), Rejected<T>> {
        self.push_for(None, value, amount)
    }

    pub(super) fn push_for(
        &self,
        caller: Option<Weak<()>>,
        value: T,
        amount: u64,
    ) -> Result<(), Rejected<T>> {
        let workflow = Workflow::current();
        let mut state = self.state.lock();
        if state.is_closed {
            return Err(Rejected::Closed(value));
        }
        if !state.fair_queue.has_room_for(&workflow) {
            return Err(Rejected::Full(value));
        }
        if state
            .fair_queue
            .push(Entry { value, amount, workflow, waiting: None, caller }, &self.recorder)
        {
            drop(state);
            self.wake_one();
        }
        Ok(())
    }

    /// Waits for the next entry, or until the queue is closed and empty. It is safe to cancel.
    pub async fn pop(&self) -> Option<Turn<T>> {
        let _wake_next = WakeNext(self);
        loop {
            let mut woken = std::pin::pin!(self.tasks.notified());
            woken.as_mut().enable();
            let outcome = self.try_pop(&mut self.state.lock());
            match outcome {
                Ok(turn) => return turn,
                Err(Some(delay)) => _ = tokio::time::timeout(delay, woken).await,
                Err(None) => woken.await,
            }
        }
    }

    /// As [`Self::pop`], for a thread.
    pub fn pop_blocking(&self) -> Option<Turn<T>> {
        let _wake_next = WakeNext(self);
        let mut state = self.state.lock();
        loop {
            match self.try_pop(&mut state) {
                Ok(turn) => return turn,
                Err(Some(delay)) => _ = self.threads.wait_for(&mut state, delay),
                Err(None) => self.threads.wait(&mut state),
            }
        }
    }

    /// Takes no more entries. Those that it has are still served.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.wake_one();
    }

    fn try_pop(&self, state: &mut State<T>) -> Result<Option<Turn<T>>, Option<Duration>> {
        if state.is_closed && state.fair_queue.is_empty() {
            return Ok(None);
        }
        let Entry { value, workflow, waiting, .. } =
            state.fair_queue.pop(self.point.as_ref(), &self.recorder)?;
        let waiting = waiting.unwrap_or_else(|| self.recorder.wait_for(workflow.clone()));
        Ok(Some(Turn { entry: Carried { workflow, value }, _holding: waiting.hold(1) }))
    }

    fn wake_one(&self) {
        self.threads.notify_one();
        self.tasks.notify_one();
    }
}

/// Whoever stops waiting wakes another, since it may have been the only one with a timer for the
/// workflows that are held back, or the only one to hear that the queue is closed.
struct WakeNext<'a, T>(&'a Queue<T>);

impl<T> Drop for WakeNext<'_, T> {
    fn drop(&mut self) {
        let state = self.0.state.lock();
        if state.is_closed || !state.fair_queue.is_empty() {
            drop(state);
            self.0.wake_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::throttle::tests::limited;

    fn fill(queue: &Queue<&'static str>, workflow: &Workflow, value: &'static str) -> usize {
        workflow
            .scope(|| std::iter::repeat(value).take_while(|one| queue.push(one).is_ok()).count())
    }

    fn next(queue: &Queue<&'static str>) -> Option<&'static str> {
        queue.pop_blocking().map(|turn| turn.serve(|value| value))
    }

    #[test]
    fn a_flood_leaves_room_and_turns_to_others() {
        let queue = Queue::new("test.queue", 1000);
        let filled = ["flood/1", "flood/2", "web"]
            .map(|name| fill(&queue, &Workflow::new(name).unwrap(), name));
        assert_eq!(filled, [500, 0, 250]);
        assert_eq!([(); 3].map(|()| next(&queue).unwrap()), ["flood/1", "web", "flood/1"]);
        queue.close();
        assert_eq!(std::iter::from_fn(|| next(&queue)).count(), 747);
        assert!(matches!(queue.push("late"), Err(Rejected::Closed("late"))));
    }

    #[tokio::test]
    async fn a_throttled_workflow_is_held_back_until_its_limit_is_lifted() {
        let point = ControlPoint::operations("test.queued").max_delay(Duration::MAX);
        let queue = Queue::new("test.queue", 20_000).throttled_at(point);
        let flood = limited("test.queued", 0.001, 2.0);
        assert_eq!(fill(&queue, &flood, "flood"), 10_000);
        assert_eq!(fill(&queue, &Workflow::new("web").unwrap(), "web"), 5000);
        let served: Vec<_> = (0..5002).map(|_| next(&queue).unwrap()).collect();
        assert_eq!(served.iter().filter(|value| **value == "flood").count(), 2);
        assert!(tokio::time::timeout(Duration::from_millis(100), queue.pop()).await.is_err());

        flood.account().unwrap().set_throttles(Vec::new());
        assert_eq!(queue.pop().await.unwrap().serve(|value| value), "flood");
    }
}
