//! The calls between Tenantry's daemons: gRPC, on the ports that they serve their users at.
//!
//! A [`Method`] names a call and its two messages, for both sides. [`Method::route`] serves it, and a
//! [`Client`] makes it, at whichever of a list of masters leads.

mod address;
mod backoff;
mod blocking;
mod client;
mod download;
mod error;
mod method;
mod server;
#[cfg(test)]
mod tests;

pub use tonic::{Code, Status};

pub use crate::address::{Address, AddressError, Connection};
pub use crate::backoff::Backoff;
pub use crate::client::Client;
pub use crate::error::{CallError, denied};
pub use crate::method::{Encoding, Method};
pub use crate::server::{REQUEST_TIMEOUT, caller, is_grpc};
