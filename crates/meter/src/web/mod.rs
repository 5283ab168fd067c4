//! Tower layers that carry the workflow over HTTP and gRPC.

pub mod baggage;
mod body;
mod client;
mod server;

pub use self::body::Body;
pub use self::client::{Client, ClientLayer};
pub use self::server::{Server, ServerLayer};
