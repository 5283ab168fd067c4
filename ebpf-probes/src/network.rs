//! The network probe, `bpf/network.c`.

use std::os::fd::{AsRawFd, BorrowedFd};

use aya::maps::{MapData, SkStorage};
use aya::programs::CgroupSkbAttachType::{Egress, Ingress};

use crate::layout::{IN, NET_BYTES, NET_DROPS, NET_PACKETS, OUT};
use crate::loader::{Attached, Hook};
use crate::table::Table;
use crate::{Buckets, Error, Loader, Object, Owner};

/// Traffic in one direction, between two readings.
#[derive(Clone, Copy, Debug)]
pub struct NetworkCounts {
    /// Bytes, with their IP headers.
    pub bytes: u64,
    /// Packets as the stack sees them: one that the device will segment counts once.
    pub packets: u64,
    /// Packets that a limit dropped. They are not among the others.
    pub drops: u64,
}

/// Measures and limits the traffic of IPv4 and IPv6 sockets.
pub struct NetworkProbe {
    table: Table,
    socket_tags: SkStorage<MapData, u64>,
    buckets: Buckets,
    _attached: Attached,
}

impl NetworkProbe {
    /// Starts measuring, with no limits.
    pub fn load(loader: &mut Loader) -> Result<Self, Error> {
        let mut object = loader.load(Object::NETWORK)?;
        let table = Table::open(&mut object)?;
        let socket_tags = object.map("socket_tags")?;
        let buckets = Buckets::open(&mut object)?;
        let _attached = object
            .attach(&[("net_out", Hook::Packets(Egress)), ("net_in", Hook::Packets(Ingress))])?;
        Ok(Self { table, socket_tags, buckets, _attached })
    }

    /// Passes on what each owner has sent and received since the last call.
    pub fn read(&mut self, mut used: impl FnMut(Owner, [NetworkCounts; 2])) {
        self.table.read(|owner, _, counters| {
            let counts = [OUT, IN].map(|direction| NetworkCounts {
                bytes: counters[NET_BYTES + direction],
                packets: counters[NET_PACKETS + direction],
                drops: counters[NET_DROPS + direction],
            });
            used(owner, counts);
        });
    }

    /// Frees the room of owners that are `gone`. They appear in at most one more reading.
    pub fn recycle(&mut self, gone: impl Fn(Owner) -> bool) -> Result<(), Error> {
        self.table.recycle(gone)
    }

    /// Charges and limits a socket, and those that it accepts from now on, as if it belonged to
    /// `cgroup`. The probe still sees only sockets that were made within its scope.
    pub fn tag(&mut self, socket: BorrowedFd, cgroup: u64) -> Result<(), Error> {
        Ok(self.socket_tags.insert(&socket.as_raw_fd(), cgroup, 0)?)
    }

    /// The limits.
    pub fn buckets(&mut self) -> &mut Buckets {
        &mut self.buckets
    }
}
