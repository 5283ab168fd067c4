//! The flows of limited workflows, as `bpf/flow.h` names them and `bpf/limit.h` tracks them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use aya::maps::MapData;
use parking_lot::Mutex;

use crate::layout::{
    FLOW_HASHES, FLOW_HELD, FLOW_IN_REQUEST, Flow, FlowKey, HASH_FACTOR, QUEUE_LEASE, TenantFlow,
};
use crate::loader::Loaded;
use crate::shared::SharedArray;
use crate::{Account, Direction, Error, NamespaceId, TenantId};

const TCP: u8 = 6;
const UDP: u8 = 17;
const IPV6_HEADER_BYTES: usize = 40;

type KeyWords = [u64; size_of::<FlowKey>() / 8];

/// One direction of a TCP connection, or of a UDP socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FlowId {
    key: KeyWords,
    /// Seen from the limited socket.
    pub direction: Direction,
}

impl FlowId {
    fn hash(&self) -> usize {
        let mix = |hash: u64, word: &u64| (hash ^ word).wrapping_mul(HASH_FACTOR);
        (self.key.iter().fold(self.direction as u64, mix) >> 40) as usize % FLOW_HASHES
    }
}

/// What a packet carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// A TCP segment.
    Tcp {
        /// The number of its first byte.
        sequence: u32,
        /// How many bytes of data it has.
        data: u32,
    },
    /// A UDP datagram.
    Udp,
}

/// What the start of a packet tells.
#[derive(Clone, Copy, Debug)]
pub struct Headers {
    /// Its flow.
    pub flow: FlowId,
    /// Its contents.
    pub transport: Transport,
}

impl Headers {
    /// As much of a packet as [`Self::parse`] can need.
    pub const MAX_BYTES: usize = 80;

    /// Reads the `start` of a packet of `length` bytes, from its IP header on.
    pub fn parse(
        start: &[u8],
        length: u32,
        namespace: NamespaceId,
        direction: Direction,
    ) -> Option<Self> {
        let (protocol, ip_length, addresses) = match start.first()? {
            first @ 0x40..0x50 => (start.get(9)?, usize::from(first & 0xf) * 4, start.get(12..20)?),
            _ => (start.get(6)?, IPV6_HEADER_BYTES, start.get(8..IPV6_HEADER_BYTES)?),
        };
        let header = start.get(ip_length..)?;
        // The local and the remote one of a source and a destination, each padded with zeros.
        let ends = |pair: &[u8]| {
            let mut ends = [[0; 16]; 2];
            for (end, bytes) in ends.iter_mut().zip(pair.chunks(pair.len() / 2)) {
                end[..bytes.len()].copy_from_slice(bytes);
            }
            if direction == Direction::Out { ends } else { [ends[1], ends[0]] }
        };
        let [local, remote] = ends(addresses).map(bytemuck::cast);
        let [local_port, remote_port] =
            ends(header.get(..4)?).map(|port| u16::from_ne_bytes([port[0], port[1]]));
        let mut key =
            FlowKey { local, remote, local_port, remote_port, namespace, protocol: *protocol as _ };
        let transport = match *protocol {
            TCP => {
                let headers = ip_length as u32 + u32::from(header.get(12)? >> 4) * 4;
                let sequence = u32::from_be_bytes(header[4..8].try_into().ok()?);
                Transport::Tcp { sequence, data: length.checked_sub(headers)? }
            }
            UDP => {
                (key.remote, key.remote_port) = Default::default();
                Transport::Udp
            }
            _ => return None,
        };
        Some(Self { flow: FlowId { key: bytemuck::cast(key), direction }, transport })
    }
}

/// Packets that a queue has dropped since the probe was last read, by cgroup.
pub(crate) type Drops = Arc<Mutex<HashMap<u64, u64>>>;

/// The connections whose requests `bpf/request_hold.h` has put in a queue.
#[derive(Clone)]
pub struct HeldFlows(Arc<Mutex<aya::maps::HashMap<MapData, KeyWords, TenantFlow>>>);

impl HeldFlows {
    /// The tenant, if the flow is held.
    pub fn tenant(&self, flow: &FlowId) -> Option<TenantId> {
        (flow.direction == Direction::In).then_some(())?;
        let known = self.0.lock().get(&flow.key, 0).ok()?;
        (known.state == FLOW_HELD).then_some(TenantId(known.tenant))
    }

    /// Lets the rest of the flow's request pass.
    pub fn release(&self, flow: &FlowId, TenantId(tenant): TenantId) {
        const IF_PRESENT: u64 = 2;
        // This fails only if the connection has been forgotten.
        let admitted = TenantFlow { tenant, state: FLOW_IN_REQUEST, seq: 0 };
        self.0.lock().insert(flow.key, admitted, IF_PRESENT).ok();
    }
}

/// What the thread that serves the queues shares with the kernel.
pub struct Flows {
    flows: aya::maps::HashMap<MapData, KeyWords, Flow>,
    /// Those whose requests wait for a limit on their tenant.
    pub held: HeldFlows,
    queued_packets: SharedArray<u64>,
    leases: SharedArray<u64>,
    drops: Drops,
}

impl Flows {
    pub(crate) fn open(object: &mut Loaded, drops: Drops) -> Result<Self, Error> {
        Ok(Self {
            flows: object.map("flows")?,
            held: HeldFlows(Arc::new(Mutex::new(object.map("tenant_flows")?))),
            queued_packets: SharedArray::open(object, "queued_packets")?,
            leases: SharedArray::open(object, "leases")?,
            drops,
        })
    }

    /// Lets the kernel queue packets until `end`.
    pub fn renew(&self, end: Duration) {
        self.leases.field(QUEUE_LEASE, 0).store(end.as_nanos() as u64, Relaxed);
    }

    /// Whom a flow is charged to.
    pub fn account(&self, flow: &FlowId) -> Option<Account> {
        let Flow { owner, known_ancestor, .. } = self.flows.get(&flow.key, 0).ok()?;
        Some(Account { cgroup: owner, known_ancestor })
    }

    /// Notes that a packet has left its queue. After the last, the flow's packets need not enter.
    pub fn note_departure(&self, flow: &FlowId) {
        let queued = self.queued_packets.field(flow.hash(), 0);
        queued.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)).ok();
    }

    /// Notes that all queues are empty, also of the packets that the kernel could not deliver.
    pub fn note_all_departed(&self) {
        (0..FLOW_HASHES).for_each(|hash| self.queued_packets.field(hash, 0).store(0, Relaxed));
    }

    /// Counts a packet that a queue has dropped.
    pub fn count_drop(&self, cgroup: u64) {
        *self.drops.lock().entry(cgroup).or_default() += 1;
    }

    /// Has the kernel drop what comes in for a UDP socket, until `end`.
    pub fn mark_full(&mut self, flow: &FlowId, end: Duration) {
        if let Ok(known) = self.flows.get(&flow.key, 0) {
            let full = Flow { full_until: end.as_nanos() as u64, ..known };
            // If this fails the packets reach the agent, which drops them just the same.
            self.flows.insert(flow.key, full, 0).ok();
        }
    }
}
