//! The thread that serves the queues: it reads the headers of waiting packets, and gives the
//! scheduler's verdicts back to the kernel.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};
use tenantry_probes::{BucketReader, Direction, FlowId, Flows, Headers, Transport, kernel_now};

use super::queues::{QueueId, Queues};
use super::scheduler::{Departure, Outcome, Owner, Packet, Scheduler};
use super::tokens::Tokens;
use crate::netfilter::Verdict;
use crate::throttle::tenants::HeldPackets;

/// If this thread stops for so long, the kernel lets new packets pass.
const LEASE: Duration = Duration::from_secs(2);
const REFRESH_EVERY: Duration = Duration::from_millis(100);
const IDLE_REFRESH_EVERY: Duration = Duration::from_millis(500);
/// At a high rate, packets leave in batches this far apart.
const MIN_SLEEP: Duration = Duration::from_millis(1);
/// How long the kernel drops for a UDP socket whose queue is full.
const FLOOD_PAUSE: Duration = Duration::from_millis(10);
/// From one queue in one pass.
const MAX_ARRIVALS: usize = 64;
const MAX_EVENTS: usize = 64;

type FlowKey = (QueueId, FlowId);

pub struct Shaper {
    flows: Flows,
    buckets: Arc<BucketReader>,
    queues: Arc<Queues>,
    held: Arc<HeldPackets>,
    scheduler: Scheduler<FlowKey>,
    /// Whether any packet has come since the queues were last seen empty.
    was_busy: bool,
}

impl Shaper {
    pub fn new(
        flows: Flows,
        buckets: Arc<BucketReader>,
        queues: Arc<Queues>,
        held: Arc<HeldPackets>,
    ) -> Self {
        flows.renew(kernel_now() + LEASE);
        Self { flows, buckets, queues, held, scheduler: Scheduler::default(), was_busy: false }
    }

    pub fn run(mut self) {
        let buckets = self.buckets.clone();
        let read = |bucket| buckets.state(bucket);
        let (mut events, mut refresh_at) = (Vec::with_capacity(MAX_EVENTS), Duration::ZERO);
        while !self.queues.are_closing.load(Relaxed) {
            let mut tokens = Tokens::new(kernel_now(), &read);
            let now = tokens.now;
            let is_quiet = events.is_empty();
            for epoll::Event { data, .. } in events.drain(..) {
                self.receive(data.u64(), &mut tokens);
            }
            if now >= refresh_at {
                self.refresh(is_quiet, &mut tokens);
                let pause = if self.queues.is_empty() { IDLE_REFRESH_EVERY } else { REFRESH_EVERY };
                refresh_at = now + pause;
            }
            let sleep = match self.scheduler.dequeue(&mut tokens) {
                Some(next) if next <= now => Duration::ZERO,
                next => (next.unwrap_or(refresh_at).min(refresh_at) - now).max(MIN_SLEEP),
            };
            self.send_verdicts(now);
            let timeout = Timespec::try_from(sleep).unwrap_or_default();
            epoll::wait(&self.queues.epoll, spare_capacity(&mut events), Some(&timeout)).ok();
        }
    }

    fn receive(&mut self, id: QueueId, tokens: &mut Tokens) {
        let Some((namespace, queue)) = self.queues.get(id) else { return };
        let mut buffer = [0; 1024];
        for _ in 0..MAX_ARRIVALS {
            let Some(queued) = queue.receive(&mut buffer) else { break };
            self.was_busy = true;
            let headers = Headers::parse(queued.start, queued.length, namespace, queued.direction);
            if headers
                .is_some_and(|it| self.held.hold(&self.flows.held, it.flow, &queue, queued.id))
            {
                continue;
            }
            match headers.and_then(|headers| Some((headers, self.owner(&(id, headers.flow))?))) {
                Some((Headers { flow, transport }, owner)) => {
                    let packet = Packet { id: queued.id, length: queued.length, transport };
                    self.scheduler.enqueue((id, flow), owner, packet, tokens);
                }
                // Its limit or its connection has just ended.
                None => {
                    queue
                        .send_verdicts([Verdict { id: queued.id, accepts: true }].into_iter())
                        .ok();
                    headers.inspect(|headers| self.flows.note_departure(&headers.flow));
                }
            }
        }
    }

    fn owner(&self, key @ (_, flow): &FlowKey) -> Option<Owner> {
        self.scheduler.owner(key).or_else(|| {
            let (account, direction) = (self.flows.account(flow)?, flow.direction);
            Some(Owner { account, direction, bucket: self.buckets.innermost(account, direction)? })
        })
    }

    fn refresh(&mut self, is_quiet: bool, tokens: &mut Tokens) {
        self.flows.renew(tokens.now + LEASE);
        if self.was_busy && is_quiet && self.scheduler.is_empty() {
            self.flows.note_all_departed();
            self.was_busy = false;
        }
        let is_in_force = self.buckets.is_in_force(tokens.now);
        let bucket_of = |(queue, _): &FlowKey, owner: &Owner| {
            let is_held = is_in_force && self.queues.get(*queue).is_some();
            self.buckets.innermost(owner.account, owner.direction).filter(|_| is_held)
        };
        self.scheduler.refresh(bucket_of, tokens);
    }

    fn send_verdicts(&mut self, now: Duration) {
        let departures = self.scheduler.take_departures();
        for run in departures.chunk_by(|one, next| one.flow.0 == next.flow.0) {
            let Some((_, queue)) = self.queues.get(run[0].flow.0) else { continue };
            let verdict = |left: &Departure<_>| Verdict {
                id: left.packet.id,
                accepts: left.outcome == Outcome::Released,
            };
            if let Err(error) = queue.send_verdicts(run.iter().map(verdict)) {
                // Nothing else would ever release these packets.
                tracing::warn!("cannot release queued packets, so the queues restart: {error}");
                self.queues.need_reopening.store(true, Relaxed);
            }
        }
        let mut marked = None;
        for Departure { flow: (_, flow), owner, packet, outcome } in departures {
            // Only now, or the flow's next packet could overtake this one.
            self.flows.note_departure(&flow);
            if outcome != Outcome::Released {
                self.flows.count_drop(owner.account.cgroup);
            }
            let is_flood = (outcome, packet.transport, owner.direction)
                == (Outcome::Overflow, Transport::Udp, Direction::In);
            if is_flood && marked.replace(flow) != Some(flow) {
                self.flows.mark_full(&flow, now + FLOOD_PAUSE);
            }
        }
    }
}
