//! Hadoop's data transfer: an operation, an answer, and then packets one way and acks the other.

mod link;
#[cfg(test)]
pub(crate) mod mock;
mod operation;
mod packet;
mod pipeline;

pub use link::Link;
pub use operation::{Operation, read_message, write_message};
pub use packet::{PACKET_BYTES, Packet, splice_packet, write_packet};
pub use pipeline::{NodeError, Pipeline, open_pipeline};
