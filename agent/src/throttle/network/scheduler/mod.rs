//! Decides when each queued packet leaves. There is no I/O and no clock in here.
//!
//! The flows that start at one bucket are a class, and share its rate by self-clocked fair
//! queueing. Classes under one limit share that by start-time fair queueing. A small packet of a
//! flow that has nothing waiting goes ahead of them all, even while a large one has left the
//! bucket in debt. It is charged like any other, so the bulk flows make up for it.

mod backlog;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::hash::Hash;
use std::time::Duration;

use foldhash::HashMap;
use tenantry_probes::{Account, BucketId, Direction, Transport};

use self::backlog::Backlog;
pub use self::backlog::Packet;
use super::tokens::{Tokens, time_to_refill};

/// How many bytes may go ahead at once.
pub const PRIORITY_BURST_BYTES: u32 = 32 << 10;
/// The most of a limit that may go ahead is one part in so many, so bulk flows never starve.
const PRIORITY_DIVISOR: u32 = 2;
/// A packet goes ahead only if there are tokens for so many of its size. The smaller it is, the
/// longer it finds enough.
const PRIORITY_RESERVE: u32 = 4;

/// A UDP socket takes in this much of its rate ahead, and at least so many bytes.
const MAX_UDP_DELAY: Duration = Duration::from_millis(250);
const MIN_UDP_BYTES: f64 = 131_072.0;
/// Beyond these, the flows over their fair share lose packets: in that class, and in the classes
/// over theirs. A class takes nothing more at twice its bound.
const MAX_CLASS_MEMORY: usize = 64 << 20;
const MAX_MEMORY: usize = 256 << 20;
/// A flow that has waited this long sends a packet whatever the limit. TCP gives a closed socket's
/// data up after 100 seconds without progress.
const MAX_WAIT: Duration = Duration::from_secs(90);
/// The packets that one pass releases, so that new arrivals are not kept waiting.
const MAX_BATCH: usize = 32;

/// Whose a flow is.
#[derive(Clone, Copy, Debug)]
pub struct Owner {
    pub account: Account,
    pub direction: Direction,
    pub bucket: BucketId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Released,
    Duplicate,
    Overflow,
}

pub struct Departure<K> {
    pub flow: K,
    pub owner: Owner,
    pub packet: Packet,
    pub outcome: Outcome,
}

struct Flow {
    owner: Owner,
    backlog: Backlog,
    /// The virtual time at which its first packet is due.
    finish: u64,
    served_at: Duration,
}

/// Virtual times count bytes.
struct Class<K> {
    /// By the flows' `finish`.
    flows: BTreeSet<(u64, K)>,
    virtual_time: u64,
    /// Its own virtual time among the classes under its outermost bucket.
    start: u64,
    memory: usize,
    /// It has no tokens before this, unless a rate is raised.
    not_before: Duration,
}

impl<K> Default for Class<K> {
    fn default() -> Self {
        let (flows, virtual_time, start, memory, not_before) = Default::default();
        Self { flows, virtual_time, start, memory, not_before }
    }
}

/// `K` names a flow.
pub struct Scheduler<K> {
    flows: HashMap<K, Flow>,
    classes: HashMap<BucketId, Class<K>>,
    /// By outermost bucket: the `start` of the class that was served last.
    class_times: HashMap<BucketId, u64>,
    /// When each bucket's tokens for going ahead will be full again.
    priority_full_at: HashMap<BucketId, Duration>,
    memory: usize,
    departures: Vec<Departure<K>>,
}

impl<K> Default for Scheduler<K> {
    fn default() -> Self {
        let (flows, classes, class_times, priority_full_at, memory, departures) =
            Default::default();
        Self { flows, classes, class_times, priority_full_at, memory, departures }
    }
}

impl<K: Copy + Hash + Ord> Scheduler<K> {
    pub fn is_empty(&self) -> bool {
        self.flows.is_empty()
    }

    /// The owner of a flow that has packets waiting.
    pub fn owner(&self, flow: &K) -> Option<Owner> {
        self.flows.get(flow).map(|flow| flow.owner)
    }

    /// The packets whose outcome has been decided since the last call, in order.
    pub fn take_departures(&mut self) -> Vec<Departure<K>> {
        std::mem::take(&mut self.departures)
    }

    pub fn enqueue(&mut self, key: K, owner: Owner, packet: Packet, tokens: &mut Tokens) {
        let outcome = match self.flows.get(&key) {
            None => (self
                .has_priority(owner.bucket, packet.cost(), tokens)
                .then_some(Outcome::Released))
            .or(self.is_at_hard_limit(owner.bucket).then_some(Outcome::Overflow)),
            Some(flow) if flow.backlog.is_duplicate(&packet) => Some(Outcome::Duplicate),
            Some(flow) => self.is_full(flow, &packet, tokens).then_some(Outcome::Overflow),
        };
        if let Some(outcome) = outcome {
            return self.departures.push(Departure { flow: key, owner, packet, outcome });
        }
        self.memory += packet.memory();
        if let Some(flow) = self.flows.get_mut(&key) {
            self.classes.entry(flow.owner.bucket).or_default().memory += packet.memory();
            return flow.backlog.push(packet);
        }
        let mut backlog = Backlog::default();
        backlog.push(packet);
        self.insert(key, Flow { owner, backlog, finish: 0, served_at: tokens.now });
    }

    /// Releases what there are tokens for, and says when there will be more to release.
    pub fn dequeue(&mut self, tokens: &mut Tokens) -> Option<Duration> {
        let mut released = 0;
        while released < MAX_BATCH {
            let busy = self.classes.iter_mut().filter(|(_, class)| !class.flows.is_empty());
            let (&bucket, class) =
                busy.min_by_key(|(_, class)| (class.not_before.max(tokens.now), class.start))?;
            if class.not_before > tokens.now {
                return Some(class.not_before);
            }
            class.not_before = tokens.ready_at(bucket);
            if class.not_before <= tokens.now {
                let (finish, key) = *class.flows.first()?;
                class.virtual_time = finish;
                let bytes = self.release_one(key, tokens);
                self.advance(bucket, bytes, tokens);
                released += 1;
            }
        }
        Some(tokens.now)
    }

    /// Follows changes of the limits, and keeps connections alive. `bucket_of` says which bucket
    /// a flow has now. Call it several times a second.
    pub fn refresh(
        &mut self,
        bucket_of: impl Fn(&K, &Owner) -> Option<BucketId>,
        tokens: &mut Tokens,
    ) {
        let is_due = |(key, flow): &(&K, &Flow)| {
            bucket_of(key, &flow.owner) != Some(flow.owner.bucket)
                || tokens.now >= flow.served_at + MAX_WAIT
        };
        let due: Vec<_> =
            self.flows.iter().filter(is_due).map(|(key, flow)| (*key, flow.owner)).collect();
        for (key, owner) in due {
            match bucket_of(&key, &owner) {
                Some(bucket) if bucket == owner.bucket => _ = self.release_one(key, tokens),
                Some(bucket) => {
                    if let Some(flow) = self.remove(key) {
                        self.insert(key, Flow { owner: Owner { bucket, ..owner }, ..flow });
                    }
                }
                None => {
                    if let Some(mut flow) = self.remove(key) {
                        while self.depart(key, &mut flow).is_some() {}
                    }
                }
            }
        }
        self.classes.retain(|_, class| !class.flows.is_empty());
        self.classes.values_mut().for_each(|class| class.not_before = Duration::ZERO);
        self.priority_full_at.retain(|_, full_at| *full_at > tokens.now);
    }

    /// Takes the tokens for a packet if it may.
    fn has_priority(&mut self, bucket: BucketId, bytes: u32, tokens: &mut Tokens) -> bool {
        let now = tokens.now;
        let cost = |state: &_, bytes| PRIORITY_DIVISOR * time_to_refill(state, bytes);
        let has_reserve = |(id, state)| {
            let full_at = self.priority_full_at.get(&id).map_or(now, |at| now.max(*at));
            full_at + PRIORITY_RESERVE * cost(&state, bytes)
                <= now + cost(&state, PRIORITY_BURST_BYTES)
        };
        if bytes > 0 && !tokens.chain(bucket).all(has_reserve) {
            return false;
        }
        for (id, state) in tokens.chain(bucket) {
            let full_at = self.priority_full_at.entry(id).or_default();
            *full_at = now.max(*full_at) + cost(&state, bytes);
        }
        tokens.spend(bucket, bytes);
        true
    }

    fn is_at_hard_limit(&self, bucket: BucketId) -> bool {
        self.classes.get(&bucket).is_some_and(|class| class.memory >= 2 * MAX_CLASS_MEMORY)
    }

    /// Most senders stop by themselves: at a full send buffer, or at the end of TCP's window.
    /// Only UDP that comes in has nothing to stop it.
    fn is_full(&self, flow: &Flow, packet: &Packet, tokens: &Tokens) -> bool {
        let Some(class) = self.classes.get(&flow.owner.bucket) else { return false };
        let is_over_share = flow.backlog.memory * class.flows.len() >= class.memory;
        let is_class_over_share = class.memory * self.classes.len() >= self.memory;
        let is_crowded =
            class.memory >= MAX_CLASS_MEMORY || (self.memory >= MAX_MEMORY && is_class_over_share);
        if (is_crowded && is_over_share) || self.is_at_hard_limit(flow.owner.bucket) {
            return true;
        }
        let most = || tokens.rate(flow.owner.bucket) * MAX_UDP_DELAY.as_secs_f64();
        (packet.transport, flow.owner.direction) == (Transport::Udp, Direction::In)
            && flow.backlog.bytes as f64 >= most().max(MIN_UDP_BYTES)
    }

    /// Releases a flow's first packet and the free ones after it, and returns the cost.
    fn release_one(&mut self, key: K, tokens: &mut Tokens) -> u32 {
        let Some(mut flow) = self.remove(key) else { return 0 };
        let bytes = self.depart(key, &mut flow).unwrap_or_default();
        tokens.spend(flow.owner.bucket, bytes);
        while flow.backlog.first().is_some_and(|packet| packet.cost() == 0) {
            self.depart(key, &mut flow);
        }
        self.insert(key, Flow { served_at: tokens.now, ..flow });
        bytes
    }

    /// Moves a class back among its siblings, for the bytes that it has sent.
    fn advance(&mut self, bucket: BucketId, bytes: u32, tokens: &Tokens) {
        let outermost = tokens.chain(bucket).last().map_or(bucket, |(id, _)| id);
        let time = self.class_times.entry(outermost).or_default();
        let class = self.classes.entry(bucket).or_default();
        *time = class.start.max(*time);
        class.start = *time + u64::from(bytes);
    }

    fn depart(&mut self, key: K, flow: &mut Flow) -> Option<u32> {
        let (packet, owner) = (flow.backlog.pop()?, flow.owner);
        self.memory -= packet.memory();
        self.departures.push(Departure { flow: key, owner, packet, outcome: Outcome::Released });
        Some(packet.cost())
    }

    /// Schedules a flow's first packet. A flow that has none is forgotten.
    fn insert(&mut self, key: K, flow: Flow) {
        let Some(first) = flow.backlog.first() else { return };
        let class = self.classes.entry(flow.owner.bucket).or_default();
        let finish = class.virtual_time + u64::from(first.cost());
        class.flows.insert((finish, key));
        class.memory += flow.backlog.memory;
        self.flows.insert(key, Flow { finish, ..flow });
    }

    fn remove(&mut self, key: K) -> Option<Flow> {
        let flow = self.flows.remove(&key)?;
        let class = self.classes.entry(flow.owner.bucket).or_default();
        class.flows.remove(&(flow.finish, key));
        class.memory -= flow.backlog.memory;
        Some(flow)
    }
}
