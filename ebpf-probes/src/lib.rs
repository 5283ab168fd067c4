//! Tenantry's kernel programs, and a safe way to load and read them.
//!
//! Each resource has an object of its own, so a kernel that refuses one costs one column. Nothing
//! is pinned: dropping a probe, or dying, takes its programs and maps out of the kernel.

mod btf;
mod buckets;
mod callers;
mod calls;
mod cancelled;
mod cgroups;
mod counter_maps;
mod cpu;
mod disk;
mod error;
mod flows;
mod in_flight;
mod layout;
mod loader;
mod namespaces;
mod network;
mod pauses;
mod response;
mod shared;
mod table;
mod tasks;
mod tenant_limits;
mod tenants;

pub use btf::relocation_btf;
pub use buckets::{
    Account, BucketId, BucketReader, BucketState, BucketTotals, Buckets, Direction,
    MAX_BUCKETS_IN_CHAIN, NETWORK_BURST,
};
pub use callers::Callers;
pub use calls::CallEnd;
pub use cgroups::{CgroupEvent, CgroupProbe};
pub use counter_maps::CounterMaps;
pub use cpu::{CpuCounts, CpuProbe};
pub use disk::{DeviceNumber, DiskCounts, DiskProbe};
pub use error::Error;
pub use flows::{FlowId, Flows, Headers, HeldFlows, Transport};
pub use in_flight::InFlight;
pub use loader::{Loader, Object, kernel_now};
pub use namespaces::{Matches, NamespaceId, Namespaces, QueueRequest};
pub use network::{NetworkCounts, NetworkProbe, RoundTrips, Traffic};
pub use pauses::{Pause, PauseKind, Pauses};
pub use response::{Outcome, Responses};
pub use table::Owner;
pub use tasks::{Task, TaskKind, TaskProbe};
pub use tenant_limits::{
    LimitIndex, LimitPoint, LimitTotals, MAX_LIMITS_ON_TENANT, MAX_TENANT_LIMITS, Pausing, Sleeper,
    TenantLimits, Unheld,
};
pub use tenants::{
    Identity, MAX_TENANTS, MAX_TENANTS_PER_SERVER, Split, Tenant, TenantId, TenantProbe,
};
