//! What the scheduler's daemons, application masters and commands say to one another.
//!
//! The [`calls`] are gRPC, with JSON for messages. Every message has the full state, of what a master
//! wants or of what a node runs, so one that is lost or repeated changes nothing, and a new resource
//! manager learns all that is not in its journal from the next round.
//!
//! Unchanged Java applications speak YARN's own RPC instead, which is in [`hadoop`].

mod am_rm_client;
pub mod calls;
mod container_env;
mod error;
pub mod exit_code;
pub mod hadoop;
mod ids;
mod job_token;
pub mod launch_script;
mod mac;
pub mod messages;
mod resources;
mod session;
pub mod status;
pub mod store;
pub mod submitter;

pub use crate::am_rm_client::AmRmClient;
pub use crate::container_env::ContainerEnv;
pub use crate::error::ApiError;
pub use crate::ids::{ApplicationId, ContainerId, Name, check_tenant, tenant_for_user};
pub use crate::job_token::JobToken;
pub use crate::mac::Signed;
pub use crate::resources::Resources;
pub use crate::session::{ConnectOptions, Session};
