//! The harness of the end-to-end tests and benchmarks.
//!
//! It makes real cgroups, disks, links and daemons, names them `tenantry-test-*`, and takes each
//! down when it is dropped. It knows the product only as a user does, by its binary. Whatever goes
//! wrong in here is a panic, and so a failed test.

mod assertions;
mod audit;
mod browser;
mod cgroup;
mod clients;
mod cluster;
mod compose;
mod contention;
mod daemon;
mod disk;
mod docker;
pub mod experiments;
mod files;
mod fleet;
mod footprint;
mod hadoop;
mod hosts;
mod java_clients;
mod jobs;
mod json;
pub mod kubernetes;
mod load;
mod memory;
mod metered;
mod metered_runs;
mod network;
mod podman;
mod process;
pub mod scenarios;
mod servers;
mod service;
mod store;
pub mod tenants;
mod terminal;
mod transfer;
mod up;
mod volumes;
mod writers;

pub use crate::assertions::{
    assert_near, await_some, eventually, in_guest, margin, median, rate_over, require_guest, within,
};
pub use crate::audit::{Audit, as_owner, expect_like};
pub use crate::browser::Browser;
pub use crate::cgroup::{Cgroup, Scope, is_hybrid, machine_cpu_seconds};
pub use crate::clients::{clients, java, python, write_hadoop_conf};
pub use crate::cluster::{Agent, Cluster};
pub use crate::compose::ComposeProject;
pub use crate::contention::{Bottleneck, Contention, jain};
pub use crate::disk::{Disk, DiskTotals, FileSystem};
pub use crate::docker::{Container, Docker, docker};
pub use crate::files::{client_latencies, number_after, read, scratch, scratch_in, write};
pub use crate::fleet::{AdminShell, Etcd, Fleet, HOSTS, MASTERS, WORKERS, Write};
pub use crate::footprint::{cpu_seconds_of, descriptors_of, fdinfos_of, resident_bytes_of};
pub use crate::hadoop::Hadoop;
pub use crate::hosts::TwoHosts;
pub use crate::java_clients::JavaClients;
pub use crate::jobs::{Jobs, Parts, counter, duration_of, parts_in};
pub use crate::json::{figure, json_lines, named, rows_in};
pub use crate::load::{Load, Point};
pub use crate::memory::{Balloon, Lru, NullDisk, Swap, available_mib, oom_kills};
pub use crate::metered::{NOBODY, Steady};
pub use crate::metered_runs::{Churn, Comparison, TwoWriters, compare_four_workflows};
pub use crate::network::{Link, Namespace, Traffic};
pub use crate::podman::Podman;
pub use crate::process::{
    Outcome, Process, Run, binary, highest_cpus, is_alive, sh, signal, words,
};
pub use crate::servers::Servers;
pub use crate::service::{Service, systemctl};
pub use crate::store::{DaemonSpec, Store};
pub use crate::terminal::Terminal;
pub use crate::transfer::{Route, Transfer, Transferred, transfer_together};
pub use crate::up::Up;
pub use crate::volumes::VolumeGroup;
pub use crate::writers::Writer;

/// What tests call all that they make. `cargo xtask clean` goes by it.
const PREFIX: &str = "tenantry-test-";

/// A mebibyte.
pub const MIB: f64 = 1_048_576.0;

/// A new name for a cgroup or a namespace.
fn fresh_name() -> String {
    format!("{PREFIX}{:08x}", fastrand::u32(..))
}
