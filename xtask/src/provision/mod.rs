//! Getting what a command needs onto the machine.
//!
//! Plain [`tools`] are installed. Anything that would start a service or change how the machine
//! boots is a [`bundle`] instead: downloaded, and unpacked under the target directory. What Debian
//! lacks comes from [`conda`]-forge.

pub mod apt;
mod bundle;
mod cargo_tools;
pub mod clients;
mod conda;
pub mod database;
pub mod npm;
mod stamp;
pub mod tools;

pub use bundle::{
    Bundle, DICTIONARY, DOCKER, ETCD, GO_CLIENT, GUEST_SYSTEM, MARIADB, NFTABLES, NGINX, PGBOUNCER,
    POD_NETWORK, PODMAN, POSTGRESQL, PROMETHEUS, SERVERS, STORAGE, TRACERS, unpack_once,
};
pub use cargo_tools::{DENY, NEXTEST};
pub use conda::{COMPOSE, KUBELET, KUBERNETES, PODMAN_5};
pub use stamp::once;
