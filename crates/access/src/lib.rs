//! Who may call a daemon. `docs/internals/threat-model.md` has the threat model.
//!
//! A process has one set of [`Credentials`] or none. With them, it speaks mTLS on every connection
//! that it makes, and asks for TLS on those that it accepts at a [`Port`]. What a connection and a
//! request prove is a [`Caller`], whose [`Role`] gives it [`Right`]s.

mod authority;
mod caller;
mod certificate;
mod connections;
mod credentials;
mod denial;
mod dial;
pub mod http;
mod identity;
pub mod local;
mod ownership;
mod port;
mod revoked;
mod role;
mod stream;
#[cfg(test)]
mod tests;
mod token;

pub use crate::authority::{Authority, Host};
pub use crate::caller::Caller;
pub use crate::credentials::{Credentials, VARIABLE, check_scheme, init, reload, scheme};
pub use crate::denial::Denial;
pub use crate::dial::{Duplex, Server, dial};
pub use crate::identity::Identity;
pub use crate::local::LocalUser;
pub use crate::ownership::Ownership;
pub use crate::port::{Accepted, Channel, Origin, Peer, Port, check_exposure};
pub use crate::role::{Right, Role};
pub use crate::stream::Stream;
