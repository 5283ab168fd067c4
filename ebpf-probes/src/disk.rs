//! The disk probe, `bpf/disk.c`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::cancelled::CancelledWrites;
use crate::layout::{DISK_BYTES, DISK_DIRTIED, DISK_LATENCY, DISK_OPS, DISK_SERVICE, READ, WRITE};
use crate::loader::{Attached, Hook, kernel_now};
use crate::table::{Counters, Table};
use crate::{Error, InFlight, Loader, Object, Owner};

/// A block device's number, packed as inside the kernel. It prints as the kernel's files want it: `8:16`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DeviceNumber(pub u32);

impl DeviceNumber {
    const MINOR_BITS: u32 = 20;

    /// From the driver's part and the device's.
    pub fn new(major: u32, minor: u32) -> Self {
        Self(major << Self::MINOR_BITS | minor)
    }

    /// From a field in which 0 is no device.
    pub fn non_zero(packed: u32) -> Option<Self> {
        (packed != 0).then_some(Self(packed))
    }

    /// From the kernel's text.
    pub fn parse(text: &str) -> Option<Self> {
        let (major, minor) = text.split_once(':')?;
        Some(Self::new(major.parse().ok()?, minor.parse().ok()?))
    }
}

impl fmt::Display for DeviceNumber {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.0 >> Self::MINOR_BITS, self.0 & ((1 << Self::MINOR_BITS) - 1))
    }
}

/// Use of one device in one direction, between two readings.
#[derive(Clone, Copy, Debug)]
pub struct DiskCounts {
    /// Bytes queued for the device, or dirtied and so bound for it.
    pub bytes: u64,
    /// Bios queued.
    pub ops: u64,
    /// Their times from queueing to completion, summed.
    pub latency_ns: u64,
}

/// Measures disk bytes, operations and latency.
pub struct DiskProbe {
    table: Table,
    /// By owner and device.
    cancelled: CancelledWrites<(Owner, u64)>,
    /// What is at the devices now.
    pub in_flight: InFlight,
    _attached: Attached,
}

impl DiskProbe {
    /// Starts measuring.
    pub fn load(loader: &mut Loader) -> Result<Self, Error> {
        let mut object = loader.load(Object::DISK)?;
        let table = Table::open(&mut object)?;
        let in_flight = InFlight::open(&object)?;
        // Completions first, so that no bio is queued unseen by them.
        let _attached = object.attach(&[
            ("disk_rq_done", Hook::Tracepoint("block_rq_complete")),
            ("disk_bio_done", Hook::Tracepoint("block_bio_complete")),
            ("disk_queued", Hook::Tracepoint("block_bio_queue")),
            ("disk_folio_dropped", Hook::Tracepoint("mm_filemap_delete_from_page_cache")),
            ("disk_block_dirtied", Hook::Tracepoint("block_dirty_buffer")),
            ("disk_write_began", Hook::Tracepoint("iomap_iter")),
            ("disk_folio_dirtied", Hook::Tracepoint("writeback_dirty_folio")),
        ])?;
        Ok(Self { table, cancelled: CancelledWrites::new(), in_flight, _attached })
    }

    /// Passes on each owner's reads and writes since the last call, by whole device, and the
    /// nanoseconds that they would have taken alone. The device of [`Owner::Overflow`] is not known.
    pub fn read(
        &mut self,
        mut used: impl FnMut(Owner, Option<DeviceNumber>, [DiskCounts; 2], u64),
    ) {
        self.cancelled.expire(kernel_now());
        self.table.read(|owner, device, mut counters| {
            let dirtied = std::mem::take(&mut counters[DISK_DIRTIED]).cast_signed();
            counters[DISK_BYTES + WRITE] += self.cancelled.deduct((owner, device), dirtied);
            if counters == Counters::default() {
                return;
            }
            let counts = [READ, WRITE].map(|direction| DiskCounts {
                bytes: counters[DISK_BYTES + direction],
                ops: counters[DISK_OPS + direction],
                latency_ns: counters[DISK_LATENCY + direction],
            });
            used(owner, DeviceNumber::non_zero(device as u32), counts, counters[DISK_SERVICE]);
        });
    }

    /// Frees the room of owners that are `gone`. They appear in at most one more reading.
    pub fn recycle(&mut self, gone: impl Fn(Owner) -> bool) -> Result<(), Error> {
        self.table.recycle(gone)
    }
}
