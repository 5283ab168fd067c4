//! Running it in production: failover on a real etcd, access control, and the operator's commands.
#![allow(clippy::unwrap_used, reason = "a helper's panic is its test's failure")]

mod access;
mod certificates;
mod failover;
mod faults;
mod java_jobs;
mod journal;
mod load;
mod operations;
mod upgrade;
