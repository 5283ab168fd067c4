//! HDFS's protocols, as the store's daemons and commands share them, and a client.
//!
//! Names go through [`rpc`] to the name node, and bytes through [`transfer`] to the data nodes.
//! [`web`] has what both need for WebHDFS, and [`control`] their calls to one another.

mod attributes;
pub mod calls;
mod checksum;
pub mod client;
pub mod control;
mod crc32c;
mod dial;
mod exception;
mod key;
mod liveness;
mod node;
pub mod rpc;
pub mod transfer;
pub mod web;
mod workflows;

/// The messages.
#[allow(missing_docs, reason = "generated; the files in proto/ explain what is not plain")]
pub mod wire {
    include!(concat!(env!("OUT_DIR"), "/wire.rs"));
}

pub use crate::checksum::{SUM_BYTES, Scheme};
pub use crate::exception::{Exception, Kind, Result};
pub use crate::key::Key;
pub use crate::workflows::{client_workflow, system};
