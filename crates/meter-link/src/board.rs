//! The daemon's side of `bpf/board.h`.
//!
//! A thread or a socket takes a seat by writing its ID there. From then on the probes keep a tally
//! for it, which the daemon reads with no system call.
#![allow(unsafe_code, reason = "this memory is shared with the kernel")]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use memmap2::{MmapOptions, MmapRaw};

use crate::layout::*;

/// One daemon's board, mapped into its memory.
pub struct Board(MmapRaw);

impl Board {
    /// Maps the board that an agent has handed over.
    pub fn map(board: BorrowedFd) -> io::Result<Arc<Self>> {
        let memory = MmapOptions::new().len(BOARD_WORDS * 8).map_raw(board.as_raw_fd())?;
        Ok(Arc::new(Self(memory)))
    }

    #[inline]
    fn words(&self) -> &[AtomicU64; BOARD_WORDS] {
        // SAFETY: the mapping is page-aligned, initialised, this long and alive as long as `self`.
        // The kernel reads and writes it in whole words, and so do we.
        unsafe { &*self.0.as_ptr().cast() }
    }

    /// Seats a thread by its ID in its own PID namespace, unless its choices are all taken.
    pub fn seat_thread(self: &Arc<Self>, id: u64) -> Option<ThreadSeat> {
        self.seat(id, (THREAD_IDS, THREAD_SEATS), THREADS)
    }

    /// Seats a socket by its cookie, unless its choices are all taken.
    pub fn seat_socket(self: &Arc<Self>, cookie: u64) -> Option<SocketSeat> {
        self.seat(cookie, (SOCKET_IDS, SOCKET_SEATS), SOCKETS)
    }

    fn seat<const WORDS: usize>(
        self: &Arc<Self>,
        id: u64,
        (ids, seats): (usize, usize),
        tallies: usize,
    ) -> Option<Seat<WORDS>> {
        let first = (id.wrapping_mul(SEAT_HASH) >> 40) as usize & (seats - SEAT_CHOICES);
        let take = |at: &usize| self.words()[ids + at].compare_exchange(0, id, AcqRel, Relaxed);
        let at = (first..first + SEAT_CHOICES).find(|at| take(at).is_ok())?;
        let seat = Seat { board: self.clone(), id: ids + at, tally: tallies + at * WORDS };
        seat.tally().iter().for_each(|word| word.store(0, Relaxed));
        Some(seat)
    }
}

/// A place on a board, which is given up when this is dropped.
pub struct Seat<const WORDS: usize> {
    board: Arc<Board>,
    id: usize,
    tally: usize,
}

/// A thread's place.
pub type ThreadSeat = Seat<THREAD_WORDS>;
/// A socket's place.
pub type SocketSeat = Seat<SOCKET_WORDS>;

impl<const WORDS: usize> Seat<WORDS> {
    /// Whether it is on this very board.
    pub fn is_on(&self, board: &Arc<Board>) -> bool {
        Arc::ptr_eq(&self.board, board)
    }

    #[inline]
    fn tally(&self) -> &[AtomicU64] {
        &self.board.words()[self.tally..][..WORDS]
    }
}

impl<const WORDS: usize> Drop for Seat<WORDS> {
    fn drop(&mut self) {
        self.board.words()[self.id].store(0, Release);
    }
}

impl ThreadSeat {
    /// Changes whenever the thread leaves its CPU or uses a disk.
    #[inline]
    pub fn events(&self) -> u64 {
        self.tally()[THREAD_EVENTS].load(Relaxed)
    }

    /// The thread's CPU time and run-queue wait since it began, as the scheduler last counted
    /// them. Both are 0 until it has.
    pub fn cpu(&self) -> [u64; 2] {
        [THREAD_CPU_TIME, THREAD_CPU_WAIT].map(|at| self.tally()[at].load(Relaxed))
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
        self.tally()[THREAD_DISKS..].chunks(DISK_WORDS)
    }
}

impl SocketSeat {
    /// Takes the bytes out and in, and the packets out and in.
    pub fn take(&self) -> [u64; SOCKET_WORDS] {
        std::array::from_fn(|at| take(&self.tally()[at]))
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
    fn a_full_board_refuses_until_a_seat_is_given_up_and_then_it_is_clean() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(BOARD_WORDS as u64 * 8).unwrap();
        let board = Board::map(file.as_fd()).unwrap();
        let seats: Vec<_> = (1..10_000).map(|id| board.seat_thread(id)).collect();
        assert!(seats[..1500].iter().all(Option::is_some), "IDs in a row spread evenly");
        assert_eq!(seats.iter().flatten().count(), THREAD_SEATS);

        seats.iter().flatten().for_each(|seat| seat.tally()[THREAD_EVENTS].store(7, Relaxed));
        drop(seats);
        assert_eq!(board.seat_thread(10_000).unwrap().events(), 0);
    }
}
