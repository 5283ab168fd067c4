//! The thread that gives a network namespace a queue when a limit is near there, and takes
//! it away again. Both wait for the kernel, and so are kept from the thread that serves packets.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context;
use foldhash::HashMap;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tenantry_probes::{BucketReader, NamespaceId, Namespaces, QueueRequest, kernel_now};

use super::queues::{QueueId, Queues};
use crate::netfilter::{Namespace, Queue};
use crate::throttle::tenants::HeldPackets;
use crate::undo::{Entry, Journal, NetworkQueue, Record};

const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// A queue goes when no limit was near for this long, which is more than any packet waits.
const MAX_IDLE: Duration = Duration::from_secs(120);
/// After this long it goes if nothing else keeps its namespace alive.
const MAX_IDLE_ALONE: Duration = Duration::from_secs(1);

enum State {
    Open { id: QueueId, entry: Entry, namespace: Namespace },
    Failed { at: Duration, attempts: u32 },
}

pub struct Provisioner {
    kernel: Namespaces,
    buckets: Arc<BucketReader>,
    queues: Arc<Queues>,
    held: Arc<HeldPackets>,
    journal: Journal,
    states: HashMap<NamespaceId, State>,
    last_id: QueueId,
}

impl Provisioner {
    pub fn new(
        kernel: Namespaces,
        buckets: Arc<BucketReader>,
        queues: Arc<Queues>,
        held: Arc<HeldPackets>,
        journal: Journal,
    ) -> Self {
        Self { kernel, buckets, queues, held, journal, states: HashMap::default(), last_id: 0 }
    }

    pub fn run(mut self) {
        let mut check_at = self.check_support();
        while !self.queues.are_closing.load(Relaxed) {
            self.queues.are_opening.store(false, Relaxed);
            poll(&mut [PollFd::new(&self.kernel, PollFlags::IN)], Some(&TICK)).ok();
            let now = kernel_now();
            let is_in_force = self.buckets.is_in_force(now) || self.held.is_in_force(now);
            if is_in_force && check_at.is_some_and(|due| due <= now) {
                check_at = self.check_support();
            }
            let need_reopening = self.queues.need_reopening.swap(false, Relaxed);
            for request in self.kernel.requests() {
                match is_in_force {
                    true => self.follow(request, need_reopening, now),
                    false => self.close(request.namespace),
                }
            }
        }
    }

    fn follow(&mut self, request: QueueRequest, is_stale: bool, now: Duration) {
        let (id, idle) = (request.namespace, now.saturating_sub(request.needed_at));
        match self.states.get_mut(&id) {
            _ if idle > MAX_IDLE => self.close(id),
            Some(State::Open { namespace, .. }) => {
                if is_stale || (idle > MAX_IDLE_ALONE && !namespace.is_in_use()) {
                    self.close(id);
                } else if request.is_new {
                    // Two CPUs asked at once, and the second has overwritten the answer.
                    self.kernel.answer(id, true).ok();
                }
            }
            Some(State::Failed { at, attempts }) if !request.is_new => {
                if request.needed_at > *at + RETRY_AFTER {
                    let attempts = attempts.saturating_add(1);
                    self.open(id, attempts, now);
                }
            }
            Some(State::Failed { .. }) | None => self.open(id, 1, now),
        }
    }

    /// Returns when to check again.
    fn check_support(&self) -> Option<Duration> {
        let why = Queue::check_support(&self.kernel.matches).err().map(|why| format!("{why:#}"));
        let check_at = why.as_ref().map(|_| kernel_now() + RETRY_AFTER);
        *self.queues.unsupported.lock() = why;
        check_at
    }

    fn open(&mut self, id: NamespaceId, attempts: u32, now: Duration) {
        self.queues.are_opening.store(true, Relaxed);
        match self.try_open(id) {
            Ok(None) => {}
            Ok(Some(state)) => {
                self.queues.failures.lock().remove(&id);
                self.states.insert(id, state);
            }
            Err(error) => {
                let why = format!("network namespace {id} has no queue: {error:#}");
                // The first may be for the last packets of a container that has ended.
                if attempts == 2 {
                    tracing::warn!("{why}");
                }
                self.states.insert(id, State::Failed { at: now, attempts });
                self.kernel.answer(id, false).ok();
                self.queues.failures.lock().insert(id, why);
            }
        }
    }

    /// None while the journal is being replayed.
    fn try_open(&mut self, id: NamespaceId) -> anyhow::Result<Option<State>> {
        let namespace =
            Namespace::find(id).context("no process that the agent can see is in it")?;
        let queue = Queue::bind(&namespace)?;
        let Some(guard) = self.journal.try_lock()? else { return Ok(None) };
        let entry = guard.record(None, &Record::NetworkQueue(NetworkQueue::of(&queue)?))?;
        self.last_id += 1;
        let start = || {
            queue.add_rules(&self.kernel.matches)?;
            self.queues.add(self.last_id, id, queue)?;
            anyhow::Ok(self.kernel.answer(id, true)?)
        };
        if let Err(error) = start() {
            self.queues.remove(self.last_id);
            guard.remove(entry);
            return Err(error);
        }
        Ok(Some(State::Open { id: self.last_id, entry, namespace }))
    }

    fn close(&mut self, namespace: NamespaceId) {
        self.kernel.forget(namespace);
        self.queues.failures.lock().remove(&namespace);
        let Some(State::Open { id, entry, .. }) = self.states.remove(&namespace) else { return };
        // Closing the socket removes the rules in any case, but drops what is queued.
        if let Some(Err(error)) = self.queues.remove(id).map(|queue| queue.flush_and_delete()) {
            tracing::warn!("{error:#}");
        }
        // Without the lock there is a replay, which removes the record.
        if let Ok(Some(guard)) = self.journal.try_lock() {
            guard.remove(entry);
        }
    }
}
