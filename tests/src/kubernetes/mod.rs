//! Kubernetes, from its own programs.

mod api_server;
mod client;
mod credentials;

pub use self::api_server::ApiServer;
pub use self::client::ApiClient;
