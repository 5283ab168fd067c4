//! The byte accounting of one connection.
//!
//! The kernel knows how many bytes crossed a socket, and the application knows whose they were, but
//! buffers put time between the two. So a workflow is charged for its own bytes as it reads or
//! writes them. What the kernel has counted beyond all those is headers, acknowledgements and
//! framing, which are split by the bytes of each, or else data that nobody has read yet.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::net::sockopt;
use tenantry_meter_link::{CounterMap, SocketSlot};
use tenantry_model::Counter::{self, *};
use tenantry_model::Usage;

use crate::account::AccountId;
use crate::weak_list::WeakList;
use crate::{Workflow, link_state, thread};

/// The most that is taken for overhead: for each packet, for each message, and as a part of the data.
const PER_PACKET: u64 = 100;
const PER_MESSAGE: u64 = 1024;
const ONE_IN: u64 = 50;
/// What a message weighs beside its bytes, so that an empty one bears overhead too.
const MESSAGE_WEIGHT: u64 = 64;
/// The overhead of this many workflows is distributed without waiting for the reporter.
const MAX_USERS: usize = 64;

const OUT: usize = 0;
const IN: usize = 1;
const BYTES: [Counter; 2] = [NetSentBytes, NetReceivedBytes];
const PACKETS: [Counter; 2] = [NetSentPackets, NetReceivedPackets];

static WIRES: WeakList<Shared> = WeakList::new();

/// Says whose bytes cross a socket. Most programs want a [`Socket`](super::Socket) or a
/// [`Listener`](super::Listener), which do that themselves.
///
/// ```
/// use std::net::{TcpListener, TcpStream};
/// use tenantry_meter::{Wire, Workflow};
///
/// # let listener = TcpListener::bind("127.0.0.1:0")?;
/// let connection = TcpStream::connect(listener.local_addr()?)?;
/// let wire = Wire::of(&connection)?;
/// wire.tag(Workflow::new("etl")?); // all of its traffic, for as long as `wire` is kept
/// # anyhow::Ok(())
/// ```
#[derive(Clone)]
pub struct Wire(Arc<Shared>);

struct Shared {
    /// None, unless it is an IPv4 or IPv6 socket.
    cookie: Option<u64>,
    peer: Option<SocketAddr>,
    state: Mutex<Accounting>,
}

#[derive(Default)]
struct Accounting {
    slot: Option<SocketSlot>,
    tag: Workflow,
    /// By direction: what the kernel has counted, less what has been charged.
    balance: [i64; 2],
    allowance: [u64; 2],
    /// Those who have used it since overhead was last distributed, with their weights.
    users: BTreeMap<Option<AccountId>, (Workflow, u64)>,
    /// Who used it before them, and so bears the overhead that follows.
    last_users: Workflow,
    /// Whether anybody says whose the incoming bytes are.
    has_reader: bool,
}

impl Wire {
    /// The byte accounting of a socket. Keep only one for each. It does nothing for a Unix socket.
    pub fn of(socket: impl AsFd) -> io::Result<Self> {
        use rustix::net::AddressFamily as Family;
        let is_ip = matches!(sockopt::socket_domain(&socket)?, Family::INET | Family::INET6);
        let cookie = is_ip.then(|| sockopt::socket_cookie(&socket)).transpose()?;
        let peer = rustix::net::getpeername(&socket).ok().flatten();
        let peer = peer.and_then(|address| address.try_into().ok());
        let shared = WIRES.insert(Shared { cookie, peer, state: Mutex::default() });
        shared.assign_slot(&mut shared.state.lock(), link_state::counter_map().as_ref());
        Ok(Self(shared))
    }

    /// The address of the other end.
    pub fn peer(&self) -> Option<SocketAddr> {
        self.0.peer
    }

    /// From now on, charges `workflow` for what no other workflow claims: what is read or written
    /// outside any scope, and what goes by another way, such as `sendfile`.
    pub fn tag(&self, workflow: Workflow) {
        let mut state = self.0.state.lock();
        state.settle();
        (state.tag, state.last_users) = (workflow, Workflow::default());
    }

    /// Says that the current workflow has written so many bytes.
    pub fn sent(&self, bytes: usize) {
        self.note(OUT, bytes as u64);
    }

    /// Says that the current workflow has read so many bytes.
    pub fn received(&self, bytes: usize) {
        self.note(IN, bytes as u64);
    }

    fn note(&self, direction: usize, bytes: u64) {
        let mut state = self.0.state.lock();
        state.has_reader |= direction == IN;
        if state.slot.is_some() {
            let current = thread::with_current(|one| (!one.is_own()).then(|| one.clone()));
            let workflow = current.unwrap_or_else(|| state.tag.clone());
            state.note(workflow, direction, bytes);
        }
    }
}

impl Shared {
    fn assign_slot(&self, state: &mut Accounting, map: Option<&Arc<CounterMap>>) {
        if state.slot.as_ref().zip(map).is_none_or(|(slot, map)| !slot.is_on(map)) {
            state.slot = map.zip(self.cookie).and_then(|(map, own)| map.claim_socket_slot(own));
            (state.balance, state.allowance) = Default::default();
        }
    }
}

impl Accounting {
    fn note(&mut self, workflow: Workflow, direction: usize, bytes: u64) {
        // Batches have no ID, so one makes way for the next.
        let id = workflow.id();
        if self.users.len() == MAX_USERS || id.is_none() && self.users.contains_key(&id) {
            self.settle();
        }
        workflow.charge_transfer(0, &Usage::from_iter([(BYTES[direction], bytes)]));
        self.balance[direction] = self.balance[direction].saturating_sub_unsigned(bytes);
        self.allowance[direction] += PER_MESSAGE + bytes / ONE_IN;
        self.users.entry(id).or_insert((workflow, 0)).1 += MESSAGE_WEIGHT + bytes;
    }

    fn settle(&mut self) {
        if let Some(counted) = self.slot.as_ref().map(SocketSlot::take) {
            self.apportion(counted);
        }
    }

    /// Takes the kernel's bytes out and in, and its packets out and in.
    fn apportion(&mut self, counted: [u64; 4]) {
        if counted == [0; 4] && self.users.is_empty() {
            return;
        }
        if !self.users.is_empty() {
            self.last_users = Workflow::batch(std::mem::take(&mut self.users).into_values());
        }
        let (mut overhead, mut unclaimed) = (Usage::default(), Usage::default());
        for direction in [OUT, IN] {
            let (bytes, packets) = (counted[direction], counted[2 + direction]);
            let balance = &mut self.balance[direction];
            *balance = balance.saturating_add_unsigned(bytes);
            let excess = (*balance).max(0) as u64;
            let allowed = std::mem::take(&mut self.allowance[direction]) + packets * PER_PACKET;
            let may_be_unread = direction == IN && self.has_reader;
            let rest = if may_be_unread { 0 } else { excess.saturating_sub(allowed) };
            overhead.add(BYTES[direction], excess.min(allowed));
            overhead.add(PACKETS[direction], packets);
            unclaimed.add(BYTES[direction], rest);
            *balance -= (excess.min(allowed) + rest) as i64;
        }
        let users = if self.last_users.is_own() { &self.tag } else { &self.last_users };
        users.charge_transfer(0, &overhead);
        self.tag.charge_transfer(0, &unclaimed);
    }
}

impl Drop for Accounting {
    fn drop(&mut self) {
        self.has_reader = false;
        self.settle();
    }
}

/// Gives every socket a slot in `map`, and attributes what the probes have counted for it.
pub fn collect_all(map: Option<&Arc<CounterMap>>) {
    for wire in WIRES.members() {
        let mut state = wire.state.lock();
        state.settle();
        wire.assign_slot(&mut state, map);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn charged(workflow: &Workflow) -> [u64; 2] {
        let work = workflow.account().unwrap().take(&[], &[]).unwrap_or_default();
        let usage = work.costs.first().map(|cost| Usage::from_words(&cost.usage));
        BYTES.map(|counter| usage.and_then(|usage| usage.get(counter)).unwrap_or(0))
    }

    #[test]
    fn an_upload_that_waits_in_the_buffer_is_not_billed_to_a_neighbour() {
        let [small, large] = ["wire/small", "wire/large"].map(|name| Workflow::new(name).unwrap());
        let mut state = Accounting::default();
        state.has_reader = true;
        state.note(small.clone(), IN, 100);
        state.apportion([0, 1_001_100, 0, 17]);
        assert!((100..3000).contains(&charged(&small)[IN]));

        state.note(large.clone(), IN, 1_000_000);
        state.apportion([520, 0, 10, 0]);
        assert_eq!(charged(&large), [520, 1_000_000]);
    }

    #[test]
    fn a_tag_gets_all_that_nobody_claims() {
        let mut state = Accounting::default();
        state.tag = Workflow::new("wire/tagged").unwrap();
        state.apportion([700_000, 90_000, 20, 10]);
        assert_eq!(charged(&state.tag), [700_000, 90_000]);
    }
}
