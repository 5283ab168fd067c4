//! MapReduce on Tenantry.
//!
//! A job is a program of its own. It submits itself, and then runs again in each container:
//!
//! ```no_run
#![doc = include_str!("../examples/longest-line.rs")]
//! ```
//!
//! | to change | give the job's [`Plan`] |
//! |---|---|
//! | how files become records | an [`InputFormat`] |
//! | how records become files | an [`OutputFormat`] |
//! | which reducer gets a key | a [`Partitioner`] |
//! | the order of keys, and which are reduced together | [`Plan::sorted_by`], [`Plan::grouped_by`] |
//!
//! The values of a key come in the order of the input, whatever has failed on the way. So a job
//! whose functions are deterministic has one output.

mod api;
#[doc(hidden)]
pub mod builtin;
mod config;
mod examples;
mod format;
mod master;
mod program;
mod protocol;
mod settings;
mod sort;
mod streaming;
mod submit;
mod task;

pub use anyhow::Result;

pub use crate::api::{Datum, Emitter, Job, Output, Values};
pub use crate::format::{
    FixedLength, HashPartitioner, Input, InputFile, InputFormat, OutputFormat, Partitioner, Plan,
    Raw, Record, Records, Split, Text,
};
pub use crate::program::run;
pub use crate::settings::Settings;
