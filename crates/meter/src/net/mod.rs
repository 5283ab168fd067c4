//! Charging a connection's bytes to the workflows that use it.

mod listener;
mod socket;
mod wire;

pub use self::listener::Listener;
pub use self::socket::Socket;
pub use self::wire::Wire;
pub(crate) use self::wire::collect_all;
