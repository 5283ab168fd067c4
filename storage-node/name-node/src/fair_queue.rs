//! A fair queue for replies, round-robin by tenant.
//!
//! One sync of the journal frees all calls of a flood at once, and its reply is the costliest part of
//! a call. The runtime would send them all before it looked at anybody else's socket.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tenantry_meter::Workflow;
use tokio::sync::{Semaphore, watch};

/// Top-level workflows are hashed to so many queues. Two that share one are served in order of arrival.
const QUEUES: usize = 1024;
/// For each of the runtime's threads, between two looks at the sockets.
const QUANTUM: usize = 16;

pub struct FairQueue {
    queues: Vec<TenantQueue>,
    quantum: usize,
    hasher: RandomState,
    /// How many replies wait for their turn.
    waiters: watch::Sender<usize>,
}

struct TenantQueue {
    /// What is left of its turn.
    permits: Semaphore,
    replies: AtomicUsize,
}

/// A reply's entry in the count of waiters.
struct Waiter<'a>(&'a watch::Sender<usize>);

/// Gives a queue permits for so many replies when it is dropped.
struct Refill<'a>(&'a TenantQueue, usize);

impl FairQueue {
    pub fn new(threads: usize) -> Self {
        let quantum = QUANTUM * threads;
        let queue = || TenantQueue { permits: Semaphore::new(quantum), replies: 0.into() };
        let queues = std::iter::repeat_with(queue).take(QUEUES).collect();
        Self { queues, quantum, hasher: RandomState::new(), waiters: watch::Sender::new(0) }
    }

    /// After a turn's last reply, the next turn begins when the runtime has come round, even if the
    /// client is slow to read.
    pub async fn send<T>(&self, reply: impl Future<Output = T>) -> T {
        let workflow = Workflow::current();
        let tenant = workflow.name().and_then(|name| name.split('/').next());
        let queue = &self.queues[self.hasher.hash_one(tenant) as usize % QUEUES];
        let permits = match queue.permits.try_acquire() {
            Ok(permits) => Ok(permits),
            Err(_) => {
                let _waiter = Waiter::new(&self.waiters);
                queue.permits.acquire().await
            }
        };
        permits.expect("a queue is never closed").forget();
        if !(queue.replies.fetch_add(1, Relaxed) + 1).is_multiple_of(self.quantum) {
            return reply.await;
        }
        let next = Refill(queue, self.quantum);
        let end_round = async move {
            tokio::task::yield_now().await;
            drop(next);
        };
        tokio::join!(biased; reply, end_round).0
    }

    /// Returns when no reply waits.
    pub async fn drained(&self) {
        // Cannot fail: `self` holds the sender.
        self.waiters.subscribe().wait_for(|waiting| *waiting == 0).await.ok();
    }
}

impl Drop for Refill<'_> {
    fn drop(&mut self) {
        self.0.permits.add_permits(self.1);
    }
}

impl<'a> Waiter<'a> {
    fn new(waiters: &'a watch::Sender<usize>) -> Self {
        waiters.send_if_modified(|waiting| {
            *waiting += 1;
            false
        });
        Self(waiters)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.send_if_modified(|waiting| {
            *waiting -= 1;
            *waiting == 0
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;
    use tenantry_meter::Within;

    use super::*;

    #[tokio::test]
    async fn a_reply_overtakes_another_workflows_flood_whose_clients_do_not_read() {
        let fair_queue = Arc::new(FairQueue::new(1));
        let workflow = |name: &str| Workflow::new(name).unwrap();
        let queue = |name: &str| fair_queue.hasher.hash_one(Some(name)) as usize % QUEUES;
        let other = ["a", "b", "c", "d"].into_iter().find(|name| queue(name) != queue("flood"));
        let sent = Arc::new(Mutex::new(Vec::new()));
        let names = (0..100).map(|job| format!("flood/{job}")).chain(other.map(Into::into));
        for name in names {
            let (fair_queue, sent, workflow) = (fair_queue.clone(), sent.clone(), workflow(&name));
            let reply = async move {
                sent.lock().push(name);
                std::future::pending::<()>().await;
            };
            tokio::spawn(async move { fair_queue.send(reply).await }.within(workflow));
        }
        tokio::task::yield_now().await;
        fair_queue.drained().await;

        let sent = sent.lock();
        assert_eq!(sent.len(), 101);
        assert!(sent.iter().position(|name| Some(name.as_str()) == other) < Some(20), "{sent:?}");
    }
}
