//! What a metered daemon shares with its agent and the probes. Daemons use `tenantry-meter`, not this.
//!
//! There are two parts: [`messages`] on a Unix socket, and a [`CounterMap`] in shared memory in
//! which the probes tell the daemon what its threads and sockets use.

mod counter_map;
pub mod layout;
pub mod messages;

pub use counter_map::{CounterMap, Slot, SocketSlot, ThreadSlot};

/// The agent's socket for daemons, in its data folder.
pub const SOCKET: &str = "meter.sock";

/// Of the messages and the counter map together. An agent serves every version up to its own.
pub const VERSION: u32 = 1;
