//! The board's layout, in 64-bit words. The probes' build checks it against `bpf/board.h`.
#![allow(missing_docs, reason = "bpf/board.h describes each")]

pub const THREAD_SEATS: usize = 2048;
pub const SOCKET_SEATS: usize = 16_384;
pub const SEAT_CHOICES: usize = 8;
pub const SEAT_HASH: u64 = 0x9e37_79b9_7f4a_7c15;
pub const DISKS_PER_THREAD: usize = 7;

pub const THREAD_EVENTS: usize = 0;
pub const THREAD_CPU_TIME: usize = 1;
pub const THREAD_CPU_WAIT: usize = 2;
pub const THREAD_DISKS: usize = 8;
pub const DISK_WORDS: usize = 8;
pub const THREAD_WORDS: usize = THREAD_DISKS + DISKS_PER_THREAD * DISK_WORDS;
pub const SOCKET_WORDS: usize = 4;

pub const THREAD_IDS: usize = 0;
pub const SOCKET_IDS: usize = THREAD_IDS + THREAD_SEATS;
pub const THREADS: usize = SOCKET_IDS + SOCKET_SEATS;
pub const SOCKETS: usize = THREADS + THREAD_SEATS * THREAD_WORDS;
pub const BOARD_WORDS: usize = SOCKETS + SOCKET_SEATS * SOCKET_WORDS;
