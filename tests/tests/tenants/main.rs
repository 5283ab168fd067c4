//! Tenants inside Debian's own PostgreSQL, MariaDB, Redis, nginx and PgBouncer.

mod callers;
mod checks;
mod escapes;
mod failures;
mod hops;
mod locks;
mod long_queries;
mod names;
mod remote;
mod roles;
mod targets;
mod traffic;
