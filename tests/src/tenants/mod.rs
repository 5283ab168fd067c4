//! Tenants inside unmodified servers: the servers, their clients, and what each tenant really uses.
//!
//! The clients are threads of the test, outside the agent's scope. A server tells them apart by
//! their roles, or by their addresses on loopback.

mod caller;
mod clients;
mod connection;
mod limit;
mod pair;
mod postgresql;
mod subject;
mod usage;

pub use self::caller::{Caller, Protocol, allow_many_connections};
pub use self::clients::{Clients, mean, task_seconds};
pub use self::connection::Connection;
pub use self::limit::{assert_no_stall, await_held, hold_to, set_limit};
pub use self::pair::Pair;
pub use self::postgresql::{Postgresql, PostgresqlSpec};
pub use self::subject::{Kind, Subject};
pub use self::usage::Usage;
