//! The network namespaces in which `bpf/limit.h` needs a queue, and the programs that fill one.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use aya::maps::{HashMap, MapData, RingBuf};
use aya::programs::ProgramFd;

use crate::Error;
use crate::layout::{NamespaceState, QUEUE_ASKED, QUEUE_DENIED, QUEUE_GRANTED};
use crate::loader::Loaded;

/// The inode number of a network namespace, as in `/proc/PID/ns/net`.
pub type NamespaceId = u32;

/// Programs for netfilter's `bpf` match.
pub struct Matches {
    /// Matches what must be queued after routing.
    pub must_wait_out: ProgramFd,
    /// Matches what must be queued before local delivery.
    pub must_wait_in: ProgramFd,
    /// Matches, and counts, what comes in for a UDP socket whose queue is full.
    pub must_drop_in: ProgramFd,
}

impl Matches {
    pub(crate) fn load(object: &mut Loaded) -> Result<Self, Error> {
        Ok(Self {
            must_wait_out: object.filter("must_wait_out")?,
            must_wait_in: object.filter("must_wait_in")?,
            must_drop_in: object.filter("must_drop_in")?,
        })
    }
}

/// A namespace in which a limit has been near.
#[derive(Clone, Copy, Debug)]
pub struct QueueRequest {
    /// Which.
    pub namespace: NamespaceId,
    /// When that last was.
    pub needed_at: Duration,
    /// Whether it has yet to be answered. Until then, the kernel may drop what is over a limit.
    pub is_new: bool,
}

/// The kernel's requests for queues. Its descriptor is readable when there is a new one.
pub struct Namespaces {
    /// What each namespace's rules must run.
    pub matches: Matches,
    states: HashMap<MapData, NamespaceId, NamespaceState>,
    events: RingBuf<MapData>,
}

impl Namespaces {
    pub(crate) fn open(object: &mut Loaded, matches: Matches) -> Result<Self, Error> {
        Ok(Self {
            matches,
            states: object.map("namespaces")?,
            events: object.map("new_namespaces")?,
        })
    }

    /// All that have not been forgotten.
    pub fn requests(&mut self) -> Vec<QueueRequest> {
        while self.events.next().is_some() {}
        let request = |(namespace, state): (_, NamespaceState)| QueueRequest {
            namespace,
            needed_at: Duration::from_nanos(state.needed_at),
            is_new: state.queue == QUEUE_ASKED,
        };
        self.states.iter().flatten().map(request).collect()
    }

    /// Says whether a namespace has a queue for the kernel to put packets in.
    pub fn answer(&mut self, id: NamespaceId, has_queue: bool) -> Result<(), Error> {
        let queue = if has_queue { QUEUE_GRANTED } else { QUEUE_DENIED };
        let state = NamespaceState { queue, ..self.states.get(&id, 0)? };
        Ok(self.states.insert(id, state, 0)?)
    }

    /// Takes the answer back. The namespace asks again when it next needs a queue.
    pub fn forget(&mut self, id: NamespaceId) {
        // This fails only if it is forgotten already.
        self.states.remove(&id).ok();
    }
}

impl AsFd for Namespaces {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}
