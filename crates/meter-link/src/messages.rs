//! What a daemon and its agent say to each other: protobuf, each message behind its length.
//!
//! The daemon says [`Hello`]. The agent answers with an error, or with a [`DesiredState`] that
//! carries the counter map's descriptor. Then the daemon reports ten times a second, in many small
//! messages that end with a [`Status`], and the agent sends the desired state when it changes and
//! at least once a second.
#![allow(missing_docs, reason = "the fields that need it have a comment")]

use std::io;

use prost::{Message, Oneof};

/// Decoding can take a hundred times a message's size, so what the agent accepts is small.
pub const MAX_UP_BYTES: usize = 256 << 10;
pub const MAX_DOWN_BYTES: usize = 8 << 20;

/// The most names of resources, and of control points, that one daemon may have.
pub const MAX_RESOURCES: usize = 64;
pub const MAX_POINTS: usize = 32;

/// Adds a message to `buffer`.
pub fn encode(message: &impl Message, buffer: &mut Vec<u8>) {
    buffer.extend((message.encoded_len() as u32).to_le_bytes());
    buffer.extend(message.encode_to_vec());
}

/// The length of the message behind these four bytes.
pub fn length(prefix: [u8; 4], most: usize) -> io::Result<usize> {
    let length = u32::from_le_bytes(prefix) as usize;
    let too_long =
        || io::Error::other(format!("a message has {length} bytes, and may have {most}"));
    (length <= most).then_some(length).ok_or_else(too_long)
}

/// What a daemon is told, or tells itself, when its user may not connect.
pub fn untrusted(user: u32) -> String {
    format!("user {user} is not trusted; add it to `trust` in the agent's config")
}

#[derive(Clone, PartialEq, Message)]
pub struct Hello {
    #[prost(uint32, tag = "1")]
    pub version: u32,
    #[prost(string, tag = "2")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct DaemonMessage {
    /// None is a kind that only a later version knows.
    #[prost(oneof = "Update", tags = "1, 2, 3, 4")]
    pub update: Option<Update>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Update {
    #[prost(message, tag = "1")]
    Work(Work),
    #[prost(message, tag = "2")]
    WaitAttribution(WaitAttribution),
    #[prost(message, tag = "3")]
    Child(Child),
    #[prost(message, tag = "4")]
    Status(Status),
}

/// What was done for one workflow since the last report. An empty name is the daemon itself.
#[derive(Clone, PartialEq, Message)]
pub struct Work {
    #[prost(string, tag = "1")]
    pub workflow: String,
    #[prost(message, repeated, tag = "2")]
    pub costs: Vec<Cost>,
    #[prost(message, repeated, tag = "3")]
    pub uses: Vec<Use>,
    #[prost(message, repeated, tag = "4")]
    pub passages: Vec<PointUsage>,
    /// Microseconds and a count, for each bucket of the histogram that is not empty.
    #[prost(btree_map = "uint64, uint64", tag = "5")]
    pub latencies: std::collections::BTreeMap<u64, u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Cost {
    /// The kernel's number for a whole device, or 0.
    #[prost(uint32, tag = "1")]
    pub device: u32,
    /// See `Usage::to_words`.
    #[prost(uint64, repeated, tag = "2")]
    pub usage: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Use {
    #[prost(string, tag = "1")]
    pub resource: String,
    #[prost(uint64, tag = "2")]
    pub operations: u64,
    #[prost(uint64, tag = "3")]
    pub wait_ns: u64,
    #[prost(uint64, tag = "4")]
    pub hold_ns: u64,
    #[prost(uint64, tag = "5")]
    pub load_ns: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct PointUsage {
    #[prost(string, tag = "1")]
    pub point: String,
    #[prost(uint64, tag = "2")]
    pub amount: u64,
}

/// For how long one workflow waited while another held a resource.
#[derive(Clone, PartialEq, Message)]
pub struct WaitAttribution {
    #[prost(string, tag = "1")]
    pub resource: String,
    #[prost(string, tag = "2")]
    pub waiter: String,
    #[prost(string, tag = "3")]
    pub holder: String,
    #[prost(uint64, tag = "4")]
    pub wait_ns: u64,
}

/// A process that the daemon has started for a workflow.
#[derive(Clone, PartialEq, Message)]
pub struct Child {
    /// In the daemon's PID namespace.
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(string, tag = "2")]
    pub workflow: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Status {
    /// The serial number of the desired state that is in force.
    #[prost(uint64, tag = "1")]
    pub serial: u64,
    /// The daemon's control points, and whether each counts bytes.
    #[prost(btree_map = "string, bool", tag = "2")]
    pub points: std::collections::BTreeMap<String, bool>,
    /// By limit, for those that have covered any work lately.
    #[prost(btree_map = "uint64, double", tag = "3")]
    pub demands: std::collections::BTreeMap<u64, f64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DesiredState {
    /// Why the agent will not serve this daemon. It is then the only message.
    #[prost(string, optional, tag = "1")]
    pub error: Option<String>,
    /// Grows whenever there is a new limit among the shares.
    #[prost(uint64, tag = "2")]
    pub serial: u64,
    #[prost(message, repeated, tag = "3")]
    pub shares: Vec<Share>,
    /// Workflows that no limit may touch.
    #[prost(string, repeated, tag = "4")]
    pub protected: Vec<String>,
}

/// One daemon's part of a limit.
#[derive(Clone, PartialEq, Message)]
pub struct Share {
    #[prost(uint64, tag = "1")]
    pub limit: u64,
    #[prost(string, tag = "2")]
    pub workflow: String,
    #[prost(string, tag = "3")]
    pub point: String,
    /// As in [`Cost`]; 0 is every device.
    #[prost(uint32, tag = "4")]
    pub device: u32,
    #[prost(double, tag = "5")]
    pub rate: f64,
    #[prost(double, tag = "6")]
    pub burst: f64,
}
