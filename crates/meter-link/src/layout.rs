//! The map's layout, in 64-bit words. The probes' build checks it against `bpf/counter_map.h`.
#![allow(missing_docs, reason = "bpf/counter_map.h describes each")]

pub const THREAD_SLOTS: usize = 2048;
pub const SOCKET_SLOTS: usize = 16_384;
pub const SLOT_CHOICES: usize = 8;
pub const SLOT_HASH: u64 = 0x9e37_79b9_7f4a_7c15;
pub const DISKS_PER_THREAD: usize = 7;

pub const THREAD_EVENTS: usize = 0;
pub const THREAD_CPU_TIME: usize = 1;
pub const THREAD_CPU_WAIT: usize = 2;
pub const THREAD_DISKS: usize = 8;
pub const DISK_WORDS: usize = 8;
pub const THREAD_WORDS: usize = THREAD_DISKS + DISKS_PER_THREAD * DISK_WORDS;
pub const SOCKET_WORDS: usize = 4;

pub const THREAD_IDS: usize = 0;
pub const SOCKET_IDS: usize = THREAD_IDS + THREAD_SLOTS;
pub const THREADS: usize = SOCKET_IDS + SOCKET_SLOTS;
pub const SOCKETS: usize = THREADS + THREAD_SLOTS * THREAD_WORDS;
pub const COUNTER_MAP_WORDS: usize = SOCKETS + SOCKET_SLOTS * SOCKET_WORDS;
