//! The store, with real clients, disks and faults.
#![allow(clippy::unwrap_used, reason = "a helper's panic is its test's failure")]

mod clients;
mod commands;
mod deadlines;
mod faults;
mod journal;
mod load;
mod malformed;
mod metering;
mod nodes;
mod webhdfs;
