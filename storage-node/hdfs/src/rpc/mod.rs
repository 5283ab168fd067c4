//! Hadoop's RPC: a preamble, a connection context, and then numbered calls whose replies come in any order.

mod connection;
mod frame;
mod leader;
mod server;

pub use connection::Connection;
pub use frame::{Call, Request};
pub use server::{Service, serve};
