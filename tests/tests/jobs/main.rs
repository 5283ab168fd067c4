//! The scheduler and MapReduce, on real daemons and beside Hadoop itself.
#![allow(clippy::unwrap_used, reason = "a helper's panic is its test's failure")]

mod containers;
mod faults;
mod hadoop;
mod java_mapreduce;
mod mapreduce;
mod metering;
mod mistakes;
mod queues;
mod scratch;
mod soak;
mod spark;
mod tenants;
mod tools;
mod yarn_rpc;
