//! Tenantry's protobuf services, which are also its JSON.

mod convert;
pub mod diagnosis;
mod json;
pub mod masters;
pub mod shell;
pub mod time;

/// The messages and services of `proto/tenantry/v1`.
#[allow(missing_docs, clippy::all, clippy::allow_attributes_without_reason, reason = "generated")]
pub mod v1 {
    tonic::include_proto!("tenantry.v1");
}

/// The encoded `FileDescriptorSet` of [`v1`], for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The largest report or reply. An agent's fullest report is a fifth of this.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
