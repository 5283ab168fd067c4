//! Hadoop's RPC: a preamble, a connection context, and then numbered calls whose replies come in any order.

mod connection;
mod frame;
mod leader;
mod sasl;
mod server;
mod service;

pub use connection::Connection;
pub use frame::{Call, Request};
pub use sasl::{DigestResponse, TokenKey};
pub use server::{serve, serve_beside_http};
pub use service::{Handshake, Service};
