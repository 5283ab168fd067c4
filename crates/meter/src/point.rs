//! Places where a workflow can be made to wait.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tenantry_meter_link::messages::MAX_POINTS;
use tenantry_model::AnyPoint;

use crate::account::Account;
use crate::throttle::{Admission, AdmissionRequest, RECHECK_EVERY};
use crate::{Workflow, clock, thread};

/// The names of this process's points, and whether each counts bytes.
static POINTS: Mutex<Vec<(&'static str, bool)>> = Mutex::new(Vec::new());

/// A place where the current workflow waits if it is over a limit: one on this point's name, or on
/// its CPU, disk or network use in this process.
///
/// Pass it before taking a lock or a thread, so that nobody else waits too. A name is declared for
/// as long as the process lives, and all points of that name are one.
///
/// ```
/// use tenantry_meter::{ControlPoint, Refused};
///
/// let writes = ControlPoint::bytes("files.write"); // tenantry limit set etl --point files.write=20MiB/s
/// # let block = [0; 4096];
/// writes.pass_blocking(block.len() as u64)?;
/// # Ok::<(), Refused>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct ControlPoint {
    name: &'static str,
    index: usize,
    max_delay: Duration,
    max_waiting: usize,
}

/// Why a request of a throttled workflow may not pass. It has paid nothing, and can try again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refused {
    /// Its turn did not come in time.
    #[error("this workflow is over its limit, and the request has waited for as long as it may")]
    TooLate,
    /// Too many of its workflow's requests wait here.
    #[error("this workflow is over its limit, and too many of its requests are waiting")]
    TooMany,
}

impl ControlPoint {
    /// A point that counts operations.
    ///
    /// # Panics
    /// Unless the name is in lower case with a dot, like `store.rpc`; if it has been declared with
    /// the other unit; or if the process would have more than 32 names.
    pub fn operations(name: &'static str) -> Self {
        Self::declare(name, false)
    }

    /// A point that counts bytes.
    ///
    /// # Panics
    /// As [`Self::operations`].
    pub fn bytes(name: &'static str) -> Self {
        Self::declare(name, true)
    }

    fn declare(name: &'static str, counts_bytes: bool) -> Self {
        assert!(
            matches!(name.parse(), Ok(AnyPoint::Daemon(label)) if label.as_str() == name),
            "{name:?} cannot name a control point; write it like store.block-write"
        );
        let mut points = POINTS.lock();
        let index = points.iter().position(|(known, _)| *known == name).unwrap_or_else(|| {
            assert!(points.len() < MAX_POINTS, "a process may have {MAX_POINTS} control points");
            points.push((name, counts_bytes));
            points.len() - 1
        });
        assert!(points[index].1 == counts_bytes, "{name} cannot count both bytes and operations");
        Self { name, index, max_delay: Duration::from_secs(30), max_waiting: 16_384 }
    }

    /// Refuses a request that has waited this long, in place of 30 seconds. Keep it below your
    /// clients' timeout, and the same for all points of one name: a request cannot give up while
    /// one with a longer timeout is ahead of it.
    pub fn max_delay(self, max_delay: Duration) -> Self {
        Self { max_delay, ..self }
    }

    /// Refuses a request while this many of its workflow's are waiting, in place of 16,384.
    pub fn max_waiting(self, max_waiting: usize) -> Self {
        Self { max_waiting, ..self }
    }

    /// Waits until the current workflow may do `amount` more. Its requests pass in the order in
    /// which they came, and one that is cancelled pays nothing. Needs tokio's timer.
    #[inline]
    pub async fn pass(&self, amount: u64) -> Result<(), Refused> {
        match self.pass_freely(amount) {
            None => Ok(()),
            Some(limited) => Box::pin(self.wait(limited, amount, tokio::time::sleep)).await,
        }
    }

    /// As [`Self::pass`], for a thread that serves only this request. Threads that others need
    /// too should take their work from a [`Queue`](crate::Queue).
    #[inline]
    pub fn pass_blocking(&self, amount: u64) -> Result<(), Refused> {
        self.pass_freely(amount).map_or(Ok(()), |limited| {
            let wait = self.wait(limited, amount, async |delay| std::thread::sleep(delay));
            pollster::block_on(tokio::task::unconstrained(wait))
        })
    }

    /// Charges for work that is done, when its size was not known before. Nothing waits now: the
    /// workflow's next [`pass`](Self::pass) does, even for an amount of 0.
    pub fn charge(&self, amount: u64) {
        thread::with_current(|workflow| self.charge_to(workflow, amount));
    }

    #[inline]
    pub(crate) fn charge_to(&self, workflow: &Workflow, amount: u64) {
        workflow.apportion([amount], |account, [amount]| {
            self.count(account, amount);
            if account.is_limited() {
                account.throttles().iter().for_each(|one| one.debit_amount(self.name, amount));
            }
        });
    }

    #[inline]
    fn count(&self, account: &Account, amount: u64) {
        account.gate(self.index).passed.add([amount]);
    }

    /// The workflow's account, if any limit could hold it back here.
    #[inline]
    pub(crate) fn limited<'a>(&self, workflow: &'a Workflow) -> Option<&'a Account> {
        workflow.account().filter(|account| {
            account.is_limited() && account.throttles().iter().any(|one| one.applies_at(self.name))
        })
    }

    /// Passes, or else returns the current workflow, which has a limit.
    #[inline]
    fn pass_freely(&self, amount: u64) -> Option<Workflow> {
        thread::with_current(|workflow| {
            if self.limited(workflow).is_some() {
                return Some(workflow.clone());
            }
            self.charge_to(workflow, amount);
            None
        })
    }

    /// Passes, or says when to try again with the same admission.
    pub(crate) fn try_pass(
        &self,
        account: &Account,
        admission: &mut Admission,
        amount: u64,
    ) -> Result<(), Duration> {
        let request = AdmissionRequest { point: self.name, amount, max_delay: self.max_delay };
        admission
            .try_pass(&account.throttles(), request)
            .map_err(|delay| delay.min(RECHECK_EVERY))?;
        self.count(account, amount);
        Ok(())
    }

    async fn wait<Sleep: Future>(
        &self,
        workflow: Workflow,
        amount: u64,
        sleep: impl Fn(Duration) -> Sleep,
    ) -> Result<(), Refused> {
        let Some(account) = workflow.account() else { return Ok(()) };
        thread::catch_up();
        let gate = account.gate(self.index);
        let _guard = WaiterGuard::take(&gate.waiting, self.max_waiting)?;
        // This needs no timer, since all who are ahead have an earlier deadline.
        let deadline = clock::now().saturating_add(self.max_delay);
        let mut has_given_up = gate.first.lock().await;
        // Tokens that were saved up for one who gave up are lost. In a long queue all are short of
        // time, and none would ever pass, so the next one pays afterwards.
        let point = match std::mem::replace(&mut *has_given_up, true) {
            true => self.max_delay(self.max_delay.min(RECHECK_EVERY)),
            false => *self,
        };
        let mut admission = Admission::default();
        while let Err(delay) = point.try_pass(account, &mut admission, amount) {
            let left = deadline.checked_sub(clock::now()).ok_or(Refused::TooLate)?;
            sleep(delay.min(left)).await;
        }
        *has_given_up = false;
        Ok(())
    }
}

pub(crate) fn declared() -> Vec<(&'static str, bool)> {
    POINTS.lock().clone()
}

struct WaiterGuard<'a>(&'a AtomicUsize);

impl<'a> WaiterGuard<'a> {
    fn take(waiting: &'a AtomicUsize, most: usize) -> Result<Self, Refused> {
        let (ahead, guard) = (waiting.fetch_add(1, Relaxed), Self(waiting));
        if ahead < most.max(1) { Ok(guard) } else { Err(Refused::TooMany) }
    }
}

impl Drop for WaiterGuard<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use tokio::task::yield_now;

    use super::*;
    use crate::throttle::tests::limited;
    use crate::{Within, spawn};

    #[tokio::test]
    async fn cancelled_requests_leave_their_places_and_tokens_to_others() {
        let point = ControlPoint::operations("test.cancel").max_waiting(3).max_delay(Duration::MAX);
        let request = async move {
            let waiting = [(); 3].map(|()| spawn(async move { point.pass(100).await }));
            yield_now().await;
            assert_eq!(point.pass(1).await, Err(Refused::TooMany));
            for task in waiting.into_iter().rev() {
                task.abort();
                assert!(task.await.is_err());
            }
            point.max_delay(Duration::from_secs(5)).pass(10).await
        };
        assert_eq!(request.within(limited("test.cancel", 0.001, 10.0)).await, Ok(()));
    }

    #[tokio::test]
    async fn requests_that_are_all_too_large_for_their_clients_timeout_do_not_all_fail() {
        let point = ControlPoint::bytes("test.overload");
        let attempt =
            async || tokio::time::timeout(Duration::from_millis(5), point.pass(100)).await;
        let requests =
            async { [attempt().await.is_ok(), attempt().await.is_ok(), attempt().await.is_ok()] };
        assert_eq!(
            requests.within(limited("test.overload", 10.0, 2.5)).await,
            [false, true, false]
        );
    }

    #[test]
    fn a_debt_holds_the_next_request_back_but_never_a_batch() {
        let point = ControlPoint::bytes("test.debt").max_delay(Duration::from_millis(20));
        let workflow = limited("test.debt", 1.0, 1000.0);
        let batch = Workflow::batch([(workflow.clone(), 1), (Workflow::default(), 1)]);
        batch.scope(|| point.charge(1800));
        assert_eq!(workflow.scope(|| point.pass_blocking(0)), Ok(()));
        assert_eq!(batch.scope(|| point.pass_blocking(1800)), Ok(()));
        assert_eq!(workflow.scope(|| point.pass_blocking(0)), Err(Refused::TooLate));
    }

    #[tokio::test]
    async fn lifting_a_limit_frees_those_who_wait() {
        let point = ControlPoint::operations("test.lift").max_delay(Duration::MAX);
        let workflow = limited("test.lift", 0.001, 0.0);
        let task = workflow.scope(|| spawn(async move { point.pass(1).await }));
        yield_now().await;
        assert!(!task.is_finished());
        workflow.account().unwrap().set_throttles(Vec::new());
        assert_eq!(task.await.unwrap(), Ok(()));
    }
}
