//! What a metered daemon shares with its agent and the probes. Daemons use `tenantry-meter`, not this.
//!
//! There are two parts: [`messages`] on a Unix socket, and a [`Board`] in shared memory on which
//! the probes tell the daemon what its threads and sockets use.

mod board;
pub mod layout;
pub mod messages;

pub use board::{Board, Seat, SocketSeat, ThreadSeat};

/// The agent's socket for daemons, in its data folder.
pub const SOCKET: &str = "meter.sock";

/// Of the messages and the board together. An agent serves every version up to its own.
pub const VERSION: u32 = 1;
