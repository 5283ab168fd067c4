//! The network probe, `bpf/network.c`.

use std::collections::HashSet;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::Ordering::Relaxed;

use aya::maps::{Array, MapData, SkStorage};
use aya::programs::CgroupSkbAttachType::{Egress, Ingress};

use crate::calls::{self, CallEnd};
use crate::flows::Drops;
use crate::layout::*;
use crate::loader::{Attached, Hook};
use crate::shared::SharedArray;
use crate::table::Table;
use crate::{
    Buckets, Callers, Error, Flows, Loader, Matches, Namespaces, Object, Owner, Responses,
};

/// Traffic in one direction, between two readings.
#[derive(Clone, Copy, Debug, Default)]
pub struct NetworkCounts {
    /// Bytes, with their IP headers.
    pub bytes: u64,
    /// Packets as the stack sees them: one that the device will segment counts once.
    pub packets: u64,
}

/// An owner's traffic between two readings.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// What it sent.
    pub sent: NetworkCounts,
    /// What it received.
    pub received: NetworkCounts,
    /// The part of `sent` that went over loopback.
    pub looped: NetworkCounts,
    /// Other packets that it sent with no sign of a queue.
    pub unqueued_packets: u64,
    /// Packets that a limit dropped, in both directions. They are not among the others.
    pub drops: u64,
}

/// The round trips of connections that had much in flight, sampled at each packet.
#[derive(Clone, Copy, Debug, Default)]
pub struct RoundTrips {
    /// How many samples there were.
    pub count: u64,
    /// Their sum.
    pub time_us: u64,
    /// The part of it above each connection's least.
    pub queueing_us: u64,
    /// The sum of the squares of those parts.
    pub queueing_squares: u64,
}

/// Measures and limits the traffic of IPv4 and IPv6 sockets.
pub struct NetworkProbe {
    table: Table,
    socket_tags: SkStorage<MapData, u64>,
    has_socket_tags: Array<MapData, u64>,
    /// The limits.
    pub buckets: Buckets,
    queue_maps: Option<(Flows, Namespaces)>,
    queue_drops: Drops,
    active: HashSet<u64>,
    trips: SharedArray<Row>,
    /// What the agent knows of the callers of split servers.
    pub callers: Callers,
    /// The servers' response times.
    pub responses: Responses,
    call_ends: SharedArray<crate::layout::CallEnd>,
    _attached: Attached,
}

impl NetworkProbe {
    /// Starts measuring, with no limits.
    pub fn load(loader: &mut Loader) -> Result<Self, Error> {
        let mut object = loader.load(Object::NETWORK)?;
        let table = Table::open(&mut object)?;
        let socket_tags = object.map("socket_tags")?;
        let buckets = Buckets::open(&mut object)?;
        let queue_drops = Drops::default();
        let matches = Matches::load(&mut object)?;
        let flows = Flows::open(&mut object, queue_drops.clone())?;
        let queue_maps = Some((flows, Namespaces::open(&mut object, matches)?));
        Ok(Self {
            table,
            socket_tags,
            has_socket_tags: object.map("has_socket_tags")?,
            buckets,
            queue_maps,
            queue_drops,
            active: HashSet::new(),
            trips: SharedArray::open(&object, "trips")?,
            callers: Callers::open(&mut object)?,
            responses: Responses::open(&mut object)?,
            call_ends: SharedArray::open(&object, "call_ends")?,
            _attached: object.attach(&[
                ("net_out", Hook::Packets(Egress)),
                ("net_in", Hook::Packets(Ingress)),
                ("unix_message_read", Hook::Tracepoint("consume_skb")),
            ])?,
        })
    }

    /// Passes on each owner's traffic since the last call.
    pub fn read(&mut self, mut used: impl FnMut(Owner, Traffic)) {
        self.table.read(|owner, _, counters| {
            if let Some(cgroup) = owner.cgroup()
                && self.active.len() < SLOTS
            {
                self.active.insert(cgroup);
            }
            let counts = |bytes: usize, packets: usize| NetworkCounts {
                bytes: counters[bytes],
                packets: counters[packets],
            };
            let (looped, others) = (
                counts(NET_LOOPBACK_BYTES, NET_LOOPBACK_PACKETS),
                counts(NET_BYTES + OUT, NET_PACKETS + OUT),
            );
            let traffic = Traffic {
                sent: NetworkCounts {
                    bytes: looped.bytes + others.bytes,
                    packets: looped.packets + others.packets,
                },
                received: counts(NET_BYTES + IN, NET_PACKETS + IN),
                looped,
                unqueued_packets: counters[NET_UNQUEUED_PACKETS],
                drops: counters[NET_DROPS],
            };
            used(owner, traffic);
        });
        let dropped = std::mem::take(&mut *self.queue_drops.lock());
        for (cgroup, drops) in dropped {
            used(Owner::Cgroup(cgroup), Traffic { drops, ..Traffic::default() });
        }
    }

    /// The cgroups that had traffic in the readings since the last call.
    pub fn take_active_cgroups(&mut self) -> HashSet<u64> {
        std::mem::take(&mut self.active)
    }

    /// The round trips since the last call.
    pub fn take_round_trips(&mut self) -> RoundTrips {
        let take =
            |at: usize| (0..MAX_SHARDS).map(|row| self.trips.words(row)[at].swap(0, Relaxed)).sum();
        let [count, time_us, queueing_us, queueing_squares] =
            [TRIPS, TRIP_TIME, TRIP_QUEUEING, TRIP_QUEUEING_SQUARED].map(take);
        RoundTrips { count, time_us, queueing_us, queueing_squares }
    }

    /// A sample of the ends of the connections that have carried replies since the last call.
    pub fn take_call_ends(&mut self) -> Vec<CallEnd> {
        calls::take(&self.call_ends)
    }

    /// Frees the room of owners that are `gone`. They appear in at most one more reading.
    pub fn recycle(&mut self, gone: impl Fn(Owner) -> bool) -> Result<(), Error> {
        self.table.recycle(&gone).and(self.responses.recycle(&gone))
    }

    /// Charges and limits a socket, and those that it accepts from now on, as if it belonged to
    /// `cgroup`. The probe still sees only sockets that were made within its scope.
    pub fn tag(&mut self, socket: BorrowedFd, cgroup: u64) -> Result<(), Error> {
        self.has_socket_tags.set(0, 1, 0)?;
        Ok(self.socket_tags.insert(&socket.as_raw_fd(), cgroup, 0)?)
    }

    /// What it takes to serve the limits' queues. Only the first caller gets it.
    pub fn take_queue_maps(&mut self) -> Option<(Flows, Namespaces)> {
        self.queue_maps.take()
    }
}
