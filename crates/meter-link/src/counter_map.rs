//! The daemon's side of `bpf/counter_map.h`.
//!
//! A thread or a socket claims a slot by writing its ID there. From then on the probes keep
//! counters for it, which the daemon reads with no system call.
#![allow(unsafe_code, reason = "this memory is shared with the kernel")]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use memmap2::{MmapOptions, MmapRaw};

use crate::layout::*;

/// One daemon's counter map, mapped into its memory.
pub struct CounterMap(MmapRaw);

impl CounterMap {
    /// Maps the counter map that an agent has handed over.
    pub fn map(map: BorrowedFd) -> io::Result<Arc<Self>> {
        let memory = MmapOptions::new().len(COUNTER_MAP_WORDS * 8).map_raw(map.as_raw_fd())?;
        Ok(Arc::new(Self(memory)))
    }

    #[inline]
    fn words(&self) -> &[AtomicU64; COUNTER_MAP_WORDS] {
        // SAFETY: the mapping is page-aligned, initialised, this long and alive as long as `self`.
        // The kernel reads and writes it in whole words, and so do we.
        unsafe { &*self.0.as_ptr().cast() }
    }

    /// Claims a thread's slot by its ID in its own PID namespace, unless its choices are all taken.
    pub fn claim_thread_slot(self: &Arc<Self>, id: u64) -> Option<ThreadSlot> {
        self.claim_slot(id, (THREAD_IDS, THREAD_SLOTS), THREADS)
    }

    /// Claims a slot for a socket by its cookie, unless its choices are all taken.
    pub fn claim_socket_slot(self: &Arc<Self>, cookie: u64) -> Option<SocketSlot> {
        self.claim_slot(cookie, (SOCKET_IDS, SOCKET_SLOTS), SOCKETS)
    }

    fn claim_slot<const WORDS: usize>(
        self: &Arc<Self>,
        id: u64,
        (ids, slots): (usize, usize),
        counters: usize,
    ) -> Option<Slot<WORDS>> {
        let first = (id.wrapping_mul(SLOT_HASH) >> 40) as usize & (slots - SLOT_CHOICES);
        let take = |at: &usize| self.words()[ids + at].compare_exchange(0, id, AcqRel, Relaxed);
        let at = (first..first + SLOT_CHOICES).find(|at| take(at).is_ok())?;
        let slot = Slot { map: self.clone(), id: ids + at, counters: counters + at * WORDS };
        slot.counters().iter().for_each(|word| word.store(0, Relaxed));
        Some(slot)
    }
}

/// A slot in a counter map, which is freed when this is dropped.
pub struct Slot<const WORDS: usize> {
    map: Arc<CounterMap>,
    id: usize,
    counters: usize,
}

/// A thread's slot.
pub type ThreadSlot = Slot<THREAD_WORDS>;
/// A socket's slot.
pub type SocketSlot = Slot<SOCKET_WORDS>;

impl<const WORDS: usize> Slot<WORDS> {
    /// Whether it is in this very counter map.
    pub fn is_on(&self, map: &Arc<CounterMap>) -> bool {
        Arc::ptr_eq(&self.map, map)
    }

    #[inline]
    fn counters(&self) -> &[AtomicU64] {
        &self.map.words()[self.counters..][..WORDS]
    }
}

impl<const WORDS: usize> Drop for Slot<WORDS> {
    fn drop(&mut self) {
        self.map.words()[self.id].store(0, Release);
    }
}

impl ThreadSlot {
    /// Changes whenever the thread leaves its CPU or uses a disk.
    #[inline]
    pub fn events(&self) -> u64 {
        self.counters()[THREAD_EVENTS].load(Relaxed)
    }

    /// The thread's CPU time and run-queue wait since it began, as the scheduler last counted
    /// them. Both are 0 until it has.
    pub fn cpu(&self) -> [u64; 2] {
        [THREAD_CPU_TIME, THREAD_CPU_WAIT].map(|at| self.counters()[at].load(Relaxed))
    }

    /// Takes each device's bytes, operations and latency, for reads and then writes in each pair,
    /// and its service time.
    pub fn take_disks(&self, mut used: impl FnMut(u32, [u64; DISK_WORDS - 1])) {
        for disk in self.disks() {
            let device = disk[0].load(Relaxed) as u32;
            if device == 0 {
                return;
            }
            let counts = std::array::from_fn(|at| take(&disk[1 + at]));
            if counts != [0; DISK_WORDS - 1] {
                used(device, counts);
            }
        }
    }

    /// Forgets the devices if there is no room for another. Only the thread itself may do this,
    /// since it cannot be starting I/O at the same time.
    pub fn make_room_for_disks(&self) {
        if self.disks().next_back().is_some_and(|last| last[0].load(Relaxed) != 0) {
            self.disks().for_each(|disk| disk[0].store(0, Relaxed));
        }
    }

    fn disks(&self) -> impl DoubleEndedIterator<Item = &[AtomicU64]> {
        self.counters()[THREAD_DISKS..].chunks(DISK_WORDS)
    }
}

impl SocketSlot {
    /// Takes the bytes out and in, and the packets out and in.
    pub fn take(&self) -> [u64; SOCKET_WORDS] {
        std::array::from_fn(|at| take(&self.counters()[at]))
    }
}

/// Most counts are zero, and reading is cheaper than swapping.
fn take(count: &AtomicU64) -> u64 {
    if count.load(Relaxed) == 0 { 0 } else { count.swap(0, Relaxed) }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn a_full_map_has_no_slot_until_one_is_freed_and_that_one_is_zeroed() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(COUNTER_MAP_WORDS as u64 * 8).unwrap();
        let map = CounterMap::map(file.as_fd()).unwrap();
        let slots: Vec<_> = (1..10_000).map(|id| map.claim_thread_slot(id)).collect();
        assert!(slots[..1500].iter().all(Option::is_some), "IDs in a row spread evenly");
        assert_eq!(slots.iter().flatten().count(), THREAD_SLOTS);

        slots.iter().flatten().for_each(|slot| slot.counters()[THREAD_EVENTS].store(7, Relaxed));
        drop(slots);
        assert_eq!(map.claim_thread_slot(10_000).unwrap().events(), 0);
    }
}
