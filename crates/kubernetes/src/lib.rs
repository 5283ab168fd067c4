//! What Tenantry reads from a Kubernetes API server, and the Events that it posts there.
//!
//! A [`Watcher`] follows pods and namespaces, and publishes the little that is kept of them as
//! [`Objects`]. Their [`Annotations`] state limits, weights and targets. An [`EventSender`] posts
//! [`Event`]s on them.

mod annotations;
mod api_server;
mod events;
mod objects;
mod pod_object;
mod quantity;
mod snapshot;
mod watcher;

pub use annotations::{Annotated, Annotations};
pub use api_server::ApiServer;
pub use events::{Event, EventSender, Reason, Regarding};
pub use objects::{Namespace, Objects, Pod, Uid};
pub use watcher::{Selection, Watcher};

/// What the workflows of namespaces and pods begin with.
pub const WORKFLOW_PREFIX: &str = "k8s:";
