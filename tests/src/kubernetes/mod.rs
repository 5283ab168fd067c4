//! Kubernetes, from its own programs.

mod api_server;
mod client;
mod credentials;
mod node;
mod node_config;
mod pod_image;
mod running_pod;
mod watched_cluster;

pub use self::api_server::ApiServer;
pub use self::client::ApiClient;
pub use self::node::Node;
pub use self::running_pod::{RunningPod, script_pod_spec};
pub use self::watched_cluster::{Pod, WatchedCluster, pod_manifest};
