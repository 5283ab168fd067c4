//! The probes and the throttles, against the kernel's own counts. These run on the host and in
//! each guest, and touch nothing but what they make.

mod accuracy;
mod agent;
mod attribution;
mod disk_bytes;
mod escapes;
mod failures;
mod limits;
mod meter;
mod neighbours;
mod network_limits;
mod network_queues;
mod objects;
mod owners;
mod paths;
mod responses;
mod sharing;
mod tenants;
mod waits;
