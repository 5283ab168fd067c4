//! What the scheduler's daemons, application masters and commands say to one another.
//!
//! It is JSON over HTTP. Every message is a whole picture, of what a master wants or of what a node
//! runs, so one that is lost or repeated changes nothing, and a new resource manager learns all
//! that is not in its journal from the next round.

mod access;
mod client;
mod container;
mod ids;
mod liaison;
pub mod messages;
mod pass;
mod refusal;
mod resources;
mod seal;
pub mod status;
pub mod store;
pub mod submitter;

pub use crate::access::{Access, Session};
pub use crate::client::{CallError, Client};
pub use crate::container::Surroundings;
pub use crate::ids::{ApplicationId, ContainerId, Name, check_tenant, tenant_named};
pub use crate::liaison::Liaison;
pub use crate::pass::Pass;
pub use crate::refusal::Refusal;
pub use crate::resources::Resources;
pub use crate::seal::Sealed;
